# The replay figure of the DAA appendix (section G.2).
skip_missing_data: true
options: {config: method/daa, model.max_new_classes: 30}
metrics: [post/TA, post/CA, post/KF, window/TA, post/KA]
sweep: replay count
axes:
  data:
    CIFAR-100 features: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70}
    CIFAR100D: {config: data/cifar100, data.root: $DATA/cifar100, model.tune_blocks: 1}
  replay count:
    0: {test: {model.method.replay_count: 0}}
    20: {test: {model.method.replay_count: 20}}
    140: {test: {model.method.replay_count: 140}}
    500: {test: {model.method.replay_count: 500}}
