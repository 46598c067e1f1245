"""Each closed form and cache of the labeler against its direct computation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from ittd.labeler import Samples
from ittd.labeler.acquisition import NearestLabelCache, compute_class_weights, rank_by_coverage
from ittd.labeler.classifier import rank_scores
from ittd.labeler.embedding import FeatureSpace, compute_whitening
from ittd.labeler.regression import RIDGE_PENALTY, RidgeRegression, compute_moments
from ittd.vectors import normalize

seeded = settings(max_examples=10, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32)


def draw_labels(seed, count=20, class_count=4):
    rng = np.random.default_rng(seed)
    vectors = normalize(rng.standard_normal((count, 8)).astype("f4"))
    return vectors, np.arange(count) % class_count, rng.uniform(0.3, 1, count).astype("f4")


@seeded
@given(seeds)
def test_held_out_scores_equal_those_of_a_refit(seed):
    vectors, classes, weights = draw_labels(seed)
    regression = RidgeRegression(compute_moments(vectors, classes, weights, 4))
    own, other = regression.compute_held_out_scores(vectors, classes, weights)
    z_scores = regression.moments.compute_z_scores(vectors, classes, weights)
    for row, is_kept in enumerate(~np.eye(len(vectors), dtype=bool)):
        refit = Ridge(RIDGE_PENALTY, fit_intercept=False).fit(
            vectors[is_kept], np.eye(4)[classes[is_kept]], weights[is_kept]
        )
        scores = refit.predict(vectors[[row]])[0]
        assert (own[row], other[row]) == pytest.approx(
            (scores[classes[row]], np.delete(scores, classes[row]).max(initial=0)), abs=1e-4
        )
        cosines = normalize(np.eye(4)[classes[is_kept]].T * weights[is_kept] @ vectors[is_kept]) @ vectors[row]
        assert z_scores[row] == pytest.approx((cosines[classes[row]] - cosines.mean()) / cosines.std(), rel=0.05)


@seeded
@given(seeds)
def test_moments_of_merged_classes_give_the_within_class_scatter(seed):
    vectors, classes, weights = draw_labels(seed)
    parts = [compute_moments(vectors[rows], classes[rows], weights[rows], 4) for rows in (slice(7), slice(7, None))]
    scatter = parts[0].add_moments(parts[1]).map_classes(np.array([0, 1, 0, 1]), 2).compute_scatter()
    means = np.array([np.average(vectors[classes % 2 == c], 0, weights[classes % 2 == c]) for c in range(2)])
    residuals = vectors - means[classes % 2]
    np.testing.assert_allclose(scatter, residuals.T * weights @ residuals, atol=1e-3)
    whitening, mean_variance = compute_whitening(scatter, 0.5), np.trace(scatter) / 8
    np.testing.assert_allclose(
        whitening.T @ (scatter / mean_variance + 0.5 * np.eye(8)) @ whitening, np.eye(8), atol=1e-4
    )


@seeded
@given(seeds)
def test_the_nearest_label_cache_follows_added_and_removed_labels(seed):
    rng, vectors = np.random.default_rng(seed), draw_labels(seed, 40)[0]
    cache = NearestLabelCache(vectors[:30])
    for count in rng.integers(0, 12, 8):
        ids = rng.choice(40, count, replace=False)
        expected = (vectors[:30] @ vectors[ids].T).max(1, initial=-1)
        np.testing.assert_allclose(cache.compute_cosines(ids, vectors[ids]), expected, atol=1e-5)


@seeded
@given(seeds)
def test_each_question_has_the_largest_gain_in_weighted_coverage(seed):
    rng = np.random.default_rng(seed)
    neighborhoods = np.array([rng.choice(15, 4, replace=False) for _ in range(15)])
    kernel, coverage, costs, eligible_rows = rng.random((15, 4)), rng.random(15) / 2, rng.random(15), set(range(3, 15))
    for row, gain in list(rank_by_coverage(neighborhoods, kernel, coverage, costs, np.arange(15) >= 3)):
        outcomes = np.tile(coverage, (15, 1))
        np.maximum.at(outcomes, (np.arange(15)[:, None], neighborhoods), kernel)
        gains = (outcomes - coverage) @ costs
        assert gain == pytest.approx(gains[row]) == max(gains[list(eligible_rows)])
        eligible_rows.remove(row)
        coverage = outcomes[row]
    assert not eligible_rows


def test_errors_cost_more_in_small_and_in_new_classes():
    weights = compute_class_weights(np.array([98, 8, 98]), np.array([True, True, False]))
    np.testing.assert_allclose(weights / weights[0], [1, 10, 4])


def test_the_margin_is_measured_from_the_second_class_or_from_zero():
    ranking = rank_scores(np.array([[0.2, 0.9, 0.5], [0.6, -0.4, -0.1], [-0.3, -0.2, -0.5]]))
    assert (ranking.best.tolist(), ranking.second.tolist()) == ([1, 0, 1], [2, 2, 0])
    np.testing.assert_allclose(ranking.margins, [0.4, 0.6, 0])


def test_the_space_suppresses_variation_within_classes_and_smooths_noise():
    rng, classes = np.random.default_rng(0), np.arange(600) % 6
    features = rng.standard_normal((6, 300))[classes] + 1.5 * rng.standard_normal((600, 300))
    features[:, 0] += 60 * rng.standard_normal(600)
    ids = np.arange(300)
    space = FeatureSpace(features[400:], classes[400:], Samples(ids, features[:300], ids * 0 - 1, ids * 0 - 1))
    outside = space.embed_features(features[300:400])
    is_same = classes[:100, None] == classes[:100]
    raw, plain, smoothed = (
        (vectors @ vectors.T)[is_same].mean()
        for vectors in (normalize(features[300:400]), outside.plain, outside.smoothed)
    )
    assert outside.plain.shape == (100, 256) and raw + 0.05 < plain < smoothed - 0.1
    assert (space.nodes.neighbors != np.arange(len(space.nodes.plain))[:, None]).all()
