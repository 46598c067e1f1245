model:
  method:
    class_path: ittd.methods.phe.PHE
