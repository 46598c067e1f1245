"""Random sequences of everything that can happen to a project lose no standing answer and no row."""

import itertools
import os
import random
import shutil
import signal
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
from days import export_table, write_answers
from helpers import create_image, read_rows, run_command, start_process, wait_for_exit_codes
from PIL import Image, PngImagePlugin

from ittd import Project
from ittd.__main__ import main

NAMES = ("class 0", "class 1", "lynx", "Luchs ü", "owl")


def run_until_commit(commit_index, arguments):
    """Run a command, and kill the process just before the commit with this index."""
    connect, commits = sqlite3.connect, itertools.count()

    def trace_statement(statement):
        if statement == "COMMIT" and next(commits) == commit_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(trace_statement)
        return connection

    sqlite3.connect = connect_with_trace
    main(arguments)


def read_pixels(path):
    with Image.open(path) as image:
        return image.tobytes()


class ProjectModel:
    """Performs random actions on a project, and tracks the expected table. It identifies an image by its pixels."""

    def __init__(self, rng, checkpoints):
        self.rng, self.checkpoints, self.root, self.counter = rng, checkpoints, Path("inbox"), itertools.count()
        self.answers, self.undone, self.ids = {}, set(), {}

    def read_files(self):
        return {path.relative_to(self.root).as_posix(): read_pixels(path) for path in sorted(self.root.rglob("*.png"))}

    def get_command(self, *more):
        return ["predict", f"--ckpt_path={self.checkpoints[0]}", f"--data.root={self.root}", "--state=state", *more]

    def choose_file(self):
        return self.rng.choice(list(self.read_files().items()))

    def write_image(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        create_image(self.rng.choice([0, 1, 2, 6, 7]), next(self.counter)).save(path)

    def add_day(self):
        for index in range(self.rng.randint(15, 30)):
            self.write_image(self.root / f"camera {index % 2}" / f"{next(self.counter)}.png")

    def label_image(self):
        (path, pixels), name = self.choose_file(), self.rng.choice([*NAMES, "ignore"])
        self.answers[Project("state").label(path, name).answer] = pixels, name

    def apply_sheet(self):
        (path, pixels), name = self.choose_file(), f"moth {next(self.counter)}"
        sheet = write_answers((path, name), name=f"{name}.csv")
        if self.rng.random() < 0.5:
            self.run_and_kill(sheet)
        run_command(*self.get_command(sheet))
        (entry,) = (entry for entry in Project("state").history() if entry.via == f"{name}.csv")
        self.answers[entry.id] = pixels, name

    def rename_class(self):
        project = Project("state")
        names = [info.name for info in project.classes() if info.kind in ("trained", "named", "group")]
        old, new = self.rng.choice(names), self.rng.choice(NAMES)
        self.answers[project.rename(old, new).answer] = old, new

    def undo_answer(self):
        if standing := sorted(self.answers.keys() - self.undone):
            self.undone.add(answer_id := self.rng.choice(standing))
            run_command("undo", "state", answer_id)

    def move_root(self):
        self.root = self.root.rename(f"inbox {next(self.counter)}")

    def move_or_copy_file(self):
        self.rng.choice([shutil.move, shutil.copy])(
            self.root / self.choose_file()[0], self.root / f"{next(self.counter)}.png"
        )

    def replace_answered_files(self):
        answered = {subject for subject, _ in self.answers.values()}
        for path, pixels in self.read_files().items():
            if pixels in answered:
                (self.root / path).rename(self.root / f"{next(self.counter)}.png")
                self.write_image(self.root / path)

    def edit_metadata(self):
        (metadata := PngImagePlugin.PngInfo()).add_text("Keywords", str(next(self.counter)))
        for path in self.read_files():
            with Image.open(self.root / path) as image:
                image.copy().save(self.root / path, pnginfo=metadata)

    def unmount_directory(self):
        files, directory = self.read_files(), self.root / f"camera {self.rng.randrange(2)}"
        directory.rename("unmounted")
        self.check_table(files)
        Project("state").add_samples(self.root)
        self.check_table(files)
        Path("unmounted").rename(directory)

    def damage_database(self):
        Path("state/project.db").write_bytes(b"")
        run_command("restore", "state")

    def change_checkpoint(self):
        self.checkpoints.reverse()
        run_command(*self.get_command())

    def roll_back(self):
        with Project("state") as project:
            with project.table() as table:
                number = self.rng.choice(list(table.states.get_summaries()))
            project.roll_back(number)
        self.check_table(self.read_files())

    def kill_run(self):
        self.add_day()
        self.run_and_kill()

    def run_and_kill(self, *more):
        process = start_process(run_until_commit, self.rng.randrange(60), self.get_command(*more))
        assert wait_for_exit_codes([process]) in ([-signal.SIGKILL], [0])

    def check_table(self, files):
        names = {}
        for answer_id, (subject, name) in self.answers.items():
            if answer_id not in self.undone and isinstance(subject, bytes):
                names[subject] = name
            elif answer_id not in self.undone:
                names = {pixels: name if old == subject else old for pixels, old in names.items()}
        table = export_table()
        assert sorted(row["path"] for row in read_rows(Path(), "table.csv")) == sorted(files)
        expected = {path: names[pixels].replace("ignore", "") for path, pixels in files.items() if pixels in names}
        assert {path: row["name"] for path, row in table.items() if row["source"] == "person"} == expected
        return table

    def check_after_run(self):
        files = self.read_files()
        with Project("state") as project:
            project.add_samples(self.root)
            table = self.check_table(files)
            assert not any(row["error"] for row in table.values())
            assert all(self.ids.setdefault(files[row.path], row.id) == row.id for row in project.rows().rows)
            counts = Counter(row["name"] or "ignore" for row in table.values() if not row["duplicate_of"])
            assert {info.name: info.size for info in project.status().classes if info.size} == counts
            assert counts.total() == len(set(files.values()))


@pytest.mark.parametrize("seed", range(int(os.environ.get("ITTD_SEQUENCES", 3))))
def test_every_answer_stands_and_every_file_has_one_row(seed, checkpoint, other_checkpoint):
    model = ProjectModel(random.Random(seed), [checkpoint, other_checkpoint])
    model.add_day()
    run_command(*model.get_command())
    actions = [model.add_day, model.apply_sheet, model.rename_class, model.undo_answer, *[model.label_image] * 4]
    actions += [model.move_root, model.move_or_copy_file, model.replace_answered_files, model.edit_metadata]
    actions += [
        model.unmount_directory,
        model.damage_database,
        model.change_checkpoint,
        model.roll_back,
        model.kill_run,
    ]
    for action in (model.label_image, *model.rng.sample(actions, len(actions))):
        action()
        model.check_after_run()
