model:
  query:
    class_path: ittd.queries.coverage.UHerding
