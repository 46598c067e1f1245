model:
  method:
    class_path: ittd.methods.daa.DAA
