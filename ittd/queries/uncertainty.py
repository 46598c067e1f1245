"""The baseline queries of the SegAssist paper (section 7.2)."""

from dataclasses import dataclass

from ittd.core.types import Observation, Prediction
from ittd.queries.base import BudgetState, QueryStrategy, Verdict
from ittd.vectors import compute_entropy, normalize_entropy, softmax


@dataclass
class Random(QueryStrategy):
    """Queries each sample with a probability equal to the budget rate."""

    name = "random"
    saves = ()

    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        draw = self.rng.random()
        return Verdict(draw < allowance.rate, draw)


@dataclass
class MaxSoftmaxProbability(QueryStrategy):
    """Queries a sample whose maximum class probability is low.

    Args:
        threshold: Query when the largest probability is below this.
    """

    name = "msp"
    saves = ()
    threshold: float = 0.2

    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        probability = float(softmax(prediction.logits).max())
        return Verdict(probability < self.threshold, probability)


@dataclass
class Entropy(QueryStrategy):
    """Queries a sample whose class probabilities have a high entropy.

    Args:
        threshold: Query when the entropy in nats, divided by log2 of the class count, is above this.
    """

    name = "entropy"
    saves = ()
    threshold: float = 0.5

    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        score = normalize_entropy(float(compute_entropy(softmax(prediction.logits))), len(prediction.logits))
        return Verdict(score > self.threshold, score)
