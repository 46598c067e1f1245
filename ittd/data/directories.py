"""Data sets from directories of images, which are unlabelled or have one subdirectory per class."""

import logging
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ittd.core.names import normalize_class_name, validate_class_name
from ittd.core.parallel import map_in_workers
from ittd.core.types import InputError
from ittd.data.boxes import BoxFile, read_boxes
from ittd.data.capture import read_capture
from ittd.data.dataset import Dataset, create_file_split, create_item_split
from ittd.data.directory_names import decode_directory_name
from ittd.data.items import Item, arrange_items
from ittd.data.listing import IGNORE_MARKER, list_directory, list_visible_entries

log = logging.getLogger("ittd")
PARTS = ("train", "test")
UNUSED_PARTS = ("val", "valid", "validation")


def list_subdirectories(directory: Path) -> list[str]:
    """Return the sorted names of the subdirectories of `directory`, without hidden and ignored ones."""
    try:
        entries = list_visible_entries(directory)
    except OSError:  # `list_directory` reports the error
        return []
    subdirectories = filter(os.path.isdir, entries)
    return sort_by_code_point(entry.name for entry in subdirectories if not os.path.lexists(Path(entry, IGNORE_MARKER)))


def sort_by_code_point(paths: Iterable[str]) -> list[str]:
    """Sort by code point, which is the order of classes and of the images of benchmarks."""
    return sorted(paths, key=lambda path: unicodedata.normalize("NFC", path).split("/"))


def read_unlabelled_directory(root: Path, boxes: BoxFile | None = None) -> Dataset:
    """Return a data set without classes, whose test part holds every item under `root`."""
    return Dataset(
        [], 0, test=create_item_split(root, _list_items(root, _list_paths(root, ""), boxes)), framing="whole"
    )


def find_part_directories(root: Path) -> dict[str, str]:
    """Map `train` and `test` to their directory names. A class directory, as `train` in CIFAR-100, is no part."""
    names = list_subdirectories(root)
    parts = {name.lower(): name for name in names if name.lower() in PARTS and list_subdirectories(root / name)}
    others = [name for name in names if name not in parts.values() and name.lower() not in UNUSED_PARTS]
    others = [name for name in others if parts and list_directory(root / name).files]
    if others and len(parts) < len(PARTS):
        (name,) = parts.values()
        raise InputError(
            f"In {root}, {name}/ has subdirectories and could be the {name} part or a class beside {others[0]}/. "
            f"For the part, give {root / name} as the root. For a class, move all classes into a new directory train/."
        )
    if others:
        log.warning("Only train/ and test/ of %s are read, not: %s.", root, ", ".join(others))
    return parts


def read_class_directories(root: Path, part: str, boxes: BoxFile | None = None, are_own: bool = True) -> Dataset:
    """Read `part` from the class directories under `train/` or `test/`, or from those directly under `root`.

    `are_own` is false for a benchmark, whose files are sorted by name and are not expanded into boxes or frames.
    """
    parts = find_part_directories(root)
    if parts and part not in parts:
        raise InputError(f"{root} has no {part}/ directory, or it is empty of class directories.")
    part_directory = parts.get(part, "")
    paths = _list_paths(root, part_directory)
    split = (
        create_item_split(root, _list_items(root, paths, boxes))
        if are_own
        else create_file_split(root, sort_by_code_point(paths), [])
    )
    row_directories = [_get_class_directory(root, part_directory, path) for path in split.paths or []]
    if not row_directories:
        raise InputError(f"{root / part_directory} is empty: it needs a directory of images for each class.")
    name_by_directory = {name: decode_directory_name(name) for name in sort_by_code_point(set(row_directories))}
    if empty_directories := [
        name for name in list_subdirectories(root / part_directory) if name not in name_by_directory
    ]:
        content = "images" if boxes is None else "images with boxes"
        log.warning("These directories hold no %s, so they are not classes: %s.", content, ", ".join(empty_directories))
    if part == "train":
        known_names = [_validate_directory_name(root / part_directory, *entry) for entry in name_by_directory.items()]
    else:
        known_names = _list_class_names(root / parts["train"]) if "train" in parts else []
    known_keys = {normalize_class_name(name) for name in known_names}
    names = known_names + [name for name in name_by_directory.values() if normalize_class_name(name) not in known_keys]
    label_by_key = {normalize_class_name(name): label for label, name in enumerate(names)}
    label_by_directory = {
        directory: label_by_key[normalize_class_name(name)] for directory, name in name_by_directory.items()
    }
    split.labels = np.array([label_by_directory[directory] for directory in row_directories], np.int64)
    # These directories are labels, which must not reach a method as sources or bursts.
    split.sources, split.bursts = None, split.bursts if part == "train" else None
    dataset = Dataset(
        names, len(known_names) or len(names), lists_known_classes=bool(known_names), is_single_directory=not parts
    )
    dataset.framing = "whole" if are_own else "centre"
    setattr(dataset, part, split)
    return dataset


def _validate_directory_name(parent: Path, directory_name: str, class_name: str) -> str:
    try:
        validate_class_name(class_name)
    except InputError as error:
        raise InputError(
            f"{parent / directory_name} cannot be a class. {error} Rename it, or put a file {IGNORE_MARKER} in it."
        ) from error
    return class_name


def _list_class_names(directory: Path) -> list[str]:
    directory_names = {_get_class_directory(directory, "", path) for path in list_directory(directory).paths}
    return [decode_directory_name(name) for name in sort_by_code_point(directory_names)]


def _list_paths(root: Path, directory: str) -> list[str]:
    listing = list_directory(root / directory)
    for note in listing.describe_skipped_entries():
        log.warning("%s", note)
    return [f"{directory}/{path}" if directory else path for path in listing.paths]


def _list_items(root: Path, paths: list[str], boxes: BoxFile | None) -> list[Item]:
    """Return the items to encode, which exclude the frames in which the detector found nothing."""
    detections = read_boxes(boxes.path, root, paths, boxes.threshold) if boxes else {}
    captures = map_in_workers(read_capture, [root / path for path in paths])
    items = arrange_items(dict(zip(paths, captures, strict=True)), detections)
    if empty_count := sum(item.is_empty for item in items):
        log.warning("%d file(s) have no box and are left out.", empty_count)
    return [item for item in items if not item.is_empty]


def _get_class_directory(root: Path, part_directory: str, path: str) -> str:
    name, separator, _ = path.removeprefix(f"{part_directory}/").partition("/")
    if not separator:
        raise InputError(f"{root / path} is in no class directory. Move it, or use `ittd predict`.")
    return name
