"""A transductive classifier and an acquisition function, on arrays alone. docs/labeler.md has the equations."""

from ittd.labeler.labeler import Labeler, LabelModel
from ittd.labeler.samples import (
    DISMISSED,
    NO_CLUSTER,
    UNMATCHED,
    LabelPredictions,
    Labels,
    Query,
    Samples,
    select_pool,
)

__all__ = [
    "DISMISSED",
    "NO_CLUSTER",
    "UNMATCHED",
    "LabelModel",
    "LabelPredictions",
    "Labeler",
    "Labels",
    "Query",
    "Samples",
    "select_pool",
]
