# Figures 2a (`query_score.pdf`), 2b (`segmentation_maps.pdf`, `background_ratio.pdf`) and 4 (`curves.pdf`) of the
# SegAssist paper.
skip_missing_data: true
options: {fit: false, data.order: staggered, config: method/zero_shot, trainer.logger: true}
metrics: [oracle/harmonic_mean, oracle/ICDD, oracle/queries]
curves: [oracle/classes_detected]
axes:
  data:
    CIFAR-100: {data.root: $DATA/cifar100-clip.npz, data.image_root: $DATA/cifar100-images, data.num_known: 80}
    Painting: {config: data/domainnet_painting, data.root: $DATA/domainnet}
    ImageNet-R: {config: data/imagenet_r, data.root: $DATA/imagenet-r}
  query:
    MSP: {config: query/msp}
    SegAssist: {config: query/segassist}
