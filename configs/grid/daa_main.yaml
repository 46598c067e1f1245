# Table 3 of the DAA appendix, for the methods that run on embeddings files. Each method gets six validation trials.
skip_missing_data: true
published: ../published/daa_table3.csv
options: {published_entropies: true}
metrics:
  [window/KA, window/TA, window/TE, window/CA, window/CE, post/KA, post/TA, post/TE, post/CA, post/CE, post/KF,
   post/novel_accuracy, classes_discovered]
curves: [realtime/KA, realtime/novel_accuracy]
axes:
  data: # the cap under `validation` is the number of held-out classes
    CIFAR-100:
      {data.root: $DATA/cifar100-dino.npz, data.num_known: 70, model.max_new_classes: 30, validation: {model.max_new_classes: 21}}
    Tiny-ImageNet:
      {data.root: $DATA/tiny-imagenet-dino.npz, data.num_known: 140, model.max_new_classes: 60, validation: {model.max_new_classes: 42}}
  cap:
    true count:
    none: {model.max_new_classes: null, validation: {model.max_new_classes: null}}
  method:
    No discovery: {config: method/no_discovery}
    Threshold:
      config: method/threshold
      search: &prototypes {test: {model.method.gamma_quantile: [0.015, 0.06, 0.15], model.method.momentum: [0.03, 0.1]}}
    PHE:
      config: method/phe
      search: {test: {model.method.radius: [2, 3, 4, 5, 6, 8]}}
    Hashing memory: {config: method/hashing_memory, search: *prototypes}
    DAA:
      config: method/daa
      search: {test: {model.method.gamma_quantile: [0.015, 0.06, 0.15], model.method.unknown_weight: [2, 5]}}
    TALON, prototypes only:
      config: method/talon
      model.tune_blocks: 0
      model.method.adapt_encoder: false
      search: {test: {model.method.threshold_quantile: [0.015, 0.06, 0.15], model.method.discovered_rate: [0.3, 1.0]}}
    Evidence:
      config: method/evidence
      search: {test: {model.method.caution: [-1, -0.5, 0, 0.5, 1, 2]}}
    Offline k-means: {config: method/kmeans}
