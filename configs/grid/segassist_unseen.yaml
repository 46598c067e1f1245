# Table 4c of the SegAssist paper: the number of unseen classes per seen class.
skip_missing_data: true
published: ../published/segassist_table4c.csv
options: {fit: false, data.order: staggered}
metrics: [oracle/harmonic_mean, oracle/ICDD, oracle/queries]
sweep: unseen ratio
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
  method:
    Zero-shot: {config: method/zero_shot}
    TDA: {config: method/tda}
    DPE: {config: method/dpe}
  query:
    MSP: {config: query/msp}
    SegAssist: {config: query/segassist}
  unseen ratio:
    0.1: {data.unseen_ratio: 0.1}
    0.25: {data.unseen_ratio: 0.25}
    0.5: {data.unseen_ratio: 0.5}
    0.75: {data.unseen_ratio: 0.75}
    1.0: {data.unseen_ratio: 1.0}
