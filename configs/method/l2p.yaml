model:
  method:
    class_path: ittd.methods.l2p.L2P
