model:
  method:
    class_path: ittd.methods.no_discovery.NoDiscovery
