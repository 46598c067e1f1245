"""Import of existing labels."""

import json
from pathlib import Path

import pytest
from export_projects import (
    SPECIAL_NAME,
    create_project,
    get_image_path,
    get_names,
    write_boxed_images,
    write_csv,
    write_images,
)
from helpers import run_command

from ittd import InputError, Project

FIRST, SECOND = get_image_path(0), get_image_path(1)
EXPORTS = [("table.csv", "csv"), ("table.xlsx", "xlsx"), ("table.json", "coco")]


@pytest.fixture
def project(checkpoint):
    write_images()
    with create_project(checkpoint) as project:
        yield project


def get_labels(project):
    return {row.path: row.name for row in project.rows(source="person").rows}


def test_import_is_one_answer_and_reports_skipped_rows(project, capsys):
    initial_rows = project.rows().rows
    rows = [
        (FIRST, "moth"),
        (SECOND, "Owl"),
        ("card/gone.png", "owl"),
        (get_image_path(2), "a"),
        (get_image_path(2), "b"),
    ]
    write_csv("season.csv", [("path", "name"), *((f"D:\\2026\\inbox\\{path}", name) for path, name in rows)])
    run_command("import", "state", "season.csv")
    output = capsys.readouterr().out
    assert "3 row(s) were skipped" in output and "gone.png" in output and "several names: a, b" in output
    assert get_labels(project) == {FIRST: "moth", SECOND: "Owl"}
    assert [entry.text for entry in project.history()] == ["Imported season.csv"]
    with pytest.raises(InputError, match="an input"):
        project.export("season.csv")
    project.undo()
    assert project.rows().rows == initial_rows
    project.import_labels("season.csv")
    assert get_labels(project) == {FIRST: "moth", SECOND: "Owl"}


@pytest.mark.parametrize(("path", "export_format"), EXPORTS)
def test_import_of_an_export_gives_the_same_table(path, export_format, project, checkpoint):
    for label, name in ((0, "empty"), (1, "class 2"), (6, SPECIAL_NAME)):
        project.label(get_image_path(label), name)
    if export_format != "coco":  # COCO has no entry for an ignored image
        project.label(get_image_path(3), "ignore")
    expected = project.rows().rows
    project.export(path, export_format)
    project.import_labels(path)
    assert project.rows().rows == expected
    with create_project(checkpoint, "second") as second_project:
        second_project.import_labels(path)
        assert second_project.rows().rows == expected


@pytest.mark.parametrize(("path", "export_format"), EXPORTS)
def test_import_into_a_new_project_reproduces_renamed_predictions(path, export_format, project, checkpoint):
    project.rename("class 0", "fox")
    project.export(path, export_format)
    expected = {path: name for path, name in get_names(project).items() if not name.startswith(("new_", "unmatched"))}
    with create_project(checkpoint, "second") as second_project:
        second_project.import_labels(path)
        assert expected.items() <= get_names(second_project).items()


@pytest.mark.parametrize(("path", "export_format"), EXPORTS)
def test_old_export_overwrites_no_later_answer(path, export_format, project):
    project.label(FIRST, "moth")
    project.export(path, export_format)
    project.label(FIRST, "beetle")
    project.label(SECOND, "owl")
    project.rename("class 2", "fox")
    expected = project.rows().rows
    assert any(line.startswith("Conflict") for line in project.import_labels(path))
    assert project.rows().rows == expected


@pytest.mark.parametrize(("path", "export_format"), EXPORTS)
def test_each_box_gets_its_own_label(path, export_format, predict):
    write_boxed_images()
    for directory in ("state", "second"):
        run_command(*predict, f"--state={directory}", "--data.boxes=boxes.json")
    with Project("state") as project, Project("second") as second_project:
        for row, name in zip(project.rows().rows, ("moth", "blank", "owl"), strict=True):
            project.label(row.id, name)
        project.export(path, export_format)
        second_project.import_labels(path)
        assert second_project.rows().rows == project.rows().rows


def test_coco_camera_traps_labels_are_imported(project):
    content = {
        "images": [{"id": "a", "file_name": FIRST}, {"id": "b", "file_name": SECOND, "width": 32, "height": 32}],
        "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "fox"}],
        "annotations": [
            {"image_id": "a", "category_id": 0},
            *({"image_id": "b", "category_id": 1, "bbox": [left, 0, 8, 8]} for left in (0, 16)),
        ],
    }
    Path("labels.json").write_text(json.dumps(content))
    project.import_labels("labels.json")
    assert get_labels(project) == {FIRST: "empty", SECOND: "fox"}


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("a.csv", f"path,name\n{FIRST},fox\n{SECOND},?", "line 3: '\\?' is not a name"),
        ("a.csv", "path,name\nelsewhere/a.png,fox", "none of the files"),
        ("a.csv", f"path,name,source,closest\n{FIRST},fox,modell,fox", "`source` must be"),
        ("a.csv", "file,species\na.png,fox", "no header"),
        ("a.json", '{"images": []}', "not COCO"),
        ("a.json", '{"images": [], "categories": [], "annotations": [{"image_id": 1}]}', "does not follow"),
    ],
)
def test_invalid_file_changes_nothing(path, content, cause, project):
    Path(path).write_text(content)
    with pytest.raises(InputError, match=cause):
        project.import_labels(path)
    assert project.history() == []
