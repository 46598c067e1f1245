model:
  method:
    class_path: ittd.methods.hashing_memory.HashingMemory
