# On-the-fly category discovery. `ittd embed --config data/cifar100_on_the_fly` writes its file.
options: {data.root: $DATA/cifar100-on-the-fly.npz, data.num_known: 80}
metrics: [realtime/All, realtime/Old, realtime/New, classes_discovered]
axes:
  order:
    shuffled:
    sorted: {data.order: sorted}
  method:
    Threshold: {config: method/threshold}
    PHE: {config: method/phe}
    DAA: {config: method/daa}
    DP-BOA: {config: method/dp_boa}
    DP-BOA tuned: {config: method/dp_boa, model.method.prior_size: 5000, model.method.mean_weight: 2.5, model.method.alpha: 0.001}
    TALON, prototypes only: {config: method/talon, model.tune_blocks: 0, model.method.adapt_encoder: false}
    Evidence: {config: method/evidence}
