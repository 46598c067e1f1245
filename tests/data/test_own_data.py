"""Manifests, torch Datasets and the validation split."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    create_embedding_arrays,
    fit_checkpoint,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    run_failing_command,
    write_class_directories,
    write_embeddings,
)
from lightning import Trainer
from torchvision import transforms
from torchvision.datasets import ImageFolder

from ittd import DiscoveryModule, InputError, StreamData
from ittd.data.manifest import read_manifest
from ittd.engine.model import Model
from ittd.methods.threshold import Threshold

FLAGS = ("--config=threshold", "--trainer.logger=false")


@pytest.fixture
def manifest():
    """The test part lacks class 1, so ImageFolder numbers its classes differently in the two parts."""
    write_class_directories(Path("data/train"), [1, 2, 3], 6)
    write_class_directories(Path("data/test"), [0, 2, 3], 4, first_seed=6)
    paths = sorted(path.relative_to("data") for path in Path("data").rglob("*.png"))
    lines = [f"{path.parts[0]},{path.as_posix()},{path.parts[1]}\n" for path in paths]
    Path("data/list.csv").write_text("split,path,label\n" + "".join(lines))
    return Path("data/list.csv")


def test_a_manifest_gives_the_results_of_class_directories(manifest, tiny_vit):
    runs = [
        run_command("test", f"--ckpt_path={fit_checkpoint(*FLAGS, *tiny_vit, f'--data.root={root}')}", *FLAGS)
        for root in (manifest, "data")
    ]
    assert read_rows(runs[0]) == read_rows(runs[1]) and read_metrics(runs[0])["pre/KA"] == 100


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor(), np.array])
@pytest.mark.filterwarnings("ignore")
def test_torch_datasets_give_the_results_of_the_manifest(manifest, tiny_vit, transform):
    def compute_scores(data):
        weights = tiny_vit[1].partition("=")[2]
        module = DiscoveryModule(Threshold(), encoder="timm:test_vit", encoder_weights=weights, image_size=32)
        trainer = Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_steps=2)
        trainer.fit(module, data)
        trainer.test(module, data, verbose=False)
        return module.results["post/KA"], module.records["score"].tolist(), data.reader.get_labels().tolist()

    train, test = (ImageFolder(f"data/{part}", transform) for part in ("train", "test"))
    test.samples.sort()
    actual = compute_scores(StreamData(train_dataset=train, test_dataset=torch.utils.data.Subset(test, range(12))))
    expected = compute_scores(StreamData(manifest))
    assert actual == expected


def test_invalid_datasets_are_refused(embeddings):
    with pytest.raises(InputError, match=r"Item 0 of `train_dataset`.*Remove `Normalize`"):
        StreamData(train_dataset=[(torch.full((3, 8, 8), -1.0), 0)]).open_training(Model(Threshold()), 0)
    with pytest.raises(InputError, match="cannot be combined with `root`"):
        StreamData(embeddings, test_dataset=[])
    with pytest.raises(TypeError, match="num_know"):
        StreamData(num_know=3)
    assert "train_dataset" in run_failing_command("fit", "--data.train_dataset=torchvision.datasets.FakeData")


def test_a_manifest_from_a_spreadsheet_is_read():
    lines = ["Label;Notes;Path;Split", "10;;a\\é.png;Train", ";;;", '2;"x;y";b.png;train', "1;;c.png;TEST"]
    Path("list.csv").write_text("\r\n".join(lines), "utf-8-sig")
    train, test = (read_manifest(Path("list.csv"), part) for part in ("train", "test"))
    assert (train.class_names, train.train.labels.tolist(), train.train.paths[0]) == (["2", "10"], [1, 0], "a/é.png")
    assert (test.class_names, test.num_known, test.test.labels.tolist()) == (["2", "10", "1"], 2, [2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,class,split\na.png,cat,train", "`path`, `label` and `split`"),
        ("path,label,split\na.png,cat,val", "Line 2 .* split='val'"),
        ("path,label,split\na.png,,train", "empty `path` or `label`"),
        ("path,label,split\na.png,cat,train\n./a.png,cat,test", "Lines 2 and 3"),
    ],
)
def test_an_invalid_manifest_is_refused(content, message):
    Path("list.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_manifest(Path("list.csv"), "train")


def test_validation_streams_held_out_training_samples_in_the_benchmarks_ratio():
    root = write_embeddings("data.npz", create_embedding_arrays(num_classes=20), test_features=None, test_labels=None)
    data, model = StreamData(root, num_known=10, split="validation"), Model(Threshold())
    names = data.open_training(model, seed=1)
    train_rows, train_labels = data.reader.rows, data.reader.get_labels()
    assert data.open_stream(model, None, seed=2) == names == [f"class {label}" for label in range(5)]
    assert np.bincount(train_labels).tolist() == [15] * 5
    assert np.bincount(data.reader.get_labels()).tolist() == [15] * 10
    assert not set(train_rows) & set(data.reader.rows)


def test_validation_uses_only_the_labelled_rows_of_the_on_the_fly_protocol(embeddings):
    streams = []
    for split in ("validation", "test"):
        data = StreamData(embeddings, num_known=5, labelled_share=0.5, split=split)
        data.open_stream(Model(Threshold()), None, 0)
        streams.append(set(data.reader.rows))
    assert streams[0] and not streams[0] & streams[1]


@pytest.mark.parametrize(("ratio", "known_count"), [(0.1, 7), (0.6, 5), (1, 4)])
def test_the_unseen_ratio_sets_the_number_of_known_classes(embeddings, ratio, known_count):
    assert len(StreamData(embeddings, unseen_ratio=ratio).open_stream(Model(Threshold()), None, 0)) == known_count


def test_a_checkpoint_serves_only_its_own_split(embeddings, prepare_method_case):
    checkpoint = fit_checkpoint(*FLAGS, f"--data.root={embeddings}", "--data.num_known=5", "--data.split=validation")
    run = run_command("test", f"--ckpt_path={checkpoint}", *FLAGS)
    assert set(read_column(run, "label")) == set("01234") and read_metrics(run)["post/novel_accuracy"] > 50
    assert "fitted with --data.split validation" in run_failing_command(
        "test", f"--ckpt_path={checkpoint}", "--data.split=test"
    )
    assert "fitted with --data.split test" in run_failing_command(
        "test", *prepare_method_case("threshold").flags, "--data.split=validation"
    )
