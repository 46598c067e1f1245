model:
  method:
    class_path: ittd.methods.tda.TDA
