"""A bounded, uniform sample of each class's members."""

import numpy as np

from ittd.core.state import Stateful


class Reservoirs[Item](Stateful):
    """At most `size` items of plain data per class; every added item is equally likely to be kept."""

    saves = ("items", "num_offered")

    def __init__(self, size: int) -> None:
        self._size = size
        self.items: dict[int, list[Item]] = {}
        self.num_offered: dict[int, int] = {}

    def add_item(self, class_id: int, item: Item, rng: np.random.Generator) -> Item | None:
        """Add `item` by reservoir sampling, and return the evicted item, which may be `item` itself."""
        items = self.items.setdefault(class_id, [])
        self.num_offered[class_id] = self.num_offered.get(class_id, 0) + 1
        if len(items) < self._size:
            items.append(item)
            return None
        slot = rng.integers(self.num_offered[class_id])
        if slot < self._size:
            items[slot], item = item, items[slot]
        return item

    def remove_class(self, class_id: int) -> list[Item]:
        """Remove a class, and return its items."""
        self.num_offered.pop(class_id, None)
        return self.items.pop(class_id, [])
