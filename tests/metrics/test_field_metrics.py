"""Class F1, sure rows, and what all metric classes accept."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from ittd import metrics
from ittd.metrics import functional

samples = st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 4)), min_size=1, max_size=40).map(
    lambda pairs: np.array(pairs).T
)


def values_of(metric, *columns):
    metric.update(*map(torch.tensor, columns))
    return {key: value.item() for key, value in metric.compute().items()}


def mean_f1(predictions, labels, classes):
    return 100 * f1_score(labels, predictions, labels=classes, average="macro", zero_division=0) if classes else np.nan


@given(samples)
def test_class_f1_by_name_equals_scikit_learns(columns):
    predictions, labels = columns
    expected = {
        "new_F1": mean_f1(predictions, labels, sorted(set(labels[labels >= 2]))),
        "known_F1": mean_f1(predictions, labels, sorted(set(labels[labels < 2]))),
    }
    assert values_of(metrics.ClassF1(2), predictions, labels) == pytest.approx(expected, nan_ok=True)


@given(samples)
def test_matched_groups_get_the_best_of_all_namings(columns):
    predictions, labels = columns
    namings = (np.array([0, 1, *names, -1])[predictions] for names in itertools.permutations(range(2, 6)))
    best = max(values_of(metrics.ClassF1(2), named, labels)["new_F1"] for named in namings)
    found = values_of(metrics.ClassF1(2, match_groups=True), predictions, labels)
    assert found["new_F1"] == pytest.approx(best, nan_ok=True)


@given(samples)
def test_the_matching_for_large_tables_equals_that_for_small_ones(columns):
    keys = ("HCA", "novel_accuracy")  # not `Old` and `New`, which depend on the choice between equal matchings
    expected = functional.compute_discovery_scores(*columns, 2, keys)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(functional, "MAX_DENSE_CELLS", 0)
        assert functional.compute_discovery_scores(*columns, 2, keys) == expected


def test_sure_rows_worked_by_hand():
    found = values_of(metrics.SureRows(2), [0, 1, 2, 2, 9], [0, 1, 1, 2, 3], [True, True, True, True, False])
    assert found == {"sure_share": 80, "sure_accuracy": 75}


@pytest.mark.parametrize("name", metrics.__all__)
def test_every_metric_takes_preds_and_target_and_refuses_floats(name):
    ids = torch.tensor([0, 1, 1])
    extra = {"KnownForgetting": {"before": ids}, "SureRows": {"is_sure": ids > 0}}.get(name, {})
    metric = getattr(metrics, name)(1)
    preds = ids > 0 if name == "IncrementalClassDetectionDelay" else ids
    metric.update(preds=preds, target=ids, **extra)
    for floats in ({"preds": ids + 0.9, "target": ids}, {"preds": preds, "target": ids.double()}):
        with pytest.raises(ValueError, match=r"not floats|float32"):
            metric.update(**floats, **extra)
