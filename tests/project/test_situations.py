"""Everyday events in the file system lose no row and no answer."""

import os
import shutil
from pathlib import Path

import pytest
from days import export_table, write_answers
from helpers import create_image, read_column, read_rows, run_command, run_failing_command, write_image
from PIL import Image

from ittd import InputError, Project
from ittd.project import scanning
from ittd.project.run_options import RunOptions

LABELS = {"card 1/0.jpg": "lynx", "card 2/4.jpg": "owl"}


def write_photograph(path, index, time="2026:05:01 06:00:00", orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112], exif.get_ifd(0x8769)[0x9003] = orientation, time
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    create_image(index % 4, index).resize((48, 32)).save(path, exif=exif, **options)


@pytest.fixture
def project(checkpoint):
    for index in range(6):
        write_photograph(f"inbox/card {1 + index // 4}/{index}.jpg", index)
    with Project.create("state", checkpoint) as created:
        assert len(created.add_samples("inbox")) == 6
        for path, name in LABELS.items():
            created.label(path, name)
        yield created


def get_labels(project):
    return {row.path: row.name for row in project.rows(source="person").rows}


def test_a_metadata_edit_keeps_the_answer_and_reads_only_that_file(project, monkeypatch):
    write_photograph("inbox/card 1/0.jpg", 0, "2026:05:02 07:00:00", orientation=6, xmp=b"<x>checked</x>")
    with project.table() as table:
        sideways_features = table.load_features([1])[1].tolist()
    opened, compute_digest = [], scanning.compute_picture_digest
    monkeypatch.setattr(
        scanning, "compute_picture_digest", lambda path: opened.append(path.name) or compute_digest(path)
    )
    assert (project.add_samples("inbox"), opened, get_labels(project)) == ([], ["0.jpg"], LABELS)
    row = project.row("card 1/0.jpg")
    assert (row.taken, row.day) == ("2026-05-02 07:00:00", "2026-05-02")
    with project.table() as table:
        assert table.catalogue.locate_items([row.id])[row.id].size == (32, 48)
        assert table.load_features([1])[1].tolist() != sideways_features


def test_a_replaced_file_is_not_taken_for_the_original(project):
    def find_original():
        with project.table() as table:
            return table.catalogue.locate_items([1])[1].find_original(table.catalogue.root)

    write_photograph("inbox/card 1/0.jpg", 0, xmp=b"<x>checked</x>")
    assert find_original() == Path("inbox/card 1/0.jpg").resolve()
    write_photograph("inbox/card 1/0.jpg", 99)
    assert find_original() is None


def test_a_path_names_the_present_image_once_that_has_been_predicted(project, predict):
    write_photograph("inbox/card 1/1.jpg", 99)
    sheet = write_answers(("card 1/1.jpg", "fox"))
    assert "could mean either" in run_failing_command(*predict, sheet)
    project.add_samples("inbox")
    Path("inbox/card 1/1.jpg").chmod(0o600)
    project.hand_in("answers.csv")
    assert get_labels(project) == LABELS | {"card 1/1.jpg": "fox"}


@pytest.mark.parametrize("directory", ["inbox", "inbox/card 1"])
@pytest.mark.parametrize("keeps_mount_point", [True, False])
def test_an_offline_directory_keeps_its_rows_and_is_named(project, directory, keeps_mount_point):
    Path(directory).rename("away")
    if keeps_mount_point or directory == "inbox":
        Path(directory).mkdir()
    project.add_samples("inbox", RunOptions(report=(lines := []).append))
    assert (len(export_table()), get_labels(project)) == (6, LABELS)
    assert f"{Path(directory).resolve()} is empty or missing" in lines[0]
    Path("away").replace(directory)
    assert (project.add_samples("inbox"), project.status().offline, project.status().rows) == ([], {}, 6)


def test_deleted_and_moved_files_leave_the_table(project):
    Path("inbox/card 1/1.jpg").unlink()
    Path("inbox/card 1").rename("inbox/north")
    shutil.rmtree("inbox/card 2")
    project.add_samples("inbox")
    assert project.folders() == {"card 2": 2, "north": 3}
    project.add_samples("inbox", RunOptions(drop_offline=True))
    assert (project.folders(), get_labels(project)) == ({"north": 3}, {"north/0.jpg": "lynx"})


