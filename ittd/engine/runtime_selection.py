"""Selects the fastest encoder runtime that matches the exact one on the training images."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch

from ittd.core.processes import gather_objects, get_rank_and_size
from ittd.core.types import Array
from ittd.data.reader import CPU_BATCH_SIZE, Reader
from ittd.encoders import int8
from ittd.encoders.base import AccelerationConfig
from ittd.engine.model import Model
from ittd.vectors import normalize, sample_per_class

CHECKED_IMAGES, CHECKED_PER_CLASS, MIN_IMAGES, CALIBRATION_IMAGES = 128, 8, 8, 32
PATCH_FRACTIONS = (0.65, 1)  # in the order in which they are tried
MIN_CORRELATION = 0.9
MAX_PRECISION_LOSS = 1  # points of average precision, beyond the error of measuring them


class EncoderComparison(NamedTuple):
    correlation: float  # between the two encoders' pairwise similarities
    precision_loss: float  # in points of average precision, when an image retrieves the others of its class
    error: float  # two standard errors of `precision_loss`

    @property
    def is_acceptable(self) -> bool:
        return self.correlation >= MIN_CORRELATION and self.precision_loss <= MAX_PRECISION_LOSS + self.error


def select_acceleration(model: Model, reader: Reader, seed: int) -> None:
    """Accelerate `model`'s encoder if that passes the comparison, and print the decision. All ranks must call it."""
    message = _select_runtime(model, reader, np.random.default_rng(seed))
    if get_rank_and_size()[0] == 0:
        print(message)


def _select_runtime(model: Model, reader: Reader, rng: np.random.Generator) -> str:
    if reason := _find_incompatibility(model):
        return f"The exact encoder is used: {reason}."
    reader = dataclasses.replace(reader, rows=reader.rows[_sample_images(reader.get_labels(), rng)])
    exact = _encode_images(reader)
    if len(exact) < MIN_IMAGES:
        return f"The exact encoder is used: checking a faster one takes {MIN_IMAGES} training images."
    reader.rows = reader.rows[list(exact)]
    ranges = gather_objects(_calibrate_ranges(reader) if get_rank_and_size()[0] == 0 else None)[0]
    for patch_fraction in PATCH_FRACTIONS:
        model.set_acceleration(AccelerationConfig(patch_fraction, ranges))
        result = compare_features(
            np.array([*exact.values()]), np.array([*_encode_images(reader).values()]), reader.get_labels()
        )
        summary = (
            f"on {len(exact)} training images its similarities correlate at {result.correlation:.3f} with the exact "
            f"one's, and average precision changes by {-result.precision_loss:+.1f} ± {result.error:.1f} points"
        )
        if result.is_acceptable:
            return f"The fast encoder (8 bits, {'merged' if patch_fraction < 1 else 'all'} patches) is used: {summary}."
    model.set_acceleration(None)
    return f"The exact encoder is used, because the fast one is less accurate: {summary}."


def compare_features(exact: Array, fast: Array, labels: Array) -> EncoderComparison:
    """Compare the pairwise cosines of two feature matrices. Centring removes the component that all images share."""
    is_off_diagonal = ~np.eye(len(labels), dtype=bool)
    units = (normalize(rows - rows.mean(0)) for rows in map(normalize, (exact, fast)))
    before, after = ((unit @ unit.T)[is_off_diagonal].reshape(len(labels), -1) for unit in units)
    is_same = (labels[:, None] == labels)[is_off_diagonal].reshape(len(labels), -1)
    losses = _compute_average_precision(before, is_same) - _compute_average_precision(after, is_same)
    with np.errstate(invalid="ignore"):
        correlation = float(np.corrcoef(before.ravel(), after.ravel())[0, 1])
    if not len(losses):
        return EncoderComparison(correlation, 0, 0)
    return EncoderComparison(correlation, float(losses.mean()), float(2 * losses.std() / np.sqrt(len(losses))))


def _compute_average_precision(similarities: Array, is_same: Array) -> Array:
    """Return the average precision, in percent, of each row that has a positive."""
    from sklearn.metrics import average_precision_score  # imported lazily, since the import is slow

    rows = np.flatnonzero(is_same.any(1))
    return 100 * np.array([average_precision_score(is_same[row], similarities[row]) for row in rows])


def _find_incompatibility(model: Model) -> str | None:
    if model.device.type != "cpu" or not int8.is_available():
        return "the fast one is for x86 processors, and needs the package openvino"
    if model.tune_blocks or "images" in model.needs:
        return "the fast one cannot be tuned or prompted"
    return (
        None if int8.is_supported(model.load_encoder().vision) else "the fast one needs a plain timm vision transformer"
    )


def _sample_images(labels: Array, rng: np.random.Generator) -> Array:
    """Return at most CHECKED_IMAGES indices in random order, with several for each sampled class."""
    classes = rng.permutation(np.unique(labels))
    per_class = max(CHECKED_IMAGES // len(classes), CHECKED_PER_CLASS)
    chosen = sample_per_class(labels, per_class, rng)
    by_class = chosen[np.argsort(classes.argsort()[labels[chosen]], kind="stable")]
    return rng.permutation(by_class[:CHECKED_IMAGES])


def _encode_images(reader: Reader) -> dict[int, Array]:
    reader.reopen_cache()
    chunks = reader.iterate_chunks("Checking the fast encoder")
    return {position: x.features for chunk in chunks for position, x in chunk.observations.items()}


def _calibrate_ranges(reader: Reader) -> dict[str, Array]:
    images, encoder = reader.get_image_source(), reader.encoder()
    pixels = torch.stack(
        [images.load_encoder_input(position) for position in range(min(len(reader), CALIBRATION_IMAGES))]
    )
    return int8.measure_ranges(encoder.vision, lambda: [encoder.encode(part) for part in pixels.split(CPU_BATCH_SIZE)])
