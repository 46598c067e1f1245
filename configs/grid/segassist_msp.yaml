# Table 4b of the SegAssist paper.
skip_missing_data: true
published: ../published/segassist_table4b.csv
options: {fit: false, data.order: staggered, config: method/zero_shot}
metrics: [oracle/harmonic_mean, oracle/ICDD, oracle/queries]
sweep: MSP threshold
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images, data.num_known: 80}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
    ImageNet-R: {config: data/imagenet_r, data.root: $DATA/imagenet-r}
  query:
    MSP: {config: query/msp}
    SegAssist: {config: query/segassist}
  MSP threshold:
    0.1: {model.query.threshold: 0.1}
    0.2: {model.query.threshold: 0.2}
    0.3: {model.query.threshold: 0.3}
