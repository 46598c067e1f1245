"""The accuracy estimate on arrays, with a classifier whose errors are known."""

import numpy as np
import pytest
from scipy.stats import binomtest

from ittd.project.accuracy import LabelState, SpotCheck, compute_binomial_interval, estimate_accuracy

NAMES = ["fox", "hare", "new_7", "unmatched"]
FOX, HARE, CLUSTER, UNMATCHED = range(4)


class Simulation:
    """A table whose predictions do not depend on the labels."""

    def __init__(self, seed=0):
        self.rng, self.checks, self.answer_count = np.random.default_rng(seed), [], 0
        self.truth, self.predicted, self.label_answers = (np.zeros(0, int) for _ in range(3))

    def add_images(self, count, accuracy):
        truth = self.rng.integers(2, size=count)
        self.truth = np.append(self.truth, truth)
        self.predicted = np.append(self.predicted, np.where(self.rng.random(count) < accuracy, truth, 1 - truth))
        self.label_answers = np.append(self.label_answers, np.zeros(count, int))
        return self

    def label_images(self, ids):
        self.answer_count += 1
        self.label_answers[ids] = self.answer_count

    def check_images(self, count):
        for image in self.rng.choice(np.flatnonzero(self.label_answers == 0), count, replace=False).tolist():
            self.label_images(image)
            self.checks.append(SpotCheck(image, self.answer_count, len(self.truth), False))
        return self

    def get_codes(self):
        return np.where(self.label_answers > 0, self.truth, self.predicted)

    def estimate_accuracy(self):
        rows = LabelState(np.arange(len(self.truth)), self.get_codes(), NAMES, self.label_answers)
        return estimate_accuracy(rows, self.checks, lambda ids: [NAMES[code] for code in self.predicted[ids]])


@pytest.mark.parametrize("successes", [0, 1, 13, 20])
def test_the_binomial_interval_is_the_exact_95_percent_interval(successes):
    expected = binomtest(successes, 20).proportion_ci(0.95)
    assert compute_binomial_interval(successes / 20, 20) == pytest.approx(tuple(expected))


def test_a_large_table_has_the_binomial_interval_of_its_held_out_predictions():
    simulation = Simulation().add_images(200_000, 0.7).check_images(40)
    successes = sum(simulation.predicted[check.id] == simulation.truth[check.id] for check in simulation.checks)
    expected = successes / 40, *binomtest(int(successes), 40).proportion_ci(0.95)
    assert simulation.estimate_accuracy()[:3] == pytest.approx(expected, abs=0.001)


def test_checks_that_decide_each_other_count_as_half_as_many():
    simulation = Simulation().add_images(200_000, 1).check_images(40)
    rows = LabelState(np.arange(200_000), simulation.truth, NAMES, simulation.label_answers)

    def predict_held_out(ids):
        return ["unmatched" if len(ids) == 40 else NAMES[code] for code in simulation.truth[ids]]

    accuracy = estimate_accuracy(rows, simulation.checks, predict_held_out)
    assert accuracy.low == pytest.approx(binomtest(20, 20).proportion_ci().low, abs=0.001)


def test_there_is_no_estimate_without_a_check():
    assert Simulation().add_images(100, 0.7).estimate_accuracy() is None


def test_rows_without_a_name_never_count_as_right():
    simulation = Simulation().add_images(10_000, 1)
    simulation.predicted[:4000], simulation.predicted[4000:6000] = CLUSTER, UNMATCHED
    accuracy = simulation.check_images(50).estimate_accuracy()
    assert (accuracy.estimate, accuracy.high, accuracy.unnamed) == pytest.approx((0.4, 0.4, 0.6), abs=0.005)
    assert set(accuracy.class_counts) == {"fox", "hare"}
    assert accuracy.class_counts["fox"].low < np.sum(simulation.truth == FOX) < accuracy.class_counts["fox"].high


def test_later_images_widen_the_interval_until_they_are_checked():
    simulation = Simulation().add_images(5000, 1).check_images(100)
    assert simulation.estimate_accuracy().low > 0.95
    accuracy = simulation.add_images(5000, 0).estimate_accuracy()
    assert (accuracy.low, accuracy.high) == pytest.approx((0.48, 1), abs=0.005)
    accuracy = simulation.check_images(100).estimate_accuracy()
    assert 0.35 < accuracy.low < 0.5 < accuracy.high < 0.65


def test_a_skipped_check_may_be_right_or_wrong():
    simulation = Simulation().add_images(100_000, 1).check_images(20)
    simulation.label_answers[[check.id for check in simulation.checks[:5]]] = 0
    expected = binomtest(15, 20).proportion_ci().low, 1
    assert simulation.estimate_accuracy()[1:3] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("event", ["nothing", "worse day", "errors corrected", "right rows confirmed"])
def test_the_intervals_cover_the_truth(event):
    is_covered = []
    for seed in range(100):
        simulation = Simulation(seed).add_images(1000, 0.7).check_images(60)
        is_right = simulation.get_codes() == simulation.truth
        if event == "worse day":
            simulation.add_images(500, 0.2).check_images(seed % 30)
        elif event == "errors corrected":
            simulation.label_images(np.flatnonzero(~is_right)[:200])
        elif event == "right rows confirmed":
            simulation.label_images(np.flatnonzero(is_right & (simulation.label_answers == 0))[:500])
        accuracy, share = simulation.estimate_accuracy(), np.mean(simulation.get_codes() == simulation.truth)
        foxes, fox_count = accuracy.class_counts["fox"], np.sum(simulation.truth == FOX)
        is_covered.append((accuracy.low <= share <= accuracy.high, foxes.low <= fox_count <= foxes.high))
    assert np.mean(is_covered, axis=0).min() >= 0.92
