"""The papers' data sets in their official layouts."""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ittd.core.storage import read_text
from ittd.core.types import InputError
from ittd.data.boxes import BoxFile
from ittd.data.dataset import Dataset, Split, create_file_split
from ittd.data.directories import find_part_directories, list_subdirectories, read_class_directories, sort_by_code_point
from ittd.data.listing import list_directory

DAA_KNOWN_SHARE, SEGASSIST_KNOWN_SHARE = 0.7, 0.8
DOMAINNET_CLASSES = 345
NOT_IN_PAINTING = {300: "syringe"}  # in its test list


def read_directory(root: Path, part: str, domain: str | None, boxes: BoxFile | None = None) -> Dataset:
    """Recognise the layout under `root`, or under the directory that its archive unpacks to, and read one part."""
    if boxes is None and (dataset := _read_benchmark(root, part, domain)):
        return dataset
    return read_class_directories(root, part, boxes)


def _read_benchmark(root: Path, part: str, domain: str | None) -> Dataset | None:
    for directory, markers, read in LAYOUTS:
        for candidate in (root, root / directory):
            if all((candidate / name).is_file() for name in markers):
                return _parse_layout(read, candidate, part)
    if domain is not None or _list_domains(root):
        return _parse_layout(_read_domainnet, root, part, domain)
    subdirectories = list_subdirectories(root)
    if subdirectories in (["imagenet-r"], ["imagenet-a"]):
        return _read_benchmark(root / subdirectories[0], part, domain)
    classes = [
        name for parent in find_part_directories(root).values() or [""] for name in list_subdirectories(root / parent)
    ]
    if not classes or not all(re.fullmatch(r"n\d{8}", name) for name in classes):
        return None
    dataset = read_class_directories(root, part, are_own=False)
    dataset.class_names = _get_imagenet_names(dataset.class_names)
    if not dataset.lists_known_classes:
        dataset.num_known = _count_known_classes(dataset.class_names, SEGASSIST_KNOWN_SHARE)
    return dataset


def download_cifar100(root: Path) -> None:
    from torchvision.datasets import CIFAR100

    try:
        CIFAR100(root, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Could not download CIFAR-100 to {root}: {error}") from error


def _parse_layout(
    read: Callable[..., tuple[list[str], Split, float]], root: Path, part: str, *arguments: Any
) -> Dataset:
    try:
        names, split, known_fraction = read(root, part, *arguments)
    except InputError:
        raise
    except (ValueError, LookupError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"The index files of {root} do not follow the official layout: {error!r}") from error
    dataset = Dataset(names, _count_known_classes(names, known_fraction))
    setattr(dataset, part, split)
    return dataset


def _count_known_classes(names: list[str], fraction: float) -> int:
    return max(round(fraction * len(names)), 1)


def _read_index_file(path: Path, separator: str | None = None) -> list[list[str]]:
    return [line.strip().split(separator, 1) for line in read_text(path).splitlines() if line.strip()]


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR ships as pickles; this builds NumPy arrays and nothing else."""

    ALLOWED = re.compile(
        r"numpy\.(ndarray|dtype|_?core\.(multiarray\._reconstruct|numeric\._frombuffer))|_codecs\.encode"
    )

    def find_class(self, module: str, name: str) -> Any:
        if not self.ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a CIFAR file")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _read_cifar100(root: Path, part: str) -> tuple[list[str], Split, float]:
    def load_pickle(name: str) -> dict[str, Any]:
        with (root / name).open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()

    batch = load_pickle(part)
    pixels = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    split = Split(np.array(batch["fine_labels"], np.int64), batch.get("filenames"), images=list(pixels))
    return load_pickle("meta")["fine_label_names"], split, DAA_KNOWN_SHARE


def _read_cub200(root: Path, part: str) -> tuple[list[str], Split, float]:
    classes = dict(_read_index_file(root / "classes.txt"))
    index = {class_id: label for label, class_id in enumerate(classes)}
    class_ids, is_train = (
        dict(_read_index_file(root / "image_class_labels.txt")),
        dict(_read_index_file(root / "train_test_split.txt")),
    )
    images = [row for row in _read_index_file(root / "images.txt") if (is_train[row[0]] == "1") == (part == "train")]
    split = create_file_split(
        root, [f"images/{path}" for _, path in images], [index[class_ids[key]] for key, _ in images]
    )
    return [name.partition(".")[2] for name in classes.values()], split, DAA_KNOWN_SHARE


def _read_tiny_imagenet(root: Path, part: str) -> tuple[list[str], Split, float]:
    """The official test images have no labels, so the validation images are the stream."""
    index = {wnid: label for label, wnid in enumerate(read_text(root / "wnids.txt").split())}
    words = dict(_read_index_file(root / "words.txt", "\t"))
    if part == "train":
        paths = sort_by_code_point(list_directory(root / "train").paths)
        samples = [(f"train/{path}", path.partition("/")[0]) for path in paths]
    else:
        samples = [
            (f"val/images/{name}", rest.split()[0]) for name, rest in _read_index_file(root / "val/val_annotations.txt")
        ]
    split = create_file_split(root, [path for path, _ in samples], [index[wnid] for _, wnid in samples])
    return [words[wnid].split(",")[0] for wnid in index], split, DAA_KNOWN_SHARE


def _list_domains(root: Path) -> list[str]:
    names = (path.name.removesuffix("_test.txt") for path in sorted(root.glob("*_test.txt")))
    return [name for name in names if (root / name).is_dir()]


def _read_domainnet(root: Path, part: str, domain: str | None) -> tuple[list[str], Split, float]:
    if domain is None and len(_list_domains(root)) > 1:
        raise InputError(f"{root} holds several domains; choose one of {_list_domains(root)} with --data.domain.")
    domain = domain or _list_domains(root)[0]
    lists = [root / f"{domain}_{name}.txt" for name in ("train", "test")]
    names = {
        int(label): path.split("/")[1] for file in lists if file.exists() for path, label in _read_index_file(file)
    }
    if len(names) == DOMAINNET_CLASSES - 1:
        names = NOT_IN_PAINTING | names
    index = {label: position for position, label in enumerate(sorted(names))}
    samples = _read_index_file(root / f"{domain}_{part}.txt")
    split = create_file_split(root, [path for path, _ in samples], [index[int(label)] for _, label in samples])
    return [names[label] for label in index], split, SEGASSIST_KNOWN_SHARE


def _get_imagenet_names(wnids: list[str]) -> list[str]:
    """Return CLIP's names for ImageNet's classes, which avoid the ambiguous WordNet lemmas."""
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    names = dict(zip(ImageNetInfo().label_names(), IMAGENET_CLASSNAMES, strict=True))
    class_names = [names.get(wnid, wnid) for wnid in wnids]
    return [
        name if class_names.count(name) == 1 else f"{name} ({wnid})"
        for name, wnid in zip(class_names, wnids, strict=True)
    ]


LAYOUTS = (
    ("cifar-100-python", ("meta",), _read_cifar100),
    ("CUB_200_2011", ("image_class_labels.txt",), _read_cub200),
    ("tiny-imagenet-200", ("wnids.txt", "words.txt"), _read_tiny_imagenet),
)
