model:
  tune_blocks: 1
  tune_learning_rate: 0.001
  method:
    class_path: ittd.methods.talon.TALON
