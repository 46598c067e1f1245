"""The labeler through its interface, on Gaussian classes."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ittd.labeler import DISMISSED, NO_CLUSTER, UNMATCHED, Labeler, Labels, Samples, select_pool
from ittd.labeler.questions import CONTRADICTION_REASON

DIMENSION, KNOWN_COUNT, TRAINING_COUNT = 48, 3, 15


class Problem:
    """Samples sorted by class. The first `known_count` classes have training samples."""

    def __init__(self, sizes, known_count=KNOWN_COUNT, noise=0.6, seed=0):
        self.rng = np.random.default_rng(seed)
        self.centers, self.noise = self.rng.standard_normal((len(sizes), DIMENSION)), noise
        self.known_count, self.classes = known_count, np.repeat(np.arange(len(sizes)), sizes)
        self.training_classes = np.repeat(np.arange(known_count), TRAINING_COUNT)
        self.training_features = self.draw_features(self.training_classes)
        ids = np.arange(len(self.classes))
        self.samples = Samples(
            ids, self.draw_features(self.classes), np.full(len(ids), NO_CLUSTER), np.full(len(ids), -1)
        )

    def draw_features(self, classes):
        return (self.centers[classes] + self.noise * self.rng.standard_normal((len(classes), DIMENSION))).astype("f4")

    def create_labeler(self, pool_rows=slice(None)):
        return Labeler(self.training_features, self.training_classes, self.samples.select_rows(pool_rows))

    def fit_model(self, answers, labeler=None, weak_ids=()):
        rows = np.array(list(answers), int)
        labels = Labels(self.samples.select_rows(rows), np.array(list(answers.values()), int), ~np.isin(rows, weak_ids))
        return (labeler or self.create_labeler()).fit(labels, np.arange(self.known_count))

    def answer_questions(self, count):
        labeler, answers = self.create_labeler(), {}
        for _ in range(count):
            (query,) = self.fit_model(answers, labeler).select_queries(1, ())
            answers[query.id] = self.classes[query.id]
        return answers

    def find_rows(self, class_index):
        return np.flatnonzero(self.classes == class_index)


@pytest.mark.parametrize("known_count", [0, 1, KNOWN_COUNT])
def test_one_question_for_each_new_class_finds_large_and_small_ones(known_count):
    problem = Problem([150, 60, 60, 200, 30, 6], known_count)
    answers = problem.answer_questions(6 - known_count + 1)
    assert set(answers.values()) >= set(range(known_count, 6))
    assert (problem.fit_model(answers).predict(problem.samples).classes == problem.classes).mean() > 0.97


@pytest.mark.parametrize("known_count", [1, 2, KNOWN_COUNT])
def test_a_stream_of_known_classes_keeps_their_names(known_count):
    problem = Problem([80] * known_count, known_count)
    assert (problem.fit_model({}).predict(problem.samples).classes == problem.classes).mean() > 0.95


@pytest.mark.parametrize("known_count", [1, KNOWN_COUNT])
def test_samples_of_no_named_class_are_unmatched(known_count):
    problem = Problem([80] * known_count + [4] * 8, known_count)
    predictions, is_new = problem.fit_model({}).predict(problem.samples), problem.classes >= known_count
    assert (predictions.classes[is_new] == UNMATCHED).mean() > 0.7
    assert (predictions.classes[~is_new] == problem.classes[~is_new]).mean() > 0.95
    assert (predictions.closest >= 0).all()


def test_without_any_class_every_sample_is_unmatched():
    problem = Problem([20, 20], known_count=0)
    predictions = problem.fit_model({}).predict(problem.samples)
    assert set(predictions.classes) == {UNMATCHED} and set(predictions.closest) == {-1}


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([0, KNOWN_COUNT]))
def test_predictions_depend_only_on_the_set_of_labels(seed, known_count):
    problem = Problem([30] * 6, known_count, noise=1.5, seed=seed)
    pool_rows, rows = slice(None, None, 2), problem.rng.permutation(180)[:24].tolist()
    answers = {row: problem.rng.integers(6) for row in rows}
    used_labeler = problem.create_labeler(pool_rows)
    for count in range(1, len(rows), 3):
        problem.fit_model({row: answers[row] for row in rows[-count:]}, used_labeler).select_queries(2, ())
    for kept_rows in rows[:12], []:
        expected = problem.fit_model({row: answers[row] for row in kept_rows}, problem.create_labeler(pool_rows))
        actual = problem.fit_model({row: answers[row] for row in kept_rows[::-1]}, used_labeler)
        np.testing.assert_equal(actual.predict(problem.samples), expected.predict(problem.samples))
        assert [query.id for query in actual.select_queries(3, ())] == [
            query.id for query in expected.select_queries(3, ())
        ]


def test_scores_are_probabilities_of_being_right():
    problem = Problem([100] * 10, known_count=6, noise=2.2)
    predictions = problem.fit_model(problem.answer_questions(16)).predict(problem.samples)
    is_named, is_right = predictions.classes != UNMATCHED, predictions.classes == problem.classes
    assert predictions.scores[is_named].mean() == pytest.approx(is_right[is_named].mean(), abs=0.12)
    assert is_right[predictions.scores > 0.9].mean() > 0.9 > is_right[is_named & (predictions.scores < 0.6)].mean()


def test_unlabelled_samples_improve_a_class_with_one_label():
    problem = Problem([100] * 6, noise=1.6)
    rows = [problem.find_rows(class_index)[0] for class_index in range(KNOWN_COUNT, 6)]
    answers, is_new = {row: problem.classes[row] for row in rows}, problem.classes >= KNOWN_COUNT
    inductive, transductive = (
        (problem.fit_model(answers, labeler).predict(problem.samples).closest == problem.classes)[is_new].mean()
        for labeler in (problem.create_labeler(np.array(rows)), problem.create_labeler())
    )
    assert transductive > inductive + 0.15


@pytest.fixture
def clustered():
    """A cluster of 60 samples of class 3 and 3 of class 4, which lies close to it."""
    problem = Problem([60, 60, 60, 60, 3])
    problem.samples.features[problem.classes == 4] += 1.2 * problem.centers[3].astype("f4")
    problem.samples.clusters[problem.classes >= 3] = 7
    return problem


def test_a_label_on_an_outlier_leaves_its_cluster_open(clustered):
    predictions = clustered.fit_model({clustered.find_rows(4)[0]: 4}).predict(clustered.samples)
    assert set(predictions.classes[clustered.find_rows(4)[1:]]) == {4}
    assert set(predictions.clusters[clustered.classes == 3]) == {7}


def test_the_first_question_resolves_the_cluster(clustered):
    predictions = clustered.fit_model(clustered.answer_questions(1)).predict(clustered.samples)
    assert set(predictions.classes[clustered.classes == 3]) == {3} and set(predictions.clusters) == {NO_CLUSTER}


def test_a_direct_label_overrides_weak_labels_only_nearby(clustered):
    weak_ids, (outlier, *others) = [*clustered.find_rows(3)[:16], clustered.find_rows(4)[2]], clustered.find_rows(4)
    predictions = clustered.fit_model(dict.fromkeys(weak_ids, 3) | {outlier: 4}, weak_ids=weak_ids).predict(
        clustered.samples
    )
    assert set(predictions.classes[others]) == {4} and set(predictions.classes[clustered.classes == 3]) == {3}


def test_members_of_a_dismissed_cluster_take_their_closest_class(clustered):
    samples = clustered.samples._replace(clusters=np.where(clustered.classes >= 3, DISMISSED, NO_CLUSTER))
    predictions = clustered.fit_model({}).predict(samples)
    np.testing.assert_equal(predictions.classes, predictions.closest)


def test_a_contradicted_label_is_asked_again_and_moves_no_other_sample():
    problem = Problem([60] * 6, known_count=6)
    wrong_row, right_row = problem.find_rows(0)[0], problem.find_rows(2)[0]
    model = problem.fit_model({wrong_row: 1, right_row: 2})
    assert [query.id for query in model.select_queries(20, ()) if query.reason == CONTRADICTION_REASON] == [wrong_row]
    assert wrong_row not in [query.id for query in model.select_queries(400, [wrong_row])]
    assert (model.predict(problem.samples).classes != problem.classes).sum() <= 1


def test_questions_reach_candidates_outside_the_pool():
    problem = Problem([60, 60, 60, 5])
    model = problem.fit_model({}, problem.create_labeler(slice(180)))
    assert problem.classes[model.select_queries(1, (), problem.samples)[0].id] == 3


def test_a_batch_of_questions_covers_different_classes_and_bursts():
    problem = Problem([60, 60, 60, 8, 8, 8])
    problem.samples.bursts[:] = problem.samples.ids // 4
    ids = np.array([query.id for query in problem.fit_model({}).select_queries(30, [0, 1])])
    assert set(problem.classes[ids[:3]]) == {3, 4, 5}
    assert len(set(ids // 4)) == 30 and ids.min() > 1


def test_merged_training_classes_are_predicted_as_one():
    problem = Problem([40, 40, 40])
    no_labels = Labels(problem.samples.select_rows(slice(0)), np.zeros(0, int), np.zeros(0, bool))
    predictions = problem.create_labeler().fit(no_labels, np.array([5, 2, 5])).predict(problem.samples)
    np.testing.assert_equal(predictions.classes, np.array([5, 2, 5])[problem.classes])


def test_ranked_classes_start_with_the_prediction_and_sum_to_at_most_one():
    problem = Problem([30] * 4, noise=2)
    model = problem.fit_model({})
    predictions = model.predict(problem.samples)
    for ranking, closest in zip(model.rank_classes(problem.samples, 5), predictions.closest, strict=True):
        classes, probabilities = zip(*ranking, strict=True)
        assert classes[0] == closest and sorted(classes) == [0, 1, 2]
        assert sum(probabilities) <= 1 and list(probabilities) == sorted(probabilities, reverse=True)


def test_neighbors_are_of_the_same_class():
    problem = Problem([10] * 4)
    (ids,) = problem.fit_model({}).find_neighbors(problem.samples.select_rows(slice(35, 36)), None, 10)
    assert ids[0] == 35 and set(ids) == set(problem.find_rows(3))


@pytest.mark.parametrize("sample_count", [1, 2, 5])
@pytest.mark.parametrize("known_count", [0, 2])
def test_tiny_pools_of_identical_samples_give_finite_scores(sample_count, known_count):
    problem = Problem([0, 0, sample_count], known_count, noise=0)
    model = problem.fit_model({0: 2})
    assert np.isfinite(model.predict(problem.samples).scores).all()
    assert len(model.select_queries(9, [0])) == sample_count - 1


def test_the_pool_is_an_even_and_stable_sample():
    pool, later_pool = select_pool(np.arange(10_000), 500), select_pool(np.arange(10_100), 500)
    assert np.abs(np.bincount(pool // 1000) - 50).max() <= 3
    assert len(np.intersect1d(pool, later_pool)) >= 490
    np.testing.assert_equal(select_pool(np.array([4, 2, 9]), 500), [2, 4, 9])


def test_one_label_names_a_class_among_thousands_of_training_samples():
    problem = Problem([10] * 100 + [30], known_count=100)
    row = problem.find_rows(100)[0]
    predictions = problem.fit_model({row: 100}).predict(problem.samples)
    assert (predictions.classes[problem.classes == 100] == 100).mean() > 0.9


def test_weak_labels_split_a_class_whose_training_samples_hold_both_parts():
    problem = Problem([40, 40, 40])
    rows = np.concatenate([problem.find_rows(1)[:20], problem.find_rows(2)[:20]])
    labels = Labels(problem.samples.select_rows(rows), problem.classes[rows], np.zeros(40, bool))
    predictions = problem.create_labeler().fit(labels, np.array([0, 1, 1])).predict(problem.samples)
    assert (predictions.classes == problem.classes).mean() > 0.95


def test_the_example_in_the_manual_runs():
    manual = (Path(__file__).parents[2] / "docs/labeler.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], variables := {})
    assert sorted(variables["classes"][variables["asked"][:3]]) == [0, 1, 2]
