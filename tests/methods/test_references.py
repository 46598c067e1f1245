"""The two reference rows: no discovery, and offline k-means."""

import numpy as np
import pytest

from ittd.core.types import Context, KnownClasses, Observation
from ittd.methods.kmeans import KMeans
from ittd.methods.no_discovery import NoDiscovery
from ittd.methods.parts.network import Projection

DIM = 16
LABELS = np.arange(600) % 6  # three known classes and three new ones


def draw_samples(labels, seed):
    noise = np.random.default_rng(seed).standard_normal((len(labels), DIM), np.float32)
    return np.eye(DIM, dtype=np.float32)[labels] + 0.05 * noise


STREAM = [Observation(features) for features in draw_samples(LABELS, 1)]


def start_method(method, cap):
    labels, rng = np.arange(600) % 3, np.random.default_rng(0)
    known = KnownClasses(list("abc"), draw_samples(labels, 2), labels)
    method.attach(Projection(DIM, 3))
    method.start(Context(known, rng, method.calibrate(known, rng), cap))
    return method


def run_and_predict(method, stream=STREAM):
    assert {method.step(x).class_id for x in stream} <= set(method.class_ids[: 3 + len(method.protected)])
    method.finish()
    return method.class_ids[method.logits(STREAM).argmax(1)]


def test_no_discovery_adds_only_the_classes_that_a_human_names():
    method = start_method(NoDiscovery(), None)
    assert run_and_predict(method).max() == 2
    assert method.add_class(STREAM[4], None) == 3
    assert method.step(STREAM[10]).class_id == 3


@pytest.mark.parametrize("cap", [3, None])
def test_kmeans_recovers_all_classes_after_the_stream(cap):
    predictions = run_and_predict(start_method(KMeans(), cap))
    np.testing.assert_array_equal(predictions, np.tile(predictions[:6], 100))
    assert predictions[:3].tolist() == [0, 1, 2]
    assert sorted(predictions[3:6]) == [3, 4, 5]


@pytest.mark.parametrize(("cap", "length", "max_count"), [(0, 600, 0), (2, 600, 2), (50, 4, 4), (3, 0, 0)])
def test_kmeans_opens_no_more_clusters_than_the_cap_or_the_samples(cap, length, max_count):
    method = start_method(KMeans(), cap)
    run_and_predict(method, STREAM[:length])
    assert method.num_discovered <= max_count


def test_kmeans_keeps_a_named_class_and_counts_it_toward_the_cap():
    method = start_method(KMeans(), 3)
    method.protected.add(method.add_class(STREAM[5], None))
    assert set(run_and_predict(method)[LABELS == 5]) == {3}
    assert method.num_discovered == 3


def test_kmeans_keeps_a_bounded_sample():
    method = start_method(KMeans(max_samples=50), 3)
    for x in STREAM:
        method.step(x)
    assert [len(items) for items in method.samples.items.values()] == [50]
