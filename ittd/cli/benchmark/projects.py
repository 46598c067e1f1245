"""Large projects, on synthetic features."""

import argparse
import json
import shutil
import time
from pathlib import Path

import numpy as np

from ittd.cli.benchmark import inputs
from ittd.cli.benchmark.bench import BenchmarkRunner, write_in_subprocess
from ittd.data.dataset import Split
from ittd.project.backup import update_snapshot
from ittd.project.catalogue_writer import CatalogueWriter
from ittd.project.project import Project

STREAMED_COUNT, DAY_SIZE, ROWS_PER_FILE = 10_000, 1000, 50_000
STANDING_ANSWER_COUNT, TIMED_ANSWER_COUNT = 5000, 100


def benchmark_project(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """A day of 1,000 images, `status` and `export`, in a small and a large project."""
    day = write_in_subprocess(inputs.write_day, bench.directory / "day.npz", DAY_SIZE, 1)
    for length, directory in make_projects(bench, options.lengths or (STREAMED_COUNT, 1_000_000)).items():
        for description, command in (
            (f"a day of {DAY_SIZE:,}", ("predict", f"--state={directory}", f"--data.root={day}")),
            ("after the day", ("status", directory)),
            ("after the day", ("export", directory, "labels.csv")),
            ("again", ("export", directory, "labels.csv")),
        ):
            timing = bench.run_module("ittd", *command)
            values = {"seconds": timing.seconds, "peak_gb": timing.peak_gb}
            bench.record_row(f"{length:,} images, {description}", command[0], values)


def benchmark_answers(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """From an answer or an undo to the next question, in a project of 100,000 images with 5,000 answers."""
    for length, directory in make_projects(bench, [max(options.lengths or [100_000])]).items():
        answer_count = min(STANDING_ANSWER_COUNT, length // 20)
        write_in_subprocess(add_answers, directory, answer_count)
        latencies = write_in_subprocess(time_answers, directory, min(TIMED_ANSWER_COUNT, answer_count))
        for action, values in json.loads(latencies.read_text()).items():
            bench.record_row(f"{length:,} images, {answer_count:,} answers", action, values)


def make_projects(bench: BenchmarkRunner, lengths: list[int] | tuple[int, ...]) -> dict[int, Path]:
    streamed_count, start = min(STREAMED_COUNT, *lengths), bench.directory / "start"
    root = write_in_subprocess(inputs.write_day, bench.directory / "start.npz", streamed_count, 0)
    checkpoint, _ = bench.fit_checkpoint("own", "--config=own_images", f"--data.root={root}")
    bench.run_module("ittd", "predict", f"--ckpt_path={checkpoint}", f"--data.root={root}", f"--state={start}")
    return {
        length: write_in_subprocess(
            add_earlier_days, shutil.copytree(start, bench.directory / str(length)), length - streamed_count
        )
        for length in lengths
    }


def add_earlier_days(directory: Path, row_count: int) -> Path:
    """Add rows as days that have left the stream's memory. Streaming them would only make the set-up slower."""
    with Project(directory) as opened, opened.table() as table:
        record, writer = table.states.load_record(), CatalogueWriter(table.database)
        for day, start in enumerate(range(0, row_count, ROWS_PER_FILE), 2):
            size = min(ROWS_PER_FILE, row_count - start)
            file = inputs.write_day(directory / "more.npz", size, day)
            features, paths = np.load(file)["test_features"], [f"camera {day}/IMG_{row:06d}.JPG" for row in range(size)]
            with table.database.open_transaction():
                items = writer.add_feature_rows(file.name, Split(np.zeros(size), paths, features))
            table.features.store_features(record.summary.space, dict(zip(items.tolist(), features, strict=True)))
            record.mark_encoded(items)
            record.classes[items], record.stepped = 0, np.concatenate([items, record.stepped])
            file.unlink()
        record.summary.item_end, number = table.catalogue.item_end, table.states.current_number or 0
        with table.database.open_transaction():
            table.database.execute("DELETE FROM states WHERE number = ?", [number])
            table.states.store_record(number, record)
        opened.refresh()
        update_snapshot(table.database)
    return directory


def add_answers(directory: Path, count: int) -> Path:
    """Label random rows with their present names, one answer each. Unnamed clusters become classes."""
    with Project(directory) as opened:
        ids = np.random.default_rng(0).choice(opened.ids(), count, replace=False).tolist()
        for row in opened.rows_of(ids):
            opened.label(row.id, f"kind {row.name}" if row.name.startswith(("new_", "unmatched")) else row.name)
        opened.refresh()
    return directory


def time_answers(directory: Path, count: int) -> Path:
    """Time `count` answers and a fifth as many undos, each with the next question. Returns a JSON file."""
    seconds, rng = {"answer": list[float](), "undo": list[float]()}, np.random.default_rng(0)
    with Project(directory, background=True) as opened:
        (question,) = opened.questions(1)
        for index in range(count + count // 5):
            time.sleep(rng.uniform(0, 1))  # a quick reviewer
            start_time, action = time.perf_counter(), "undo" if index % 6 == 5 else "answer"
            if action == "undo":
                opened.undo(opened.version - int(rng.integers(5)))
            else:
                opened.label(question.row.id, question.likely[0][0] if index % 6 else f"name {index}")
            (question,) = opened.questions(1)
            seconds[action].append(time.perf_counter() - start_time)
    latencies = {
        action: {"median_ms": 1000 * np.median(values), "p95_ms": 1000 * np.quantile(values, 0.95)}
        for action, values in seconds.items()
        if values
    }
    (path := directory / "latencies.json").write_text(json.dumps(latencies))
    return path
