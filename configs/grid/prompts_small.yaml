# The prompt methods beside Threshold and DAA, at a size that two cores allow: ten classes of images under $DATA.
seeds: [0]
metrics: [pre/KA, realtime/KA, realtime/TA, realtime/CA, post/KA, post/TA, post/CA]
options:
  data.root: $DATA
  data.num_known: 7
  data.val_fraction: 0.2
  model.max_new_classes: 3
  model.encoder: timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k
axes:
  method:
    Threshold: {config: method/threshold}
    DAA: {config: method/daa}
    L2P: {config: method/l2p, fit: &short {trainer.max_steps: 20, data.train_batch_size: 32}}
    DualPrompt: {config: method/dualprompt, fit: *short}
    GMP: {config: method/gmp, fit: *short}
