model:
  query:
    class_path: ittd.queries.segassist.SegAssist
