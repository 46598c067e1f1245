# Table 6 of the SegAssist paper.
skip_missing_data: true
published: ../published/segassist_table6.csv
options: {fit: false, data.order: staggered, config: method/zero_shot}
metrics: [oracle/harmonic_mean, oracle/ICDD, oracle/queries]
sweep: top K
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images, data.num_known: 80}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
    ImageNet-R: {config: data/imagenet_r, data.root: $DATA/imagenet-r}
  top K:
    MSP alone: {config: query/msp}
    3: {config: query/segassist, model.query.top_k: 3}
    5: {config: query/segassist, model.query.top_k: 5}
    7: {config: query/segassist, model.query.top_k: 7}
