"""Answers through Python and through sheets."""

import shlex
import shutil
import threading
import time
from pathlib import Path

import pytest
from days import PER_CLASS, export_table, get_image_path, get_majority_name, write_answers, write_day
from helpers import read_rows, run_command, run_failing_command, start_command, wait_for_exit_codes
from openpyxl import Workbook

from ittd import InputError, Project, Recognizer


@pytest.fixture
def run(predict):
    write_day(1)
    write_day(2)
    return run_command(*predict)


@pytest.fixture
def project(run):
    with Project("state") as opened:
        yield opened


def get_names(project):
    return {row.path: row.name for row in project.rows().rows}


def find_sheet_item(run, name):
    return next(
        row["item"] for row in read_rows(run, "review.csv") if row["current"] == name and " images" in row["about"]
    )


def test_a_name_reaches_earlier_and_later_images_and_outlives_a_refit(project, predict, other_checkpoint):
    project.rename(get_majority_name(6), "lynx")
    project.ignore(get_majority_name(7))
    project.rename("class 0", "Reh")
    project.rename("class 1", "class 2")
    for day, more in ((3, []), (4, [f"--ckpt_path={other_checkpoint}"])):
        write_day(day)
        assert len(read_rows(run_command(*predict, *more))) == 8 * PER_CLASS
        assert [get_majority_name(label) for label in (0, 1, 2, 6, 7)] == ["Reh", "class 2", "class 2", "lynx", ""]
    assert project.rows("lynx").total > 3.5 * PER_CLASS


def test_a_name_outlives_a_rollback_to_before_its_cluster_and_no_id_comes_twice(predict):
    write_day(1, range(6))
    run_command(*predict)
    write_day(2)
    run_command(*predict)
    lynx, other = get_majority_name(6), get_majority_name(7)
    Project("state").rename(lynx, "lynx")
    run_command("rollback", "state", "--to=1")
    assert get_majority_name(6) == "lynx"
    run_command(*predict)
    assert get_majority_name(6) == "lynx"
    assert get_majority_name(7).startswith("new_")
    assert get_majority_name(7) not in (lynx, other)


@pytest.mark.parametrize("method", ["evidence", "daa", "threshold"])
def test_each_answer_can_be_undone_alone(method, predict, method_flags):
    write_day(1, range(5))
    run_command(*predict, *method_flags[method])
    with Project("state") as project:
        first = project.label(get_image_path(0), "albino")
        second = project.rename("class 1", "class 2")
        third = project.label(get_image_path(3), "class 4")
        project.undo(second.answer)
        assert (get_majority_name(1), project.row(get_image_path(0)).name) == ("class 1", "albino")
        undoing = project.undo(first.answer)
        assert "albino" not in get_names(project).values()
        assert (project.row(get_image_path(3)).name, project.row(get_image_path(3)).source) == ("class 4", "person")
        project.undo(undoing.answer)
        assert project.row(get_image_path(0)).name == "albino"
        assert [entry.id for entry in project.history() if entry.is_undone] == [undoing.answer, second.answer]
        assert project.undo().text.startswith(f"Undid {third.answer}")


def test_merged_clusters_can_be_split_again(project):
    project.rename(get_majority_name(6), get_majority_name(7))
    assert get_majority_name(6) == get_majority_name(7)
    project.rename(get_majority_name(6), "cat")
    assert get_majority_name(6) == get_majority_name(7) == "cat"
    project.undo()
    project.undo()
    assert get_majority_name(6) != get_majority_name(7)


def test_a_class_that_is_two_is_split(project):
    project.rename("class 0", "class 1")
    project.split("class 1")
    part, kept = sorted([get_majority_name(0), get_majority_name(1)], reverse=True)
    assert (part[:4], kept) == ("new_", "class 1")
    project.rename(part, "fox")
    assert {get_majority_name(0), get_majority_name(1)} == {"fox", "class 1"}


