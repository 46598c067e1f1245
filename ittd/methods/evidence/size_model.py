"""A log-normal model of the class sizes in the memory."""

from typing import NamedTuple

import numpy as np

from ittd.core.types import Array

SIZE_DIFFERENCE_Z = 2.5  # standard errors by which the new classes' mean must differ to get a separate distribution
MAD_TO_STD = 1.48  # for a normal distribution


class SizeModel(NamedTuple):
    """Moments of log(1 + size)."""

    means: Array  # per component
    variances: Array  # per component, including the Poisson variance of the count
    new_mean: float  # of the discovered classes
    new_variance: float


def fit_size_model(counts: Array, num_known: int) -> SizeModel:
    """Fit the model to the components' member `counts`. Each estimate includes two pseudo-classes.

    Large components have more weight; otherwise small false classes would raise the evidence for further ones.
    """
    log_sizes, weights, new_counts = np.log1p(counts), np.sqrt(counts), counts[num_known:]
    median = np.quantile(log_sizes, 1 / 2, weights=weights, method="inverted_cdf")
    deviation = MAD_TO_STD * np.quantile(np.abs(log_sizes - median), 1 / 2, weights=weights, method="inverted_cdf")
    effective_count = weights.sum() ** 2 / (weights @ weights)
    variance = (effective_count * deviation**2 + 1) / (effective_count + 2) + np.exp(-median)
    new_weights = np.append(len(new_counts) * new_counts / max(new_counts.sum(), 1), 2)
    new_mean = np.average(np.append(np.log1p(new_counts), median), weights=new_weights)
    new_variance = np.average(np.append((np.log1p(new_counts) - new_mean) ** 2, 1 / 2), weights=new_weights)
    differs = len(new_counts) * (new_mean - median) ** 2 > SIZE_DIFFERENCE_Z**2 * new_variance
    is_separate = differs & (np.arange(len(counts)) >= num_known)
    variances = np.where(is_separate, new_variance + np.exp(-new_mean), variance)
    return SizeModel(np.where(is_separate, new_mean, median), variances, new_mean, new_variance)
