# The evidence method with no cap, on streams in difficult orders.
options: {config: method/evidence, data.root: $DATA/cifar100-dino.npz, data.num_known: 70}
metrics: [post/KA, post/TA, post/CA, post/novel_accuracy, post/KF, classes_discovered]
axes:
  stream:
    known classes only: {data.num_classes: 70}
    known only, Tiny-ImageNet: {data.root: $DATA/tiny-imagenet-dino.npz, data.num_known: 140, data.num_classes: 140}
    known only, DINOv2: {data.root: $DATA/cifar100-dinov2.npz, data.num_classes: 70}
    known only, cub50 DINO: {data.root: $DATA/cub50-dino.npz, data.num_known: 35, data.num_classes: 35}
    staggered: {data.order: staggered}
    bursty: {data.order: bursty}
    ten times: {data.repeats: 10}
    15 training images per class: {data.train_per_class: 15}
