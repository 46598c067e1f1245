"""Metrics of incremental test-time adaptation (SegAssist paper, section 6), as percentages."""

from typing import ClassVar

from torch import Tensor

from ittd.metrics.base import StreamMetric, check_boolean
from ittd.metrics.functional import compute_detection_delay, compute_named_accuracies


class _AccuracyByName(StreamMetric):
    """`preds` holds the true class whose name was predicted, or -1 for a class with no name."""

    higher_is_better = True
    key: ClassVar[str]

    def compute(self) -> Tensor:
        predictions, labels = self._get_columns()
        return self._convert_score(compute_named_accuracies(predictions, labels, self.num_known)[self.key])


class SeenAccuracy(_AccuracyByName):
    """Accuracy over the samples of the classes that are known from the start."""

    key = "seen_accuracy"


class UnseenAccuracy(_AccuracyByName):
    """Accuracy over the samples of the other classes; before its class is added, a sample counts as wrong."""

    key = "unseen_accuracy"


class HarmonicMean(_AccuracyByName):
    """The harmonic mean of seen and unseen accuracy."""

    key = "harmonic_mean"


class IncrementalClassDetectionDelay(StreamMetric):
    """ICDD: the mean fraction of the stream between a new class's first sample and its addition to the class list."""

    higher_is_better = False

    def update(self, preds: Tensor, target: Tensor, positions: Tensor | None = None) -> None:
        """Add samples in stream order.

        Args:
            preds: A boolean tensor that is true where the sample's query added its class. It holds no class ids.
            target: The true class of each sample.
            positions: The stream position of each sample, if the samples come from several processes.
        """
        check_boolean("preds", preds)
        self._append_records(positions, preds, target)

    def compute(self) -> Tensor:
        added, labels = self._get_columns()
        return self._convert_score(compute_detection_delay(added, labels, self.num_known))
