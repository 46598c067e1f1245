"""Answers from sheets: conflicts, repeated rows, tabs and hints."""

import os
import shutil
from pathlib import Path

import pytest
from export_projects import create_project, get_image_path, get_names, read_csv, write_csv, write_images
from helpers import create_image, run_command
from openpyxl import Workbook

from ittd import InputError
from ittd.core.names import parse_cluster_id
from ittd.project.sheet import format_item_id, write_sheet

FIRST, SECOND = get_image_path(0), get_image_path(1)


@pytest.fixture
def project(checkpoint):
    write_images()
    with create_project(checkpoint) as project:
        yield project


def write_review_sheet(project, path, answers):
    """Write a stamped sheet with a row for each item in `answers`, and fill in its name."""
    with project.table() as table:
        write_sheet(table, Path(path), [(item, "", "shown") for item in answers])
    return write_csv(path, [row | {"name": answers[row["item"]]} for row in read_csv(path)])


def apply_sheet(project, path):
    return "\n".join(project.hand_in(path))


def apply_answers(project, *rows, path="answers.csv", header=("item", "name", "dismiss", "split")):
    return apply_sheet(project, write_csv(path, [header, *rows]))


@pytest.mark.parametrize("is_given_first", [True, False])
@pytest.mark.parametrize("modified_time", [1e9, 4e9])
def test_old_sheet_does_not_overwrite_later_answers(is_given_first, modified_time, project):
    write_review_sheet(project, "old.csv", {FIRST: "moth", SECOND: "owl", "class:class 2": "fox"})
    if is_given_first:
        project.hand_in("old.csv")
        project.undo()
    project.label(FIRST, "beetle")
    project.rename("class 2", "wolf")
    os.utime(shutil.copy("old.csv", "copy.csv"), (modified_time, modified_time))
    output = apply_sheet(project, "copy.csv")
    assert [get_names(project)[path] for path in (FIRST, SECOND, get_image_path(2))] == ["beetle", "owl", "wolf"]
    assert output.count("Conflict, line") == 2 and "(beetle)" in output


def test_new_sheet_overwrites_earlier_answer_whatever_its_file_time(project):
    project.label(FIRST, "beetle")
    os.utime(write_review_sheet(project, "new.csv", {FIRST: "moth"}), (1e9, 1e9))
    assert "Applied 1 answer" in apply_sheet(project, "new.csv")
    assert get_names(project)[FIRST] == "moth"


def test_copy_of_unstamped_sheet_does_not_overwrite_correction(project):
    apply_answers(project, (FIRST, "moth"), path="monday.csv")
    apply_answers(project, (FIRST, "beetle"), path="tuesday.csv")
    output = apply_answers(project, (FIRST, "moth"), (SECOND, "owl"), path="copy.csv")
    assert (get_names(project)[FIRST], get_names(project)[SECOND]) == ("beetle", "owl")
    assert "Conflict, line 2" in output


@pytest.mark.parametrize("is_stamped", [True, False])
def test_edited_sheet_corrects_its_own_answer_and_repeats_nothing(is_stamped, project):
    write_review_sheet(project, "answers.csv", {FIRST: ""})
    (row,) = read_csv("answers.csv") if is_stamped else [{"item": FIRST}]
    for name in ("moth", "beetle", "moth"):
        project.hand_in(write_csv("answers.csv", [row | {"name": name}]))
        assert get_names(project)[FIRST] == name
    for _ in range(3):
        project.undo()
    assert "given before" in apply_sheet(project, "answers.csv")
    assert get_names(project)[FIRST] == "class 0"


def test_cluster_answers_are_applied_and_checked_for_conflicts(project):
    cluster = parse_cluster_id(project.split("class 0").text.split()[1])
    with project.table() as table:
        item = format_item_id("class", cluster, table.database.get_setting("token"))
    write_review_sheet(project, "late.csv", {item: "owl"})
    apply_answers(project, (item, "lynx"))
    assert "(lynx)" in apply_sheet(project, "late.csv")
    with project.table() as table:
        assert table.log.state.get_cluster_name(cluster) == "lynx"
    for row, is_dismissed in (((item, "", "yes"), True), ((item, "", "no"), False)):
        assert "Applied 1" in apply_answers(project, row)
        with project.table() as table:
            assert table.log.state.is_dismissed(cluster) == is_dismissed


def test_name_follows_a_renaming_after_the_sheet_was_written(project):
    write_review_sheet(project, "late.csv", {FIRST: "class 3"})
    project.rename("class 3", "fox")
    project.hand_in("late.csv")
    assert get_names(project)[FIRST] == "fox"


def test_answer_for_a_replaced_and_predicted_file_reaches_the_present_image(project):
    write_csv("answers.csv", [("path", "name"), (FIRST, "albino")])
    create_image(4, 77).save(Path("inbox", FIRST))
    project.add_samples("inbox")
    Path("inbox", FIRST).chmod(0o600)
    project.hand_in("answers.csv")
    assert get_names(project)[FIRST] == "albino"


def test_every_tab_is_applied_or_reported(project):
    workbook = Workbook()
    tabs = {"one": [("item", "name"), (FIRST, "moth")], "two": [("Name", "Path"), ("лиса", SECOND)], "x": [("a", "b")]}
    for title, rows in tabs.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save("answers.xlsx")
    assert "tab 'x': the tab is ignored" in apply_sheet(project, "answers.xlsx")
    assert (get_names(project)[FIRST], get_names(project)[SECOND]) == ("moth", "лиса")
    workbook["two"].append(("beetle", FIRST))
    workbook.save("second.xlsx")
    with pytest.raises(InputError, match="line 3 of tab 'two': it contradicts line 2 of tab 'one'"):
        project.hand_in("second.xlsx")


def test_name_typed_over_current_gets_a_hint(project):
    untouched, edited = read_csv(write_review_sheet(project, "review.csv", {FIRST: "", SECOND: ""}))
    output = apply_sheet(project, write_csv("review.csv", [untouched, edited | {"current": "owl"}]))
    assert output.count("under `current` is ignored") == 1 and "line 3: 'owl'" in output


def test_edited_export_gives_only_the_edited_rows(project):
    project.export("table.csv")
    project.label(SECOND, "owl")
    write_csv("table.csv", [row | {"name": "moth"} if row["path"] == FIRST else row for row in read_csv("table.csv")])
    project.hand_in("table.csv")
    assert {row.path: row.name for row in project.rows(source="person").rows} == {FIRST: "moth", SECOND: "owl"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((SECOND, "?"), "is not a name"),
        ((SECOND, "new 8"), "reserved"),
        (("missing.png", "owl"), "no class or image"),
        (("", "owl"), "no `item`"),
        ((SECOND, "owl", "yes"), "keep one"),
        ((SECOND, "", "", "yes"), "only a class"),
    ],
)
def test_invalid_row_leaves_the_whole_sheet_unapplied(row, cause, project):
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        apply_answers(project, (FIRST, "moth"), row)
    assert project.history() == []
    assert "Applied 1" in apply_answers(project, (FIRST, "moth"))


def test_predict_applies_a_sheet_and_reports_typing_errors(project, predict, capsys):
    write_csv("answers.csv", [("path", "name"), (FIRST, "squirrel"), (SECOND, "squirel")])
    run_command(*predict, "--answers=answers.csv")
    assert capsys.readouterr().out.count("'squirel' is a new name, close to 'squirrel'") == 1
    assert get_names(project)[FIRST] == "squirrel"
