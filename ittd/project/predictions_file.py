"""A run's `predictions.csv`: the stream's predictions as they were made, under the names that a person has given."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ittd.core.names import IGNORE, UNMATCHED_NAME, normalize_class_name, parse_cluster_id
from ittd.core.types import Array, Observation
from ittd.engine.records import PredictionRow, RecordedPrediction, format_cluster_name, write_predictions
from ittd.labeler import UNMATCHED, Samples
from ittd.project.answer_state import AnswerState
from ittd.project.classifier import ProjectClassifier
from ittd.project.columns import EMPTY_NAME
from ittd.project.prediction_plan import PredictionPlan

COLUMNS = ("position", "index", "path", "prediction", "prediction_name", "score", "queried", "is_new", "error")
NO_CLASS = -1  # the `prediction` of an unmatched image, and of an empty frame if no class has its name
FIRST_NAMED_CLASS = 2_000_000  # plus its id in the log: the `prediction` of a class that began with a label


class PredictionNamer:
    """Applies the answers that stood at the start of a run to the stream's predictions.

    Args:
        known_names: The checkpoint's class names.
        state: The standing answers.
        classifier: The labeler, fitted before the run's images, so that no prediction depends on a later image.
    """

    def __init__(self, known_names: list[str], state: AnswerState, classifier: ProjectClassifier | None) -> None:
        self._state, self._classifier, self._known_names = state, classifier, state.rename_trained(known_names)
        cluster_names = {cluster: state.get_cluster_name(cluster) for cluster in state.clusters}
        self._cluster_names = {cluster: name for cluster, name in cluster_names.items() if name is not None}
        named_ids = [*enumerate(self._known_names), *sorted(self._cluster_names.items())]
        self._class_ids = {normalize_class_name(name): class_id for class_id, name in reversed(named_ids)}

    def name_predictions(
        self, items: Array, observations: Sequence[Observation], classes: Array, scores: Array, is_queried: Array
    ) -> Iterator[RecordedPrediction]:
        """Yield a record for each observation. `classes` are the stream's, or `NO_CLASS` if there is no stream.

        The labeler overrides the stream where it predicts a class that a person has labelled. `items` are ids in
        the project, or ids beyond its own for images that it does not hold.
        """
        names = [self._get_stream_name(class_id) for class_id in classes.tolist()]
        scores = scores.copy()
        if self._classifier is not None and len(items):
            classifier, features = self._classifier, np.stack([x.features for x in observations])
            clusters = classifier.source.convert_to_clusters(classes)
            samples = Samples(items.astype(np.int64), features, clusters, np.full(len(items), -1))
            labeler_classes, _, _, labeler_scores = classifier.predict_samples(samples)
            is_overridden = np.isin(labeler_classes, classifier.answered_classes) | (classes == NO_CLASS)
            for row in np.flatnonzero(is_overridden | np.isin(clusters, classifier.dismissed_clusters)).tolist():
                class_index, scores[row] = labeler_classes[row], labeler_scores[row]
                names[row] = UNMATCHED_NAME if class_index == UNMATCHED else classifier.names[class_index]
        for item, name, score, queried in zip(items.tolist(), names, scores.tolist(), is_queried, strict=True):
            if label := self._state.labels.get(item):
                name, score = self._state.get_name(label), 1
            yield self._make_record(name, score, bool(queried))

    def name_empty_frame(self) -> RecordedPrediction:
        return self._make_record(self._state.rename_trained([EMPTY_NAME])[0], 1, False)

    def _get_stream_name(self, class_id: int) -> str:
        if class_id < len(self._known_names):
            return UNMATCHED_NAME if class_id == NO_CLASS else self._known_names[class_id]
        return self._cluster_names.get(class_id) or format_cluster_name(class_id)

    def _make_record(self, name: str, score: float, is_queried: bool) -> RecordedPrediction:
        if (class_id := self._class_ids.get(normalize_class_name(name), parse_cluster_id(name))) is None:
            labelled_id = self._state.find_class_id(name)
            class_id = NO_CLASS if labelled_id is None else FIRST_NAMED_CLASS + labelled_id
        name = self._known_names[class_id] if 0 <= class_id < len(self._known_names) else name
        shown_name = IGNORE if self._state.get_attributes(name).is_ignored else name
        return RecordedPrediction(class_id, shown_name, score, is_queried)


def write_run_predictions(
    path: Path, plan: PredictionPlan, first_position: int, predictions: dict[int, RecordedPrediction], known_count: int
) -> str:
    """Write a row for each of the plan's rows, and return a summary. An item without a prediction was unreadable."""
    table, split = plan.table, plan.split
    has_boxes = bool(table.database.get_setting("boxes"))

    empty_items = set(table.catalogue.get_empty_items())

    def iterate_rows() -> Iterator[PredictionRow]:
        rows = zip(plan.input_rows.tolist(), table.get_rows(plan.indices), strict=True)
        for position, (input_row, row) in enumerate(rows, first_position):
            prediction, is_new = predictions.get(row.id) or RecordedPrediction(error=row.error), None
            if prediction.class_id is not None:
                is_new = row.id not in empty_items and not 0 <= prediction.class_id < known_count
            shown_path = split.get_path(input_row) if split else row.path
            yield PredictionRow(position, input_row, shown_path, prediction, is_new=is_new, box=row.box_text)

    write_predictions(path, (*COLUMNS, *["box"] * has_boxes), iterate_rows())
    error_count = sum(item not in predictions for item in table.layout["item"][plan.indices].tolist())
    seen_count = (len(split) if split else len(table.layout)) - len(plan.indices)
    return (
        f"Predicted {len(plan.indices) - error_count:,} images; {seen_count:,} were seen before "
        f"and {error_count:,} could not be read. See {path}"
    )
