"""The two learners that a simulated review can question: the stream method itself, or the labeler."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ittd.core.types import Observation
from ittd.engine.stream import Event, Stream
from ittd.labeler import NO_CLUSTER, UNMATCHED, Labeler, LabelModel, Labels, Samples, select_pool
from ittd.vectors import stack_features

BLOCK_SIZE = 256
CANDIDATE_COUNT = 1000  # each question considers this many samples besides the pool, and the next one others


class FinalPrediction(NamedTuple):
    """A sample's name or, if it has none, the id of its cluster; `NO_CLUSTER` if it has neither."""

    name: str | None
    cluster: int
    score: float


class ReviewLearner(Protocol):
    """`samples` are those that the stream has seen, and `answers` holds the names given so far, by index into them."""

    def select_indices(self, samples: Sequence[Observation], answers: Mapping[int, str], count: int) -> list[int]: ...

    def add_answer(self, sample: Observation, name: str) -> None: ...

    def predict_table(self, samples: Sequence[Observation], answers: Mapping[int, str]) -> list[FinalPrediction]: ...


class StreamLearner:
    """The stream's method or query selects the questions, and the method learns each answer."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def select_indices(self, samples: Sequence[Observation], answers: Mapping[int, str], count: int) -> list[int]:
        return [question.position for question in self._stream.questions(count, set(answers))]

    def add_answer(self, sample: Observation, name: str) -> None:
        self._stream.label(sample, name)

    def predict_table(self, samples: Sequence[Observation], answers: Mapping[int, str]) -> list[FinalPrediction]:
        events = _predict_samples(self._stream, samples)
        return [FinalPrediction(event.name, event.class_id, event.score) for event in events]


class LabelerLearner:
    """As in a project, the labeler holds the answers, and the stream method only supplies candidate clusters."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._samples: Samples | None = None

    def select_indices(self, samples: Sequence[Observation], answers: Mapping[int, str], count: int) -> list[int]:
        model, _ = self._fit_model(samples, answers)
        assert self._samples is not None
        step = math.ceil(len(samples) / CANDIDATE_COUNT)
        candidates = self._samples.select_rows(slice(len(answers) % step, None, step))
        return [query.id for query in model.select_queries(count, answers.keys(), candidates)]

    def add_answer(self, sample: Observation, name: str) -> None:
        """Do nothing, because each model is fitted on all answers."""

    def predict_table(self, samples: Sequence[Observation], answers: Mapping[int, str]) -> list[FinalPrediction]:
        model, names = self._fit_model(samples, answers)
        assert self._samples is not None
        classes, clusters, _, scores = (column.tolist() for column in model.predict(self._samples))
        table = [
            FinalPrediction(None if class_index == UNMATCHED else names[class_index], cluster, score)
            for class_index, cluster, score in zip(classes, clusters, scores, strict=True)
        ]
        for index, name in answers.items():
            table[index] = FinalPrediction(name, NO_CLUSTER, 1.0)
        return table

    def _fit_model(self, samples: Sequence[Observation], answers: Mapping[int, str]) -> tuple[LabelModel, list[str]]:
        """Return the model and the names of its classes."""
        known = self._stream.known_classes
        if self._samples is None or len(self._samples.ids) != len(samples):
            clusters = [
                each.class_id if each.is_new else NO_CLUSTER for each in _predict_samples(self._stream, samples)
            ]
            bursts = [-1 if sample.burst is None else sample.burst for sample in samples]
            ids = np.arange(len(samples))
            self._samples = Samples(ids, stack_features(samples), np.array(clusters), np.array(bursts))
            self._labeler = Labeler(*known.samples(), self._samples.select_rows(select_pool(ids)))
        names = [*known.names, *sorted(set(answers.values()).difference(known.names))]
        indices = {name: index for index, name in enumerate(names)}
        rows, classes = np.array(list(answers), int), np.array([indices[name] for name in answers.values()], int)
        labels = Labels(self._samples.select_rows(rows), classes, np.ones(len(rows), bool))
        return self._labeler.fit(labels, np.arange(len(known))), names


def _predict_samples(stream: Stream, samples: Sequence[Observation]) -> list[Event]:
    blocks = (samples[start : start + BLOCK_SIZE] for start in range(0, len(samples), BLOCK_SIZE))
    return [event for block in blocks for event in stream.predict(block)]
