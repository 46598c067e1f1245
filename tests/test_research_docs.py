"""The examples in the pages on metrics, test-time training and validation run as they are printed."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest
from helpers import fit_checkpoint, read_metrics, read_rows, run_command, write_class_directories

from ittd import check_method

DOCS = Path(__file__).parents[1] / "docs"


def read_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def example_files(monkeypatch):
    """Write each example to the file that its first line names."""
    for example in read_examples("test-time-training.md", "python") + read_examples("validation.md", "yaml"):
        Path(example.splitlines()[0].removeprefix("# ")).write_text(example)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in ("online_adapter", "online_norms"):
        sys.modules.pop(name, None)


def test_the_adapter_example_trains_and_discovers_classes(example_files, embeddings):
    check_method(importlib.import_module("online_adapter").OnlineAdapter())
    flags = ("--model.method=online_adapter.OnlineAdapter", "--trainer.logger=false")
    checkpoint = fit_checkpoint(*flags, f"--data.root={embeddings}", "--data.num_known=5")
    command = ("test", f"--ckpt_path={checkpoint}", *flags, "--model.max_new_classes=3")
    run = run_command(*command)
    assert read_metrics(run)["post/KA"] > 90 and read_metrics(run)["post/novel_accuracy"] > 90
    assert read_rows(run) != read_rows(run_command(*command, "--model.method.learning_rate=0"))


def test_the_encoder_example_passes_the_checks(example_files, tiny_vit):
    method = importlib.import_module("online_norms").OnlineNorms()
    weights = tiny_vit[1].partition("=")[2]
    check_method(method, encoder="timm:test_vit", encoder_weights=weights, image_size=32, precision="float32")


def test_one_grid_takes_a_method_and_a_manifest_to_a_test_table(example_files, tiny_vit):
    write_class_directories(Path("data/train"), range(4), 8)
    write_class_directories(Path("data/test"), range(6), 4, first_seed=8)
    paths = sorted(path.relative_to("data") for path in Path("data").rglob("*.png"))
    lines = [f"{path.as_posix()},{path.parts[1]},{path.parts[0]}" for path in paths]
    Path("data/manifest.csv").write_text("\n".join(["path,label,split", *lines]))
    run_command("grid", "comparison.yaml", "--data", "data", "--seeds", 0, *(f"--set={flag[2:]}" for flag in tiny_vit))
    output = Path("logs/grid/comparison")
    assert [(row["method"], row["runs"]) for row in read_rows(output, "table.csv")] == [("DAA", "1"), ("Ours", "1")]
    searches = json.loads((output / "selection.json").read_text())
    assert [(len(search["trials"]), len(search["selected"])) for search in searches] == [(4, 2)] * 2


def test_the_metrics_example_prints_its_comments(capsys):
    (example,) = read_examples("metrics.md", "python")
    exec(example, {})
    assert re.findall(r"tensor\(([\d.]+)", capsys.readouterr().out) == ["66.6667", "25."]