def test_a_question_is_not_asked_again_and_python_sees_the_answer(run):
    project = Project("state")
    first, second = project.questions(2)
    assert first.likely[0][0] == first.row.name
    assert first.row.id not in [row.id for row in first.alike] != []
    project.skip(second.row.id)
    project.label(first.row.id, "moth")
    assert not {first.row.id, second.row.id} & {question.row.id for question in project.questions(5)}
    project.close()
    assert "moth" in Recognizer.load("state").classes.values()


def test_rows_are_filtered_sorted_and_paged(project):
    project.label(get_image_path(0), "class 0")
    page = project.rows("Class_0", folder="day 1", source="model", order="doubtful", offset=2, limit=5)
    matching = [
        row for row in project.rows().rows if (row.name, row.path[:6], row.source) == ("class 0", "day 1/", "model")
    ]
    assert page.total == len(matching) > 20
    assert [row.score for row in page.rows] == sorted(row.score for row in matching)[2:7]
    assert project.rows(day="2001-01-01").total == project.rows(folder="day").total == 0
    assert project.folders() == {"day 1": 8 * PER_CLASS, "day 2": 8 * PER_CLASS}
    assert project.rows_of(project.ids("class 0", folder="day 1", source="model")) == matching
    assert ({row.path[-5] for row in project.examples("class 3")}, project.examples("nothing")) == ({"3"}, [])
    assert project.picture(page.rows[0].id)[:2] == b"\xff\xd8"
    with pytest.raises(InputError, match="no image with the id"):
        project.label(10**6, "fox")


def test_spot_checks_estimate_the_accuracy(project, capsys):
    assert project.status().accuracy is None
    project.rename(get_majority_name(6), "class 6")
    truth = {path: f"class {path[-5]}" for path in get_names(project)}
    for row in project.spot_check(60):
        project.label(row.id, "other" if row.path[-5] in "01" else truth[row.path], spot_check=True)
    accuracy = project.status().accuracy
    assert accuracy.checks == 60
    assert 0.5 < accuracy.low < accuracy.estimate < accuracy.high < 1
    run_command("status", "state")
    assert f"about {accuracy.estimate:.0%}" in capsys.readouterr().out


def test_a_review_and_a_nightly_run_lose_nothing(run, predict):
    write_day(3)
    paths = [get_image_path(label, number) for number in range(20) for label in (6, 7)]
    process, given = start_command(*predict), {}

    def label_paths(project, own):
        for path in own:
            project.label(path, given.setdefault(path, f"animal {path[-5]}"))
            project.questions(1)
            time.sleep(0.1)

    with Project("state", background=True) as project:
        tabs = [threading.Thread(target=label_paths, args=(project, paths[half::2])) for half in (0, 1)]
        for tab in tabs:
            tab.start()
        for tab in tabs:
            tab.join()
        assert wait_for_exit_codes([process]) == [0]
        deadline = time.monotonic() + 60
        while project.rows(limit=0).pending and time.monotonic() < deadline:
            time.sleep(0.5)
        shown = get_names(project)
    table = export_table()
    assert len(table) == 24 * PER_CLASS
    assert {path: row["name"] for path, row in table.items() if row["source"] == "person"} == given
    assert shown == {path: row["name"] for path, row in table.items()}


def test_an_old_sheet_does_not_undo_a_later_correction(run, predict):
    header, filled = list(read_rows(run, "review.csv")[0]), read_rows(run, "review.csv")
    group = next(row for row in filled if row["current"] == get_majority_name(6))
    image = next(row for row in filled if row["item"].startswith("image-"))
    group["name"], image["name"] = "fox", "moth"
    old = write_answers(*(row.values() for row in filled), name="old.csv", header=header)
    run_command(*predict, old)
    run_command(*predict, write_answers((group["item"], "wolf"), (image["about"], "owl")))
    shutil.copy("old.csv", "copy.csv")
    group["name"] = "bear"
    never = write_answers(*(row.values() for row in filled), name="never.csv", header=header)
    for sheet in (old, "--answers=copy.csv", never):
        run_command(*predict, sheet)
        assert (get_majority_name(6), export_table()[image["about"]]["name"]) == ("wolf", "owl")
    for name in ("fox", "wolf"):  # one file, edited again and again
        run_command(*predict, write_answers((group["item"], name)))
        assert get_majority_name(6) == name


