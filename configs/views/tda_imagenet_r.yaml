# The TDA authors' settings for ImageNet-R.
model:
  views: 64
  templates: [imagenet]
  method:
    class_path: ittd.methods.tda.TDA
    init_args: {alpha: 1.0, beta: 8.0}
