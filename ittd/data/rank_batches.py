"""Decodes one rank's part of each chunk of a stream. This code runs in the loader's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Self

import torch
from torch.utils.data import Dataset, default_collate

from ittd.core.cache import FeatureCache
from ittd.core.types import Array, InputError
from ittd.data.augment import create_stream_views, derive_seed, map_images
from ittd.data.stream_images import OpenedSource, StreamImages

ReadResult = tuple[str, torch.Tensor | None] | InputError


class RankBatch:
    """What one rank has read of a chunk. It is no dataclass, because Lightning would convert a dataclass's fields.

    Attributes:
        positions: The chunk's positions, including those of other ranks.
        keys: The cache key of each readable position of this rank.
        errors: The error message of each unreadable position of this rank.
        uncached_keys: The keys whose features must be computed.
        pixels: Their images, shaped (images, views, 3, size, size), until encoding starts.
        pending_features: Functions that wait for their features, once encoding has started.
    """

    def __init__(self, positions: range) -> None:
        self.positions = positions
        self.keys: dict[int, str] = {}
        self.errors: dict[int, str] = {}
        self.uncached_keys: list[str] = []
        self.pixels: torch.Tensor | None = None
        self.pending_features: list[Callable[[], Array]] = []

    def pin_memory(self) -> Self:
        self.pixels = None if self.pixels is None else self.pixels.pin_memory()
        return self


@dataclass
class RankBatchDataset(Dataset[RankBatch]):
    """The rank's batch for each chunk. It is pickled for the workers, so it must hold no encoder."""

    chunks: list[range]
    rank: int
    world_size: int
    images: StreamImages
    view_count: int
    cache: FeatureCache

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, index: int) -> RankBatch:
        batch, images = RankBatch(self.chunks[index]), []
        positions = select_rank_positions(batch.positions, self.rank, self.world_size)
        positions_by_file = [list(group) for _, group in groupby(positions, self.images.get_source_id)]
        results = chain.from_iterable(map_images(self._read_file, positions_by_file, self.view_count))
        for position, result in zip(positions, results, strict=True):
            if isinstance(result, InputError):
                batch.errors[position] = str(result)
                continue
            batch.keys[position], views = result
            if views is not None:
                images.append(views.movedim(-3, -1))
                batch.uncached_keys.append(batch.keys[position])
        # The pixels are stacked in Pillow's channels-last layout, directly into shared memory in a worker.
        batch.pixels = default_collate(images).movedim(-1, -3) if images else None
        return batch

    def _read_file(self, positions: list[int]) -> list[ReadResult]:
        """Return the key of each position in one file and, unless its features are cached, its views."""
        images, results = self.images, list[ReadResult]()
        file = OpenedSource(images.get_source(positions[0]))
        for position in positions:
            try:
                key, views = images.compute_cache_key(position, file), None
                if key not in self.cache:
                    image = images.load_image(position, file)
                    views = create_stream_views(image, images.geometry, self.view_count, derive_seed(key))
                results.append((key, views))
            except InputError as error:
                results.append(error)
        return results


def select_rank_positions(chunk: range, rank: int, world_size: int) -> range:
    """Assign positions modulo `world_size`, so that a later pass finds its features in the same rank's cache."""
    return chunk[(rank - chunk.start) % world_size :: world_size]
