"""Turns samples into observations. The ranks divide the decoding and encoding, and each receives the result."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ittd.core.cache import FeatureCache
from ittd.core.loader import Loader
from ittd.core.processes import Interrupted, gather_objects, get_rank_and_size, is_stop_requested
from ittd.core.progress import create_progress_bar
from ittd.core.storage import compute_digest
from ittd.core.types import Array, InputError, Observation
from ittd.data.augment import Corruption
from ittd.data.dataset import Split
from ittd.data.rank_batches import RankBatch, RankBatchDataset, select_rank_positions
from ittd.data.stream_images import OpenedSource, StreamImages
from ittd.encoders import Encoder

log = logging.getLogger("ittd")
PIPELINE_VERSION = 2  # part of the cache key: increment it when decoding or cropping changes
FEATURE_CHUNK_SIZE, CPU_BATCH_SIZE, GPU_BATCH_SIZE = 512, 16, 256
MIN_CHUNK_COUNT = 40  # losses are logged between chunks, so a short stream needs small chunks to have curves
MAX_WORKERS = 14


class Chunk(NamedTuple):
    """Consecutive positions up to `end`: the readable samples, and an error message for each other one."""

    observations: dict[int, Observation]
    errors: dict[int, str]
    end: int


@dataclass
class _ReadLog:
    """The cache key or the error of each position that this rank has read from `split` in the order of `rows`."""

    split: Split
    rows: Array
    keys: dict[int, str] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)


@dataclass
class Reader:
    """Reads `split` in the order of `rows`.

    Args:
        split: The samples.
        rows: The row of `split` at each position.
        encoder: Returns the encoder. It is called only if an image must be read.
        views: The number of views per image.
        corruptions: The stream is divided into this many equal segments, each with its corruption.
        seed: The seed of the corruptions.
        batch_size: The number of views that each rank encodes at a time. The default depends on the device.
        num_workers: The number of decoding processes per rank. The default is 0 if the encoder runs on the CPU.
    """

    split: Split
    rows: Array
    encoder: Callable[[], Encoder]
    views: int = 1
    corruptions: Sequence[Corruption | None] = (None,)
    seed: int = 0
    batch_size: int | None = None
    num_workers: int | None = None
    _read_log: _ReadLog | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def path(self, position: int) -> str:
        return self.split.get_path(self.rows[position])

    def get_labels(self, positions: slice = slice(None)) -> Array:
        return self.split.labels[self.rows[positions]]

    def create_loader(self, start: int = 0, end: int | None = None) -> Loader:
        """Create a loader of batches for `assemble`. All ranks get equally many, so their collectives match."""
        positions = range(len(self))[start:end]
        reads_images = self.split.features is None and len(positions) > 0
        if reads_images:
            size = max(self._batch_size // self.views, 1) * get_rank_and_size()[1]
        else:
            size = self.batch_size or min(len(self) // MIN_CHUNK_COUNT + 1, FEATURE_CHUNK_SIZE)
        # An empty range still yields one chunk, because Lightning skips the hooks of an empty loader.
        chunks = [positions[first : first + size] for first in range(0, len(positions) or 1, size)]
        if not reads_images:
            return Loader([RankBatch(chunk) for chunk in chunks])
        if (batches := self._replay_read_log(chunks)) is not None:
            return Loader(batches)
        dataset = RankBatchDataset(chunks, *get_rank_and_size(), self.get_image_source(), self.views, self._cache)
        worker_count = min(self.worker_count, len(chunks))
        if not self.is_on_gpu:
            return Loader(dataset, num_workers=worker_count)
        if self.num_workers is None and not worker_count and get_rank_and_size()[0] == 0:
            _warn_about_single_core()
        return _LookaheadLoader(dataset, self._start_encoding, num_workers=worker_count, pin_memory=worker_count > 0)

    def assemble_chunk(self, batch: RankBatch) -> Chunk:
        """Encode the uncached images of `batch`, and exchange the features. All ranks must call this together."""
        self._start_encoding(batch)
        features_of_rank = self._finish_encoding(batch)
        gathered = gather_objects((features_of_rank, batch.errors, is_stop_requested()))
        if any(should_stop for _, _, should_stop in gathered):
            self.flush_caches()
            raise Interrupted
        if self.split.features is not None:
            precomputed = self.split.features[self.rows[batch.positions.start : batch.positions.stop]]
            features = dict(zip(batch.positions, precomputed.astype(np.float32)[:, None], strict=True))
        else:
            features = {
                position: views.astype(np.float32)
                for features_of_rank, _, _ in gathered
                for position, views in features_of_rank.items()
            }
        observations = {position: self._make_observation(position, features[position]) for position in sorted(features)}
        errors = dict(sorted(error for _, errors_of_rank, _ in gathered for error in errors_of_rank.items()))
        return Chunk(observations, errors, batch.positions.stop)

    def iterate_chunks(self, description: str, end: int | None = None, show_progress: bool = True) -> Iterator[Chunk]:
        """Iterate over the positions before `end`, outside Lightning's loops."""
        with create_progress_bar(description, end or len(self), "sample", shown=show_progress) as bar:
            for batch in self.create_loader(end=end):
                yield self.assemble_chunk(batch)
                bar.update(len(batch.positions))
        self.flush_caches()

    def report_errors(self, chunk: Chunk) -> None:
        if get_rank_and_size()[0] == 0:
            for position, error in chunk.errors.items():
                log.warning("Skipped %s: %s.", self.path(position), error)

    def flush_caches(self) -> None:
        """Write the pending entries of the open caches to disk."""
        for name in ("_cache", "_patch_cache"):
            if name in vars(self):
                getattr(self, name).flush()

    def reopen_cache(self) -> None:
        """Switch to the cache of the encoder's current weights."""
        vars(self).pop("_cache", None)
        self._read_log = None

    @property
    def worker_count(self) -> int:
        return count_default_workers(self.encoder().device) if self.num_workers is None else self.num_workers

    @property
    def is_on_gpu(self) -> bool:
        return self.encoder().device.type == "cuda"

    def get_image_source(self) -> StreamImages:
        assert self.split.images is not None
        return StreamImages(self.split.images, self.rows, self.encoder().geometry, self.corruptions, self.seed)

    def _start_encoding(self, batch: RankBatch) -> None:
        if batch.pixels is not None:
            parts = batch.pixels.flatten(0, 1).split(self._batch_size)
            batch.pending_features, batch.pixels = [self.encoder().encode_async(part) for part in parts], None

    def _finish_encoding(self, batch: RankBatch) -> dict[int, Array]:
        """Add the new features to the cache, and return the features of `batch` by position."""
        if batch.pending_features:
            encoded = np.concatenate([wait_for_features() for wait_for_features in batch.pending_features])
            if not np.isfinite(encoded).all():
                raise InputError("The encoder gave non-finite features. Check its weights and --model.precision.")
            by_image = encoded.reshape(len(batch.uncached_keys), self.views, -1)
            for key, features in zip(batch.uncached_keys, by_image, strict=True):
                self._cache[key] = features
        read_log = self._get_read_log()
        read_log.keys |= batch.keys
        read_log.errors |= batch.errors
        return {position: self._cache[key] for position, key in batch.keys.items()}

    def _get_read_log(self) -> _ReadLog:
        """Return the log of the current `split` and `rows`, which callers may replace."""
        read_log = self._read_log
        if read_log is None or read_log.split is not self.split or read_log.rows is not self.rows:
            read_log = self._read_log = _ReadLog(self.split, self.rows)
        return read_log

    def _replay_read_log(self, chunks: list[range]) -> list[RankBatch] | None:
        """Return the batches of a repeated pass, which opens no file, or None if a position has not been read."""
        read_log, batches = self._get_read_log(), [RankBatch(chunk) for chunk in chunks]
        for batch in batches:
            for position in select_rank_positions(batch.positions, *get_rank_and_size()):
                if position in read_log.keys:
                    batch.keys[position] = read_log.keys[position]
                elif position in read_log.errors:
                    batch.errors[position] = read_log.errors[position]
                else:
                    return None
        return batches

    def _make_observation(self, position: int, views: Array) -> Observation:
        image = None if self.split.images is None else LazyImage(self, position)
        observation, row = Observation.from_views(views, image), self.rows[position]
        observation.source = self.split.sources[row] if self.split.sources else None
        observation.burst = self.split.bursts[row] if self.split.bursts else None
        return observation

    @property
    def _batch_size(self) -> int:
        return self.batch_size or get_default_batch_size(self.encoder().device)

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(compute_digest(PIPELINE_VERSION, self.encoder().compute_fingerprint(), self.views))

    @cached_property
    def _patch_cache(self) -> FeatureCache:
        return FeatureCache(compute_digest(PIPELINE_VERSION, self.encoder().compute_fingerprint(), "value patches"))


