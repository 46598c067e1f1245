# The TDA authors' settings for ImageNet-A.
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
    class_path: ittd.methods.tda.TDA
