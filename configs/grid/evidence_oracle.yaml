# From class names alone, with the papers' budget of 10 queries per 1,000 samples.
options: {fit: false}
metrics: [oracle/seen_accuracy, oracle/unseen_accuracy, oracle/harmonic_mean, oracle/ICDD]
axes:
  order:
    staggered: {data.order: staggered}
    shuffled:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.num_known: 80}
    Noisy CIFAR-100: {data.root: $DATA/cifar100-noisy-clip.npz, data.num_known: 80}
    Tiny-ImageNet: {data.root: $DATA/tiny-imagenet-clip.npz, data.num_known: 160}
  method:
    TDA + MSP: {config: [method/tda, query/msp]}
    Evidence: {config: [method/evidence, query/evidence]}
    Evidence, no vocabulary: {config: [method/evidence, query/evidence], model.query.vocabulary: false}
