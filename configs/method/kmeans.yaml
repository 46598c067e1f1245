model:
  method:
    class_path: ittd.methods.kmeans.KMeans
