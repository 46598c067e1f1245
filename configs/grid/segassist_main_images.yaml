# Tables 2, 3, 7 and 8 of the SegAssist paper, on its own data sets. It needs a GPU.
skip_missing_data: true
published: ../published/segassist_tables7_8.csv
options: {fit: false, data.order: staggered}
metrics: [oracle/seen_accuracy, oracle/unseen_accuracy, oracle/harmonic_mean, oracle/ICDD, oracle/queries]
axes:
  data:
    ImageNet-R: {config: data/imagenet_r, data.root: $DATA/imagenet-r}
    ImageNet-A: {config: data/imagenet_a, data.root: $DATA/imagenet-a}
    Clipart: {config: data/domainnet_clipart, data.root: $DATA/domainnet}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
  method:
    Zero-shot: {config: method/zero_shot}
    TDA: {config: method/tda}
    DPE: {config: method/dpe}
  query:
    Random: {config: query/random}
    Entropy: {config: query/entropy}
    MSP: {config: query/msp}
    SegAssist: {config: query/segassist}
