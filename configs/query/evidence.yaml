model:
  query:
    class_path: ittd.queries.evidence.EvidenceQuery
