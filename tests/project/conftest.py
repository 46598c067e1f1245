import contextlib
from pathlib import Path

import pytest
from helpers import fit_checkpoint, write_class_directories

QUICK = ("--trainer.logger=false", "--model.runtime=exact")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, tiny_vit):
    with contextlib.chdir(tmp_path_factory.mktemp("daily")):
        write_class_directories(Path("known"), range(6), 20, first_seed=1000)
        write_class_directories(Path("known"), [9], 1)
        return fit_checkpoint("--config=own_images", "--data.root=known", *tiny_vit, *QUICK)


@pytest.fixture(scope="session")
def other_checkpoint(tmp_path_factory, tiny_vit):
    """With fewer classes, and an encoder that gives other features."""
    with contextlib.chdir(tmp_path_factory.mktemp("refit")):
        write_class_directories(Path("known"), range(5), 20, first_seed=2000)
        return fit_checkpoint("--config=own_images", "--data.root=known", *tiny_vit, "--model.image_size=64", *QUICK)


@pytest.fixture(scope="session")
def method_flags(checkpoint, tiny_vit):
    """For `predict` with each of some methods."""
    with contextlib.chdir(checkpoint.parents[3]):
        trained = fit_checkpoint("--config=own_images", "--config=method/daa", "--data.root=known", *tiny_vit, *QUICK)
    others = {name: [f"--ckpt_path={trained}", f"--config=method/{name}"] for name in ("daa", "threshold")}
    return others | {"evidence": [f"--ckpt_path={checkpoint}"]}


@pytest.fixture
def predict(checkpoint):
    return ("predict", f"--ckpt_path={checkpoint}", "--data.root=inbox", "--state=state")


@pytest.fixture(scope="session")
def feature_checkpoint(tmp_path_factory, embeddings):
    """Classes 0 to 4 of `create_embedding_arrays` are known."""
    with contextlib.chdir(tmp_path_factory.mktemp("features")):
        return fit_checkpoint("--config=own_images", f"--data.root={embeddings}", "--data.num_known=5", *QUICK)
