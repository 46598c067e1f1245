"""What TensorBoard shows, and what `fit` says of its training samples."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import create_embedding_arrays, fit_checkpoint, run_command, write_embeddings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from ittd.lightning import figures
from ittd.methods.threshold import Threshold
from ittd.metrics.class_outcomes import compute_class_outcomes


def read_events(run):
    return EventAccumulator(str(run)).Reload()


def test_curves_end_on_the_results_and_runs_are_identified():
    names = [f"class {label}" for label in range(7)] + ["<b>|$x^$"]
    root = write_embeddings("reef.npz", create_embedding_arrays(per_class=80), class_names=np.array(names))
    flags = (f"--data.root={root}", "--data.num_known=5", "--model.budget_rate=0.05", "--seed_everything=3")
    run = run_command("test", "--config=tda", "--config=query/random", *flags)
    logged = read_events(run)
    for key, value in json.loads((run / "metrics.json").read_text()).items():
        if value is not None:
            assert (logged.Scalars(key)[-1].step, logged.Scalars(key)[-1].value) == (640, pytest.approx(value)), key
    assert all(len(logged.Scalars(key)) == 40 for key in ("realtime/KA", "recent/KA", "oracle/seen_accuracy"))

    assert (run / "figures/tsne.pdf").read_bytes().startswith(b"%PDF")

    content = logged.PluginTagToContent("hparams")
    assert metadata.EXPERIMENT_TAG not in content  # it would fix the columns for all runs
    session = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    assert session.group_name == "tda on reef, seed 3: logs/tda/version_0"
    assert (session.hparams["Data"].string_value, session.hparams["Seed"].number_value) == ("reef", 3)
    text = logged.Tensors("new_classes/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "| class 5 | " in text and "<b>" not in text


def test_each_new_class_has_an_outcome_and_the_matrix_rows_sum_to_one(monkeypatch):
    predictions_by_label = {
        0: [0] * 9,
        1: [10] * 8 + [11],
        2: [12] * 5 + [13] * 4,
        3: [14] * 9,
        4: [14] * 5,
        5: [0] * 5 + [15] * 4,
    }
    labels = np.repeat(list(predictions_by_label), [len(row) for row in predictions_by_label.values()])
    predictions = np.concatenate(list(predictions_by_label.values()))
    outcomes = compute_class_outcomes(predictions, labels, 1)
    expected = [(1, "found", None), (2, "split", None), (3, "merged", 4), (4, "merged", 3), (5, "missed", None)]
    assert [(outcome.label, outcome.category, outcome.merged_with) for outcome in outcomes] == expected

    monkeypatch.setattr(figures, "MAX_MATRIX_SIDE", 5)
    axes = figures.plot_class_by_cluster(predictions, labels, 1, outcomes, list("abcdef"), str).axes[0]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == [
        "10",
        "12",
        "14",
        "13",
        "15",
        "1 others",
        "known classes",
    ]
    assert [tick.get_text() for tick in axes.get_yticklabels()][:2] == ["b: found", "c: split"]
    assert axes.images[0].get_array().sum(1).tolist() == pytest.approx([1] * 6)


def test_tsne_panels_share_a_layout_in_which_only_changed_samples_move():
    arrays = create_embedding_arrays(per_class=10)
    features, labels = arrays["test_features"], arrays["test_labels"]
    changed = np.where((labels == 0)[:, None], features[labels == 1].mean(0) + 0.1 * features, features)
    first, repeated, last = figures.compute_tsne_layouts([features, features, changed])
    shifts = np.linalg.norm(last - first, axis=1)
    assert np.array_equal(first, repeated)
    assert np.median(shifts[labels == 0]) > 2 * np.median(shifts[labels > 1])


def test_a_continued_fit_loses_no_point(embeddings, monkeypatch):
    def read_curves(name):
        logged = read_events(Path("logs", name, "fit/version_0"))
        return [[(point.step, point.value) for point in logged.Scalars(key)] for key in ("train/loss", "val/loss")]

    command = ("--config=threshold", f"--data.root={embeddings}", "--data.num_known=5", "--data.train_batch_size=32")
    fit_checkpoint(*command)
    steps = iter(range(10**6))
    stops = (5, 10, 19, 43, 54)  # in an epoch, before a validation, at an epoch's end, both, and at the very end
    monkeypatch.setattr("ittd.lightning.lifecycle.is_stop_requested", lambda: next(steps) in stops)
    for _ in stops:
        with pytest.raises(SystemExit, match="75"):
            fit_checkpoint(*command, "--run_name=stopped")
    fit_checkpoint(*command, "--run_name=stopped")
    assert read_curves("stopped") == read_curves("threshold")
    assert [len(curve) for curve in read_curves("stopped")] == [55, 5]


def test_fit_names_misfiled_samples_also_when_it_keeps_only_some(monkeypatch, capsys):
    arrays, calibrate = create_embedding_arrays(), Threshold.calibrate
    paths = np.array([f"{value:.5f}.png" for value in arrays["train_features"][:, 0]])
    misfiled = [(row, 0) for row in range(49, 24, -1)]
    expected = []

    def calibrate_with_errors(method, known, rng):
        expected.extend(f"  {known.features[row, 0]:.5f}.png: filed as 'class {row // 10}'" for row, _ in misfiled)
        return calibrate(method, known, rng) | {"misfiled": misfiled}

    monkeypatch.setattr("ittd.engine.model.MAX_KEPT_SAMPLES", 50)
    monkeypatch.setattr(Threshold, "calibrate", calibrate_with_errors)
    root = write_embeddings("data.npz", train_paths=paths)
    fit_checkpoint("--config=threshold", f"--data.root={root}", "--data.num_known=5", "--trainer.logger=false")
    output = capsys.readouterr().out
    assert [
        line.removesuffix(", but looks like 'class 0'") for line in output.splitlines() if "filed" in line
    ] == expected[:20]
    assert "25 training image(s)" in output and "and 5 more" in output
