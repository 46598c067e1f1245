"""The common in-memory representation of all data set layouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ittd.core.names import normalize_class_name
from ittd.core.storage import compute_digest
from ittd.core.types import Array
from ittd.data.images import ImageRegion, ImageSource
from ittd.data.items import Item

if TYPE_CHECKING:
    from ittd.encoders.base import Framing


@dataclass
class Split:
    """Samples with precomputed features, images or both. `paths` are for display only."""

    labels: Array
    paths: list[str] | None = None
    features: Array | None = None
    images: list[ImageSource] | None = None
    sources: list[int | None] | None = None
    bursts: list[int | None] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def get_path(self, row: int) -> str:
        return self.paths[row] if self.paths else ""

    def compute_fingerprint(self) -> str:
        """Return a digest that changes when a sample changes. Image files are not opened."""
        if self.features is not None:
            return compute_digest(self.labels, self.features)
        return compute_digest(self.labels, self.paths, *map(_get_image_version, self.images or []))


@dataclass
class Dataset:
    """The class names, known classes first, and the parts that were read."""

    class_names: list[str]
    num_known: int  # the default for --data.num_known
    train: Split | None = None
    test: Split | None = None
    text: Array | None = None  # a row for each class name
    encoder: str | None = None  # the encoder of the precomputed features
    lists_known_classes: bool = True  # False for a test part alone, which may lack known classes
    is_single_directory: bool = False  # the same class directories are read for either part
    framing: "Framing | None" = "centre"  # None if an embeddings file does not specify it
    image_size: int | None = None  # the encoder input size of the precomputed features

    def move_classes_first(self, known: list[str]) -> list[str]:
        """Relabel so that `known` are the first classes. Return the names in `known` that the data set lacks."""
        indices = {normalize_class_name(name): index for index, name in enumerate(self.class_names)}
        positions = [indices.get(normalize_class_name(name)) for name in known]
        known_indices = set(positions)
        others = [index for index in range(len(self.class_names)) if index not in known_indices]
        new_index = {old: new for new, old in enumerate([*positions, *others])}
        relabel = np.array([new_index[old] for old in range(len(self.class_names))])
        for split in (self.train, self.test):
            if split is not None:
                split.labels = relabel[split.labels]
        self.class_names = known + [self.class_names[index] for index in others]
        self.num_known = len(known)
        if self.text is not None:
            self.text = self.text[relabel.argsort()]
        return [name for name, position in zip(known, positions, strict=True) if position is None]


def build_dataset(part: str, split: Split, labels: list[str], training_names: list[str], names: list[str]) -> Dataset:
    """Create a data set of a user's images, in which the classes with training samples are the known classes.

    Args:
        part: `train` or `test`.
        split: The samples of that part. Its `labels` are set here.
        labels: The class name of each sample.
        training_names: The classes of the training part, in class order.
        names: The classes of `part`, in class order.
    """
    names_by_key: dict[str, str] = {}
    for name in (*training_names, *names):
        names_by_key.setdefault(normalize_class_name(name), name)
    indices = {key: index for index, key in enumerate(names_by_key)}
    label_indices = {name: indices[normalize_class_name(name)] for name in names}
    split.labels = np.array([label_indices[name] for name in labels], np.int64)
    num_known = len(set(map(normalize_class_name, training_names))) or len(indices)
    dataset = Dataset(list(names_by_key.values()), num_known, lists_known_classes=bool(training_names), framing="whole")
    setattr(dataset, part, split)
    return dataset


def create_file_split(root: Path, paths: list[str], labels: list[int]) -> Split:
    return Split(np.array(labels, np.int64), paths, images=[root / path for path in paths])


def create_item_split(root: Path, items: Sequence[Item]) -> Split:
    """Create a split with one unlabelled row per item."""
    images: list[ImageSource] = [
        root / item.path
        if item.frame is None and item.box is None
        else ImageRegion(root / item.path, item.frame, item.box)
        for item in items
    ]
    paths, sources, bursts = ([getattr(item, name) for item in items] for name in ("path", "source", "burst"))
    return Split(np.zeros(len(items), np.int64), paths, None, images, sources, bursts)


def _get_image_version(image: ImageSource) -> object:
    if isinstance(image, ImageRegion):
        return _get_image_version(image.path), image.frame, image.box
    if not isinstance(image, Path):
        return image
    return (image.stat().st_size, image.stat().st_mtime_ns) if image.exists() else None
