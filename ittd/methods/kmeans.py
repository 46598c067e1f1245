"""The offline reference: semi-supervised k-means over the whole stream."""

from dataclasses import dataclass

import numpy as np

from ittd.core.types import Array, Context, KnownClasses, Observation, Prediction, State, require_positive
from ittd.methods.no_discovery import NoDiscovery
from ittd.methods.parts.prototypes import compute_held_out_similarities
from ittd.methods.parts.reservoir import Reservoirs
from ittd.vectors import class_sums, normalize

UNLABELLED = -1
SEEDING_TRIALS = 8  # candidates for each new centre, as in greedy k-means++
MIN_KNOWN_FRACTION = 0.1  # bounds the estimate at nine new classes per known one


@dataclass
class KMeans(NoDiscovery):
    """Discovers nothing during the stream and clusters it afterwards, so only the post figures show new classes.

    Training samples stay in their classes' clusters, as in generalised category discovery; the distance is
    the cosine. The number of new clusters is the cap. Without a cap, it is estimated from the fraction of the
    stream that is similar to known classes, on the assumption that all classes are equally frequent.

    Args:
        iterations: The maximum number of Lloyd iterations.
        max_samples: A longer stream is represented by a uniform sample of this size.
    """

    name = "kmeans"
    saves = ("samples",)
    iterations: int = 50
    max_samples: int = 50_000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "iterations", "max_samples")

    def calibrate_prototypes(self, embedded: Array, known: KnownClasses) -> State:
        return super().calibrate_prototypes(embedded, known) | {
            "sums": class_sums(embedded, known.samples()[1], len(known)),
            "median_similarity": float(np.median(compute_held_out_similarities(embedded, known))),
        }

    def start(self, context: Context) -> None:
        super().start(context)
        self._known_sums: Array = context.calibration["sums"]
        self._median_similarity: float = context.calibration["median_similarity"]
        self.samples: Reservoirs[Array] = Reservoirs(self.max_samples)

    def step(self, x: Observation) -> Prediction:
        embedded = self.project_features(x.features)
        self.samples.add_item(UNLABELLED, embedded, self.rng)
        return self.assign_sample(embedded)

    def finish(self) -> None:
        samples = np.array(self.samples.remove_class(UNLABELLED))
        if not len(samples):
            return
        new_class_count = (
            self._estimate_new_classes(samples) if self._max_new_classes is None else self._max_new_classes
        )
        existing_count = len(self.prototypes)
        centres = np.vstack(
            [self.prototypes, *self._initialize_centres(samples, new_class_count - self.num_discovered)]
        )
        anchors = np.zeros_like(centres)
        anchors[:existing_count] = self.prototypes  # a class that a human named counts as one labelled sample
        anchors[: self._num_known] = self._known_sums
        clusters = np.full(len(samples), UNLABELLED)
        for _ in range(self.iterations):
            previous, clusters = clusters, (samples @ centres.T).argmax(1)
            if np.array_equal(previous, clusters):
                break
            centres = normalize(anchors + class_sums(samples, clusters, len(centres)))
        self.prototypes = centres[:existing_count]
        for cluster in np.unique(clusters[clusters >= existing_count]):
            self.open_class(centres[cluster])

    def _estimate_new_classes(self, samples: Array) -> int:
        # Half of the known samples reach their median similarity, and hardly any new one does.
        similarities = (samples @ self.prototypes[: self._num_known].T).max(1)
        known_fraction = np.clip(2 * np.mean(similarities >= self._median_similarity), MIN_KNOWN_FRACTION, 1)
        return round(self._num_known * (1 / known_fraction - 1))

    def _initialize_centres(self, samples: Array, count: int) -> list[Array]:
        """Return at most `count` further centres by greedy k-means++, given the existing prototypes."""
        distances = np.maximum(1 - (samples @ self.prototypes.T).max(1), 0).astype(np.float64)
        seeds: list[Array] = []
        while len(seeds) < min(count, len(samples)) and distances.any():
            trials = self.rng.choice(samples, SEEDING_TRIALS, p=distances / distances.sum())
            remaining = np.clip(1 - trials @ samples.T, 0, distances)
            best = remaining.sum(1).argmin()
            seeds.append(trials[best])
            distances = remaining[best]
        return seeds
