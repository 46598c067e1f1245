"""What a file holds does not depend on the code's names, and interrupted runs of format 1 continue."""

import contextlib
import importlib
import pkgutil
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, create_embedding_arrays, create_image, read_rows, run_command, write_embeddings

import ittd as package
from ittd import InputError, Recognizer
from ittd.core import storage
from ittd.core.settings import CONFIGS, ROLES, resolve_class_path, resolve_stored_class, serialize_class
from ittd.core.state import Stateful, declares_state

FORMAT_1 = Path(__file__).parents[1] / "formats/1"


class Counter(Stateful):
    saves = ("count",)

    def __init__(self):
        self.count, self.scratch = 1, 2


class Renamed(Stateful):
    saves = (("count", "total"),)


@dataclass
class UsersCounter(Counter):
    setting: int = 0

    def __post_init__(self):
        self.count, self.own, self._hidden = 1, 2, 3


def test_a_class_saves_what_it_lists_under_a_key_that_outlives_a_renaming():
    renamed = Renamed()
    renamed.load_state_dict(Counter().state_dict())
    assert (renamed.total, renamed.state_dict()) == (1, {"count": 1})
    with pytest.raises(InputError, match="stray"):
        renamed.load_state_dict({"stray": 1})


def test_a_subclass_without_a_list_is_saved_automatically():
    assert UsersCounter().state_dict() == {"count": 1, "own": 2}


@pytest.mark.parametrize("role", ROLES)
def test_a_file_names_each_built_in_class_by_its_name(role):
    for config in (CONFIGS / role).glob("*.yaml"):
        cls = resolve_stored_class(resolve_class_path({"name": config.stem}, role), Stateful)
        assert serialize_class(cls) == {"name": config.stem}
    with pytest.raises(InputError, match=f"no {role} called"):
        resolve_class_path({"name": "../own_images"}, role)


def test_a_checkpoint_holds_no_path_into_the_package(prepare_method_case):
    assert b"ittd." not in prepare_method_case("daa").checkpoint.read_bytes()


@pytest.mark.parametrize("name", ["daa", "evidence"])
def test_an_interrupted_test_of_format_1_continues(name):
    fixture, run = FORMAT_1 / "snapshots" / name, Path(f"logs/{name}_stopped/version_0")
    root = write_embeddings("blobs.npz", create_embedding_arrays(per_class=25, dim=16, noise=0.3))
    shutil.copytree(fixture, run)
    marker = torch.load(run / "unfinished.pt")
    marker["ittd"]["content"]["identity"]["data"]["root"] = str(root.resolve())  # it was made in another folder
    torch.save(marker, run / "unfinished.pt")
    done = storage.load_payload(run / "snapshot.ckpt", "snapshot")["records"]["end"]
    query = ["--config=query/random"]
    if name == "evidence":
        query = ["--config=query/evidence", "--model.query.memory=200", "--model.query.window=100"]
    budget = ("--model.budget_rate=0.05", "--model.budget_period=100")
    flags = (f"--ckpt_path={FORMAT_1 / name}.ckpt", f"--data.root={root}", "--trainer.logger=false")

    assert run_command("test", *flags, *query, *budget, f"--run_name={name}_stopped") == run
    found, expected = read_rows(run), read_rows(fixture, "uninterrupted.csv")
    if name == "evidence":  # its learner has changed, so only what was recorded is the same
        assert len(found) == len(expected)
        found, expected = ([row | {"post_prediction": ""} for row in table[:done]] for table in (found, expected))
    if name == "daa":  # its loss has changed, so rows may differ after the next update, at sample 150
        same = [row["prediction"] == other["prediction"] for row, other in zip(found, expected, strict=True)]
        assert sum(same) >= 195
        found, expected = ([row | {"post_prediction": ""} for row in table[:150]] for table in (found, expected))
    assert 0 < done < 200 and found == expected


def test_a_prompt_method_of_format_1_opens_whole_and_continues():
    pictures = [create_image(label, seed) for seed in range(50, 54) for label in range(3)]
    with contextlib.chdir(FORMAT_1 / "images"):  # its encoder is a folder beside it
        fresh, continued = Recognizer.load("l2p.ckpt"), Recognizer.load("l2p.pt")
    assert_same(
        continued._stream.state_dict(), storage.load_payload(FORMAT_1 / "images/l2p.pt", "stream state")["stream"]
    )
    for recognizer in (fresh, continued):
        logits = recognizer._stream.method.logits(next(recognizer._iterate_batches(pictures)))
        assert logits[:, :3].argmax(1).tolist() == [0, 1, 2] * 4
        assert len(recognizer.step_many(pictures)) == 12


def test_every_class_of_ours_lists_its_state():
    modules = [importlib.import_module(module.name) for module in pkgutil.walk_packages(package.__path__, "ittd.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    stateful = [cls for cls in classes if Stateful in cls.__mro__]
    assert len(stateful) > 20 and [cls for cls in stateful if not declares_state(cls)] == []


def test_an_evidence_state_of_format_1_keeps_its_classes_names_and_labels():
    with contextlib.chdir(FORMAT_1 / "images"):
        recognizer = Recognizer.load("answered/state_2.pt")
        before = recognizer.classes
        for _ in range(2):  # at once, and after reviews by the new learner
            events = {
                label: recognizer.predict([create_image(label, seed) for seed in range(50, 60)]) for label in range(8)
            }
            assert {event.name for label in (0, 4, 5) for event in events[label]} == {"class 0", "class 4", "Luchs ü"}
            assert {event.class_id for event in events[7]} == {5}
            assert 7 not in {event.class_id for event in events[6]}  # dismissed
            recognizer.step_many([create_image(label, seed) for seed in range(60, 70) for label in range(8)])
    assert before.items() >= {5: None, 6: "Luchs ü", 8: "albino"}.items() <= recognizer.classes.items()
    memory = recognizer._stream.method.memory
    assert sorted(memory.labels[memory.labels >= 0]) == [3, 8]


def test_a_class_that_had_left_the_memory_of_format_1_keeps_its_predictions():
    stored = torch.load(FORMAT_1 / "evidence.pt")
    method = stored["ittd"]["content"]["stream"]["method"]
    memory, mixture = (
        {key: value["__array__"] for key, value in method[part].items() if isinstance(value, dict)}
        for part in ("memory", "mixture")
    )
    method["pending"], is_gone = [], memory["owners"] >= 5
    mixture["archive"].index_add_(0, memory["owners"][is_gone], memory["points"][is_gone])
    mixture["archive_counts"].index_add_(0, memory["owners"][is_gone], torch.ones(int(is_gone.sum())))
    for key, column in memory.items():
        method["memory"][key]["__array__"] = column[~is_gone]
    torch.save(stored, "absent.pt")
    features = create_embedding_arrays(per_class=25, dim=16, noise=0.3)["test_features"]
    found, expected = (Recognizer.load(path).predict(features) for path in ("absent.pt", FORMAT_1 / "evidence.pt"))
    assert sum(event.is_new for event in found) > 50
    assert np.mean([one.class_id == other.class_id for one, other in zip(found, expected, strict=True)]) > 0.95
