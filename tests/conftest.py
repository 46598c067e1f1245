import contextlib
import functools
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    IMAGE_METHODS,
    NAME_METHODS,
    NUM_CLASSES,
    NUM_KNOWN,
    create_embedding_arrays,
    fit_checkpoint,
    write_cub,
    write_embeddings,
)
from hypothesis import settings

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# uv installs no bytecode, so with this variable every subprocess would compile torch again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
torch.set_num_threads(1)  # the models here are too small to gain from more


def pytest_collection_modifyitems(items):
    requirements = {
        "slurm": ("ITTD_SLURM_NAMESPACE", "no SLURM here; `.ci/with-slurm pytest -m slurm` starts one"),
        "real_data": ("ITTD_REAL_DATA", "ITTD_REAL_DATA does not name a directory of real data"),
    }
    for item in items:
        for marker, (variable, reason) in requirements.items():
            if item.get_closest_marker(marker) and variable not in os.environ:
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session", autouse=True)
def use_private_cache(tmp_path_factory):
    os.environ["ITTD_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="session")
def embeddings(tmp_path_factory):
    return write_embeddings(tmp_path_factory.mktemp("data") / "blobs.npz")


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """Flags for a small timm transformer with random weights from a local file."""
    import timm

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("vit") / "weights.pt"
    torch.save(timm.create_model("test_vit").state_dict(), weights)
    return ["--model.encoder=timm:test_vit", f"--model.encoder_weights={weights}", "--model.image_size=32"]


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """Flags for a small CLIP with random weights from a local directory."""
    import open_clip

    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("clip")
    config = {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
        "text_cfg": {"width": 16, "heads": 2, "layers": 1},
    }
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.save(open_clip.CLIP(**config).state_dict(), directory / "open_clip_pytorch_model.bin")
    return [f"--model.encoder=open_clip:local-dir:{directory}", "--model.image_size=32"]


@dataclass
class MethodCase:
    """A fitted method, with two variants of its data."""

    flags: list[str]
    checkpoint: Path | None
    root: Path
    scrambled: Path  # the same samples under other labels
    truncated: Path  # only the first samples


@pytest.fixture(scope="session")
def prepare_method_case(tmp_path_factory, embeddings, tiny_vit):
    directory = tmp_path_factory.mktemp("cases")
    arrays, rng = create_embedding_arrays(), np.random.default_rng(0)
    features, labels = arrays["test_features"], arrays["test_labels"]
    precomputed = (
        embeddings,
        write_embeddings(directory / "scrambled.npz", test_labels=rng.permutation(labels)),
        write_embeddings(directory / "truncated.npz", test_features=features[:217], test_labels=labels[:217]),
    )
    labels = rng.integers(NUM_CLASSES, size=71).tolist()
    images = (
        write_cub(directory / "all", labels),
        write_cub(directory / "scrambled", labels, labels[::-1]),
        write_cub(directory / "truncated", labels[:57]),
    )

    @functools.cache
    def prepare_case(method):
        roots = images if method in IMAGE_METHODS else precomputed
        flags = [f"--config=method/{method}", f"--data.root={roots[0]}", f"--data.num_known={NUM_KNOWN}"]
        checkpoint = None
        if method not in NAME_METHODS:
            short = {"phe": ["--trainer.max_steps=30"]} | {
                name: [*tiny_vit, "--trainer.max_steps=3"] for name in IMAGE_METHODS
            }
            with contextlib.chdir(directory):
                checkpoint = fit_checkpoint(*flags, *short.get(method, []), "--trainer.logger=false")
            flags = [f"--ckpt_path={checkpoint}"]
        return MethodCase([*flags, "--model.max_new_classes=3", "--trainer.logger=false"], checkpoint, *roots)

    return prepare_case
