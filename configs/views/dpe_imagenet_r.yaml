# The DPE authors' settings for ImageNet-R. They also give --model.descriptions.
model:
  views: 64
  templates: [imagenet]
  method:
    class_path: ittd.methods.dpe.DPE
    init_args: {alpha: 3.0, beta: 8.0, alignment_weight: 0.0}
