# The renewal frequency figure of the DAA appendix (section G.1).
skip_missing_data: true
options: {config: method/daa, model.max_new_classes: 30}
metrics: [post/TA, post/CA, post/KF, window/TA, post/KA]
sweep: renewal period
axes:
  data:
    CIFAR-100 features: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70}
    CIFAR100D: {config: data/cifar100, data.root: $DATA/cifar100, model.tune_blocks: 1}
  renewal period:
    50: {test: {model.method.renewal_period: 50}}
    100: {test: {model.method.renewal_period: 100}}
    500: {test: {model.method.renewal_period: 500}}
    2000: {test: {model.method.renewal_period: 2000}}
