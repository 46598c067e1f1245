model:
  method:
    class_path: ittd.methods.zero_shot.ZeroShot
