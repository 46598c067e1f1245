"""AugMix at severity 1, computed on an image's histogram instead of its pixels.

At this severity, torchvision's `AugMix(severity=1, all_ops=False)` draws magnitude 0 for shear, translation and
rotation. Its other operations map each channel's 256 levels to new levels, and depend only on the channel's histogram.
The whole mixture is therefore one lookup table per channel. The random numbers are drawn in torchvision's order, so
that a seed gives the same pixels here and there.
"""

import numpy as np
import torch
from PIL import Image

from ittd.core.types import Array

CHAIN_COUNT, MAX_CHAIN_DEPTH = 3, 3
GEOMETRIC_OPERATION_COUNT = 5
LEVELS = np.tile(np.arange(256, dtype=np.uint8), (3, 1))


def apply_augmix(image: Image.Image) -> Image.Image:
    """Mix an RGB image with three random chains of operations, drawn from torch's default generator."""
    histogram = np.array(image.histogram()).reshape(3, 256)
    original_weight, augmented_weight = torch._sample_dirichlet(torch.ones(2)).numpy()
    chain_weights = torch._sample_dirichlet(torch.ones(CHAIN_COUNT)).numpy() * augmented_weight
    mixture = original_weight * LEVELS
    for chain_weight in chain_weights:
        table = LEVELS
        for _ in range(_draw_integer(1, MAX_CHAIN_DEPTH + 1)):
            table = _apply_random_operation(table, histogram)
        mixture += chain_weight * table
    return image.point(mixture.astype(np.uint8).ravel().tolist())


def _apply_random_operation(table: Array, histogram: Array) -> Array:
    """Append one operation to `table`, a lookup table for the image that has `histogram`."""
    operations = (_posterize_image, _solarize_image, _stretch_contrast, _equalize_image)
    index = _draw_integer(0, GEOMETRIC_OPERATION_COUNT + len(operations)) - GEOMETRIC_OPERATION_COUNT
    if index < 2:
        _draw_integer(0, 1)  # the index of the magnitude
    if index < 0:
        torch.rand(())  # the sign of the magnitude
        return table
    return operations[index](table, histogram)


def _posterize_image(table: Array, histogram: Array) -> Array:
    return table & 0xF0


def _solarize_image(table: Array, histogram: Array) -> Array:
    return np.where(table == 255, 0, table)


def _stretch_contrast(table: Array, histogram: Array) -> Array:
    levels, is_present = table.astype(np.float32), histogram > 0
    low = levels.min(1, keepdims=True, where=is_present, initial=255)
    spread = levels.max(1, keepdims=True, where=is_present, initial=0) - low
    stretched = (levels - low) / (np.maximum(spread, 1) * np.float32(1 / 255))
    return np.where(spread > 0, stretched.clip(0, 255).astype(np.uint8), table)


def _equalize_image(table: Array, histogram: Array) -> Array:
    equalized = table.copy()
    for channel, levels in enumerate(table):
        counts = np.bincount(levels, histogram[channel], 256).astype(np.int64)
        cumulative = counts.cumsum()
        if step := (cumulative[-1] - counts[cumulative.argmax()]) // 255:
            equalized[channel] = np.minimum((cumulative - counts + step // 2) // step, 255)[levels]
    return equalized


def _draw_integer(low: int, high: int) -> int:
    return int(torch.randint(low, high, ()))
