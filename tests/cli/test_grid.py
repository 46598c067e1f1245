import json
import statistics
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import create_embedding_arrays, read_metrics, read_rows, run_command, run_failing_command, write_embeddings

from ittd.cli.arguments import CONFIGS
from ittd.cli.grid.fingerprints import Fingerprints
from ittd.cli.grid.plan import Grid, find_grid_files
from ittd.cli.grid.runner import GridRunner
from ittd.metrics.keys import KEYS

GRID = """
seeds: [0, 1]
metrics: [post/KA, post/CA]
sweep: cap
options: {data.root: $DATA, data.num_known: 5}
axes:
  method:
    "=A_1 & B|": {config: method/threshold}
    TDA: {config: method/tda, fit: false}
  cap:
    0: {model.max_new_classes: 0}
    3: {model.max_new_classes: 3}
"""
TABLES = Path("logs/grid/mine")


@pytest.fixture
def grid(embeddings):
    Path("mine.yaml").write_text(GRID)
    return "grid", "mine.yaml", "--data", embeddings


def test_a_grid_writes_its_tables_and_skips_finished_runs(grid):
    run_command(*grid, "--shard", 1, 2)
    run_command(*grid)
    run_command(*grid)
    values = [read_metrics(path)["post/CA"] for path in TABLES.glob("A_1_B-3-*/*/version_*")]
    table = read_rows(TABLES, "table.csv")

    assert (len(list(TABLES.rglob("metrics.json"))), len(list(Path("checkpoints").rglob("last.ckpt")))) == (8, 1)
    assert (table[0]["method"], table[0]["post/CA mean"]) == ("'=A_1 & B|", "")
    assert float(table[1]["post/CA std"]) == pytest.approx(statistics.stdev(values), abs=1e-4)
    assert f"{statistics.fmean(values):.1f} ± " in (TABLES / "table.md").read_text()
    assert r"=A\_1 \& B\textbar{} & 0 & 2 &" in (TABLES / "table.tex").read_text()
    assert (TABLES / "sweep.png").stat().st_size > 0


def test_a_failed_run_is_reported_and_the_others_continue(grid):
    Path("mine.yaml").write_text(GRID.replace("max_new_classes: 0", "max_new_classes: -1"))
    assert "TDA / 0 / seed 1: `max_new_classes` must not be negative" in run_failing_command(*grid, "--only", "TDA")
    assert [row["runs"] for row in read_rows(TABLES, "table.csv")] == ["0", "2"]


def test_different_protocols_are_not_averaged(grid):
    run_command(*grid, "--only", "TDA", "--only", "3")
    path = next(TABLES.rglob("protocol.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"data content": "other"}))
    assert "different protocols" in run_failing_command(*grid, "--tables")


def test_a_malformed_grid_is_refused():
    Path("bad.yaml").write_text("axes: [1, 2]")
    assert "not a valid grid file" in run_failing_command("grid", "bad.yaml")


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONFIGS / "grid").glob("*.yaml")))
def test_shipped_grids_name_existing_configs_and_distinct_runs(name):
    for grid in map(Grid.read_file, find_grid_files(name)):
        runner, cells = GridRunner(grid, Path("data"), Fingerprints()), grid.build_cells()
        assert len({runner.get_run_name(cell, 0) for cell in cells}) == len(cells)


def test_each_seed_reports_its_best_variant_and_an_axis_gets_its_mean(grid):
    Path("mine.yaml").write_text(
        "seeds: [0]\nmetrics: [classes_discovered]\nbest_by: [classes_discovered]\nmean_over: caps\n"
        "options: {config: threshold, data.root: $DATA, data.num_known: 5}\n"
        "axes: {caps: {a: {variants: [{model.max_new_classes: 1}, {model.max_new_classes: 3}]},"
        " b: {variants: [{model.max_new_classes: 2}, {model.max_new_classes: 0}]}}}"
    )
    run_command(*grid)
    table = {row["caps"]: float(row["classes_discovered mean"]) for row in read_rows(TABLES, "table.csv")}
    assert table == {"a": 3, "b": 2, "Mean": 2.5}


def write_grid(axis, metrics="post/KA"):
    options = "{config: threshold, data.root: $DATA, data.num_known: 5}"
    Path("mine.yaml").write_text(f"seeds: [0]\nmetrics: [{metrics}]\noptions: {options}\naxes: {{row: {axis}}}")


def read_known_accuracies():
    return [float(row["post/KA mean"]) for row in read_rows(TABLES, "table.csv")]


