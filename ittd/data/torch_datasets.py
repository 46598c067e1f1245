"""An adapter for torch Datasets whose items are (image, label) pairs."""

import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset

from ittd.core.types import Array, InputError
from ittd.data.dataset import Dataset, Split, build_dataset


class DatasetImages(Sequence[Any]):
    """The images of a torch Dataset. Each is loaded on access, so memory does not grow with the Dataset."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return _convert_image(self.dataset[int(index)][0])


class TorchDatasets:
    """The Datasets of the two parts.

    Args:
        datasets: A map-style Dataset for `train`, for `test` or for both.
        class_names: The names of integer labels, if no Dataset has a `classes` attribute.
    """

    def __init__(self, datasets: dict[str, Any], class_names: list[str] | None) -> None:
        for part, dataset in datasets.items():
            if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
                raise InputError(f"`{part}_dataset` must be a map-style Dataset, with `__len__` and `__getitem__`.")
        self.datasets = datasets
        self._default_names = next(filter(None, map(_get_classes, datasets.values())), class_names or [])
        self._labels: dict[str, tuple[list[str], list[str]]] = {}

    def read_part(self, part: str) -> Dataset:
        if part not in self.datasets:
            raise InputError(f"StreamData has no `{part}_dataset`.")
        labels, names = self._read_labels(part)
        training_names = self._read_labels("train")[1] if "train" in self.datasets else []
        images: Any = DatasetImages(self.datasets[part])
        return build_dataset(part, Split(np.zeros(0, np.int64), images=images), labels, training_names, names)

    def _read_labels(self, part: str) -> tuple[list[str], list[str]]:
        """Return the class name of each item, and the distinct names in label order."""
        if part not in self._labels:
            dataset = self.datasets[part]
            labels = [_parse_label(dataset[index], part, index) for index in range(len(dataset))]
            classes = dict(enumerate(_get_classes(dataset) or self._default_names))
            distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
            names = {label: classes.get(label, str(label)) for label in distinct}
            self._labels[part] = [names[label] for label in labels], list(names.values())
        return self._labels[part]


def _get_classes(dataset: Any) -> list[str]:
    """Return torchvision's `classes`. Two ImageFolders can give one class different indices, so names are matched."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return [str(name) for name in getattr(dataset, "classes", [])]


def _parse_label(item: Any, part: str, index: int) -> Any:
    try:
        image, label = item
        label = label if isinstance(label, str) else operator.index(label)
        _convert_image(image)
    except (TypeError, ValueError) as error:
        message = f"Item {index} of `{part}_dataset` is not a valid (image, integer or string label) pair: {error}"
        raise InputError(message) from error
    return label


def _convert_image(image: Any) -> Path | Array:
    """Return a path, or pixels with shape (height, width, 3) and type uint8."""
    if isinstance(image, str | Path):
        return Path(image)
    if isinstance(image, Image.Image):
        return np.asarray(image.convert("RGB"))
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
        image = image.transpose(1, 2, 0) if image.ndim == 3 else image
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,)):
        raise InputError("expected a (channels, height, width) tensor or a (height, width, channels) array.")
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind != "f" or not 0 <= pixels.min() <= pixels.max() <= 1:
            raise InputError("expected uint8 pixels or floats in [0, 1]. Remove `Normalize`; the encoder applies it.")
        pixels = np.rint(255 * pixels).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)))
