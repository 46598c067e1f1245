"""Base classes of the methods that classify by the most similar prototype."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ittd.core.state import Saves
from ittd.core.types import Array, Context, KnownClasses, Observation, Prediction, State, require_fractions
from ittd.methods.base import Method
from ittd.methods.parts.network import Network, Projection
from ittd.vectors import class_sums, normalize, stack_features

BLOCK_SIZE = 2048  # samples compared with all classes at a time
MIN_STABLE_CLASS_SIZE = 5  # one conflicting label removes an unnamed class with fewer samples than this


class PrototypeMethod(Method):
    """One vector per class in the space of `embed`; the known ones are the calibration's `prototypes`."""

    saves: ClassVar[Saves] = ("prototypes", "sizes")
    temperature: ClassVar[float] = 0.05  # turns similarities into logits for the query strategies

    def start(self, context: Context) -> None:
        super().start(context)
        self.prototypes: Array = context.calibration["prototypes"].copy()
        self.sizes = [0] * len(self.prototypes)

    def step(self, x: Observation) -> Prediction:
        return self.assign_sample(self.embed([x])[0])

    def logits(self, batch: Sequence[Observation]) -> Array:
        return self.compute_prototype_logits(self.embed(batch))

    def confidence(self, logits: Array) -> Array:
        return logits * self.temperature

    @abstractmethod
    def is_novel(self, score: float) -> bool:
        """Return whether a sample with this best score belongs to none of the classes."""

    def compute_prototype_logits(self, embedded: Array) -> Array:
        """Return the logits of one embedded sample or of a batch."""
        return embedded @ self.prototypes.T / self.temperature

    def match_prototype(self, embedded: Array) -> Prediction:
        """Predict the class of the most similar prototype."""
        return self.decide(self.compute_prototype_logits(embedded))

    def assign_sample(self, embedded: Array) -> Prediction:
        """Apply equation 12 of the DAA appendix. If it opens a class, the score is the best earlier similarity."""
        prediction = self.match_prototype(embedded)
        if self.is_novel(prediction.score) and self.has_room:
            return prediction._replace(class_id=self.open_class(embedded))
        self.update_prototype(embedded, prediction.class_id)
        return prediction

    def open_class(self, embedded: Array) -> int:
        self.prototypes = np.vstack([self.prototypes, embedded])
        self.sizes.append(1)
        return self.issue_id()

    def update_prototype(self, embedded: Array, class_id: int) -> None:
        """Count a new member of a discovered class."""
        if class_id >= self._num_known:
            self.sizes[self.row_of(class_id)] += 1

    def store_sample(self, x: Observation, class_id: int) -> None:
        """Store a labelled sample, if the method has a memory."""

    def retire_id(self, class_id: int, successor: int | None = None) -> None:
        row = self.row_of(class_id)
        self.prototypes = np.delete(self.prototypes, row, 0)
        del self.sizes[row]
        super().retire_id(class_id, successor)

    def add_class(self, x: Observation, text: Array | None) -> int | None:
        """Return the sample's unnamed class, or open one; at the cap it replaces the smallest unnamed class."""
        embedded = self.embed([x])[0]
        class_id = self.match_prototype(embedded).class_id
        if not self.is_unnamed(class_id):
            if not self._free_class_slot():
                return None
            class_id = self.open_class(embedded)
        self.store_sample(x, class_id)
        return class_id

    def learn(self, x: Observation, class_id: int) -> None:
        """Add the sample to `class_id`, and remove a small unnamed class that was wrongly predicted for it."""
        embedded = self.embed([x])[0]
        nearest = self.match_prototype(embedded).class_id
        if (
            nearest != class_id
            and self.is_unnamed(nearest)
            and self.sizes[self.row_of(nearest)] < MIN_STABLE_CLASS_SIZE
        ):
            self.retire_id(nearest, successor=class_id)
        self.update_prototype(embedded, class_id)
        self.store_sample(x, class_id)

    def _free_class_slot(self) -> bool:
        if not self.has_room and (unnamed := list(filter(self.is_unnamed, self.class_ids.tolist()))):
            self.retire_id(min(unnamed, key=lambda class_id: self.sizes[self.row_of(class_id)]))
        return self.has_room


@dataclass
class ProjectedPrototypes(PrototypeMethod):
    """Class means of unit features under the default `Projection`, so all subclasses can share a checkpoint.

    Args:
        momentum: How far a discovered prototype moves toward each new member.
        projection: Use the projection trained in `fit` instead of the encoder's raw features.
    """

    saves: ClassVar[Saves] = ()
    calibration_settings: ClassVar[tuple[str, ...]] = ("projection",)
    momentum: float = 0.1
    projection: bool = True

    def __post_init__(self) -> None:
        require_fractions(self, "momentum")

    def attach(self, network: Network) -> None:
        assert isinstance(network, Projection)
        # Copies, since a tensor's memory moves when it is sent to a spawned worker.
        self._centre = network.centre.numpy(force=True).copy()
        self._weight = network.weight.numpy(force=True).copy()

    def project_features(self, features: Array) -> Array:
        """Return the unit features r of one sample or of a batch."""
        unit = normalize(features)
        return normalize((unit - self._centre) @ self._weight.T) if self.projection else unit

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        return self.calibrate_prototypes(self.project_features(known.samples()[0]), known)

    def calibrate_prototypes(self, embedded: Array, known: KnownClasses) -> State:
        """Return the part of the calibration that depends on the embedded training samples."""
        return {"prototypes": normalize(class_sums(embedded, known.samples()[1], len(known)))}

    def embed(self, batch: Sequence[Observation]) -> Array:
        return self.project_features(stack_features(batch))

    def update_prototype(self, embedded: Array, class_id: int) -> None:
        """Move a discovered prototype toward a member. Known prototypes never move."""
        super().update_prototype(embedded, class_id)
        if class_id >= self._num_known:
            row = self.row_of(class_id)
            self.prototypes[row] = normalize((1 - self.momentum) * self.prototypes[row] + self.momentum * embedded)


def compute_held_out_similarities(embedded: Array, known: KnownClasses) -> Array:
    """Return each held-out sample's highest similarity to prototypes that are computed without those samples."""
    is_fitted, held_out = known.get_calibration_split()
    prototypes = normalize(class_sums(embedded[is_fitted], known.samples()[1][is_fitted], len(known)))
    labels, rows, best = known.samples()[1], np.flatnonzero(held_out), []
    for block in np.split(rows, range(BLOCK_SIZE, len(rows), BLOCK_SIZE)):
        similarities = embedded[block] @ prototypes.T
        if len(labels) == len(known):
            # With one sample per class, each sample equals its prototype, so the nearest other class is used.
            similarities[np.arange(len(block)), labels[block]] = -1
        best.append(similarities.max(1))
    return np.concatenate(best)
