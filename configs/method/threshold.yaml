model:
  method:
    class_path: ittd.methods.threshold.Threshold
