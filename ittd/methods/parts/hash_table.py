"""The memory of the hashing-memory method: labelled features in buckets by norm and direction."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array
from ittd.methods.parts.reservoir import Reservoirs
from ittd.vectors import normalize

NORM_RANGE = (0.01, 0.99)  # the quantiles of the training norms that the bins span
MIN_RELATIVE_BIN_WIDTH = 0.01  # otherwise features of constant length would be binned by their rounding errors
MAX_CANDIDATES = 40

Bucket = tuple[int, int]  # norm bin, direction code


class LookupResult(NamedTuple):
    """The winning class of a lookup, and the distance to the nearest candidate of any class."""

    class_id: int
    distance: float


def compute_norm_bin_edges(norms: Array, num_bins: int) -> Array:
    """Return the inner edges of `num_bins` equally wide bins that span the NORM_RANGE quantiles of `norms`."""
    low, high = np.quantile(norms, NORM_RANGE)
    width = max((high - low) / num_bins, MIN_RELATIVE_BIN_WIDTH * high)
    # The offset of 0.25 keeps the centre off the edges, whether their number is odd or even.
    return (low + high) / 2 + width * (np.arange(1, num_bins) - num_bins / 2 + 0.25)


@dataclass
class HashTable(Stateful):
    """Finds the class of a unit feature from the items in its own and the neighbouring buckets.

    Args:
        axes: Each gives one bit of the direction code.
        edges: Of the norm bins.
        class_size: Items kept per class.
        num_neighbours: Other direction codes that a lookup searches.
        num_voters: The nearest candidates that vote.
    """

    saves = ("buckets", "members", "next_item", "code_sums")
    axes: Array
    edges: Array
    class_size: int
    num_neighbours: int
    num_voters: int

    def __post_init__(self) -> None:
        self.buckets: dict[Bucket, dict[int, tuple[int, Array]]] = {}  # class and feature by item number
        self.members: Reservoirs[tuple[Bucket, int]] = Reservoirs(self.class_size)
        self.next_item = 0
        self.code_sums = np.zeros((2 ** len(self.axes), self.axes.shape[1]), np.float32)
        self._bit_values = 1 << np.arange(len(self.axes))

    def compute_bucket(self, embedded: Array, norm: float) -> Bucket:
        return int(self.edges.searchsorted(norm)), int((self.axes @ embedded > 0) @ self._bit_values)

    def update_code_mean(self, embedded: Array, bucket: Bucket) -> None:
        """Add a stream sample to its code's mean direction, which decides the code's neighbours."""
        self.code_sums[bucket[1]] += embedded

    def add_item(self, embedded: Array, bucket: Bucket, class_id: int, rng: np.random.Generator) -> None:
        self.buckets.setdefault(bucket, {})[self.next_item] = class_id, embedded
        if displaced := self.members.add_item(class_id, (bucket, self.next_item), rng):
            self._remove_item(*displaced)
        self.next_item += 1

    def pop_random_item(self, class_id: int, rng: np.random.Generator) -> tuple[Array, Bucket]:
        """Remove a random item of `class_id`, and return its feature and bucket."""
        members = self.members.items[class_id]
        bucket, item = members.pop(rng.integers(len(members)))
        return self._remove_item(bucket, item), bucket

    def remove_class(self, class_id: int) -> None:
        for bucket, item in self.members.remove_class(class_id):
            self._remove_item(bucket, item)

    def look_up_class(self, embedded: Array, bucket: Bucket, rng: np.random.Generator) -> LookupResult | None:
        """Return the majority class among the nearest candidates, or None if the buckets are empty."""
        norm_bin, code = bucket
        candidates: list[tuple[int, Array]] = []
        for near_code in (code, *self._find_neighbour_codes(code)):
            for near_bin in (norm_bin - 1, norm_bin, norm_bin + 1):
                candidates += self.buckets.get((near_bin, near_code), {}).values()
        if not candidates:
            return None
        if len(candidates) > MAX_CANDIDATES:
            candidates = [candidates[index] for index in rng.choice(len(candidates), MAX_CANDIDATES, replace=False)]
        distances = np.linalg.norm(np.array([feature for _, feature in candidates]) - embedded, axis=1)
        # A Counter breaks ties by first appearance, which here is the nearest member.
        votes = Counter(candidates[index][0] for index in distances.argsort(kind="stable")[: self.num_voters])
        return LookupResult(votes.most_common(1)[0][0], float(distances.min()))

    def _find_neighbour_codes(self, code: int) -> list[int]:
        used_codes = np.flatnonzero(self.code_sums.any(1))
        if code not in used_codes:
            return []
        others = used_codes[used_codes != code]
        similarities = normalize(self.code_sums[others]) @ self.code_sums[code]
        return others[np.argsort(-similarities, kind="stable")[: self.num_neighbours]].tolist()

    def _remove_item(self, bucket: Bucket, item: int) -> Array:
        return self.buckets[bucket].pop(item)[1]
