"""The source of human labels and the budget that limits it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ittd.core.state import Stateful
from ittd.core.types import InputError

# Maps a sample's key to its class name, or to None if the oracle declines.
Oracle = Callable[[Any], str | None]


@dataclass
class Budget(Stateful):
    """`rate × period` queries, reset to that number every `period` samples without carry-over."""

    saves = ("spent", "elapsed")
    rate: float = 0.01
    period: int = 1000

    def __post_init__(self) -> None:
        if not 0 <= self.rate <= 1:
            raise InputError(f"The budget rate must lie between 0 and 1, but it is {self.rate}.")
        if self.period < 1:
            raise InputError(f"The budget period must be at least 1 sample, but it is {self.period}.")
        self._per_period = int(self.rate * self.period + 1e-9)  # 0.29 × 100 is 28.999…
        if self.rate > 0 and self._per_period == 0:
            raise InputError(f"A budget rate of {self.rate} allows no query in {self.period} samples.")
        self.spent = 0
        self.elapsed = 0

    @property
    def queries_left(self) -> int:
        return max(self._per_period - self.spent, 0)

    @property
    def samples_left(self) -> int:
        return max(self.period - self.elapsed, 1)

    def record_sample(self, queried: bool) -> None:
        """Count one sample, and its query if `queried` is true."""
        self.spent += queried
        self.elapsed += 1
        if self.elapsed >= self.period:
            self.spent = self.elapsed = 0
