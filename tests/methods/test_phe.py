"""PHE's training, and inference by Hamming balls."""

import copy

import numpy as np
import pytest
import torch

from ittd.core.types import Context, KnownClasses, Observation
from ittd.methods.parts.hash_network import compute_centre_separation
from ittd.methods.parts.network import TrainingBatch
from ittd.methods.phe import PHE

KNOWN = KnownClasses(list("abcd"))


@pytest.fixture(scope="module")
def batch():
    labels = torch.arange(40) % 4
    noise = torch.randn(40, 16, generator=torch.Generator().manual_seed(0))
    return TrainingBatch(torch.eye(16)[labels] + 0.1 * noise, labels)


@pytest.fixture(scope="module")
def network(batch):
    torch.manual_seed(0)
    network = PHE().build_network(16, 4, None)
    network.initialize_parameters(batch.features, batch.labels)
    optimizer = network.create_optimizer()
    for step in range(40):
        optimizer.zero_grad()
        network.compute_loss(batch, step / 40).backward()
        optimizer.step()
    return network


def start_method(network, cap=None, **settings):
    method, rng = PHE(**settings), np.random.default_rng(0)
    method.attach(network)
    method.start(Context(KNOWN, rng, method.calibrate(KNOWN, rng), cap))
    return method


def flip_bits(code, bits):
    return np.concatenate([-code[:bits], code[bits:]])


@pytest.mark.parametrize(("length", "classes", "distance"), [(12, 100, 3), (12, 200, 3), (12, 2, 6), (12, 9000, 2)])
def test_separation_follows_the_packing_bound(length, classes, distance):
    assert compute_centre_separation(length, classes) == distance


def test_training_separates_the_centres_and_classifies_the_samples(network, batch):
    method = start_method(network)
    distances = (method.prototypes[:, None] != method.prototypes).sum(2)
    assert distances[np.triu_indices(4, 1)].min() >= network.separation
    assert [method.step(Observation(x)).class_id for x in batch.features.numpy()] == batch.labels.tolist()


def test_a_code_outside_every_ball_becomes_a_fixed_centre(network):
    method = start_method(network, radius=2)
    inside, outside, beyond = (flip_bits(method.prototypes[0], bits) for bits in (2, 3, 4))
    assert [method.assign_sample(code).class_id for code in (inside, outside, beyond)] == [0, 4, 4]
    np.testing.assert_array_equal(method.prototypes[4], outside)


def test_a_discovered_centre_wins_a_tie(network):
    method = start_method(network, radius=2)
    assert [method.assign_sample(flip_bits(method.prototypes[0], bits)).class_id for bits in (4, 2, 1)] == [4, 4, 0]


def test_at_the_cap_the_nearest_centre_wins(network):
    method = start_method(network, cap=0, radius=2)
    assert method.assign_sample(flip_bits(method.prototypes[1], 3)).class_id == 1


def test_the_loss_of_one_sample_depends_on_the_step_and_not_on_the_global_seed(network, batch):
    single = TrainingBatch(batch.features[:1], batch.labels[:1])
    network = copy.deepcopy(network)
    assert network.compute_loss(single, 0.5) == network.compute_loss(single, 0.5) != network.compute_loss(single, 0.6)
