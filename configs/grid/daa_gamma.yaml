# Table 6 of the DAA appendix, extended to lower values because frozen features have lower similarities.
skip_missing_data: true
published: ../published/daa_table6.csv
options: {config: method/daa, model.max_new_classes: 30, published_entropies: true}
metrics: [window/TA, window/TE, window/CA, window/CE, post/TA, post/TE, post/CA, post/CE, post/KF, post/KA, post/novel_accuracy]
sweep: gamma
axes:
  data:
    CIFAR-100 features: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70}
    CIFAR100D: {config: data/cifar100, data.root: $DATA/cifar100, model.tune_blocks: 1}
  gamma:
    0.2: {test: {model.method.gamma: 0.2}}
    0.3: {test: {model.method.gamma: 0.3}}
    0.4: {test: {model.method.gamma: 0.4}}
    0.5: {test: {model.method.gamma: 0.5}}
    0.6: {test: {model.method.gamma: 0.6}}
    0.7: {test: {model.method.gamma: 0.7}}
    0.8: {test: {model.method.gamma: 0.8}}
    0.9: {test: {model.method.gamma: 0.9}}
