"""Metrics of test-time discovery (DAA appendix, section C). Accuracies and agreements are percentages."""

from typing import Any, ClassVar

from torch import Tensor

from ittd.metrics.base import StreamMetric
from ittd.metrics.functional import SCORES, compute_discovery_scores, compute_known_forgetting


class DiscoveryMetrics(StreamMetric):
    """All of the metrics below except forgetting, as a dict, from one table of counts.

    Pass the predictions as they were made for the real-time form, or those of the final state for the post form.

    Args:
        num_known: Labels and predictions below this are known classes.
        window: Return the mean over windows of this many samples (one window if the stream is shorter).
        stride: The number of samples between the starts of windows.
        drop_known: For the entropies, drop known entries without renormalising, as the published tables do.
    """

    keys: ClassVar[tuple[str, ...]] = tuple(SCORES)

    def __init__(
        self,
        num_known: int,
        window: int | None = None,
        stride: int = 50,
        drop_known: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_known, **kwargs)
        if stride < 1 or (window is not None and window < 1):
            raise ValueError(f"`window` and `stride` must be at least 1, but window={window} and stride={stride}.")
        self.window, self.stride, self.drop_known = window, stride, drop_known

    def compute(self) -> Any:
        predictions, labels = self._get_columns()
        scores = compute_discovery_scores(
            predictions, labels, self.num_known, self.keys, self.window, self.stride, self.drop_known
        )
        tensors = {key: self._convert_score(score) for key, score in scores.items()}
        return tensors if len(tensors) > 1 else tensors[self.keys[0]]


class KnownAccuracy(DiscoveryMetrics):
    """KA: the mean over known classes of the fraction predicted correctly."""

    keys = ("KA",)
    higher_is_better = True


class TrueLabelAgreement(DiscoveryMetrics):
    """TA: the mean over new classes of the largest fraction that went to one discovered class."""

    keys = ("TA",)
    higher_is_better = True


class TrueLabelEntropy(DiscoveryMetrics):
    """TE: the mean over new classes of the entropy of their predictions, in bits."""

    keys = ("TE",)
    higher_is_better = False


class ClusterAgreement(DiscoveryMetrics):
    """CA: the mean over discovered classes of the largest fraction that came from one new class."""

    keys = ("CA",)
    higher_is_better = True


class ClusterEntropy(DiscoveryMetrics):
    """CE: the mean over discovered classes of the entropy of their labels, in bits."""

    keys = ("CE",)
    higher_is_better = False


class NovelAccuracy(DiscoveryMetrics):
    """Accuracy on new-class samples under the best one-to-one matching of discovered to new classes."""

    keys = ("novel_accuracy",)
    higher_is_better = True


class _ClusteringMetric(DiscoveryMetrics):
    """A metric that treats known and new classes alike, so `num_known` is optional and has no effect."""

    def __init__(self, num_known: int = 0, window: int | None = None, stride: int = 50, **kwargs: Any) -> None:
        super().__init__(num_known, window, stride, **kwargs)


class HungarianAccuracy(_ClusteringMetric):
    """HCA: accuracy on all samples under the best one-to-one matching of predictions to labels."""

    keys = ("HCA",)
    higher_is_better = True


class OnTheFlyAccuracy(DiscoveryMetrics):
    """`All`, `Old` and `New` of on-the-fly category discovery: HCA, and its parts on known and on new classes."""

    keys = ("All", "Old", "New")
    higher_is_better = True


class AdjustedRandIndex(_ClusteringMetric):
    """ARI over all samples."""

    keys = ("ARI",)
    higher_is_better = True


class NormalizedMutualInformation(_ClusteringMetric):
    """NMI over all samples."""

    keys = ("NMI",)
    higher_is_better = True


class VMeasure(_ClusteringMetric):
    """The harmonic mean of homogeneity and completeness, over all samples."""

    keys = ("VM",)
    higher_is_better = True


class KnownForgetting(StreamMetric):
    """KF: known accuracy before the stream minus known accuracy after it. Positive means forgetting."""

    higher_is_better = False
    num_columns = 3

    def update(self, before: Tensor, preds: Tensor, target: Tensor) -> None:  # type: ignore[override]
        """`before` holds the predictions before the stream, and `preds` those after it."""
        self._append_records(None, before, preds, target)

    def compute(self) -> Tensor:
        before, after, labels = self._get_columns()
        return self._convert_score(compute_known_forgetting(before, after, labels, self.num_known))
