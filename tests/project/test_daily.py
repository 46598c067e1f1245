"""`ittd predict` from day to day, and the review loop."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from days import PER_CLASS, get_image_path, write_answers, write_day
from helpers import (
    create_embedding_arrays,
    create_image,
    find_newest_run,
    read_column,
    read_rows,
    run_command,
    run_failing_command,
    start_ranks,
    wait_for_exit_codes,
    write_embeddings,
)

from ittd import Project, Recognizer
from ittd.project.states import lock_project


def get_majority_value(run, label, name="prediction_name"):
    values = [row[name] for row in read_rows(run) if row["path"].endswith(f"_{label}.png")]
    return max(values, key=values.count)


@pytest.fixture
def items(predict):
    """After two days: the review items of the two new classes."""
    write_day(1)
    write_day(2)
    run = run_command(*predict)
    frozen = run_command(*predict, "--frozen")
    listed = [row["item"] for row in read_rows(run, "review.csv")]
    return [
        next(item for item in listed if item.startswith(f"class-{get_majority_value(frozen, label, 'prediction')}-"))
        for label in (6, 7)
    ]


def predict_new_class_names(predict):
    run = run_command(*predict, "--frozen")
    return get_majority_value(run, 6), get_majority_value(run, 7)


def read_states():
    return {path.name: path.read_bytes() for path in Path("state").glob("state_*")}


@pytest.mark.parametrize("method", ["evidence", "daa"])
def test_three_days_equal_one_run(method, method_flags):
    command = ("predict", *method_flags[method], "--data.root=inbox")
    daily = []
    for day in (1, 2, 3):
        write_day(day, range(5 + day))
        daily += read_rows(run_command(*command))
    assert read_rows(run_command(*command)) == []
    assert read_rows(run_command(*command, "--state=other")) == daily
    assert get_majority_value(find_newest_run(), 6, "is_new") == "1"


def test_two_processes_predict_like_one(predict):
    write_day(1)
    assert wait_for_exit_codes(start_ranks(2, *predict, "--state=shared")) == [0, 0]
    assert read_rows(find_newest_run()) == read_rows(run_command(*predict))


def test_names_given_on_one_day_appear_on_the_next(predict, items):
    write_day(3)
    run = run_command(*predict, write_answers((items[0], "Luchs ü 猫"), (items[1], "=1+1")))
    assert (get_majority_value(run, 6), get_majority_value(run, 7), get_majority_value(run, 0)) == (
        "Luchs ü 猫",
        "'=1+1",
        "class 0",
    )
    assert len(read_rows(run)) == 8 * PER_CLASS


def test_answers_merge_dismiss_and_correct(predict, items):
    run_command(*predict, write_answers((items[0], "fox"), (items[1], "Fox")))
    merged = run_command(*predict, "--frozen")
    assert get_majority_value(merged, 6, "prediction") == get_majority_value(merged, 7, "prediction")
    run_command(*predict, write_answers((items[1], "CLASS 2")))
    assert predict_new_class_names(predict) == ("fox", "class 2")
    run_command(*predict, write_answers((items[0], "", "yes"), (items[1], "owl")))
    assert re.fullmatch(r"class \d owl|owl owl", " ".join(predict_new_class_names(predict)))
    run_command(*predict, write_answers((items[0], "", "no")))
    assert predict_new_class_names(predict)[0].startswith("new_")


def test_labelling_an_image_names_its_class_and_can_be_corrected(predict, items):
    path = next(Path("inbox/day 1").glob("*_6.png")).relative_to("inbox")
    for name in ("foxx", "fox"):
        run_command(*predict, write_answers((path, name)))
        assert predict_new_class_names(predict)[0] == name


def test_a_queried_image_can_be_labelled_after_it_was_deleted(predict, items):
    asked = next(
        row
        for row in read_rows(Path("logs/evidence/predict/version_0"), "review.csv")
        if re.search("_[67].png", row["about"])
    )
    Path("inbox", asked["about"]).unlink()
    run = run_command(*predict, write_answers((asked["item"], "lynx")))
    assert asked["item"] not in [row["item"] for row in read_rows(run, "review.csv")]
    assert "lynx" in predict_new_class_names(predict)


def test_a_sheet_from_a_spreadsheet_is_read(predict, items):
    text = f"\ufeffMy review;;\r\n Name ;ITEM;Dismiss\r\n;;\r\n\r\nfox, red ;{items[0].upper()};\r\n;{items[1]};\r\n"
    Path("answers.csv").write_bytes(text.encode())
    run_command(*predict, "--answers=answers.csv")
    assert predict_new_class_names(predict)[0] == "fox, red"


def test_wrong_rows_are_named_and_nothing_is_applied(predict, items):
    before = read_states()
    write_day(3)
    lines = [
        (items[0], "fox"),
        ("class-99-abcd", "owl"),
        (items[1], "a", "yes"),
        (items[0], "wolf"),
        ("x", "", "maybe"),
    ]
    message = run_failing_command(*predict, write_answers(*lines))
    assert re.findall(r"line (\d):", message) == ["3", "4", "5", "6"]
    assert read_states() == before


def test_only_changed_and_unreadable_files_come_again(predict, caplog):
    write_day(1, [0])
    Path("inbox/broken.JPG").write_bytes(b"half a file")
    contents = {path: path.read_bytes() for path in Path("inbox").rglob("*.*")}
    first = run_command(*predict)
    assert {path: path.read_bytes() for path in contents} == contents
    assert (read_rows(first)[0]["prediction"], "damaged" in read_rows(first)[0]["error"]) == ("", True)
    assert "broken.JPG" in caplog.text
    create_image(3, 0).save("inbox/day 1/000_0.png")
    assert read_column(run_command(*predict), "path") == ["broken.JPG", "day 1/000_0.png"]


def test_frozen_changes_nothing_and_rollback_goes_back(predict):
    write_day(1)
    run_command(*predict)
    write_day(2)
    before = read_states()
    assert len(read_rows(run_command(*predict, "--frozen"))) == 16 * PER_CLASS
    assert read_states() == before
    second_day = read_rows(run_command(*predict))
    run_command("rollback", "state", "--to=1")
    again = read_rows(run_command("predict", "--state=state", "--data.root=inbox", "--keep_states=2"))
    assert [(row["position"], row["path"], row["is_new"]) for row in again] == [
        (row["position"], row["path"], row["is_new"]) for row in second_day
    ]
    assert sorted(read_states()) == ["state_3.pt", "state_4.pt"]


def test_a_state_refuses_a_second_process_and_other_settings(predict, other_checkpoint):
    write_day(1, [0])
    run_command(*predict)
    with lock_project(Path("state")):
        assert "Another process" in run_failing_command(*predict)
    assert "caution was" in run_failing_command(*predict, "--model.method.caution=2.5")
    assert "another checkpoint" in run_failing_command(*predict, f"--ckpt_path={other_checkpoint}", "--frozen")


def test_class_names_alone_are_enough(tiny_clip):
    write_day(1, [0])
    Path("names.txt").write_bytes("\ufeffcat\r\n\r\ndog \r\n".encode())
    command = ("predict", "--config=method/zero_shot", "--data.root=inbox", *tiny_clip)
    assert set(read_column(run_command(*command, "--data.class_names=names.txt"), "prediction_name")) <= {"cat", "dog"}
    run_command(*command, "--data.class_names=names.txt", "--state=state", write_answers((get_image_path(0), "owl")))
    run_command(*command, "--data.class_names=[fox,hare]", "--state=state")
    assert {info.name for info in Project("state").classes()} == {"fox", "hare", "owl"}
    assert "Duplicate class name" in run_failing_command(*command, "--data.class_names=[cat,Cat]")


@pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed")
def test_the_report_renders_in_a_browser_with_names_as_text(predict, items):
    hostile = "<script>document.title='ran'</script><img src=x>"
    report = (run_command(*predict, write_answers((items[0], hostile))) / "report.html").resolve()
    # The report forbids scripts, so a page around it measures what the browser has made of it.
    Path("probe.html").write_text(
        f'<iframe src="{report.as_uri()}" onload="const page = this.contentDocument;'
        " document.body.textContent = JSON.stringify(["
        "page.title == 'ran', page.scripts.length, page.images.length >= 24,"
        "[...page.images].every(i => i.naturalWidth > 0),"
        "page.querySelector('.named h3').textContent.startsWith('<script>')])\"></iframe>"
    )
    quiet = ("quic", "gpu", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", "--allow-file-access-from-files", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={Path.cwd() / 'profile'}",
        "--dump-dom",
        Path("probe.html").resolve().as_uri(),
    ]
    assert (
        "[false,0,true,true,true]"
        in subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    )


def test_without_training_images_the_table_follows_the_text_until_an_answer_corrects_it():
    arrays = create_embedding_arrays()
    names, labels = arrays["class_names"][:5].tolist(), arrays["test_labels"]
    root = write_embeddings("day.npz", class_names=names, text_features=arrays["text_features"][:5], train_labels=None)
    run = run_command("predict", "--config=method/zero_shot", f"--data.root={root}", "--state=state")
    with Project("state") as project:
        assert [row.name for row in project.rows().rows] == read_column(run, "prediction_name")
        before = np.array([row.name for row in project.rows().rows])
        project.label(np.flatnonzero(labels == 6)[:3] + 1, "lynx")
        after = np.array([row.name for row in project.rows().rows])
    assert np.mean(after[labels == 6] == "lynx") > 0.9
    assert np.mean(after[labels < 5] == before[labels < 5]) > 0.9


def test_a_method_that_needs_images_takes_answers(prepare_method_case):
    command = ("predict", f"--ckpt_path={prepare_method_case('l2p').checkpoint}", "--data.root=inbox", "--state=state")
    write_day(1, [0, 6], per_class=6)
    run_command(*command)
    write_day(2, [0, 6], per_class=3)
    assert (
        get_majority_value(
            run_command(*command, write_answers((get_image_path(6), "lynx"), (get_image_path(6, 1), "lynx"))), 6
        )
        == "lynx"
    )
    assert "lynx" in Recognizer.load("state").classes.values()
