"""Embeddings files: `.npz` archives of precomputed features."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy

from ittd.core.types import Array, InputError
from ittd.data.dataset import Dataset, Split
from ittd.vectors import normalize

MAX_BYTES = 64 << 30  # unpacked
MAX_DIM = 8192
MAX_CLASSES = 100_000
CORRUPTION_ERRORS = (ValueError, zipfile.BadZipFile, zlib.error, EOFError)
CHECK_BLOCK_SIZE = 2048


class EmbeddingsFile:
    """Reads and checks the arrays that a command needs, and no others."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is neither a directory, a manifest nor an .npz embeddings file.")
        self.archive = np.load(path, allow_pickle=False)
        if sum(member.file_size for member in self.archive.zip.infolist()) > MAX_BYTES:
            raise self._create_error(f"unpacks to more than the limit of {MAX_BYTES >> 30} GiB")

    def read_part(self, part: str, labelled: bool = True) -> Dataset:
        if "class_names" in self.archive and math.prod(self._read_header("class_names")[0]) > MAX_CLASSES:
            raise self._create_error(f"has more than the limit of {MAX_CLASSES:,} `class_names`")
        names = self._read_strings("class_names") if labelled or "class_names" in self.archive else []
        dataset = Dataset(
            names, len(names), encoder=self._read_string("encoder"), image_size=self._read_integer("image_size")
        )
        dataset.is_single_directory = self._read_string("is_one_folder") == "True"
        dataset.framing = cast(Any, self._read_string("framing"))
        if dataset.framing not in (None, "whole", "centre"):
            raise self._create_error("needs `whole` or `centre` in `framing`")
        if num_known := self._read_integer("num_known"):
            dataset.num_known = num_known
        elif labelled and "train_labels" in self.archive:
            dataset.num_known = int(self._read_labels("train_labels", len(names)).max(initial=-1)) + 1 or len(names)
        features = self._read_features(f"{part}_features")
        labels = self._read_labels(f"{part}_labels", len(names)) if labelled else np.zeros(len(features), np.int64)
        self._check_length(f"{part}_labels", labels, f"{part}_features", features)
        sources, bursts = (self._read_optional_ids(f"{part}_{kind}", part, features) for kind in ("sources", "bursts"))
        setattr(dataset, part, Split(labels, self._read_paths(part, features), features, None, sources, bursts))
        if "text_features" in self.archive:
            dataset.text = normalize(self._read_features("text_features").astype(np.float32))
            self._check_length("text_features", dataset.text, "class_names", names)
            if dataset.text.shape[1] != features.shape[1]:
                raise self._create_error(f"has text_features and {part}_features with different dimensions")
        return dataset

    def _read_string(self, key: str) -> str | None:
        return self._read_array(key).astype(str).item(0) if key in self.archive and self._read_array(key).size else None

    def _read_integer(self, key: str) -> int | None:
        text = self._read_string(key)
        if text is not None and not text.isdecimal():
            raise self._create_error(f"needs a whole number in `{key}`")
        return None if text is None else int(text)

    def _read_optional_ids(self, key: str, part: str, features: Array) -> list[int | None] | None:
        if key not in self.archive:
            return None
        numbers = self._read_array(key)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise self._create_error(f"needs one integer per row in `{key}`, or -1 for none")
        self._check_length(key, numbers, f"{part}_features", features)
        return [number if number >= 0 else None for number in numbers.tolist()]

    def _read_paths(self, part: str, features: Array) -> list[str] | None:
        if f"{part}_paths" not in self.archive:
            return None
        paths = self._read_strings(f"{part}_paths")
        self._check_length(f"{part}_paths", paths, f"{part}_features", features)
        return paths

    def _read_header(self, key: str) -> tuple[tuple[int, ...], np.dtype]:
        """Return an array's shape and dtype without allocating the array."""
        if key not in self.archive:
            raise self._create_error(f"has no `{key}`")
        try:
            member = self.archive.zip.getinfo(f"{key}.npy")
            with self.archive.zip.open(member) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
        except (*CORRUPTION_ERRORS, KeyError) as error:
            raise self._create_corruption_error(key) from error
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise self._create_corruption_error(key)
        return shape, dtype

    def _read_array(self, key: str) -> Array:
        shape, dtype = self._read_header(key)
        try:
            return np.asarray(self.archive[key])
        except CORRUPTION_ERRORS as error:
            raise self._create_corruption_error(key) from error
        except MemoryError as error:
            size = math.prod(shape) * dtype.itemsize / 2**30
            raise self._create_error(f"has a `{key}` of {size:.1f} GiB, which does not fit into memory") from error

    def _create_corruption_error(self, key: str) -> InputError:
        return self._create_error(f"has a `{key}` that is damaged or pickled; save it as a plain array")

    def _read_strings(self, key: str) -> list[str]:
        array = self._read_array(key)
        if array.ndim != 1:
            raise self._create_error(f"needs a one-dimensional `{key}`, but its shape is {array.shape}")
        return (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(str)).tolist()

    def _read_features(self, key: str) -> Array:
        shape, dtype = self._read_header(key)
        if 0 in shape:
            raise self._create_error(f"has an empty `{key}`")
        if dtype.hasobject:
            raise self._create_corruption_error(key)
        if len(shape) != 2 or dtype.kind not in "fiu" or shape[1] > MAX_DIM:
            raise self._create_error(f"needs rows of at most {MAX_DIM} numbers in `{key}`, not {dtype} {shape}")
        features = self._read_array(key)
        for start in range(0, len(features), CHECK_BLOCK_SIZE):
            with np.errstate(over="ignore", invalid="ignore"):
                block = features[start : start + CHECK_BLOCK_SIZE].astype(np.float32)
                is_finite = np.isfinite(np.vecdot(block, block))
            if not is_finite.all():
                raise self._create_error(
                    f"has non-finite values (NaN or infinity) in `{key}`, row {start + is_finite.argmin()}"
                )
        return features

    def _read_labels(self, key: str, num_classes: int) -> Array:
        labels = self._read_array(key)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if labels.ndim != 1 or labels.dtype.kind not in "fiu" or not np.isin(labels, np.arange(num_classes)).all():
            raise self._create_error(
                f"needs one integer from 0 to {num_classes - 1} per row in `{key}`, to index `class_names`"
            )
        return labels.astype(np.int64)

    def _check_length(self, key: str, values: Array | list[str], other_key: str, other: Array | list[str]) -> None:
        if len(values) != len(other):
            raise self._create_error(f"has mismatched lengths: {len(values)} `{key}` for {len(other)} `{other_key}`")

    def _create_error(self, problem: str) -> InputError:
        return InputError(f"{self.path} {problem}.")
