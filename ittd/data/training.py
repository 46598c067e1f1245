"""The training samples of the known classes, and batches of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from ittd.core.loader import Loader
from ittd.core.processes import get_rank_and_size
from ittd.core.types import Array, InputError, KnownClasses
from ittd.data.augment import create_training_views
from ittd.data.holdout import group_near_duplicates, select_held_out
from ittd.data.reader import LazyImage, Reader
from ittd.data.stream_images import StreamImages
from ittd.methods.parts.network import TrainingBatch


def read_known_classes(
    reader: Reader, names: list[str], val_fraction: float, seed: int, show_progress: bool
) -> KnownClasses:
    """Encode the training samples, remove unreadable ones from `reader`, and hold out a validation split."""
    feature_rows, positions = [], []
    for chunk in reader.iterate_chunks("Encoding training images", show_progress=show_progress):
        reader.report_errors(chunk)
        positions += list(chunk.observations)
        feature_rows += [x.features for x in chunk.observations.values()]
    reader.rows = reader.rows[positions]
    labels = reader.get_labels()
    counts = np.bincount(labels, minlength=len(names))
    if not counts.all():
        raise InputError(f"The known class {names[counts.argmin()]!r} has no readable training sample.")
    features, bursts = np.array(feature_rows), reader.split.bursts
    groups = group_near_duplicates(features, labels, bursts and [bursts[row] for row in reader.rows])
    held_out = select_held_out(labels, groups, val_fraction, np.random.default_rng(seed))
    image = None if reader.split.images is None else lambda position: LazyImage(reader, position)
    return KnownClasses(names, features, labels, held_out, image=image)


class BatchEnvelope:
    """Hides a batch from Lightning's half-precision plugin, which rounds the tensors of tuples and dataclasses."""

    def __init__(self, content: TrainingBatch | None) -> None:
        self.content = content

    def pin_memory(self) -> "BatchEnvelope":
        if self.content is not None and self.content.pixels is not None:
            self.content = self.content._replace(pixels=self.content.pixels.pin_memory())
        return self

    def to(self, device: torch.device, non_blocking: bool = False) -> TrainingBatch | None:
        """Return the batch itself on `device`. Lightning calls this after the precision plugin and before the step."""
        if self.content is None:
            return None
        features, labels, pixels = self.content
        pixels = None if pixels is None else pixels.to(device, non_blocking=non_blocking)
        return TrainingBatch(features.to(device), labels.to(device), pixels)


@dataclass
class Batches:
    """Training and validation batches.

    Args:
        known: The samples.
        reader: Reads their images.
        view_count: Augmented views per image; 0 trains on the cached features.
        size: The batch size, summed over all ranks.
        seed: The seed of the order and the augmentation.

    Attributes:
        batches_per_pass: The number of full batches in one pass over the training samples.
        epoch_length: The number of batches in an epoch; by default one pass. It does not change their sequence.
    """

    known: KnownClasses
    reader: Reader
    view_count: int
    size: int
    seed: int

    def __post_init__(self) -> None:
        is_training, is_validation = self.known.get_calibration_split()
        self.training_rows = np.flatnonzero(is_training)
        self.validation_rows = np.flatnonzero(is_validation & ~is_training)
        self.size = min(self.size, len(self.training_rows))
        self.epoch_length = self.batches_per_pass = len(self.training_rows) // self.size
        rank, world_size = get_rank_and_size()
        # Training on cached features takes seconds, so each rank repeats it and gets the single-process result.
        self.is_sharded = self.view_count > 0 and self.size >= world_size
        self.shard = slice(rank, None, world_size) if self.is_sharded else slice(None)

    def create_training_loader(self, get_completed_count: Callable[[], int]) -> Loader:
        """Create the training loader. `get_completed_count` returns the number of batches trained on so far."""
        return self._create_loader(_EpochSampler(self, get_completed_count))

    def create_validation_loader(self) -> Loader | list[None]:
        starts = range(0, len(self.validation_rows), self.size)
        requests = [(self.validation_rows[start : start + self.size][self.shard], None) for start in starts]
        return self._create_loader(requests) if requests else []

    def _create_loader(self, sampler: Iterable[tuple[Array, int | None]]) -> Loader:
        images = self.reader.get_image_source() if self.view_count else None
        worker_count = self.reader.worker_count if self.view_count else 0
        return Loader(
            _TrainingDataset(*self.known.samples(), images, self.view_count),
            sampler=sampler,
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            pin_memory=worker_count > 0 and self.reader.is_on_gpu,
        )


@dataclass
class _TrainingDataset(torch.utils.data.Dataset[BatchEnvelope]):
    """Builds a batch from `(positions, augmentation seed or None)`. It is pickled for each worker."""

    features: Array
    labels: Array
    images: StreamImages | None
    view_count: int

    def __getitem__(self, request: tuple[Array, int | None]) -> BatchEnvelope:
        positions, seed = request
        if not len(positions):
            return BatchEnvelope(None)
        features, labels = torch.tensor(self.features[positions]), torch.tensor(self.labels[positions])
        if (images := self.images) is None:
            return BatchEnvelope(TrainingBatch(features, labels))
        pixels = [
            images.load_encoder_input(position)[None]
            if seed is None
            else create_training_views(images.load_image(position), images.geometry, self.view_count, seed + position)
            for position in positions.tolist()
        ]
        return BatchEnvelope(TrainingBatch(features, labels, torch.stack(pixels)))


@dataclass
class _EpochSampler:
    """Yields full batches that depend only on the seed and the batch index, so a resumed `fit` repeats none."""

    batches: Batches
    get_completed_count: Callable[[], int]

    def __len__(self) -> int:
        return self.batches.epoch_length

    def __iter__(self) -> Iterator[tuple[Array, int]]:
        batches, first_index = self.batches, self.get_completed_count()
        indices = range(first_index, (first_index // len(self) + 1) * len(self))
        for pass_index, indices_in_pass in groupby(indices, lambda index: index // batches.batches_per_pass):
            rng = np.random.default_rng([batches.seed, pass_index])
            shuffled_rows, augmentation_seed = rng.permutation(batches.training_rows), int(rng.integers(2**62))
            for index in indices_in_pass:
                start = index % batches.batches_per_pass * batches.size
                yield shuffled_rows[start : start + batches.size][batches.shard], augmentation_seed
