# Table 4 of the DAA appendix. "human" has the true cap and an oracle.
skip_missing_data: true
published: ../published/daa_table4.csv
options: {published_entropies: true}
metrics: [window/TA, window/TE, window/CA, window/CE, post/TA, post/TE, post/CA, post/CE, post/KF, post/KA, post/novel_accuracy, classes_discovered]
sweep: cap
axes:
  data:
    CIFAR-100 features: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70}
    CIFAR100D: {config: data/cifar100, data.root: $DATA/cifar100, model.tune_blocks: 1}
  method:
    Hashing memory: {config: method/hashing_memory}
    DAA: {config: method/daa}
  cap:
    30: {model.max_new_classes: 30}
    100: {model.max_new_classes: 100}
    200: {model.max_new_classes: 200}
    none: {model.max_new_classes: null}
    human: {model.max_new_classes: 30, config: query/msp, model.query.threshold: 0.5}