def test_changed_training_data_is_fitted_and_tested_again(capsys):
    write_grid("{a: }")
    command = "grid", "mine.yaml", "--data", write_embeddings("data.npz")
    run_command(*command)
    (before,) = read_known_accuracies()
    write_embeddings("data.npz", train_labels=np.roll(create_embedding_arrays()["train_labels"], 30))
    run_command(*command, "--tables")
    assert "1 of them because the code or the data has changed" in (TABLES / "table.md").read_text()
    run_command(*command)
    assert read_known_accuracies()[0] < 50 < before and "again, since" in capsys.readouterr().out


@pytest.mark.parametrize("changed", ["package/a.py", "helper.py", "images/class/0.png", "images/class/new.png"])
def test_the_fingerprint_changes_with_code_and_directories(changed, monkeypatch):
    for name in ("package/a.py", "own_method.py", "helper.py", "images/class/0.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("a = 1")
    Path("images/class/circle").symlink_to("..")
    Path("data.yaml").write_text("data: {root: images}")
    monkeypatch.setattr("ittd.cli.grid.fingerprints.PACKAGE", Path("package"))
    monkeypatch.syspath_prepend(Path.cwd())
    arguments = ["--config=data.yaml", "--model.method=own_method.Own"]
    before = Fingerprints()(arguments)
    assert Fingerprints()(arguments) == before
    Path(changed).write_text("a = 22")
    assert Fingerprints()(arguments) != before


def test_the_fingerprint_changes_with_a_manifests_images():
    Path("list.csv").write_text("path,label,split\na.png,cat,train\n")
    Path("a.png").write_text("1")
    before = Fingerprints()(["--data.root=list.csv"])
    Path("a.png").write_text("22")
    assert Fingerprints()(["--data.root=list.csv"]) != before


def test_settings_reach_fit_unless_they_are_the_streams(grid):
    write_grid(
        "{a: {trainer.max_steps: 2}, b: {trainer.max_steps: 3}, c: {trainer.max_steps: 3, model.method.momentum: 0.5},"
        " d: {trainer.max_steps: 3, data.order: sorted, test: {model.method.gamma: 0.1}}}"
    )
    run_command(*grid)
    fits = [yaml.safe_load(path.read_text()) for path in Path("logs/grid/fits").rglob("config.yaml")]
    actual = sorted((fit["trainer"]["max_steps"], fit["model"]["method"]["init_args"]["momentum"]) for fit in fits)
    assert actual == [(2, 0.1), (3, 0.1), (3, 0.5)]
    assert "gamma: 0.1" in next(TABLES.glob("d-*/*/*/config.yaml")).read_text()


def test_an_unknown_metric_is_refused_and_every_real_one_is_known(grid, prepare_method_case):
    write_grid("{a: }", "post/ka")
    assert "no metric 'post/ka'; the nearest are post/" in run_failing_command(*grid)
    flags = ("test", *prepare_method_case("threshold").flags, "--config=query/uniform")
    written = read_metrics(run_command(*flags)) | read_metrics(run_command(*flags, "--data.review_answers=1"))
    assert {*written, "samples_per_second"} == set(KEYS)


def test_the_best_figure_is_marked_within_each_protocol(grid):
    eager = "model.method.gamma: 0.99"
    write_grid(f"{{calm: , eager: {{{eager}}}, capped: {{{eager}, model.max_new_classes: 0}}}}", "post/KA, post/KF")
    run_command(*grid)
    markdown, latex = ((TABLES / name).read_text().splitlines() for name in ("table.md", "table.tex"))
    assert [line.count("**") // 2 for line in markdown[2:5]] == [2, 0, 0]
    assert [line.count("textbf") for line in latex if " & 1 & " in line] == [2, 0, 0]
    assert [row["protocol"] for row in read_rows(TABLES, "table.csv")] == ["P1", "P1", "P2"]
    assert "differ in model.max_new_classes." in markdown[-1] and "different protocols" in latex[-1]


def test_a_method_with_its_own_questions_is_comparable_with_a_query(embeddings):
    Path("small.yaml").write_text(
        "seeds: [0]\n"
        "metrics: [review/new_F1]\n"
        "options: {data.root: $DATA, data.num_known: 5, data.review_answers: 1}\n"
        "axes: {learner: {Ours: {config: own_images}, Herding: {config: [method/closed, query/herding]}}}"
    )
    run_command("grid", "small.yaml", "--data", embeddings)
    assert "protocols" not in Path("logs/grid/small/table.md").read_text()