def test_an_answer_teaches_another_encoder_when_its_file_has_gone(run, predict, other_checkpoint):
    run_command(*predict, write_answers(*((get_image_path(6, number), "lynx") for number in range(3))))
    for _ in range(3):
        Path("inbox", get_image_path(6)).unlink()
    run_command(*predict, f"--ckpt_path={other_checkpoint}")
    assert get_majority_name(6) == "lynx"


@pytest.mark.parametrize("form", ["utf-16", "xlsx"])
def test_sheets_are_read_as_excel_saves_them(form, run, predict):
    cells = [
        ("item", "name"),
        (find_sheet_item(run, get_majority_name(6)), "Écureuil"),
        ("class:class 0", "Grünspecht"),
    ]
    if form == "xlsx":
        workbook = Workbook()
        for row in cells:
            workbook.active.append(row)
        workbook.save(path := "answers.xlsx")
    else:
        text = "".join("\t".join(row) + "\r\n" for row in cells)
        Path(path := "answers.txt").write_bytes(text.encode(form))
    run_command(*predict, f"--answers={path}")
    assert (get_majority_name(6), get_majority_name(0)) == ("Écureuil", "Grünspecht")


def test_placeholders_are_refused_and_typing_errors_are_reported(run, predict, capsys):
    message = run_failing_command(
        *predict, write_answers((get_image_path(0), "?"), (get_image_path(1), "#NAME?"), (get_image_path(2), "fox"))
    )
    assert message.count("is not a name") == 2
    assert Project("state").history() == []
    run_command(
        *predict,
        write_answers((get_image_path(0), "squirrel"), (get_image_path(1), "squirel"), (get_image_path(2), "class 17")),
    )
    printed = capsys.readouterr().out
    assert "'squirel' is a new name, close to 'squirrel'" in printed
    assert printed.count("close to") == 1


def test_the_printed_commands_work_as_printed(checkpoint, capsys):
    write_day(1)
    Path("inbox").rename("my inbox")
    run = run_command("predict", "--ckpt_path", checkpoint, "--data.root", "my inbox", "--state", "Jo's project")
    commands = [shlex.split(line)[1:] for line in capsys.readouterr().out.splitlines() if line.startswith("  ittd ")]
    filled = read_rows(run, "review.csv")
    for row in filled:
        row["name"] = row["current"] if row["item"].startswith("check-") else ""
    write_answers(*(row.values() for row in filled), name=run / "review.csv", header=list(filled[0]))
    assert commands.pop(0) == ["review", "Jo's project"]
    for command in commands:
        run_command(*command)
    assert sum(row["source"] == "person" for row in read_rows(Path(), "labels.csv")) == 20
    assert Project("Jo's project").status().accuracy.checks == 20


def test_a_day_without_images_and_a_frozen_run_take_answers(run, predict):
    lynx, owl = find_sheet_item(run, get_majority_name(6)), find_sheet_item(run, get_majority_name(7))
    frozen = run_command(*predict, "--frozen", write_answers((lynx, "lynx")))
    assert "lynx" in {row["prediction_name"] for row in read_rows(frozen)}
    Path("inbox").rename("away")
    Path("inbox").mkdir()
    assert read_rows(run_command(*predict, write_answers((owl, "owl")))) == []
    Path("away").replace("inbox")
    assert (get_majority_name(6), get_majority_name(7)) == ("lynx", "owl")
    assert "holds no project" in run_failing_command(*predict, "--frozen", "--state=stat")
