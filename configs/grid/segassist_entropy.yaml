# Table 5 of the SegAssist paper.
skip_missing_data: true
published: ../published/segassist_table5.csv
options: {fit: false, data.order: staggered, config: method/zero_shot}
metrics: [oracle/harmonic_mean, oracle/ICDD, oracle/queries]
sweep: entropy threshold
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images, data.num_known: 80}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
    ImageNet-R: {config: data/imagenet_r, data.root: $DATA/imagenet-r}
  query:
    Entropy: {config: query/entropy}
    SegAssist: {config: query/segassist, model.query.uncertainty: entropy}
  entropy threshold:
    0.4: {model.query.threshold: 0.4}
    0.5: {model.query.threshold: 0.5}
    0.6: {model.query.threshold: 0.6}
