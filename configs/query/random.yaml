model:
  query:
    class_path: ittd.queries.uncertainty.Random
