# Table 5 of the DAA appendix.
skip_missing_data: true
published: ../published/daa_table5.csv
options: {config: method/daa, model.max_new_classes: 30, published_entropies: true}
metrics: [window/TA, window/TE, window/CA, window/CE, post/TA, post/TE, post/CA, post/CE, post/KF, post/KA, post/novel_accuracy]
sweep: ratio
axes:
  data:
    CIFAR-100 features: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70}
    CIFAR100D: {config: data/cifar100, data.root: $DATA/cifar100, model.tune_blocks: 1}
  ratio:
    "1000:0.1": {test: {model.method.known_weight: 1000, model.method.unknown_weight: 0.1}}
    "1000:0.5": {test: {model.method.known_weight: 1000, model.method.unknown_weight: 0.5}}
    "1000:1": {test: {model.method.known_weight: 1000, model.method.unknown_weight: 1}}
    "1000:2": {test: {model.method.known_weight: 1000, model.method.unknown_weight: 2}}
    "1000:5": {test: {model.method.known_weight: 1000, model.method.unknown_weight: 5}}
    "500:1": {test: {model.method.known_weight: 500, model.method.unknown_weight: 1}}
    "500:2": {test: {model.method.known_weight: 500, model.method.unknown_weight: 2}}
    "500:3": {test: {model.method.known_weight: 500, model.method.unknown_weight: 3}}
