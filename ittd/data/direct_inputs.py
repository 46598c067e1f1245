"""Encoding of samples that a caller passes directly, without a data set or the feature cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ittd.core.storage import compute_digest
from ittd.core.types import Array, InputError, Observation
from ittd.data.augment import create_stream_views, derive_seed, map_images
from ittd.data.images import ImageRegion, decode_image
from ittd.data.listing import is_clip
from ittd.data.stream_images import OpenedSource
from ittd.encoders import Encoder

ImageInput = str | Path | ImageRegion | Image.Image | Array
CHANNEL_COUNTS = (1, 2, 3, 4)


class InputImage:
    """`ImageAccess` to a file or a part of one, a PIL image or an array of pixels."""

    def __init__(self, source: ImageInput, encoder: Callable[[], Encoder]) -> None:
        self._source = Path(source) if isinstance(source, str) else source
        self._encoder = encoder

    def create_views(self, count: int) -> torch.Tensor:
        source, geometry = self._source, self._encoder().geometry
        part, file = (source, source.path) if isinstance(source, ImageRegion) else (None, source)
        opened = OpenedSource(file) if isinstance(file, Path) else None
        try:
            image = opened.decode_region(geometry.resize, part) if opened else decode_image(file, geometry.resize)  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(f"{file if opened else 'The image'}: {error}.") from error
        seed = derive_seed(opened.compute_digest() if opened else compute_digest(np.asarray(image))) if count > 1 else 0
        return create_stream_views(image, geometry, count, seed)

    def load_pixels(self) -> torch.Tensor:
        return self.create_views(1)[0]

    def encode_patches(self) -> Array:
        return self._encoder().encode_patches(self.create_views(1))[0].astype(np.float32)


def encode_images(sources: Sequence[ImageInput], encoder: Callable[[], Encoder], views: int) -> list[Observation]:
    """Encode a batch of images, each in `views` augmented views."""
    images, loaded_encoder = [InputImage(source, encoder) for source in sources], encoder()
    pixels = map_images(lambda image: image.create_views(views), images, views)
    features = loaded_encoder.encode(torch.cat(pixels)).astype(np.float32).reshape(len(images), views, -1)
    return [Observation.from_views(rows, image) for rows, image in zip(features, images, strict=True)]


def iterate_observation_batches(
    samples: Iterable[Any], encoder: Callable[[], Encoder], views: int, size: int, needs_images: bool
) -> Iterator[list[Observation]]:
    """Yield batches of `size` observations from `samples`, which may mix images and precomputed features."""
    shape: tuple[int, ...] = getattr(samples, "shape", ())
    is_one_array = len(shape) == 3 and shape[2] in CHANNEL_COUNTS
    if isinstance(samples, str | Path | Image.Image) or is_one_array:
        raise InputError("Expected several samples; put a single one in a list.")
    parsed_samples = map(_parse_sample, samples)
    while batch := list(islice(parsed_samples, size)):
        images = [sample for sample in batch if not isinstance(sample, Observation)]
        if needs_images and len(images) < len(batch):
            raise InputError("This method or query needs images, not precomputed features.")
        if len(images) == 1 and views == 1:
            encoder().capture_cuda_graph()
        encoded = iter(encode_images(images, encoder, views) if images else ())
        yield [sample if isinstance(sample, Observation) else next(encoded) for sample in batch]


def _parse_sample(sample: Any) -> Observation | ImageInput:
    """Return precomputed features as an `Observation`, and an image unchanged."""
    if isinstance(sample, str | Path) and is_clip(sample):
        raise InputError(f"{sample} is a clip and not one sample. Give its frames, or use `ittd predict`.")
    if isinstance(sample, str | Path | ImageRegion | Image.Image):
        return sample
    try:
        array = sample.detach().cpu() if isinstance(sample, torch.Tensor) else sample
        array = np.asarray(array.float() if getattr(array, "dtype", None) is torch.bfloat16 else array)
    except ValueError as error:
        raise InputError(f"A sample must be an image or a row of features: {error}") from error
    if array.dtype.kind not in "fiub" or not array.ndim or not array.size:
        raise InputError(
            f"A sample must be a path, an image or a row of features, not {sample!r:.40}. "
            "Put a single row in a list, and give several paths or images one by one."
        )
    if array.ndim == 1 or (array.ndim == 2 and len(array) == 1 and array.dtype.kind == "f"):
        if not np.isfinite(features := array.astype(np.float32).ravel()).all():
            raise InputError("The features hold non-finite values.")
        return Observation(features)
    if array.ndim == 2 and array.dtype.kind == "f":
        raise InputError(
            f"An array of floats shaped {array.shape} could be rows of features or a grey picture. "
            "Give rows to `step_many` or `predict` without a list around them, and an image as `array[..., None]`."
        )
    if array.ndim > 3 or (array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS):
        raise InputError(f"An array of pixels must be shaped (height, width, channels), not {array.shape}.")
    return array
