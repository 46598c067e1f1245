model:
  method:
    class_path: ittd.methods.gmp.GMP
