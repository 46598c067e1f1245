model:
  method:
    class_path: ittd.methods.dualprompt.DualPrompt
