"""Days of synthetic images, and helpers that read a project."""

import csv
import random
from collections import Counter
from pathlib import Path

from helpers import read_rows, run_command, write_image

PER_CLASS = 30


def write_day(day, labels=range(8), per_class=PER_CLASS):
    """Classes 6 and 7 are new. File names end in the class, for the tests alone."""
    samples = [(label, 100 * day + seed) for label in labels for seed in range(per_class)]
    random.Random(day).shuffle(samples)
    for number, (label, seed) in enumerate(samples):
        write_image(Path(f"inbox/day {day}/{number:03d}_{label}.png"), label, seed)


def write_answers(*lines, name="answers.csv", header=("item", "name", "dismiss", "split")):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *lines])
    return f"--answers={name}"


def export_table(project="state"):
    run_command("export", project, "table.csv")
    return {row["path"]: row for row in read_rows(Path(), "table.csv")}


def get_majority_name(label, project="state"):
    names = Counter(row["name"] for path, row in export_table(project).items() if path.endswith(f"_{label}.png"))
    return names.most_common(1)[0][0]


def get_image_path(label, number=0):
    return sorted(Path("inbox").rglob(f"*_{label}.png"))[number].relative_to("inbox").as_posix()
