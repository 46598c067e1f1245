"""The closed-set classifier of the active learning baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ittd.core.storage import compute_digest
from ittd.core.types import Array, Context, KnownClasses, Observation, Prediction, State
from ittd.encoders import Encoder
from ittd.methods.base import Method
from ittd.vectors import class_sums, fit_logistic_probe, normalize, stack_features

TEMPERATURE = 0.05


@dataclass
class Closed(Method):
    """The nearest class centre after whitening by the pooled within-class covariance. Only a label adds a class.

    Args:
        logistic: At the end of a `test` stream, fit a class-balanced logistic regression to all labelled
            samples, and predict with that from then on.
    """

    name = "closed"
    saves = ("sums", "answers", "probe")
    logistic: bool = False

    def build_network(self, dim: int, num_known: int, encoder: Encoder | None) -> None:
        return None

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        from sklearn.covariance import ledoit_wolf

        features, labels = known.samples()
        unit_features = normalize(features)
        means = class_sums(unit_features, labels, len(known)) / np.bincount(labels)[:, None]
        variances, axes = np.linalg.eigh(ledoit_wolf(unit_features - means[labels])[0])
        # The mean variance is added as a ridge. The lower bound handles one sample per class, where all are 0.
        scales = np.sqrt(np.maximum(variances + variances.mean(), 1e-12))
        return {"origin": unit_features.mean(0), "whitener": (axes / scales).astype(np.float32)}

    def start(self, context: Context) -> None:
        super().start(context)
        self._origin, self._whitener = context.calibration["origin"], context.calibration["whitener"]
        features, self._labels = context.known.samples()
        self._training = self._whiten_features(features)
        self.sums = class_sums(self._training, self._labels, len(context.known))
        self.answers: dict[str, tuple[int, Array]] = {}  # class and whitened features, by the sample's digest
        self.probe: tuple[Array, Array] | None = None

    def embed(self, batch: Sequence[Observation]) -> Array:
        return self._whiten_features(stack_features(batch))

    def step(self, x: Observation) -> Prediction:
        return self.decide(self.logits([x])[0])

    def logits(self, batch: Sequence[Observation]) -> Array:
        embedded = self.embed(batch)
        if self.probe is None:
            return embedded @ self.sums.T / (TEMPERATURE * np.maximum(np.linalg.norm(self.sums, axis=1), 1e-12))
        return embedded @ self.probe[0].T + self.probe[1]

    def add_class(self, x: Observation, text: Array | None) -> int | None:
        if not self.has_room:
            return None
        self.sums = np.pad(self.sums, ((0, 1), (0, 0)))
        self.learn(x, class_id := self.issue_id())
        return class_id

    def learn(self, x: Observation, class_id: int) -> None:
        self._remove_label(x)
        embedded = self.embed([x])[0]
        self.answers[compute_digest(x.features)] = class_id, embedded
        self.sums[class_id] += embedded

    def _remove_label(self, x: Observation) -> None:
        self.probe = None
        if answer := self.answers.pop(compute_digest(x.features), None):
            self.sums[answer[0]] -= answer[1]

    def finish(self) -> None:
        if not self.logistic or len(self.class_ids) < 2:
            return
        features = np.vstack([self._training, *(embedded for _, embedded in self.answers.values())])
        labels = np.array([*self._labels, *(class_id for class_id, _ in self.answers.values())])
        regression = fit_logistic_probe(features, labels)
        self.probe = np.zeros_like(self.sums), np.full(len(self.sums), -np.inf, np.float32)
        self.probe[1][regression.classes_] = 0
        rows = regression.classes_[-len(regression.coef_) :]  # of two classes, only the second has weights
        self.probe[0][rows], self.probe[1][rows] = regression.coef_, regression.intercept_

    def _whiten_features(self, features: Array) -> Array:
        return normalize((normalize(features) - self._origin) @ self._whitener)
