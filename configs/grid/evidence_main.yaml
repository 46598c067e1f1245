# The evidence method with the true count as its cap and with none, beside DAA on the same features.
axes:
  data:
    CIFAR-100 DINO: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70, model.max_new_classes: 30}
    Tiny-ImageNet DINO: {data.root: $DATA/tiny-imagenet-dino.npz, data.num_known: 140, model.max_new_classes: 60}
    CIFAR-100 DINOv2: {data.root: $DATA/cifar100-dinov2.npz, data.num_known: 70, model.max_new_classes: 30}
    cub50 DINO: {data.root: $DATA/cub50-dino.npz, data.num_known: 35, model.max_new_classes: 15}
    cub50 DINOv2: {data.root: $DATA/cub50-dinov2.npz, data.num_known: 35, model.max_new_classes: 15}
  method:
    DAA: {config: method/daa}
    Evidence: {config: method/evidence}
    Evidence, no cap: {config: method/evidence, model.max_new_classes: null}
