# The evidence query with each term switched off, under the zero-shot classifier.
options:
  fit: false
  config: [method/zero_shot, query/evidence]
  data.root: $DATA/cifar100-noisy-clip.npz
  data.num_known: 80
  data.order: staggered
metrics: [oracle/harmonic_mean, oracle/ICDD]
axes:
  variant:
    complete:
    no vocabulary: {model.query.vocabulary: false}
    no misfit: {model.query.misfit_weight: 0}
    no burst: {model.query.burst_weight: 0}
    no crowding: {model.query.crowding_weight: 0}
    no repeat penalty: {model.query.repeat_weight: 0}
    no smoothing: {model.query.smoothing: 0}
