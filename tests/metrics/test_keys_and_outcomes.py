"""How metric keys are compared and displayed, and the categorical outcome of each new class."""

import math

import numpy as np
import pytest

from ittd import metrics
from ittd.metrics.class_outcomes import compute_class_outcomes
from ittd.metrics.keys import compute_objective, get_decimals, get_direction, split_title


@pytest.mark.parametrize(
    ("key", "direction", "decimals", "title"),
    [
        ("realtime/novel_accuracy", 1, 1, ("Real-time", "Novel accuracy")),
        ("window/TE", -1, 2, ("Window", "TE")),
        ("post/CE", -1, 2, ("Post", "CE")),
        ("post/KF", -1, 1, ("Post", "KF")),
        ("oracle/ICDD", -1, 1, ("Oracle", "ICDD")),
        *((f"post/{name}", 1, 3, ("Post", name)) for name in ("ARI", "NMI", "VM")),
        ("classes_discovered", 0, 1, ("", "Classes discovered")),
    ],
)
def test_direction_decimals_and_title(key, direction, decimals, title):
    assert (get_direction(key), get_decimals(key), split_title(key)) == (direction, decimals, title)


def test_the_objective_subtracts_costs_and_rejects_undefined_metrics():
    result = {"post/KA": 80, "post/KF": 3, "samples": 2, "post/CA": None}
    assert compute_objective(result, ["post/KA", "post/KF", "samples"]) == 79
    assert compute_objective(result, ["post/KA", "post/CA"]) == -math.inf


@pytest.mark.parametrize("metric", [metrics.KnownAccuracy, metrics.TrueLabelEntropy, metrics.ClusterEntropy])
def test_the_tables_direction_agrees_with_the_metric_class(metric):
    assert metric.higher_is_better == (get_direction(f"post/{metric.keys[0]}") == 1)


@pytest.mark.parametrize(
    ("predictions", "other_count", "category"),
    [
        ([7, 7, 0, 0], 0, "found"),
        ([7, 7, 0, 0, 0], 0, "missed"),
        ([7, 7, 7, 7, 8, 8], 0, "split"),
        ([7, 7, 7, 7, 7, 8, 8], 0, "found"),
        ([7, 7, 7, 7, 8, 8], 2, "merged"),
        ([7, 7, 7, 7, 7, 8], 2, "found"),
    ],
)
def test_each_category_starts_at_half(predictions, other_count, category):
    """`other_count` samples of the known class 0 are predicted as cluster 7."""
    labels = np.array([3] * len(predictions) + [0] * other_count)
    (outcome,) = compute_class_outcomes(np.array(predictions + [7] * other_count), labels, 1)
    assert outcome[:3] == (3, category, len(predictions))
    assert outcome.merged_with == (0 if category == "merged" else None)
    assert outcome.counts.tolist() == sorted(map(predictions.count, set(predictions)), reverse=True)
    assert predictions.count(outcome.predictions[0]) == outcome.counts[0]


def test_outcomes_are_sorted_by_category():
    outcomes = compute_class_outcomes(np.array([0, 7, 8, 9]), np.array([1, 2, 2, 3]), 1)
    assert [outcome.label for outcome in outcomes] == [3, 2, 1]
    assert compute_class_outcomes(np.zeros(0, int), np.zeros(0, int), 1) == []
