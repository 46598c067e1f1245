"""Checks against real embeddings, images and the authors' own outputs. They may download pretrained weights."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fit_checkpoint, read_column, read_metrics, run_command

from ittd.data.benchmarks import read_directory
from ittd.data.direct_inputs import encode_images
from ittd.encoders import DINO, EncoderSpec
from ittd.metrics.functional import compute_discovery_scores
from ittd.vectors import normalize, stack_features

pytestmark = pytest.mark.real_data
DATA = Path(os.environ.get("ITTD_REAL_DATA", ""))


def test_the_metrics_reproduce_the_reference():
    reference = np.load(DATA / "reference/metrics.npz")
    arguments = reference["predictions"], reference["labels"], 70
    scores, published = compute_discovery_scores(*arguments), compute_discovery_scores(*arguments, drop_known=True)
    assert [scores[key] for key in ("KA", "TA", "CA", "HCA")] == pytest.approx([75.43, 30.93, 40.94, 59.67], abs=0.005)
    assert [scores[key] for key in ("TE", "CE", "ARI", "NMI")] == pytest.approx(
        [2.174, 0.607, 0.4386, 0.7186], abs=5e-4
    )
    assert [published["TE"], published["CE"]] == pytest.approx([0.34, 0.53], abs=0.005)


@pytest.mark.parametrize("method", ["tda", "dpe"])
def test_predictions_agree_with_the_authors(method):
    reference, arrays = np.load(DATA / "reference/tda-dpe.npz"), dict(np.load(DATA / "embeddings/cifar100-clip.npz"))
    np.savez(
        "ordered.npz", **arrays | {key: arrays[key][reference["order"]] for key in arrays if key.startswith("test_")}
    )
    run = run_command(
        "test", f"--config={method}", "--data.root=ordered.npz", "--data.order=given", "--trainer.logger=false"
    )
    assert (np.array(read_column(run, "prediction"), int) == reference[method]).mean() >= 0.995


@pytest.mark.parametrize(("method", "floors"), [("daa", (78, 33, 37)), ("evidence", (78, 66, 66))])
def test_one_order_of_cifar100_is_near_the_documented_means(method, floors):
    checkpoint = fit_checkpoint(f"--config=method/{method}", f"--data.root={DATA}/embeddings/cifar100-dino.npz")
    results = read_metrics(
        run_command("test", f"--ckpt_path={checkpoint}", "--model.max_new_classes=30", "--trainer.logger=false")
    )
    assert all(results[f"post/{key}"] >= floor for key, floor in zip(("KA", "TA", "CA"), floors, strict=True)), results


def test_dino_features_match_the_ready_ones():
    ready, archive = np.load(DATA / "embeddings/cifar100-dino.npz"), zipfile.ZipFile(DATA / "cifar100-images.zip")
    encoder = EncoderSpec(DINO).load().move_to_device(torch.device("cpu"), "auto")
    paths = [archive.extract(path) for path in ready["test_paths"][::625]]
    features = stack_features(encode_images(paths, lambda: encoder, 1))
    assert np.vecdot(normalize(features), normalize(ready["test_features"][::625].astype("f4"))).min() >= 0.999


@pytest.mark.parametrize("domain", ["clipart", "painting"])
def test_domainnets_real_lists(domain):
    dataset = read_directory(DATA / "layouts/domainnet", "test", domain)
    assert (len(dataset.class_names), dataset.num_known, dataset.class_names[300]) == (345, 276, "syringe")


def test_cubs_real_lists():
    dataset = read_directory(DATA / "layouts/cub200", "test", None)
    assert (len(dataset.test), dataset.num_known, dataset.class_names[0]) == (5794, 140, "Black_footed_Albatross")


def test_varieties_that_the_training_images_lack_do_not_become_classes():
    data = f"--data.root={DATA}/embeddings/cifar100-dino.npz", "--data.num_known=70"
    checkpoint = fit_checkpoint("--config=method/evidence", *data)
    results = read_metrics(
        run_command("test", f"--ckpt_path={checkpoint}", "--data.num_classes=70", "--trainer.logger=false")
    )
    assert results["post/KF"] <= 1, results
