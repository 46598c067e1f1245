"""The per-class cache of confident features that TDA and DPE keep."""

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array


class EntropyCache(Stateful):
    """Keeps the `capacity` lowest-entropy features of each class, in consecutive slots."""

    saves = ("features", "filled", "entropies")

    def __init__(self, num_classes: int, capacity: int, dim: int) -> None:
        self.features = np.zeros((num_classes * capacity, dim), np.float32)
        self.filled = np.zeros(num_classes * capacity, np.float32)
        self.entropies = [[np.inf] * capacity for _ in range(num_classes)]
        self._capacity = capacity

    def insert_feature(self, row: int, feature: Array, entropy: float) -> int | None:
        """Store `feature` if its `entropy` is below the highest of class `row`, and return its slot or None."""
        entropies = self.entropies[row]
        highest = max(entropies)
        if entropy >= highest:
            return None
        index = entropies.index(highest)
        entropies[index] = entropy
        slot = row * self._capacity + index
        self.features[slot], self.filled[slot] = feature, 1
        return slot

    def compute_class_mean(self, row: int) -> Array:
        slots = slice(row * self._capacity, (row + 1) * self._capacity)
        return self.features[slots].sum(0) / self.filled[slots].sum()

    def add_class_row(self) -> None:
        self.features = np.pad(self.features, ((0, self._capacity), (0, 0)))
        self.filled = np.pad(self.filled, (0, self._capacity))
        self.entropies.append([np.inf] * self._capacity)
