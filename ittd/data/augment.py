"""Seeded image transforms: training crops, test-time views and corruptions."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageFilter

from ittd.core.types import InputError
from ittd.data.augmix import apply_augmix
from ittd.encoders import Geometry
from ittd.encoders.base import to_tensor

MAX_THREADS = 8  # each may hold a whole decoded image
# Five severities each. The blur radius is a fraction of the shorter side, so that it scales with the image.
SEVERITIES: dict[str, tuple[float, ...]] = {
    "noise": (0.04, 0.06, 0.08, 0.12, 0.18),
    "blur": (0.006, 0.012, 0.019, 0.025, 0.035),
    "contrast": (0.75, 0.5, 0.3, 0.15, 0.05),
    "jpeg": (65, 40, 25, 15, 7),
}


class Corruption(NamedTuple):
    kind: str
    strength: float

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse `none`, `KIND` or `KIND:SEVERITY`."""
        kind, _, severity = text.partition(":")
        if text == "none":
            return None
        if kind not in SEVERITIES or severity not in ("", *"12345"):
            raise InputError(f"Unknown corruption {text!r}. Use none, or one of {list(SEVERITIES)} with :1 to :5.")
        return cls(kind, SEVERITIES[kind][int(severity or 3) - 1])

    def apply(self, image: Image.Image, seed: int) -> Image.Image:
        if self.kind == "blur":
            return image.filter(ImageFilter.GaussianBlur(self.strength * min(image.size)))
        if self.kind == "jpeg":
            image.save(buffer := io.BytesIO(), "JPEG", quality=int(self.strength))
            return Image.open(buffer)
        values = np.asarray(image, np.float32)
        if self.kind == "noise":
            values = values + 255 * self.strength * np.random.default_rng(seed).standard_normal(
                values.shape, np.float32
            )
        else:
            values = self.strength * values + (1 - self.strength) * values.mean((0, 1))
        return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def crop_centre(image: Image.Image, geometry: Geometry) -> Image.Image:
    """Resize and crop as torchvision does, but resample only the part that is kept."""
    resize, crop, interpolation, squash = geometry
    shorter = min(image.size)
    sides = (resize, resize) if squash else tuple(int(resize * side / shorter) for side in image.size)
    (left, right), (top, bottom) = (
        [edge * original / side for edge in (round((side - crop) / 2), round((side - crop) / 2) + crop)]
        for side, original in zip(sides, image.size, strict=True)
    )
    return image.resize((crop, crop), Image.Resampling[interpolation.upper()], (left, top, right, bottom))


def create_training_views(image: Image.Image, geometry: Geometry, count: int, seed: int) -> torch.Tensor:
    """Return random crops and flips of the image, resized to 8/7 of the encoder's input (256 for 224)."""
    from torchvision.transforms import v2

    side = geometry.crop * 8 // 7
    resized = crop_centre(image, geometry._replace(resize=side, crop=side))
    transform = v2.Compose([v2.RandomCrop(geometry.crop), v2.RandomHorizontalFlip()])
    return _stack_images(_draw_views(transform, resized, count, seed))


def create_stream_views(image: Image.Image, geometry: Geometry, count: int, seed: int) -> torch.Tensor:
    """Return the plain view, then random resized crops with flip and AugMix, as in TDA and DPE."""
    plain = crop_centre(image, geometry)
    if count == 1:
        return to_tensor(plain)[None]
    from torchvision.transforms import v2

    crop, flip = v2.RandomResizedCrop(geometry.crop), v2.RandomHorizontalFlip()
    augmented = _draw_views(lambda image: apply_augmix(flip(crop(image))), image, count - 1, seed)
    return _stack_images([plain, *augmented])


def map_images[Item, Result](load: Callable[[Item], Result], items: Sequence[Item], views: int) -> list[Result]:
    """Apply `load` in threads, or sequentially if `views` > 1, because random views share one generator."""
    threads = min(torch.get_num_threads(), len(items), MAX_THREADS) if views == 1 else 1
    if threads <= 1:
        return [load(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(load, items))


def derive_seed(key: str) -> int:
    """Derive a seed from an image's cache key, so that its views are equal in every stream and can be cached."""
    return int(key[:15], 16)


def _draw_views(
    transform: Callable[[Image.Image], Image.Image], image: Image.Image, count: int, seed: int
) -> list[Image.Image]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return [transform(image) for _ in range(count)]


def _stack_images(images: list[Image.Image]) -> torch.Tensor:
    """Return a tensor shaped (images, 3, height, width) that keeps Pillow's channels-last memory layout."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)
