"""Conversion of pixel arrays of any depth to 8-bit RGB images."""

import math

import numpy as np
from PIL import Image

from ittd.core.types import Array

OUTLIER_FRACTION = 0.001  # of the pixels at each end of the range, which may be dead or hot
MAX_QUANTILE_SAMPLES = 1_000_000


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return `image` in RGB mode, with transparent pixels composited on white."""
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip these modes at 255
        image = convert_array_to_image(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_array_to_image(values: Array) -> Image.Image:
    """Return an 8-bit image of `values`, which are shaped (height, width) or (height, width, channels)."""
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.dtype not in (np.uint8, bool):
        has_alpha = values.shape[2:] in ((2,), (4,))
        colour = _scale_to_8_bits(values[..., :-1] if has_alpha else values)
        alpha = [(values[..., -1] * (255 / _infer_white_level(values))).round().astype(np.uint8)] if has_alpha else []
        values = np.dstack([colour, *alpha]) if alpha else colour
    return Image.fromarray(values)


def _infer_white_level(values: Array) -> float:
    maximum = values.max(where=np.isfinite(values), initial=0)
    levels = (65535,) if values.dtype.itemsize == 2 and values.dtype.kind != "f" else (1, 255, 65535)
    return next((level for level in levels if maximum <= level), math.inf)


def _scale_to_8_bits(values: Array) -> Array:
    """Scale by the white level if `values` span more than half of its range, and otherwise stretch their range."""
    sample = values.ravel()[:: values.size // MAX_QUANTILE_SAMPLES | 1]
    sample = sample[np.isfinite(sample)].astype(np.float64)
    if not sample.size:
        return np.zeros(values.shape, np.uint8)
    low, high = np.quantile(sample, (OUTLIER_FRACTION, 1 - OUTLIER_FRACTION))
    if low == high:  # a small subject on a uniform background
        low, high = sample.min(), sample.max()
    white_level = _infer_white_level(values)
    if low == high or (low >= 0 and high - low > white_level / 2):
        low, high = 0, min(white_level, np.finfo(np.float32).max)
    scaled = (values - low).astype(np.float32) * np.float32(255 / (high - low))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)
