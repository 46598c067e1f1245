"""Each term of the evidence, against the equations in docs/evidence.md."""

import os
from pathlib import Path

import numpy as np
import pytest
from gaussians import KNOWN_IDS, NUM_KNOWN, draw_samples, make_stream, move_centre, run_samples, shuffle_labels

from ittd.core.types import Context, KnownClasses, Observation
from ittd.engine.stream import Stream
from ittd.methods.evidence import Evidence
from ittd.methods.evidence.cluster_scoring import compute_terms, score_clusters
from ittd.methods.evidence.cluster_search import MemoryClusters, fit_clusters, get_component_clusters

NEW = NUM_KNOWN


def assign_stream(labels, cap=0, **options):
    """Return the expectation step after a stream, and the true class of each row of the memory."""
    stream = make_stream(cap)
    run_samples(stream, draw_samples(labels, **options))
    return stream.method._assign_samples(), labels[stream.method.memory.positions]


def build_cluster(assignment, rows):
    components, points = assignment.components, assignment.memory.points
    weights = np.isin(np.arange(len(points)), rows).astype(np.float32)[None]
    centers, priors, similarities = fit_clusters(components, points, weights, weights.sum(1))
    margins = similarities[0, rows] + priors[0] - assignment.best_scores[rows]
    is_attracted = assignment.transform.held_out_points @ centers[0] + priors[0] > assignment.held_out_best_scores
    indices, parents = np.zeros(len(rows), int), assignment.assignments[rows]
    return MemoryClusters(indices, rows, similarities[0, rows], margins, parents, is_attracted.sum(keepdims=True))


def get_terms(assignment, clusters):
    terms, _, _ = compute_terms(assignment, clusters)
    return terms._make(float(np.ravel(term)[0]) for term in terms)


@pytest.fixture(scope="module")
def hidden_class():
    """A balanced stream in which a new class is assigned to known class 0."""
    return assign_stream(shuffle_labels([*KNOWN_IDS, NEW], 40), centres=move_centre(NEW, 0, 0.5))


@pytest.mark.parametrize("term", ["margin", "similarity", "held_out", "size", "parent"])
def test_term_ranks_a_new_class_above_half_of_a_known_class(hidden_class, term):
    assignment, labels = hidden_class
    new_class = get_terms(assignment, build_cluster(assignment, np.flatnonzero(labels == NEW)))
    half_class = get_terms(assignment, build_cluster(assignment, np.flatnonzero(labels == 3)[:20]))
    assert getattr(new_class, term) > getattr(half_class, term) + 0.3


def test_evidence_is_the_intercept_plus_all_terms(hidden_class):
    assignment, labels = hidden_class
    clusters = build_cluster(assignment, np.flatnonzero(labels == 3)[:20])
    terms = get_terms(assignment, clusters)
    assert score_clusters(assignment, clusters, True, True).evidence[0] == pytest.approx(2.8 + sum(terms))


def test_margin_and_held_out_terms_match_their_equations(hidden_class):
    assignment, labels = hidden_class
    clusters = build_cluster(assignment, np.flatnonzero(labels == 3)[:20])
    terms, typical = get_terms(assignment, clusters), assignment.components.intra_class_similarity**0.5
    parent_similarity = (assignment.scores[3, clusters.rows] - assignment.priors[3]).mean()
    margin = (np.maximum(clusters.margins, 0).sum() + max(typical - parent_similarity, 0) / 4) / 20.25 / typical
    expected_count = 20 / assignment.counts[3] * np.sum(assignment.held_out_classes == 3)
    assert terms.margin == pytest.approx(1.6 * np.log(margin + 1 / 30))
    assert terms.held_out == pytest.approx(-0.8 * np.log((clusters.held_out_counts[0] + 0.4) / (expected_count + 1)))


def test_novelty_is_near_zero_only_without_new_classes():
    known_only, _ = assign_stream(shuffle_labels(KNOWN_IDS, [60, 50, 40, 30, 20, 10, 5, 5]))
    with_new, _ = assign_stream(shuffle_labels([*KNOWN_IDS, NEW], [60, 50, 40, 30, 20, 10, 5, 5, 100]))
    assert abs(known_only.novelty) < 0.4 and with_new.novelty > 1


@pytest.mark.parametrize(("novelty", "ratio"), [(-1, 5 / 13), (0, 5 / 13), (0.05, 10 / 13), (0.08, 1), (np.inf, 1)])
def test_novelty_term_matches_its_equation(hidden_class, novelty, ratio, monkeypatch):
    assignment, _ = hidden_class
    monkeypatch.setattr(assignment, "novelty", novelty)
    assert get_terms(assignment, build_cluster(assignment, np.arange(10))).novelty == pytest.approx(2.5 * np.log(ratio))


@pytest.mark.real_data
def test_imbalanced_known_plankton_classes_open_at_most_three_classes():
    data = np.load(Path(os.environ["ITTD_REAL_DATA"]) / "embeddings/plankton-dinov2.npz")
    train, test = (data[f"{part}_features"][data[f"{part}_labels"] < 70].astype("f4") for part in ("train", "test"))
    known = KnownClasses(data["class_names"][:70].tolist(), train, data["train_labels"][data["train_labels"] < 70])
    stream = Stream(Evidence(), Context(known, np.random.default_rng(0)))
    run_samples(stream, [Observation(row) for row in test])
    assert stream.method.num_discovered <= 3


def test_discovered_fraction_term_vanishes_once_a_class_is_discovered(hidden_class):
    before, _ = hidden_class
    after, _ = assign_stream(shuffle_labels([*KNOWN_IDS, NEW], 40), cap=None)
    assert get_terms(before, build_cluster(before, np.arange(10))).discovered_fraction == -1
    assert get_terms(after, build_cluster(after, np.arange(10))).discovered_fraction == 0


@pytest.mark.parametrize("term", ["held_out_loss", "dispersion"])
def test_stream_term_is_lower_after_splitting_a_known_class_than_after_a_true_discovery(term):
    labels, values = shuffle_labels([*KNOWN_IDS, NEW], 40), []
    for label, count in ((NEW, 40), (3, 36)):
        method = (stream := make_stream(0)).method
        run_samples(stream, draw_samples(labels, centres=move_centre(NEW, 0, 0.5)))
        rows = np.flatnonzero(labels[method.memory.positions] == label)[:count]
        index = method.components.add_component(NEW, NEW, count)
        method.memory.assignments[rows], method.memory.weights[rows] = index, 1
        method.components.update_centers(method.memory)
        assignment = method._assign_samples()
        values.append(getattr(get_terms(assignment, get_component_clusters(assignment, np.array([index]))), term))
    assert values[0] > values[1] + 0.2


def test_shift_term_penalizes_a_cluster_near_a_known_class_only_under_a_shift(hidden_class):
    labels = shuffle_labels(KNOWN_IDS, 40)
    centres = np.array([move_centre(label + NUM_KNOWN, label, 0.7)[label + NUM_KNOWN] for label in KNOWN_IDS])
    unshifted, shifted = (
        get_terms(assignment, build_cluster(assignment, np.flatnonzero(rows == 3)[:20])).shift
        for assignment, rows in (hidden_class, assign_stream(labels, centres=centres))
    )
    assert unshifted > -1 and shifted < -2
