"""Saved files keep opening. `formats/N/` holds files written in format N; never write them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, create_embedding_arrays, read_column, read_metrics, run_command, write_embeddings
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ittd import InputError, Recognizer
from ittd.core import storage

FORMATS = Path(__file__).parents[1] / "formats"
ARRAYS = create_embedding_arrays(per_class=25, dim=16, noise=0.3)  # what those files were made from

leaves = (
    st.none()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sets(st.integers())
    | arrays.arrays(st.sampled_from(["f2", "f4", "i8", "?"]), arrays.array_shapes(min_side=0))
)
states = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text("abc"), inner),
    max_leaves=8,
)


@given(states)
def test_plain_data_comes_back_exactly(value):
    storage.save_payload(Path("state.pt"), "snapshot", {"value": value})
    assert_same(storage.load_payload(Path("state.pt"), "snapshot"), {"value": value})


def test_newer_formats_are_refused(monkeypatch):
    storage.save_payload(Path("new.pt"), "snapshot", {})
    monkeypatch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION - 1)
    with pytest.raises(InputError, match="Upgrade ittd"):
        storage.load_payload(Path("new.pt"), "snapshot")


def test_a_cut_off_file_is_refused():
    storage.save_payload(Path("state.pt"), "snapshot", {"weights": torch.ones(1000)})
    Path("state.pt").write_bytes(Path("state.pt").read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        storage.load_payload(Path("state.pt"), "snapshot")


def attribute_names(state, prefix=""):
    nested = {
        name
        for key, value in state.items()
        if isinstance(value, dict)
        for name in attribute_names(value, f"{prefix}{key}.")
    }
    return nested | {f"{prefix}{key}" for key in state}


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.ckpt")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_checkpoints_open(path):
    run = run_command(
        "test", f"--ckpt_path={path}", f"--data.root={write_embeddings('blobs.npz', ARRAYS)}", "--trainer.logger=false"
    )
    assert read_metrics(run)["pre/KA"] > 95


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_stream_states_open_whole_and_continue(path):
    saved = storage.load_payload(path, "stream state")["stream"]
    fresh = Recognizer(Recognizer.load(path)._model, seed=0)._stream.state_dict()
    loaded = Recognizer.load(path)._stream.state_dict()
    if saved["method"].pop("recollections", None):  # the evidence learner rebuilds the rest from those
        fresh["method"] = loaded["method"] = {key: loaded["method"][key] for key in saved["method"]}
    assert attribute_names(fresh) <= attribute_names(saved), "a new attribute needs a migration"
    assert_same(loaded, saved)

    if path.parent.name != "1":  # Only in format 1 is a directory with a state file a project.
        recognizer = Recognizer.load(path)
        assert set(saved["names"]["by_id"].values()) <= set(recognizer.classes.values())
        assert len(recognizer.step_many(ARRAYS["test_features"])) == 200
        return
    Path("state").mkdir()
    shutil.copy(path, "state/state_1.pt")
    run = run_command(
        "predict",
        "--state=state",
        f"--data.root={write_embeddings('next.npz', ARRAYS, test_features=2 * ARRAYS['test_features'])}",
    )
    names = np.array(read_column(run, "prediction_name"))
    assert read_column(run, "position")[0] == "200"
    for name in saved["names"]["by_id"].values():
        assert (names[ARRAYS["class_names"][ARRAYS["test_labels"]] == name] == name).mean() > 0.5
