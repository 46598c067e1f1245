# Figure 1 of the DAA appendix is the DAA row's `tsne.pdf`. The features have training rows for only 70 classes.
skip_missing_data: true
options: {test: {trainer.logger: true}}
axes:
  data:
    CIFAR-100 features, 70 + 30: {data.root: $DATA/cifar100-dino.npz, data.num_known: 70, model.max_new_classes: 30}
    CIFAR100D, 90 + 10:
      {data.root: $DATA/cifar100, data.num_known: 90, model.max_new_classes: 10, model.encoder: "timm:vit_base_patch16_224.dino"}
  method:
    Threshold: {config: method/threshold}
    Hashing memory: {config: method/hashing_memory}
    DAA: {config: method/daa}
    Evidence: {config: method/evidence}
