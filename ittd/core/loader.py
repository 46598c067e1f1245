"""A data loader whose workers start quickly, ignore stop signals, and exit with their parent process."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from functools import cache, partial
from multiprocessing import resource_tracker, util
from typing import Any

from torch.utils.data import DataLoader, Dataset

from ittd.core.processes import get_caught_signals

# The fork server imports these once. Otherwise each worker would import torch, one worker after another.
PRELOADED_MODULES = ["ittd.data.training", "torchvision.transforms.v2"]


class Loader:
    """Iterates over a dataset whose items are whole batches, already sharded among the ranks.

    It wraps a `DataLoader` instead of subclassing it, because Lightning would add a `DistributedSampler` to a
    `DataLoader` and so shard the batches a second time.

    Args:
        dataset: The batches.
        options: Arguments of `DataLoader`.
    """

    def __init__(self, dataset: Any, **options: Any) -> None:
        self.dataloader = DataLoader(_PickledOnceDataset(dataset), batch_size=None, **options)

    def __len__(self) -> int:
        return len(self.dataloader)

    def __iter__(self) -> Iterator[Any]:
        if not self.dataloader.num_workers:
            return iter(self.dataloader)
        iterator = self._start_workers()
        # Stop the workers when this loader is collected, or before Python's exit handler waits for them. The
        # finalizer keeps `iterator` out of reference cycles, in which its queues would be closed too early.
        util.Finalize(self, iterator._shutdown_workers, exitpriority=100)
        return self._iterate_batches(iterator)

    def _iterate_batches(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """Yield the batches. The generator keeps this loader alive."""
        yield from iterator

    @property
    def _iterator(self) -> Any:
        """The iterator of persistent workers, which Lightning shuts down through this attribute after a stage."""
        return self.dataloader._iterator

    @_iterator.setter
    def _iterator(self, iterator: Any) -> None:
        self.dataloader._iterator = iterator

    def _start_workers(self) -> Any:
        if multiprocessing.get_start_method() == "forkserver":
            _preload_modules()
        # SLURM signals every process of a job. The workers must survive until the run has saved its snapshot.
        signals = get_caught_signals() if hasattr(signal, "pthread_sigmask") else []
        self.dataloader.worker_init_fn = partial(_initialize_worker, signals)
        if not signals:
            return iter(self.dataloader)
        # A child process inherits the signal mask, which protects it until `_initialize_worker` runs.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        try:
            if multiprocessing.get_start_method() != "fork":
                resource_tracker.ensure_running()  # starting the tracker unblocks SIGTERM
                signal.pthread_sigmask(signal.SIG_BLOCK, signals)
            return iter(self.dataloader)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class _PickledOnceDataset(Dataset[Any]):
    """Pickles `dataset` once for all workers, which unpickle it in parallel instead of while they are started."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self._pickled_dataset = dataset, b""

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        if self.dataset is None:
            self.dataset, self._pickled_dataset = pickle.loads(self._pickled_dataset), b""
        return self.dataset[index]

    def __getstate__(self) -> dict[str, Any]:
        self._pickled_dataset = self._pickled_dataset or pickle.dumps(self.dataset)
        return {"dataset": None, "_pickled_dataset": self._pickled_dataset}


@cache  # once per process
def _preload_modules() -> None:
    """Add `PRELOADED_MODULES` to the program's own list. This has no effect if the fork server is running."""
    from multiprocessing import forkserver

    own_modules = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]
    multiprocessing.set_forkserver_preload([*own_modules, *PRELOADED_MODULES])


def _initialize_worker(ignored_signals: list[int], worker_id: int) -> None:
    for signal_number in ignored_signals:
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """PyTorch's own check compares parent process ids, which under a fork server are those of the server."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
