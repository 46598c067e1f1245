model:
  method:
    class_path: ittd.methods.evidence.Evidence
