"""The hash table's lookup, and how hashing memory uses it."""

import numpy as np
import pytest

from ittd.core.types import Context, InputError, KnownClasses, Observation
from ittd.methods.hashing_memory import HashingMemory
from ittd.methods.parts.hash_table import HashTable, compute_norm_bin_edges
from ittd.methods.parts.network import Projection
from ittd.methods.parts.reservoir import Reservoirs
from ittd.vectors import normalize

DIM = 16
AXES = np.eye(DIM, dtype=np.float32)


def make_direction(*weights):
    return normalize(np.array(weights, np.float32) @ AXES[: len(weights)])


def build_table(*items, voters=10):
    table = HashTable(AXES[:2], np.arange(1.0, 8), class_size=20, num_neighbours=1, num_voters=voters)
    for embedded, norm, class_id in items:
        table.add_item(embedded, table.compute_bucket(embedded, norm), class_id, np.random.default_rng(0))
    return table


def look_up_class(table, embedded, norm=0.5):
    return table.look_up_class(embedded, table.compute_bucket(embedded, norm), np.random.default_rng(0))


def start_method(scale=1.0, **settings):
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 3
    features = scale * (AXES[labels] + 0.1 * rng.standard_normal((120, DIM), np.float32))
    known = KnownClasses(list("abc"), features, labels, held_out=np.arange(120) >= 90)
    method = HashingMemory(**settings)
    method.attach(Projection(DIM, 3))
    method.start(Context(known, rng, method.calibrate(known, rng)))
    return method, known


def test_lookup_reaches_only_adjacent_norm_bins():
    table = build_table((make_direction(1, 1), 3.5, 7))
    found = [look_up_class(table, make_direction(1, 1), norm) is not None for norm in (1.5, 2.5, 3.5, 4.5, 5.5)]
    assert found == [False, True, True, True, False]


def test_lookup_reaches_the_code_with_the_most_similar_stream_samples():
    query, near, far = make_direction(1, 0.1), make_direction(1, -0.1), make_direction(-1, -1)
    table = build_table((near, 0.5, 1), (far, 0.5, 2), (far, 0.5, 2))
    assert look_up_class(table, query) is None
    for embedded in (query, near, far):
        table.update_code_mean(embedded, table.compute_bucket(embedded, 0.5))
    assert look_up_class(table, query).class_id == 1


@pytest.mark.parametrize(("voters", "winner"), [(2, 1), (3, 2)])
def test_the_majority_wins_and_the_nearest_member_breaks_ties(voters, winner):
    table = build_table(
        (make_direction(1, 3), 0.5, 2), (make_direction(1, 2), 0.5, 2), (make_direction(1, 1), 0.5, 1), voters=voters
    )
    assert look_up_class(table, make_direction(1, 1)) == (winner, 0)


def test_features_of_constant_length_share_one_bin():
    norms = 1 + 1e-4 * np.random.default_rng(0).standard_normal(100)
    assert len(set(compute_norm_bin_edges(norms, 16).searchsorted(norms))) == 1


def test_a_reservoir_is_a_bounded_uniform_sample():
    reservoirs, rng = Reservoirs(200), np.random.default_rng(0)
    displaced = [item for number in range(2000) if (item := reservoirs.add_item(0, number, rng)) is not None]
    assert len(reservoirs.items[0]) == 200
    assert sorted(reservoirs.items[0] + displaced) == list(range(2000))
    assert np.mean(reservoirs.items[0]) == pytest.approx(1000, abs=120)


def test_lookup_precedes_opening_a_class():
    method, known = start_method(gamma=1.0, memory_size=30)
    assert [method.step(Observation(features)).class_id for features in known.features[:6]] == [0, 1, 2, 0, 1, 2]
    assert method.step(Observation(AXES[9])).class_id == 3


def test_predictions_are_scale_invariant():
    rng = np.random.default_rng(1)
    stream = AXES[rng.integers(6, size=200)] + 0.1 * rng.standard_normal((200, DIM), np.float32)
    plain, scaled = start_method()[0], start_method(scale=64.0)[0]
    assert all(plain.step(Observation(x)).class_id == scaled.step(Observation(64 * x)).class_id for x in stream)


@pytest.mark.parametrize("self_correction", [True, False])
def test_self_correction_discards_known_samples_from_a_discovered_class(self_correction):
    method, known = start_method(self_correction=self_correction, correction_start=0, correction_period=1)
    class_id = method.step(Observation(AXES[9])).class_id
    for features in known.features[:3]:
        method.store_sample(Observation(features), class_id)
    for _ in range(10):
        method.step(Observation(AXES[0]))
    assert len(method.table.members.items[class_id]) == (1 if self_correction else 4)
    assert [len(method.table.members.items[label]) for label in range(3)] == [20, 20, 20]


def test_retired_class_is_removed_from_the_memory():
    method, _ = start_method()
    method.retire_id(method.step(Observation(AXES[9])).class_id)
    assert method.step(Observation(AXES[9])).class_id == 4


@pytest.mark.parametrize("setting", [{"direction_bits": 11}, {"vote_quantile": 2}, {"memory_size": 0}])
def test_error_names_the_invalid_setting(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        HashingMemory(**setting)
