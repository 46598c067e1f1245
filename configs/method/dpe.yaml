model:
  method:
    class_path: ittd.methods.dpe.DPE
