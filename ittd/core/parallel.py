"""Spreads per-file work over loader workers, so that it does not leave a GPU idle before the stream starts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import batched, chain

BATCH_SIZE = 1000  # items per task; a smaller input does not repay the start of a worker
_worker_count = ContextVar("worker_count", default=0)


@contextmanager
def use_workers(worker_count: int) -> Iterator[None]:
    """Let `map_in_workers` start up to `worker_count` processes. Outside this context it starts none."""
    token = _worker_count.set(worker_count)
    try:
        yield
    finally:
        _worker_count.reset(token)


def map_in_workers[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each item, in order. The function, items and results must be picklable."""
    worker_count = min(_worker_count.get(), len(items) // BATCH_SIZE)
    if worker_count < 2:
        return list(map(function, items))
    from ittd.core.loader import Loader  # it imports torch, which some callers never need

    loader = Loader(
        _MappedBatches(function, list(batched(items, BATCH_SIZE))), num_workers=worker_count, collate_fn=list
    )
    return list(chain.from_iterable(loader))


@dataclass
class _MappedBatches[Item, Result]:
    function: Callable[[Item], Result]
    batches: list[tuple[Item, ...]]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> list[Result]:
        return list(map(self.function, self.batches[index]))
