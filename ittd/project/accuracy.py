"""The accuracy of the current table and the true size of each class, estimated from spot checks.

A spot check is a uniformly drawn image that a person has labelled. Its label also trains the labeler, so it is compared
with a held-out prediction: the name that the current labeler gives it without that label. docs/review.md derives the
intervals.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ittd.core.names import IGNORE, parse_cluster_id
from ittd.core.types import Array

CONFIDENCE_LEVEL = 0.95
FOLD_COUNT = 10
MAX_CHECK_COUNT = 1000  # only the latest checks are used, which bounds the time of an estimate
UNMATCHED = "unmatched"


class LabelState(NamedTuple):
    """The current table, with one entry for each distinct readable image.

    Attributes:
        ids: The image ids, in ascending order.
        codes: For each image, the index of its name in `names`.
        names: Class names, `ignore`, `new_ID` or `unmatched`.
        label_answers: For each image, the id of the answer by which a person labelled it, or 0.
    """

    ids: Array
    codes: Array
    names: list[str]
    label_answers: Array


class SpotCheck(NamedTuple):
    """An answer about the image `id`, which was drawn from the unlabelled images with ids below `end`."""

    id: int
    answer: int
    end: int
    is_skipped: bool


class Interval(NamedTuple):
    """A point estimate and the bounds of its 95% confidence interval."""

    estimate: float
    low: float
    high: float


class Accuracy(NamedTuple):
    """The share of rows whose name is right, with its 95% confidence interval.

    Attributes:
        checks: The number of spot checks that the estimate uses.
        unnamed: The share of rows that are `new_ID` or `unmatched`. They never count as right.
        class_counts: The estimated true number of images of each named class.
    """

    estimate: float
    low: float
    high: float
    checks: int
    unnamed: float
    class_counts: dict[str, Interval]


class SamplingDesign(NamedTuple):
    """How the spot checks represent the rows that no person has labelled.

    Attributes:
        end: The checks represent the rows with ids below this. Nothing is assumed about later rows.
        weights: For each check, the inverse of its sampling rate; 0 if its id is not below `end`.
        design_effect: The factor by which unequal sampling rates increase the variance.
        variance_factor: The factor by which dependence among the checks increases it.
        removed_count: The mean number of rows that a check could have drawn and that a person labelled afterwards.
    """

    end: int
    weights: Array
    design_effect: float
    variance_factor: float
    removed_count: float

    def estimate_count(self, sizes: tuple[int, int], is_sampled: Array, outcomes: Array, default: float) -> Interval:
        """Estimate how many rows of a subset of the unlabelled rows have a property.

        Args:
            sizes: The subset's number of rows below `end`, and from `end` on.
            is_sampled: Whether each check belongs to the subset.
            outcomes: For each check 1 if it has the property, 0 if not, and NaN if it was skipped.
            default: The share to use as the point estimate if the subset has no answered check.
        """
        covered_count, uncovered_count = sizes
        is_sampled = is_sampled & (self.weights > 0)
        weights, outcomes = self.weights[is_sampled], outcomes[is_sampled]
        is_answered, total_count = ~np.isnan(outcomes), covered_count + uncovered_count
        if not covered_count or not is_answered.any():
            return Interval(default * total_count, 0, total_count)
        sample_size = min(weights.sum() ** 2 / (weights**2).sum(), len(weights) / self.design_effect)
        # The unlabelled rows are a finite draw from the same distribution, so their variance adds to the sample's.
        sample_size = 1 / (self.variance_factor / sample_size + 1 / covered_count)
        lowest, highest = (np.average(np.nan_to_num(outcomes, nan=bound), weights=weights) for bound in (0, 1))
        sampled_count = covered_count + self.removed_count
        low = compute_binomial_interval(lowest, sample_size)[0] * sampled_count - self.removed_count
        high = compute_binomial_interval(highest, sample_size)[1] * sampled_count
        share = float(np.average(outcomes[is_answered], weights=weights[is_answered]))
        return Interval(share * total_count, max(low, 0), min(high, covered_count) + uncovered_count)


def estimate_accuracy(
    rows: LabelState, checks: Sequence[SpotCheck], predict_held_out: Callable[[list[int]], list[str]]
) -> Accuracy | None:
    """Estimate the accuracy of `rows`. Returns None if no spot check of one of them has a label.

    Args:
        rows: The current table.
        checks: The standing spot checks, in the order of their answers.
        predict_held_out: Returns the names of the given images from a fit without their labels.
    """
    is_present = np.isin([check.id for check in checks], rows.ids)
    by_id = {check.id: check for check, is_kept in zip(checks, is_present, strict=True) if is_kept}
    checks = list(by_id.values())[-MAX_CHECK_COUNT:]
    indices = rows.ids.searchsorted([check.id for check in checks])
    is_model = rows.label_answers == 0
    if is_model[indices].all():
        return None
    check_ids = [check.id for check in checks]
    predicted = _predict_folds(rows, check_ids, predict_held_out, FOLD_COUNT)
    # Checks that decide each other's predictions are right or wrong together, which up to doubles the variance.
    dependence = np.mean(predicted != _predict_folds(rows, check_ids, predict_held_out, fold_count=1))
    labels = np.where(is_model[indices], np.nan, rows.codes[indices])
    design = _choose_design(rows, checks, variance_factor=1 + float(dependence))
    is_covered = rows.ids < design.end
    person, covered, uncovered = (
        np.bincount(rows.codes[mask], minlength=len(rows.names))
        for mask in (~is_model, is_model & is_covered, is_model & ~is_covered)
    )

    def estimate_matches(is_member: Array, expected: Array | int, default: float) -> Interval:
        """Among the model's rows with the names that `is_member` marks, count those whose label is `expected`."""
        outcomes = np.where(np.isnan(labels), np.nan, labels == expected)
        sizes = int(covered[is_member].sum()), int(uncovered[is_member].sum())
        return design.estimate_count(sizes, np.append(is_member, False)[predicted], outcomes, default)

    is_named = np.array([name != UNMATCHED and bool(name) and parse_cluster_id(name) is None for name in rows.names])
    class_counts = {}
    for code in np.flatnonzero(is_named).tolist():
        is_class = np.arange(len(rows.names)) == code
        parts = estimate_matches(is_class, code, default=1), estimate_matches(~is_class, code, default=0)
        class_counts[rows.names[code]] = _add_intervals(int(person[code]), parts)
    class_counts.pop(IGNORE, None)
    correct = estimate_matches(is_named, predicted, default=0.5)
    estimate, low, high = (float(person[is_named].sum() + count) / len(rows.ids) for count in correct)
    return Accuracy(estimate, low, high, len(checks), float(np.mean(~is_named[rows.codes])), class_counts)


