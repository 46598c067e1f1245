"""Metrics of a finished table, in which a rare class counts as much as a common one. All are percentages."""

from typing import Any

from torch import Tensor

from ittd.metrics.base import StreamMetric, check_boolean
from ittd.metrics.functional import Contingency, compute_confident_row_scores


class ClassF1(StreamMetric):
    """`new_F1` and `known_F1`: the mean F1 over the new and over the known classes present.

    Args:
        num_known: Labels and predictions below this are known classes.
        match_groups: Whether to first match the other predictions one-to-one to new classes. Otherwise `preds` holds
            the true class whose name was predicted, or any id that is no label.
    """

    higher_is_better = True

    def __init__(self, num_known: int, match_groups: bool = False, **kwargs: Any) -> None:
        super().__init__(num_known, **kwargs)
        self.match_groups = match_groups

    def compute(self) -> dict[str, Tensor]:
        predictions, labels = self._get_columns()
        scores = Contingency(predictions, labels, self.num_known).compute_class_f1(self.match_groups)
        return {key: self._convert_score(score) for key, score in scores.items()}


class SureRows(StreamMetric):
    """`sure_share` is the percentage of rows marked as confident, and `sure_accuracy` the accuracy on those rows."""

    higher_is_better = True
    num_columns = 3

    def __init__(self, num_known: int = 0, **kwargs: Any) -> None:
        super().__init__(num_known, **kwargs)

    def update(self, preds: Tensor, target: Tensor, is_sure: Tensor) -> None:  # type: ignore[override]
        check_boolean("is_sure", is_sure)
        self._append_records(None, preds, target, is_sure)

    def compute(self) -> dict[str, Tensor]:
        return {
            key: self._convert_score(score) for key, score in compute_confident_row_scores(*self._get_columns()).items()
        }
