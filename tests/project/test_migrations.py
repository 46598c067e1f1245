"""Projects of the released formats open with every answer and name."""

import csv
import lzma
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from days import export_table, get_majority_name, write_answers
from helpers import read_rows, run_command, start_process, wait_for_exit_codes, write_image
from PIL import Image, PngImagePlugin
from test_sequences import run_until_commit

from ittd import Project, Recognizer

FORMAT_1, FORMAT_2 = Path(__file__).parents[1] / "formats/1/images", Path(__file__).parents[1] / "formats/2/project"
PREDICT = ("predict", "--state=state", "--data.root=inbox")


def write_inbox(class_count):
    """Write the fixtures' images, in another directory than the one that they were made in."""
    shutil.copytree(FORMAT_1 / "encoder", "encoder")
    samples = [(label, seed) for label in range(class_count) for seed in range(25)]
    random.Random(0).shuffle(samples)
    for index, (label, seed) in enumerate(samples):
        write_image(path := Path(f"inbox/{index:03d}_{label}.png"), label, seed)
        os.utime(path, (1e9, 1e9))


@pytest.fixture
def format_1():
    write_inbox(8)
    shutil.copytree(FORMAT_1 / "answered", "state", ignore=shutil.ignore_patterns("*.csv"))


@pytest.fixture
def format_2():
    write_inbox(9)
    Path("state").mkdir()
    shutil.copy(FORMAT_2 / "project.db", "state")
    Path("state/state_3.pt").write_bytes(lzma.decompress((FORMAT_2 / "state_3.pt.xz").read_bytes()))


def get_labels(table):
    return {path: row["name"] for path, row in table.items() if row["source"] == "person"}


def assert_format_1_is_complete():
    table = export_table()
    assert len(table) == 200
    assert get_labels(table) == {"114_3.png": "class 3", "164_2.png": "albino"}
    assert get_majority_name(5) == "Luchs ü"
    assert "new_7" not in {row["name"] for row in table.values()}
    assert Path("state/state_2.pt").read_bytes() == (FORMAT_1 / "answered/state_2.pt").read_bytes()


def assert_format_2_is_complete():
    with (FORMAT_2 / "table.csv").open(encoding="utf-8-sig") as file:
        expected = {row["path"]: row for row in csv.DictReader(file)}
    table = export_table()
    assert (table.keys(), get_labels(table)) == (expected.keys(), get_labels(expected))
    assert [get_majority_name(label) for label in (0, 4, 5, 7)] == ["Reh", "", "Luchs ü", "owl"]
    assert "new_6" not in {row["name"] for row in table.values()}
    history = [entry.text for entry in reversed(Project("state").history())]
    assert history == (FORMAT_2 / "history.txt").read_text(encoding="utf-8").splitlines()


def test_format_1_is_migrated_on_opening_and_continues(format_1):
    assert_format_1_is_complete()
    assert read_rows(run_command(*PREDICT)) == []
    assert_format_1_is_complete()
    run_command(*PREDICT, f"--answers={FORMAT_1 / 'answered/answers.csv'}")
    assert len(Project("state").history()) == 4
    run_command(
        *PREDICT, write_answers(("class-5-9d64", "owl"), ("class-7-cabd", "", "no"), ("image-7725a95abd53e030", "moth"))
    )
    assert (get_majority_name(7), get_majority_name(6), export_table()["046_4.png"]["name"]) == ("owl", "new_7", "moth")
    write_image(Path("inbox/next.png"), 5, 99)
    assert [(row["position"], row["prediction_name"]) for row in read_rows(run_command(*PREDICT))] == [
        ("200", "Luchs ü")
    ]
    run_command("rollback", "state", "--to=2")
    assert get_majority_name(7) == "owl"


def test_format_2_is_migrated_on_opening_and_continues(format_2):
    assert_format_2_is_complete()
    assert read_rows(run_command(*PREDICT, f"--answers={FORMAT_2 / 'answers.csv'}")) == []
    assert_format_2_is_complete()
    write_image(Path("inbox/next.png"), 7, 99)
    assert [(row["position"], row["prediction_name"]) for row in read_rows(run_command(*PREDICT))] == [("225", "owl")]
    with Project("state") as project:
        project.undo(4)
    assert "Luchs ü" not in {row["name"] for row in export_table().values()}


def test_format_2_keeps_an_answer_through_a_later_metadata_edit(format_2):
    with closing(sqlite3.connect("state/project.db")) as database, database:
        database.execute("UPDATE meta SET value = json_quote(?) WHERE key = 'root'", [str(Path("inbox").resolve())])
    run_command("status", "state")
    (metadata := PngImagePlugin.PngInfo()).add_text("Keywords", "checked")
    with Image.open("inbox/035_0.png") as image:
        image.copy().save("inbox/035_0.png", pnginfo=metadata)
    assert read_rows(run_command(*PREDICT)) == []
    assert_format_2_is_complete()


@pytest.mark.parametrize("version", [1, 2])
def test_a_recognizer_has_the_answers_and_leaves_the_project_unchanged(version, request):
    request.getfixturevalue(f"format_{version}")
    contents = {path: path.read_bytes() for path in Path("state").iterdir()}
    assert {"Luchs ü", "albino"} <= set(Recognizer.load("state").classes.values())
    assert {path: path.read_bytes() for path in Path("state").iterdir()} == contents


@pytest.mark.parametrize("version", [1, 2])
def test_a_killed_migration_is_repeated(version, request):
    request.getfixturevalue(f"format_{version}")
    assert wait_for_exit_codes([start_process(run_until_commit, 1, ["status", "state"])]) != [0]
    assert read_rows(run_command(*PREDICT)) == []
    (assert_format_1_is_complete if version == 1 else assert_format_2_is_complete)()
