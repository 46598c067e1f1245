"""A simulated person, who answers a few questions about a labelled stream at the end of each day."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ittd.core.threads import get_learner_context
from ittd.core.types import Array, InputError, Observation, require_fractions, require_positive
from ittd.data.reader import Chunk
from ittd.engine.oracle import Budget
from ittd.engine.review_learners import LabelerLearner, ReviewLearner, StreamLearner
from ittd.engine.stream import Event, Stream

CONFIDENCE_THRESHOLD = 0.9
UNMATCHED_ID = -1


@dataclass
class ReviewPlan:
    """The settings of these names under `--data`."""

    review_answers: float
    review_days: int
    review_at_once: bool
    wrong_answers: float
    review_with_labeler: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "review_answers", allow_zero=True)
        require_positive(self, "review_days")
        require_fractions(self, "wrong_answers")


class ReviewTable(NamedTuple):
    """The learner's final prediction for each readable sample."""

    classes: Array  # the true class whose name it has; a higher id for an unnamed cluster; or `UNMATCHED_ID`
    is_confident: Array  # it has a name, and a score of at least `CONFIDENCE_THRESHOLD`
    has_answers: bool


class SimulatedReview:
    """Drives a stream and answers a learner's questions. The learner is not told how many answers there will be.

    Args:
        plan: The number of answers, and their times.
        stream: Its budget is set to 0, because no oracle answers while it runs.
        labels: The true class at each position.
        names: The names of the true classes.
        seed: Selects the wrong answers.

    Attributes:
        asked: The positions answered so far. A resumed run restores only these and the samples.
    """

    def __init__(self, plan: ReviewPlan, stream: Stream, labels: Array, names: list[str], seed: int) -> None:
        if plan.review_answers and not (stream.has_questions or plan.review_with_labeler):
            raise InputError(
                "A review needs --data.review_with_labeler, the evidence method, or a query that remembers samples, "
                "such as herding."
            )
        stream.budget = Budget(0, stream.budget.period)
        self.asked: set[int] = set()
        self._plan, self._stream, self._labels, self._names, self._seed = plan, stream, labels, names, seed
        self._learner: ReviewLearner = (LabelerLearner if plan.review_with_labeler else StreamLearner)(stream)
        self._present_classes = np.unique(labels)
        total, days = round(plan.review_answers * (self._present_classes >= stream.num_known).sum()), plan.review_days
        # The cumulative number of answers, by the position that ends a day.
        self._answer_counts = {len(labels) * day // days - 1: total * day // days for day in range(1, days + 1)}
        # An unreadable image has a position but never reaches the stream, so positions differ from indices.
        self._positions: list[int] = []
        self._samples: list[Observation] = []

    def store_samples(self, observations: dict[int, Observation]) -> None:
        self._positions += observations
        self._samples += observations.values()

    @get_learner_context()
    def process_chunk(self, chunk: Chunk) -> dict[int, Event]:
        events = {}
        for position in sorted([*chunk.observations, *chunk.errors]):
            if (x := chunk.observations.get(position)) is not None:
                events[position] = self._stream.step(x, position)
                self.store_samples({position: x})
            if position in self._answer_counts and self._samples:
                self._answer_questions(self._answer_counts[position])
        return events

    def compute_table(self) -> ReviewTable:
        predictions = self._learner.predict_table(self._samples, self._list_answers())
        class_count = len(self._names)
        labels: dict[str | None, int] = {name: label for label, name in enumerate(self._names)}
        unnamed = [class_count + each.cluster if each.cluster >= 0 else UNMATCHED_ID for each in predictions]
        classes = np.array([labels.get(each.name, other) for each, other in zip(predictions, unnamed, strict=True)])
        is_sure = np.array([each.score >= CONFIDENCE_THRESHOLD and each.name in labels for each in predictions])
        return ReviewTable(classes, is_sure, bool(self.asked))

    def _answer_questions(self, total: int) -> None:
        """Answer until `total` answers have been given, or no question is left."""
        answers = self._list_answers()
        while (count := total - len(answers)) > 0:
            indices = self._learner.select_indices(self._samples, answers, count if self._plan.review_at_once else 1)
            if not (indices := [index for index in indices if index not in answers][:count]):
                return
            for index in indices:
                self.asked.add(self._positions[index])
                answers[index] = self._draw_answer(self._positions[index])
                self._learner.add_answer(self._samples[index], answers[index])

    def _list_answers(self) -> dict[int, str]:
        """Return the names given so far, by index into the readable samples."""
        positions = sorted(self.asked)
        indices = np.searchsorted(self._positions, positions).tolist()
        return dict(zip(indices, map(self._draw_answer, positions), strict=True))

    def _draw_answer(self, position: int) -> str:
        """The generator is seeded by `position`, so that every learner gets the same answer about a sample."""
        label, rng = self._labels[position], np.random.default_rng([self._seed, 2, position])
        others = self._present_classes[self._present_classes != label]
        return self._names[rng.choice(others) if len(others) and rng.random() < self._plan.wrong_answers else label]
