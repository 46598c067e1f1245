"""DAA's losses against their formulas, written out a second time in NumPy."""

import numpy as np
import pytest
import torch
from helpers import create_embedding_arrays
from scipy.special import log_softmax

from ittd.core.types import Context, KnownClasses, Observation
from ittd.methods.daa import DAA
from ittd.methods.parts.adapter import Adapter, compute_warm_up_loss, warm_up_adapter
from ittd.methods.parts.network import Projection
from ittd.vectors import normalize

DIM = 32


def apply_adapter(features, down, up):
    return features + np.maximum(features @ down.T, 0) @ up.T


def get_weights(adapter):
    return [parameter.detach().numpy().astype(float) for parameter in (adapter.down, adapter.up)]


def compute_drift(outputs, targets):
    return np.square(6 * outputs - 6 * targets).sum(1) / 768


def compute_cross_entropy(outputs, candidates, rows):
    return -log_softmax(normalize(outputs) @ candidates.T / 0.1, 1)[np.arange(len(rows)), rows]


def start_method(**settings):
    arrays, method, rng = create_embedding_arrays(noise=1), DAA(warm_up_steps=5, **settings), np.random.default_rng(0)
    known = KnownClasses(list("abcde"), arrays["train_features"][:150], arrays["train_labels"][:150])
    method.attach(Projection(DIM, 5))
    method.start(Context(known, rng, method.calibrate(known, rng), 3))
    return method, [Observation(row) for row in arrays["test_features"]]


def test_warm_up_loss_matches_its_formula():
    rng = np.random.default_rng(0)
    adapter, start = Adapter(DIM, 8, rng), Adapter(DIM, 8, rng)
    for each in (adapter, start):
        each.up.data += torch.tensor(rng.standard_normal((DIM, 8), np.float32))
    real, first, second, prototypes = normalize(rng.standard_normal((4, 6, DIM), np.float32))
    now = get_weights(adapter)
    known = compute_drift(apply_adapter(real, *now), apply_adapter(real, *get_weights(start))).mean()
    unknown = compute_cross_entropy(
        apply_adapter(first, *now), np.vstack([normalize(apply_adapter(second, *now)), prototypes]), np.arange(6)
    )
    found = compute_warm_up_loss(adapter, start, *map(torch.tensor, (real, np.array([first, second]), prototypes)))
    assert found.item() == pytest.approx(1000 * known + 10 * unknown.mean(), rel=1e-4)
    assert min(1000 * known, 10 * unknown.mean()) > 0.01 * found.item()


def test_the_warm_up_lowers_its_loss():
    rng, prototypes = np.random.default_rng(0), np.eye(5, DIM, dtype=np.float32)
    features = normalize(prototypes[np.arange(100) % 5] + 0.05 * rng.standard_normal((100, DIM), np.float32))
    copies = normalize(normalize(features + rng.permutation(features)) + rng.normal(0, 0.1, (2, 100, DIM))).astype("f4")
    adapter = Adapter(DIM, 128, rng)
    start, batch = adapter.copy_frozen(), list(map(torch.tensor, (features, copies, prototypes)))
    warm_up_adapter(adapter, features, prototypes, 100, rng)
    assert compute_warm_up_loss(adapter, start, *batch) < compute_warm_up_loss(start, start, *batch) - 0.05


def test_the_warm_up_damps_variation_within_classes_and_keeps_the_rest():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    features = (rng.standard_normal((400, 4)) * [0.5, 0.05, 0.02, 0.02] + np.outer(labels, [0, 0, 1, 0])).astype("f4")
    adapter = Adapter(4, 8, rng)
    adapter.damp_variation(features, labels)
    assert np.diag(apply_adapter(np.eye(4), *get_weights(adapter))) == pytest.approx([0.45, 1, 1, 1], abs=0.03)


@pytest.mark.parametrize(("known_weight", "unknown_weight"), [(1000, 2), (300, 0), (0, 3)])
def test_an_update_is_a_gradient_step_on_equation_11(known_weight, unknown_weight):
    settings = {"known_weight": known_weight, "unknown_weight": unknown_weight}
    method, samples = start_method(**settings, update_period=1000, learning_rate=0.01)
    down, warmed_up = get_weights(method.adapter)
    method.adapter.up.data += 0.05 * torch.randn(DIM, 128, generator=torch.Generator().manual_seed(0))
    for x in samples[:60]:
        method.step(x)
    queued = [(feature, class_id) for class_id, queue in method.queues.items() for feature in queue[: class_id - 4]]
    method._sample_queues = lambda: queued
    known, discovered = ([item for item in method.recent if (item[1] >= 5) == is_new] for is_new in (False, True))
    replayed = list(zip(method._replay_features, method._replay_labels, strict=True))  # fewer than `replay_count`

    def average_by_class(items, losses):
        features, ids = map(np.array, zip(*items, strict=True))
        return np.mean([losses(features, ids)[ids == class_id].mean() for class_id in set(ids)])

    def compute_loss(up):
        def compute_known_term(features, _):
            return compute_drift(apply_adapter(features, down, up), apply_adapter(features, down, warmed_up))

        def compute_unknown_term(features, ids):
            return compute_cross_entropy(apply_adapter(features, down, up), method.prototypes, ids)

        first = average_by_class(known, compute_known_term) + average_by_class(replayed, compute_known_term)
        return known_weight * first + unknown_weight * (
            average_by_class(discovered, compute_unknown_term) + average_by_class(queued, compute_unknown_term)
        )

    before = get_weights(method.adapter)[1]
    method._update_adapter()
    step = get_weights(method.adapter)[1] - before
    for direction in (step / np.linalg.norm(step), *np.random.default_rng(0).normal(0, 0.02, (3, *step.shape))):
        slope = (compute_loss(before + 1e-4 * direction) - compute_loss(before - 1e-4 * direction)) / 2e-4
        assert (step * direction).sum() == pytest.approx(-0.01 * slope, rel=2e-3)


def test_training_increases_the_margin_of_discovered_samples():
    def measure_margin(is_training):
        method, samples = start_method(test_time_training=is_training, update_period=5)
        for x in samples:
            method.step(x)
        logits = method.logits(samples)
        return (logits[:, 5:].max(1) - logits[:, :5].max(1))[
            np.array(create_embedding_arrays()["test_labels"]) >= 5
        ].mean()

    assert measure_margin(True) > measure_margin(False) + 0.2
