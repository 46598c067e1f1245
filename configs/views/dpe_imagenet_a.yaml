# The DPE authors' settings for ImageNet-A. They also give --model.descriptions.
model:
  views: 64
  templates:
    - itap of a {}.
    - a bad photo of the {}.
    - a origami {}.
    - a photo of the large {}.
    - a {} in a video game.
    - art of the {}.
    - a photo of the small {}.
  method:
    class_path: ittd.methods.dpe.DPE
    init_args: {learning_rate: 0.0003, alignment_weight: 2.5, predict_from_views: true}
