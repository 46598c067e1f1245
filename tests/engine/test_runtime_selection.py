"""`fit` checks the fast encoder, and the checkpoint keeps its choice."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    assert_same,
    fit_checkpoint,
    read_column,
    run_command,
    run_failing_command,
    start_ranks,
    wait_for_exit_codes,
    write_class_directories,
)

from ittd.core import storage
from ittd.encoders import int8
from ittd.engine.runtime_selection import compare_features

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="needs openvino on x86")
QUIET = "--trainer.logger=false"


@pytest.fixture
def fit_fast(tiny_vit):
    write_class_directories(Path("data/train"), range(4), 6)
    write_class_directories(Path("data/test"), range(4), 3, first_seed=50)
    flags = ["--config=threshold", "--data.root=data", "--model.runtime=fast", "--trainer.max_steps=1", QUIET]
    return lambda *more: fit_checkpoint(*flags, *tiny_vit, "--model.image_size=64", *more)


def test_comparison_rejects_a_lost_feature_and_accepts_small_noise():
    rng, labels = np.random.default_rng(0), np.arange(96) % 2
    exact = 50 + rng.standard_normal((96, 8)) @ rng.standard_normal((8, 64))
    degraded = exact.copy()
    exact[:, 0] += 9 * labels
    assert compare_features(exact, exact + 0.1 * rng.standard_normal(exact.shape), labels).is_acceptable
    result = compare_features(exact, degraded, labels)
    assert result.correlation > 0.9 and not result.is_acceptable
    assert not compare_features(exact, exact + 4 * rng.standard_normal(exact.shape), 0 * labels).is_acceptable


@needs_int8
def test_the_choice_is_stored_and_opens_where_there_are_no_integer_kernels(fit_fast, monkeypatch, capsys):
    monkeypatch.setattr("ittd.engine.runtime_selection.EncoderComparison.is_acceptable", True)
    checkpoint = fit_fast()
    assert "The fast encoder (8 bits, merged patches) is used" in capsys.readouterr().out
    shortcut = storage.load_payload(checkpoint, "checkpoint")["shortcut"]
    assert shortcut["patch_share"] < 1
    monkeypatch.setattr(int8, "measure_ranges", None)
    here = run_command("test", f"--ckpt_path={checkpoint}", QUIET)
    monkeypatch.setattr(int8, "is_available", lambda: False)
    elsewhere = run_command("test", f"--ckpt_path={checkpoint}", QUIET)
    scores = [np.array(read_column(run, "score"), float) for run in (here, elsewhere)]
    assert 0 < np.abs(scores[0] - scores[1]).mean() < 0.1


@needs_int8
def test_inaccurate_fast_encoder_is_not_used(fit_fast, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(int8.Int8Transformer, "__call__", lambda _, pixels: rng.standard_normal((len(pixels), 64)))
    monkeypatch.setenv("ITTD_CACHE_DIR", str(Path("cache").resolve()))
    assert storage.load_payload(fit_fast(), "checkpoint")["shortcut"] is None
    assert "is less accurate" in capsys.readouterr().out


@needs_int8
def test_two_processes_make_the_same_choice_as_one(fit_fast, tiny_vit):
    one = storage.load_payload(fit_fast(), "checkpoint")
    flags = ["--config=threshold", "--data.root=data", "--model.runtime=fast", "--trainer.max_steps=1", QUIET]
    assert wait_for_exit_codes(start_ranks(2, "fit", *flags, *tiny_vit, "--model.image_size=64")) == [0, 0]
    two = storage.load_payload(next(Path("checkpoints").rglob("version_1/last.ckpt")), "checkpoint")
    assert one["shortcut"] is not None
    assert_same(one["shortcut"], two["shortcut"])


def test_checkpoint_stores_the_whole_framing(fit_fast):
    checkpoint = fit_fast("--model.runtime=exact")
    assert storage.load_payload(checkpoint, "checkpoint")["settings"]["framing"] == "whole"
    assert "framing whole" in run_failing_command("test", f"--ckpt_path={checkpoint}", "--model.framing=centre")
    old = storage.load_payload(Path(__file__).parents[1] / "formats/1/images/l2p.ckpt", "checkpoint")
    assert (old["settings"]["framing"], old["shortcut"]) == ("centre", None)