def test_a_moved_root_is_recognised_and_another_is_refused(project, predict):
    write_photograph("other/card 1/0.jpg", 99)
    for root in ("other", "inbox/card 1"):
        with pytest.raises(InputError, match="move or link it into"):
            project.add_samples(root)
    sheet = write_answers(("card 1/0.jpg", "fox"))
    assert "move or link it into" in run_failing_command(*predict, "--data.root=other", "--frozen", sheet)
    Path("drive").mkdir()
    Path("inbox").rename("drive/moved")
    assert (project.add_samples("drive/moved"), get_labels(project)) == ([], LABELS)
    assert (project.add_samples("drive"), project.status().rows) == ([], 6)
    assert get_labels(project) == {f"moved/{path}": name for path, name in LABELS.items()}


def test_a_duplicate_is_marked_asked_about_once_and_not_counted(project):
    shutil.copytree("inbox/card 1", "inbox/again")
    write_photograph("inbox/card 1/0.jpg", 0, xmp=b"<x>checked</x>")
    assert project.add_samples("inbox") == []
    duplicates = {row.path: row.duplicate_of for row in project.rows().rows if row.duplicate_of}
    assert duplicates == {f"again/{index}.jpg": f"card 1/{index}.jpg" for index in range(4)}
    status, asked = project.status(), [question.row.id for question in project.questions(10)]
    assert (status.rows, status.duplicates, sum(info.size for info in status.classes)) == (6, 4, 6)
    assert (len(asked), project.row("again/0.jpg").name) == (len(set(asked)), "lynx")
    assert project.rows(search="AGAIN/").total == 4


def test_each_page_of_a_tiff_stack_has_a_row(project):
    # Not pattern 0, to which the fixture's labels give other names.
    create_image(1, 7).save("inbox/stack.tif", save_all=True, append_images=[create_image(2, 7), create_image(3, 7)])
    pages = project.rows_of(project.add_samples("inbox"))
    assert [(row.frame, row.closest) for row in pages] == [(1, "class 1"), (2, "class 2"), (3, "class 3")]
    assert project.label(pages[1].id, "fox").text == "Labelled page 2 of stack.tif as fox"


@pytest.mark.parametrize("damage", ["emptied", "truncated", "deleted", "outdated", "emptied with its snapshot"])
def test_a_damaged_database_is_refused_and_restored(project, damage):
    path = Path("state/project.db")
    outdated = path.read_bytes()
    project.undo(project.label("card 1/1.jpg", "mistake").answer)
    project.rename("owl", "Eule")
    expected = project.rows().rows, [entry.text for entry in project.history()]
    project.close()
    path.write_bytes({"truncated": path.read_bytes()[:-9000], "outdated": outdated}.get(damage, b""))
    if damage == "deleted":
        path.unlink()
    elif "snapshot" in damage:
        Path("state/backup/project.db").write_bytes(b"")
    assert "ittd restore state" in run_failing_command("status", "state")
    run_command("restore", "state")
    with Project("state") as restored:
        restored.add_samples("inbox")
        assert [entry.text for entry in restored.history()] == expected[1]
        assert get_labels(restored) == LABELS | {"card 2/4.jpg": "Eule"}
        assert restored.rows().rows == expected[0] or ("snapshot" in damage and restored.status().rows == 6)


def test_a_damaged_state_is_listed_and_the_stream_is_built_again(project, predict, capsys):
    Path("state/state_1.pt").write_bytes(Path("state/state_1.pt").read_bytes()[:-999])
    run_command("rollback", "state")
    assert "6 images" in (listing := capsys.readouterr().out) and "DAMAGED" in listing
    assert "damaged" in run_failing_command("rollback", "state", "--to=1")
    write_photograph("inbox/card 2/6.jpg", 6)
    assert read_column(run_command(*predict), "position") == ["6"]
    assert get_labels(project) == LABELS


def test_a_cold_start_from_the_command_line(tiny_vit):
    command = ("predict", "--data.root=inbox", "--state=state")
    for seed in range(12):
        write_image(Path(f"inbox/{seed}.png"), seed % 2, seed)
    assert set(read_column(run_command(*command, "--config=own_images", *tiny_vit), "prediction_name")) == {"unmatched"}
    write_image(Path("inbox/next.png"), 1, 99)
    assert read_column(run_command(*command, write_answers(("0.png", "fox"), ("1.png", "owl"))), "prediction_name") == [
        "owl"
    ]
    assert export_table()["2.png"]["name"] == "fox"


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids these file names")
def test_control_characters_in_printed_file_names_are_escaped(project, predict, capsys, caplog):
    Path("inbox/bad\x1b[2J\n.jpg").write_bytes(b"half a file")
    assert len(read_rows(run_command(*predict))) == 1
    project.label("bad\x1b[2J\n.jpg", "fox")
    run_command("undo", "state")
    for text in (capsys.readouterr().out, caplog.text):
        assert ("\x1b[2J" in text, r"bad\x1b[2J\n.jpg" in text) == (False, True)
