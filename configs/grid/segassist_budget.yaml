# Table 4a of the SegAssist paper.
skip_missing_data: true
published: ../published/segassist_table4a.csv
options: {fit: false, data.order: staggered, config: method/zero_shot}
metrics: [oracle/harmonic_mean, oracle/ICDD, oracle/queries]
sweep: budget rate
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images, data.num_known: 80}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
    ImageNet-R: {config: data/imagenet_r, data.root: $DATA/imagenet-r}
  query:
    MSP: {config: query/msp}
    SegAssist: {config: query/segassist}
  budget rate:
    0.5%: {model.budget_rate: 0.005}
    1%: {model.budget_rate: 0.01}
    1.5%: {model.budget_rate: 0.015}
