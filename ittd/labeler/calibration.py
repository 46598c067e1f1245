"""Three logistic models that turn scores into probabilities. docs/labeler.md says how they were fitted."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ittd.core.types import Array


class NoveltyPredictors(NamedTuple):
    """For the probability that a sample is of no named class.

    Attributes:
        support: The regression's score for the sample's best class, relative to that of the class's labels.
        is_in_open_cluster: The sample is in a candidate cluster that no label has resolved.
        log_discovery_rate: The Good-Turing estimate of how often an answer brings a new name.
    """

    support: Array | float
    is_in_open_cluster: Array | float
    log_discovery_rate: float
    intercept: float = 1


class CorrectnessPredictors(NamedTuple):
    """For the probability that the best class is right, given that the sample is of a named class.

    Attributes:
        root_margin: The square root of the difference between the two best scores.
        neighbor_agreement: The share of the sample's neighbours that have the same best class.
        held_out_accuracy: The share of the labels that the regression predicts when each is left out.
    """

    root_margin: Array | float
    neighbor_agreement: Array | float
    held_out_accuracy: float
    intercept: float = 1


class LabelErrorPredictors(NamedTuple):
    """For the probability that a label is wrong, if its class has other labels.

    Attributes:
        own_score: The regression's score for the label's class when the label is left out.
        other_score: The best score of another class.
        centroid_z_score: The sample's cosine to the mean of its class's other labels, standardised over the classes.
    """

    own_score: Array | float
    other_score: Array | float
    centroid_z_score: Array | float
    intercept: float = 1


# The novelty intercept is 0.5 above its fitted value, because a confident wrong name is the costlier error.
NOVELTY_COEFFICIENTS = NoveltyPredictors(-4.36, 2.12, 1.38, 1.56)
CORRECTNESS_COEFFICIENTS = CorrectnessPredictors(2.76, 2.19, 1.89, -3.98)
LABEL_ERROR_COEFFICIENTS = LabelErrorPredictors(-4.67, 3.66, -1.4, -2.21)


def compute_probabilities[Predictors: tuple](predictors: Predictors, coefficients: Predictors) -> Array:
    log_odds = sum(value * coefficient for value, coefficient in zip(predictors, coefficients, strict=True))
    return expit(np.asarray(log_odds, np.float32))
