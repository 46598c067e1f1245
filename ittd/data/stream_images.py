"""Access to the images of a stream by position, independent of the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import get_worker_info

from ittd.core.storage import compute_digest, compute_file_digest
from ittd.core.types import Array, InputError
from ittd.data.augment import Corruption, crop_centre, derive_seed
from ittd.data.clips import decode_clip_frame
from ittd.data.images import (
    ImageRegion,
    ImageSource,
    PageDecoder,
    cache_preview,
    crop_box,
    decode_image,
    read_file_bytes,
)
from ittd.data.listing import is_clip
from ittd.encoders import Geometry
from ittd.encoders.base import to_tensor


class OpenedSource:
    """A file or an array of pixels that is read once, and whose latest frame is decoded once for all its boxes."""

    def __init__(self, source: Path | Array) -> None:
        self.source = source
        self.clip = source if isinstance(source, Path) and is_clip(source) else None
        self._content: bytes | Array | None = None
        self._digest = ""
        self._decoded: dict[tuple[float | None, int | None], Image.Image] = {}

    def read_content(self) -> bytes | Array:
        """Return the file's bytes, or the array."""
        if self._content is None:
            self._content = read_file_bytes(self.source) if isinstance(self.source, Path) else self.source
        return self._content

    def compute_digest(self) -> str:
        """Return the digest of all bytes. It includes the metadata, because a rotation flag changes the features."""
        try:
            self._digest = self._digest or (
                compute_file_digest(self.clip) if self.clip else compute_digest(self.read_content())
            )
        except OSError as error:
            raise InputError(f"the file cannot be read: {error.strerror}") from error
        return self._digest

    def decode_region(self, size: int, part: ImageRegion | None = None) -> Image.Image:
        """Return the upright image of `part`, or of the whole file, with enough detail for `size` pixels."""
        frame, box = (None, None) if part is None else part[1:]
        key = frame, size if box is None else None
        if key not in self._decoded:
            self._decoded = {key: self._decode_frame(*key)}
        return crop_box(self._decoded[key], box)

    def _decode_frame(self, frame: float | None, size: int | None) -> Image.Image:
        if self.clip:
            return decode_clip_frame(self.clip, frame or 0)
        return decode_image(self.read_content(), size) if frame is None else self._page_decoder.decode_page(int(frame))

    @cached_property
    def _page_decoder(self) -> PageDecoder:
        return PageDecoder(bytes(self.read_content()))


@dataclass
class StreamImages:
    """Decodes and corrupts the image at each position, which is row `rows[position]` of `images`."""

    images: list[ImageSource]
    rows: Array
    geometry: Geometry
    corruptions: Sequence[Corruption | None] = (None,)
    seed: int = 0

    def get_source(self, position: int) -> Path | Array:
        """Return the path or the array that holds the image at `position`."""
        source = self.images[self.rows[position]]
        return source.path if isinstance(source, ImageRegion) else source

    def get_source_id(self, position: int) -> Path | int:
        """Return a value that is equal for all positions that can share one `Opened`."""
        part = self._get_part(position)
        return position if part is None else part.path

    def compute_cache_key(self, position: int, opened: OpenedSource) -> str:
        """Return the feature cache's key for the image at `position`."""
        key, part, corruption = opened.compute_digest(), self._get_part(position), self._get_corruption(position)
        key = key if part is None else compute_digest(key, part.frame, part.box)
        return (
            key
            if corruption is None
            else compute_digest(opened.read_content() if part is None else key, corruption, self.seed)
        )

    def load_image(self, position: int, opened: OpenedSource | None = None) -> Image.Image:
        """Return the decoded and corrupted image at `position`."""
        opened, part = opened or OpenedSource(self.get_source(position)), self._get_part(position)
        image, corruption = opened.decode_region(self.geometry.resize, part), self._get_corruption(position)
        if isinstance(opened.source, Path) and get_worker_info() is None:  # a worker process writes no report
            cache_preview(part or ImageRegion(opened.source, None, None), image)
        return (
            image
            if corruption is None
            else corruption.apply(image, derive_seed(self.compute_cache_key(position, opened)))
        )

    def load_encoder_input(self, position: int) -> torch.Tensor:
        """Return the encoder's input without augmentation."""
        return to_tensor(crop_centre(self.load_image(position), self.geometry))

    def _get_part(self, position: int) -> ImageRegion | None:
        source = self.images[self.rows[position]]
        return source if isinstance(source, ImageRegion) else None

    def _get_corruption(self, position: int) -> Corruption | None:
        return self.corruptions[position * len(self.corruptions) // len(self.rows)]
