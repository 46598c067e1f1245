"""Reading in workers, held-out samples, and samples given from Python."""

import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PROCESSES, create_image, write_class_directories
from hypothesis import given
from hypothesis import strategies as st

from ittd.core.types import InputError
from ittd.data.direct_inputs import iterate_observation_batches
from ittd.data.directories import read_class_directories, read_unlabelled_directory
from ittd.data.holdout import group_near_duplicates, select_held_out
from ittd.data.reader import Reader, count_rank_cores
from ittd.data.training import Batches, read_known_classes
from ittd.encoders import EncoderSpec


@pytest.fixture(scope="module")
def encoder(tiny_vit):
    return EncoderSpec("timm:test_vit", Path(tiny_vit[1].partition("=")[2]), 32, "whole").load()


class PlainPickler(pickle.Pickler):
    def reducer_override(self, value):
        assert not isinstance(value, torch.Tensor | torch.nn.Module), "a worker is sent a tensor"
        return NotImplemented


def test_workers_that_are_not_forked_get_no_tensor_and_read_the_same(encoder):
    write_class_directories(Path("data"), range(2), 4, first_seed=700)
    split = read_class_directories(Path("data").resolve(), "train").train
    reader = Reader(split, np.arange(8), lambda: encoder, views=2, batch_size=8)

    def compare(make_loader):
        results = []
        for reader.num_workers in (0, 1):
            loader = make_loader()
            PlainPickler(io.BytesIO()).dump(loader.dataloader.dataset.dataset)
            loader.dataloader.multiprocessing_context = PROCESSES if reader.num_workers else None
            results.append(torch.cat([getattr(batch, "content", batch).pixels for batch in loader]))
        reader.num_workers = 0
        assert torch.equal(*results)

    compare(reader.create_loader)
    batches = Batches(read_known_classes(reader, ["a", "b"], 0.25, 0, False), reader, 2, 3, 0)
    compare(lambda: batches.create_training_loader(lambda: 0))


def test_observations_carry_sources_and_bursts(encoder):
    write_class_directories(Path(), range(2), 2)
    split = read_unlabelled_directory(Path()).test
    split.bursts = [5, 5, None, 6]
    (chunk,) = Reader(split, np.array([3, 2, 0]), lambda: encoder).iterate_chunks("", show_progress=False)
    first, second, third = chunk.observations.values()
    assert (first.burst, second.burst, third.burst) == (6, None, 5)
    assert first.source == second.source != third.source


@pytest.mark.parametrize(
    ("affinity", "environment", "expected"),
    [
        (32, {}, 8),
        (8, {"SLURM_CPUS_PER_TASK": "8", "SLURM_NTASKS": "4"}, 8),
        (64, {"SLURM_CPUS_PER_TASK": "8", "SLURM_NTASKS": "4"}, 8),
        (8, {"SLURM_CPUS_PER_TASK": "8", "SLURM_NTASKS": "1"}, 2),
    ],
)
def test_cores_are_divided_among_four_ranks_once(monkeypatch, affinity, environment, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr("ittd.data.reader.get_rank_and_size", lambda: (0, 4))
    assert count_rank_cores(4) == expected


@given(st.integers(0, 99), st.integers(2, 4), st.booleans())
def test_copies_and_bursts_stay_on_one_side_of_the_split(seed, copies, by_time):
    rng = np.random.default_rng(seed)
    scene = rng.permutation(np.repeat(np.arange(30), copies))
    labels = scene % 3
    features = 2 * rng.standard_normal((3, 64))[labels] + rng.standard_normal((30, 64))[scene]
    features += (1 if by_time else 0.1) * rng.standard_normal(features.shape)
    held_out = select_held_out(
        labels, group_near_duplicates(features, labels, scene.tolist() if by_time else None), 0.2, rng
    )
    assert not set(scene[held_out]) & set(scene[~held_out])
    assert np.bincount(labels[held_out]).tolist() == [2 * copies] * 3


def test_a_class_of_one_burst_is_trained_on():
    labels = np.array([0, 0, 0, 1, 1])
    held_out = select_held_out(labels, np.array([0, 0, 0, 1, 2]), 0.1, np.random.default_rng(0))
    assert labels[held_out].tolist() == [1]


def test_each_sample_of_a_mixed_batch_is_read_as_what_it_is(encoder):
    image, row = create_image(0, 0), np.arange(64, dtype="f4")
    image.save("a.png")
    samples = ["a.png", row, image, row[None], np.array(image), torch.tensor(row), row.tolist()]
    (batch,) = iterate_observation_batches(samples, lambda: encoder, 1, 16, False)
    assert [x.image is None for x in batch] == [False, True, False, True, False, True, True]
    for x in batch:
        np.testing.assert_allclose(x.features, row if x.image is None else batch[0].features, atol=0.01)
    assert len(next(iterate_observation_batches(np.ones((5, 64)), lambda: encoder, 1, 16, False))) == 5


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([np.ones((5, 64))], "rows of features or a grey picture"),
        (np.ones((32, 32, 3), np.uint8), "several samples"),
        ([torch.ones(3, 32, 32)], "height, width, channels"),
        (np.ones(64), "single row in a list"),
        ([None], "must be a path"),
        (["a.mp4"], "clip"),
    ],
)
def test_ambiguous_samples_are_refused_with_the_cause(encoder, samples, cause):
    with pytest.raises(InputError, match=cause):
        list(iterate_observation_batches(samples, lambda: encoder, 1, 16, False))


def test_lookahead_encodes_one_batch_early_and_changes_no_feature(encoder, monkeypatch):
    write_class_directories(Path("data"), range(2), 4, first_seed=800)
    split, events = read_class_directories(Path("data").resolve(), "train").train, []

    def read_features(cache_directory):
        monkeypatch.setenv("ITTD_CACHE_DIR", str(Path(cache_directory).resolve()))
        features = []
        for chunk in Reader(split, np.arange(8), lambda: encoder, batch_size=3).iterate_chunks("", show_progress=False):
            events.append("yield")
            features += [observation.features for observation in chunk.observations.values()]
        return features

    expected, encode = read_features("plain"), encoder.encode
    events.clear()
    monkeypatch.setattr(Reader, "is_on_gpu", True)
    monkeypatch.setattr(encoder, "encode", lambda pixels: events.append("encode") or encode(pixels))
    np.testing.assert_array_equal(read_features("lookahead"), expected)
    assert events == ["encode", "encode", "yield", "encode", "yield", "yield"]


def test_a_repeated_pass_opens_no_file_unless_the_rows_change(encoder):
    write_class_directories(Path("data"), range(2), 2, first_seed=900)
    reader = Reader(read_class_directories(Path("data").resolve(), "train").train, np.arange(4), lambda: encoder)
    (expected,) = reader.iterate_chunks("", show_progress=False)
    reader.split.images[0].unlink()
    (repeated,) = reader.iterate_chunks("", show_progress=False)
    np.testing.assert_array_equal(repeated.observations[0].features, expected.observations[0].features)
    reader.rows = reader.rows[::-1]
    (reordered,) = reader.iterate_chunks("", show_progress=False)
    assert list(reordered.errors) == [3]
