"""The interface of a query strategy."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

from ittd.core.state import Saves, Stateful
from ittd.core.types import Array, Context, Observation, Prediction, Question


class BudgetState(NamedTuple):
    """The state of the budget at the current sample."""

    queries_left: int
    samples_left: int  # in this period, the current sample included
    rate: float  # queries per sample over a whole period


class Verdict(NamedTuple):
    """Whether to query a sample, and the measurements behind that decision."""

    ask: bool
    score: float
    background_ratio: float | None = None
    segmentation: Array | None = None  # per pixel: 0 for background, or the rank of the class from 1


class QueryStrategy(Stateful, ABC):
    """Chooses samples for the oracle. Subclasses are dataclasses whose fields are the settings."""

    saves: ClassVar[Saves] = ("rng",)
    name: ClassVar[str]
    needs: ClassVar[frozenset[str]] = frozenset()  # "text", "images"

    def start(self, context: Context) -> None:
        """Reset all stream state."""
        self.rng = context.rng

    @abstractmethod
    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        """Decide whether to query a sample. It is called for every sample; the stream enforces the budget."""

    def questions(self, method: Any, count: int, skipped: Collection[int]) -> list[Question]:
        """Return the stored samples that are most useful to label; by default those that the method selects."""
        return method.questions(count, skipped)

    def add_class(self, class_id: int, text: Array | None) -> None:
        """Register a newly named class. `text` is its text embedding, if there is a text tower."""

    def remove_class(self, class_id: int) -> None:
        """Unregister a class whose name was removed."""

    def learn(self, x: Observation, class_id: int) -> None:
        """Record the class of a labelled sample. It is not called for a declined query."""

    def notes(self) -> list[str]:
        """Return facts to report with the results, such as the use of a vocabulary."""
        return []
