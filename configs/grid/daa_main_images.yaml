# Table 3 of the DAA appendix from the official images, with the last block tuned and six validation trials for each
# method. It needs a GPU.
skip_missing_data: true
published: ../published/daa_table3.csv
options: {model.tune_blocks: 1, published_entropies: true}
metrics:
  [window/KA, window/TA, window/TE, window/CA, window/CE, post/KA, post/TA, post/TE, post/CA, post/CE, post/KF,
   post/novel_accuracy, classes_discovered]
axes:
  data:
    CIFAR-100: {config: data/cifar100, data.root: $DATA/cifar100, validation: {model.max_new_classes: 21}}
    CUB-200: {config: data/cub200, data.root: $DATA/CUB_200_2011, validation: {model.max_new_classes: 42}}
    Tiny-ImageNet: {config: data/tiny_imagenet, data.root: $DATA/tiny-imagenet-200, validation: {model.max_new_classes: 42}}
  method:
    Threshold:
      config: method/threshold
      search: &prototypes {test: {model.method.gamma_quantile: [0.015, 0.06, 0.15], model.method.momentum: [0.03, 0.1]}}
    L2P: &prompts
      config: method/l2p
      fit: {model.method.contrastive: true, model.tune_learning_rate: 0.1}
      search: {test: {model.method.learning_rate: [0.001, 0.01, 0.1], model.method.momentum: [0.03, 0.1]}}
    DualPrompt: {<<: *prompts, config: method/dualprompt}
    GMP: {<<: *prompts, config: method/gmp}
    PHE:
      config: method/phe
      search: {test: {model.method.radius: [2, 3, 4, 5, 6, 8]}}
    Hashing memory: {config: method/hashing_memory, search: *prototypes}
    DAA:
      config: method/daa
      search: {test: {model.method.gamma_quantile: [0.015, 0.06, 0.15], model.method.unknown_weight: [2, 5]}}
    TALON:
      config: method/talon
      search: {test: {model.method.threshold_quantile: [0.015, 0.06, 0.15], model.method.discovered_rate: [0.3, 1.0]}}
    Evidence:
      config: method/evidence
      model.encoder: timm:vit_base_patch16_224.dino
      search: {test: {model.method.caution: [-1, -0.5, 0, 0.5, 1, 2]}}
