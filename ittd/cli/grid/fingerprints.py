"""Digests of everything that a run's result depends on, so that a grid never reuses an outdated result."""

import os
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ittd.cli.arguments import CLASS_OPTIONS, find_config, read_yaml
from ittd.core.settings import flatten_settings
from ittd.core.storage import compute_digest, compute_file_digest
from ittd.core.types import State
from ittd.data.benchmarks import download_cifar100
from ittd.data.manifest import is_manifest, read_manifest_rows

PACKAGE = Path(__file__).parents[2]
LIBRARIES = ("lightning", "numpy", "open_clip_torch", "pillow", "scikit-learn", "scipy", "timm", "torch")


class Fingerprints:
    """Computes fingerprints. It caches the digest of each path, so use one instance per command."""

    def __init__(self) -> None:
        self._code = compute_digest(_digest_sources(PACKAGE, "**/*.py"), [version(library) for library in LIBRARIES])
        self._paths: dict[str, str] = {}
        self._read_config = cache(lambda name: read_yaml(find_config(name)))

    def __call__(self, *commands: list[str]) -> str:
        """Return `A-B`: A digests the command lines and their configs, and B the code and the input files."""
        configs, input_digests = zip(*map(self._read_inputs, commands), strict=True)
        return f"{compute_digest(commands, configs)[:8]}-{compute_digest(self._code, input_digests)[:8]}"

    def _read_inputs(self, arguments: list[str]) -> tuple[list[State], list[str]]:
        settings: State = {}
        configs = []
        for argument in arguments:
            key, _, value = argument.removeprefix("--").partition("=")
            if key == "config":
                configs.append(self._read_config(value))
            settings |= flatten_settings(configs[-1]) if key == "config" else {key: value}
        if settings.get("data.download") in (True, "true") and "data.root" in settings:
            self._download_data(Path(settings["data.root"]))
        return configs, [
            self._digest_setting(key, text) for key, text in settings.items() if text and isinstance(text, str)
        ]

    @staticmethod
    def _download_data(root: Path) -> None:
        """Download before fingerprinting, because downloading changes the fingerprint."""
        if not (root / "cifar-100-python").exists():
            download_cifar100(root)

    def _digest_setting(self, key: str, value: str) -> str:
        if key.removesuffix(".class_path") in CLASS_OPTIONS:
            return _digest_user_code(value)
        path = value.rpartition("local-dir:")[2]
        if path not in self._paths:
            self._paths[path] = _digest_path(Path(path))
            if key == "data.root" and is_manifest(Path(path)):
                self._paths[path] += _digest_manifest_images(Path(path))
        return self._paths[path]


def _digest_sources(directory: Path, pattern: str) -> str:
    return compute_digest(
        [
            (path.relative_to(directory).as_posix(), compute_file_digest(path))
            for path in sorted(directory.glob(pattern))
        ]
    )


def _digest_user_code(class_path: str) -> str:
    """Digest the class's whole package, or its module and the sibling modules that it may import."""
    name, dot, _ = class_path.partition(".")
    spec = find_spec(name) if dot and name.isidentifier() and name != "ittd" else None
    if spec is None:
        return ""
    if spec.submodule_search_locations:
        return compute_digest(
            [_digest_sources(Path(directory), "**/*.py") for directory in spec.submodule_search_locations]
        )
    return _digest_sources(Path(str(spec.origin)).parent, "*.py")


def _digest_manifest_images(manifest: Path) -> str:
    paths = (manifest.parent / row.path for row in read_manifest_rows(manifest))
    return compute_digest([(path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None for path in paths])


def _digest_path(path: Path) -> str:
    """Digest a file by content, and a directory by the names, sizes and modification times of its files."""
    if os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises on a very long setting value)
        return compute_file_digest(path)
    outputs = {Path(name).resolve() for name in ("logs", "checkpoints")}
    return compute_digest(sorted(_list_file_versions(path, outputs))) if os.path.isdir(path) else ""  # noqa: PTH112


def _list_file_versions(root: Path, skipped: set[Path]) -> Iterator[tuple[str, int, int]]:
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        skipped.add(Path(directory).resolve())  # symbolic links may form a cycle
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and Path(directory, name).resolve() not in skipped
        )
        for path in (Path(directory, name) for name in names if name[0] != "."):
            if path.exists():
                status = path.stat()
                yield str(path), status.st_size, status.st_mtime_ns
