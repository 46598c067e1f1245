# Tables 2, 3, 7 and 8 of the SegAssist paper, on CIFAR-100.
skip_missing_data: true
options: {fit: false, data.order: staggered}
metrics: [oracle/seen_accuracy, oracle/unseen_accuracy, oracle/harmonic_mean, oracle/ICDD, oracle/queries]
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images, data.num_known: 80}
  method:
    Zero-shot: {config: method/zero_shot}
    TDA: {config: method/tda}
    DPE: {config: method/dpe}
  query:
    Random: {config: query/random}
    Entropy: {config: query/entropy}
    MSP: {config: query/msp}
    SegAssist: {config: query/segassist}
