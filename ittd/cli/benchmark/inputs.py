"""Synthetic inputs of any size. No default setting was tuned on them."""

import importlib
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ittd.core.types import Array
from ittd.vectors import normalize

BLOCK_SIZE = 20_000
TRAINING_ROWS_PER_CLASS = 50


def write_features(
    path: Path, length: int, source: Path | None, num_known: int, num_new: int = 30, dim: int = 768, day: int = 0
) -> Path:
    """Write an embeddings file with `length` test rows: repeated rows of `source`, or else synthetic classes."""
    rng = np.random.default_rng(0)
    if source is not None:
        arrays = {key: value for key, value in np.load(source).items() if key != "test_paths"}
        rows = np.resize(rng.permutation(len(arrays["test_labels"])), length)
        features = arrays["test_features"][rows]
        # Add noise, because a project treats equal rows as duplicates and predicts only the first.
        features[:, :8] += 0.02 * features[:, :8].std() * rng.standard_normal((length, 8))
        np.savez(path, **arrays | {"test_features": features, "test_labels": arrays["test_labels"][rows]})
        return path
    centres = normalize(rng.standard_normal((num_known + num_new, dim), np.float32))
    offset = normalize(rng.standard_normal(dim, np.float32))
    rng = np.random.default_rng(day) if day else rng  # other samples of the same classes

    def draw_features(labels: Array) -> Array:
        features = np.empty((len(labels), dim), np.float16)
        for start in range(0, len(labels), BLOCK_SIZE):
            block = labels[start : start + BLOCK_SIZE]
            signal_scale = rng.uniform(0.1, 0.7, (len(block), 1))  # so that some samples are hard
            features[start : start + BLOCK_SIZE] = (
                signal_scale * centres[block] + offset + rng.standard_normal((len(block), dim), np.float32) / dim**0.5
            )
        return features

    train_labels, test_labels = (
        np.arange(num_known).repeat(TRAINING_ROWS_PER_CLASS),
        rng.integers(len(centres), size=length),
    )
    np.savez(
        path,
        class_names=np.arange(len(centres)).astype(str),
        text_features=0.25 * centres + offset,
        train_features=draw_features(train_labels),
        train_labels=train_labels,
        test_features=draw_features(test_labels),
        test_labels=test_labels,
    )
    return path


def write_day(path: Path, length: int, day: int) -> Path:
    """Write synthetic features without text rows. All days have the same 70 + 30 classes."""
    arrays = dict(np.load(write_features(path, length, None, 70, day=day)))
    np.savez(path, **{key: value for key, value in arrays.items() if key != "text_features"})
    return path


def write_images(directory: Path, count: int, size: tuple[int, int], seed: int, num_classes: int = 10) -> Path:
    """Write class directories of JPEG files with about as much detail as photographs."""
    write_class = partial(_write_class_images, directory, count, size, seed, num_classes)
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_class, range(min(num_classes, count))))
    return directory


def _write_class_images(
    directory: Path, count: int, size: tuple[int, int], seed: int, num_classes: int, label: int
) -> None:
    rng, class_directory = np.random.default_rng([seed, label, 1]), directory / f"class_{label}"
    class_directory.mkdir(parents=True)
    pattern = np.random.default_rng(label).uniform(0, 255, (3, 4, 3)).repeat(8, 0).repeat(8, 1)
    for index in range(label, count, num_classes):
        coarse = Image.fromarray((pattern + rng.normal(0, 30, pattern.shape)).clip(0, 255).astype(np.uint8))
        noise = Image.fromarray(rng.integers(0, 256, (size[1] // 2, size[0] // 2, 3), np.uint8))
        image = Image.blend(coarse.resize(size, Image.Resampling.BICUBIC), noise.resize(size), 0.1)
        image.save(class_directory / f"{index:07d}.jpg", quality=90)


def link_images(directory: Path, source: Path, count: int) -> Path:
    """Create `count` hard links to the images in `source`. A project predicts each distinct image once."""
    originals = sorted(source.rglob("*.jpg"))
    for index in range(count):
        (directory / str(index // 1000)).mkdir(parents=True, exist_ok=True)
        os.link(originals[index % len(originals)], directory / str(index // 1000) / f"{index}.jpg")
    return directory


def write_random_weights(path: Path, encoder: str) -> Path:
    """Write random weights for `encoder`, which take as long to run as trained ones and need no download."""
    import torch

    library, _, name = encoder.partition(":")
    torch.manual_seed(0)
    network = importlib.import_module(library).create_model(name.partition("/")[0])
    torch.save(network.state_dict(), path)
    return path
