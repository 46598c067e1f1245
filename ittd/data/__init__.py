"""Reading samples: layouts, images, stream orders and the feature cache."""