class _LookaheadLoader(Loader):
    """Starts to encode each batch before it yields the previous one, so that the GPU and the method overlap."""

    def __init__(self, dataset: RankBatchDataset, start_encoding: Callable[[RankBatch], None], **options: Any) -> None:
        super().__init__(dataset, **options)
        self._start_encoding = start_encoding

    def __iter__(self) -> Iterator[RankBatch]:
        return self._encode_ahead(super().__iter__())

    def _encode_ahead(self, batches: Iterable[RankBatch]) -> Iterator[RankBatch]:
        previous: list[RankBatch] = []
        for batch in batches:
            self._start_encoding(batch)
            yield from previous
            previous = [batch]
        yield from previous


class LazyImage:
    """`ImageAccess` to one position. It keeps no pixels, because most images are never accessed again."""

    def __init__(self, reader: Reader, position: int) -> None:
        self._reader, self._position = reader, position

    def load_pixels(self) -> torch.Tensor:
        with self._add_path_to_errors():
            return self._reader.get_image_source().load_encoder_input(self._position)

    def encode_patches(self) -> Array:
        images, patch_cache = self._reader.get_image_source(), self._reader._patch_cache
        with self._add_path_to_errors():
            key = images.compute_cache_key(self._position, OpenedSource(images.get_source(self._position)))
        if key not in patch_cache:
            patch_cache[key] = self._reader.encoder().encode_patches(self.load_pixels()[None])[0]
        return patch_cache[key].astype(np.float32)

    @contextmanager
    def _add_path_to_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._reader.path(self._position)}: {error}.") from error


def count_rank_cores(ranks_per_node: int) -> int:
    """Return the number of cores that this process does not share with other ranks."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    world_size = get_rank_and_size()[1]
    # With one task per rank, SLURM has already divided the cores.
    if "SLURM_CPUS_PER_TASK" in os.environ and os.environ.get("SLURM_NTASKS") == str(world_size):
        return min(core_count, int(os.environ["SLURM_CPUS_PER_TASK"]))
    return max(core_count // max(min(world_size, ranks_per_node), 1), 1)


def count_default_workers(device: torch.device) -> int:
    """Return the number of decoding processes of a rank that encodes on `device`."""
    if device.type != "cuda":
        return 0
    return min(count_rank_cores(torch.cuda.device_count()) - 1, MAX_WORKERS)


def get_default_batch_size(device: torch.device) -> int:
    return CPU_BATCH_SIZE if device.type == "cpu" else GPU_BATCH_SIZE


@cache  # once per process
def _warn_about_single_core() -> None:
    log.warning("Each rank has one CPU core, so the GPU will wait for decoding. Under SLURM, raise --cpus-per-task.")
