"""The grids of the two papers run on tiny copies of the official data set layouts."""

import csv
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import create_image, read_rows, run_command, run_failing_command, write_cub, write_image
from timm.data import ImageNetInfo

from ittd.cli.grid.plan import Grid, find_grid_files

GRID_FILES = {path.stem: path for path in find_grid_files("papers")}
CLASS_COUNT = 8


@pytest.fixture(scope="module")
def official_data(tmp_path_factory):
    root, wnids = tmp_path_factory.mktemp("official"), ImageNetInfo().label_names()[:CLASS_COUNT]
    samples = [(label, index) for label in range(CLASS_COUNT) for index in range(4)]
    labels = [label for label, _ in samples]

    (cifar := root / "cifar100/cifar-100-python").mkdir(parents=True)
    (cifar / "meta").write_bytes(pickle.dumps({"fine_label_names": list("abcdefgh")}, protocol=2))
    for offset, part in enumerate(("train", "test")):
        pixels = np.array([create_image(label, 4 * offset + index) for label, index in samples]).transpose(0, 3, 1, 2)
        (cifar / part).write_bytes(pickle.dumps({"data": pixels.reshape(-1, 3072), "fine_labels": labels}, protocol=2))

    write_cub(root / "CUB_200_2011", labels)

    tiny = root / "tiny-imagenet-200"
    for label, index in samples:
        write_image(tiny / f"train/{wnids[label]}/images/{index}.JPEG", label, index)
        write_image(tiny / f"val/images/{label}_{index}.JPEG", label, index + 4)
        for directory in ("imagenet-r", "imagenet-a"):
            write_image(root / directory / wnids[label] / f"{index}.jpg", label, index)
        for domain in ("clipart", "painting"):
            write_image(root / f"domainnet/{domain}/thing_{label}/{index}.jpg", label, index)
    (tiny / "wnids.txt").write_text("\n".join(wnids))
    (tiny / "words.txt").write_text("".join(f"{wnid}\tword {wnid}\n" for wnid in wnids))
    (tiny / "val/val_annotations.txt").write_text("".join(f"{y}_{i}.JPEG\t{wnids[y]}\t0\n" for y, i in samples))
    for domain in ("clipart", "painting"):
        (root / f"domainnet/{domain}_test.txt").write_text(
            "".join(f"{domain}/thing_{y}/{i}.jpg {y}\n" for y, i in samples)
        )
    return root


@pytest.mark.parametrize("name", [name for name in GRID_FILES if name not in ("daa_main", "segassist_main")])
def test_every_label_of_a_grid_runs_on_the_papers_data(name, official_data, tiny_vit, tiny_clip):
    """The two excluded grids are the versions of the `_images` grids for embeddings files."""
    shutil.copytree(GRID_FILES[name].parents[1] / "published", "published")
    content = yaml.safe_load(GRID_FILES[name].read_text()) | {"seeds": [0], "max_trials": 1}
    Path("grid").mkdir()
    Path("grid/tiny.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    axes = {axis: list(map(str, choices)) for axis, choices in content["axes"].items()}
    axes["data"] = [label for label in axes["data"] if ".npz" not in content["axes"]["data"][label]["data.root"]]
    flags = [*tiny_vit, "--data.num_known=5", "--trainer.max_steps=1"] if name.startswith("daa") else tiny_clip
    command = ["grid", "grid/tiny.yaml", "--data", official_data, *(f"--set={flag[2:]}" for flag in flags)]
    run_count = max(map(len, axes.values()))
    for index in range(run_count):
        run_command(*command, "--shard", 0, 1, *(f"--only={labels[index % len(labels)]}" for labels in axes.values()))
    run_command(*command, "--tables")

    output = Path("logs/grid/tiny")
    assert sum(int(row["runs"]) for row in read_rows(output, "table.csv")) == run_count
    expected_figures = {"daa_90_10": "*-DAA-tsne.pdf", "segassist_figures": "*-SegAssist-query_score.pdf"}
    patterns = [expected_figures.get(name), "sweep" in content and "sweep.pdf", "curves" in content and "curves.pdf"]
    assert all(list(output.glob(pattern)) for pattern in patterns if pattern)


@pytest.mark.parametrize("name", [name for name, path in GRID_FILES.items() if Grid.read_file(path).published])
def test_a_grid_has_every_published_row_and_column(name):
    grid = Grid.read_file(GRID_FILES[name])
    records = list(csv.DictReader(grid.published.read_text().splitlines()[1:]))
    assert {column for column in records[0] if "/" in column} <= set(grid.metrics)
    missing = {record[axis] for record in records for axis in grid.axes if axis in record} - grid.get_labels()
    assert missing == ({"CUB-200", "L2P", "DualPrompt", "GMP"} if name == "daa_main" else set())  # these need images


def test_one_command_writes_every_table_with_the_published_values(official_data):
    run_command("grid", "papers", "--data", official_data, "--tables")
    assert {path.parent.name for path in Path("logs/grid").glob("*/table.tex")} == set(GRID_FILES)
    table = read_rows(Path("logs/grid/daa_gamma"), "table.csv")
    assert [row["post/TA published"] for row in table if row["gamma"] == "0.8"] == ["29.60"] * 2
    assert (
        "not found, so their rows were not run: cifar100-dino.npz" in Path("logs/grid/daa_gamma/table.md").read_text()
    )
    assert "No `data.root` of papers exists" in run_failing_command("grid", "papers", "--data", "absent")