def compute_binomial_interval(share: float, sample_size: float) -> tuple[float, float]:
    """Compute the Clopper-Pearson interval. Unlike `scipy.stats.binomtest`, it takes a fractional `sample_size`."""
    from scipy.special import betaincinv

    successes, failures, tail = share * sample_size, (1 - share) * sample_size, (1 - CONFIDENCE_LEVEL) / 2
    low = betaincinv(successes, failures + 1, tail) if successes > 0 else 0
    high = betaincinv(successes + 1, failures, 1 - tail) if failures > 0 else 1
    return float(low), float(high)


def _predict_folds(
    rows: LabelState, ids: list[int], predict_held_out: Callable[[list[int]], list[str]], fold_count: int
) -> Array:
    """Return the code of each image's held-out name, or `len(rows.names)` for a name that the table lacks."""
    codes = {name: code for code, name in enumerate(rows.names)}
    predicted = np.zeros(len(ids), int)
    for fold in range(min(fold_count, len(ids))):
        predicted[fold::fold_count] = [
            codes.get(name, len(rows.names)) for name in predict_held_out(ids[fold::fold_count])
        ]
    return predicted


def _choose_design(rows: LabelState, checks: Sequence[SpotCheck], variance_factor: float) -> SamplingDesign:
    """Choose the `end` whose interval is expected to be narrowest. The checks' outcomes have no part in the choice."""
    ids, answers, ends, _ = np.array(checks).T
    is_labelled = rows.label_answers > 0
    labelled_ids, label_answers = rows.ids[is_labelled], rows.label_answers[is_labelled]
    is_unchecked = ~np.isin(labelled_ids, ids)
    pool_sizes, removed_counts = np.array(rows.ids.searchsorted(ends)), np.zeros(len(ids))
    for index, (answer, end) in enumerate(zip(answers, ends, strict=True)):
        pool_sizes[index] -= np.count_nonzero((labelled_ids < end) & (label_answers < answer))
        removed_counts[index] = np.count_nonzero((labelled_ids < end) & (label_answers >= answer) & is_unchecked)

    # A stratum holds the rows between two successive ends. Every check with a later end could have drawn them.
    limits = np.unique(ends)
    rates = np.array([(1 / pool_sizes[ends >= limit].clip(1)).sum() for limit in limits])
    sizes = np.diff(rows.ids[~is_labelled].searchsorted(limits), prepend=0)
    covered_counts, strata = sizes.cumsum(), limits.searchsorted(ids, side="right")
    effects = ((sizes * rates).cumsum() * (sizes / rates).cumsum() / covered_counts.clip(1) ** 2.0).clip(1)
    sample_sizes = np.bincount(strata, minlength=len(limits)).cumsum() / effects
    widths = [np.ptp(compute_binomial_interval(0.5, size)) for size in sample_sizes]
    last = int(np.argmax(covered_counts * (1 - np.array(widths))))
    weights = np.where(strata <= last, 1 / rates[strata], 0)
    return SamplingDesign(
        int(limits[last]), weights, float(effects[last]), variance_factor, float(removed_counts.mean())
    )


def _add_intervals(exact_count: int, parts: Sequence[Interval]) -> Interval:
    """Add independent estimates to `exact_count`. Their margins add in quadrature, as standard errors do."""
    estimate = exact_count + sum(part.estimate for part in parts)
    low = estimate - math.hypot(*(part.estimate - part.low for part in parts))
    return Interval(estimate, low, estimate + math.hypot(*(part.high - part.estimate for part in parts)))
