"""Hashing memory: test-time discovery with a hashed memory behind the prototypes."""

from dataclasses import dataclass

import numpy as np

from ittd.core.types import (
    Array,
    Context,
    InputError,
    KnownClasses,
    Observation,
    Prediction,
    State,
    require_fractions,
    require_positive,
)
from ittd.methods.parts.hash_table import Bucket, HashTable, compute_norm_bin_edges
from ittd.methods.threshold import Threshold
from ittd.vectors import compute_principal_axes, sample_per_class

MAX_DIRECTION_BITS = 10  # the table keeps a mean feature for every code
MAX_CORRECTED_CLASSES = 64  # per self-correction, so the cost stays bounded
MAX_CALIBRATION_SAMPLES = 2000  # training samples that are looked up to calibrate the distances


@dataclass
class HashingMemory(Threshold):
    """Looks up each sample that no prototype accepts in a hash table, and opens a class if the lookup fails.

    Departures from the authors' code: known-class memory holds training samples, not labelled test samples.
    The bins and all three thresholds are calibrated on training data, not fixed for norms of 2 to 5.
    The norm is the encoder's own, while directions and distances are those of the projected unit features.
    Prototypes move after every sample, and the post evaluation uses their cosine.

    Args:
        vote_quantile: The fraction of held-out training samples whose lookup is near enough to be accepted.
        correction_quantile: The same for an item to stay in memory during self-correction.
        memory_size: Items per class; those of known classes are fixed.
        direction_bits: The length of the direction code.
        norm_bins: The number of norm bins. A lookup searches the sample's own and the two beside it.
        neighbours: Other direction codes that a lookup searches.
        voters: The nearest candidates that vote.
        self_correction: Look up one item of each discovered class again, and move or discard it.
        correction_start: Samples before the first self-correction.
        correction_period: Samples between self-corrections.
    """

    name = "hashing_memory"
    saves = ("table", ("seen", "sample_count"))
    calibration_settings = (
        *Threshold.calibration_settings,
        "vote_quantile",
        "correction_quantile",
        "memory_size",
        "direction_bits",
        "norm_bins",
        "neighbours",
        "voters",
    )
    vote_quantile: float = 0.9
    correction_quantile: float = 0.8
    memory_size: int = 20
    direction_bits: int = 6
    norm_bins: int = 16
    neighbours: int = 3
    voters: int = 10
    self_correction: bool = True
    correction_start: int = 500
    correction_period: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fractions(self, "vote_quantile", "correction_quantile")
        require_positive(self, "memory_size", "norm_bins", "voters", "correction_period")
        require_positive(self, "neighbours", "correction_start", allow_zero=True)
        if not 0 <= self.direction_bits <= MAX_DIRECTION_BITS:
            raise InputError(f"`direction_bits` must be 0 to {MAX_DIRECTION_BITS}, but it is {self.direction_bits}.")

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        features, labels = known.samples()
        embedded, norms = self.project_features(features), np.linalg.norm(features, axis=1)
        fitted, held_out = map(np.flatnonzero, known.get_calibration_split())
        stored_rows = fitted[sample_per_class(labels[fitted], self.memory_size, rng)]
        calibration = self.calibrate_prototypes(embedded, known)
        calibration |= {
            "axes": compute_principal_axes(calibration["prototypes"], self.direction_bits),
            "edges": compute_norm_bin_edges(norms, self.norm_bins),
            "memory": (embedded[stored_rows], norms[stored_rows], labels[stored_rows]),
        }
        table, distances = self._build_known_table(calibration, rng), []
        for row in rng.permutation(held_out)[:MAX_CALIBRATION_SAMPLES]:
            bucket = table.compute_bucket(embedded[row], float(norms[row]))
            if vote := table.look_up_class(embedded[row], bucket, rng):
                distances.append(vote.distance)
            table.update_code_mean(embedded[row], bucket)
        radii = np.quantile(distances or [0.0], [self.vote_quantile, self.correction_quantile])
        return calibration | {"radii": radii.tolist()}

    def start(self, context: Context) -> None:
        super().start(context)
        self.table = self._build_known_table(context.calibration, self.rng)
        self._vote_radius, self._correction_radius = context.calibration["radii"]
        self.sample_count = 0

    def step(self, x: Observation) -> Prediction:
        embedded, bucket = self._hash_sample(x)
        prediction = self.match_prototype(embedded)
        class_id: int | None = prediction.class_id
        if self.is_novel(prediction.score):
            class_id = self._look_up_within(embedded, bucket, self._vote_radius)
        if class_id is None:
            prediction = self.assign_sample(embedded)
        else:
            score = self.confidence(prediction.logits)[self.row_of(class_id)]
            prediction = prediction._replace(class_id=class_id, score=float(score))
            self.update_prototype(embedded, class_id)
        self.table.update_code_mean(embedded, bucket)
        self._add_to_memory(embedded, bucket, prediction.class_id)
        self.sample_count += 1
        if (
            self.self_correction
            and self.sample_count >= self.correction_start
            and self.sample_count % self.correction_period == 0
        ):
            self._correct_memory()
        return prediction

    def store_sample(self, x: Observation, class_id: int) -> None:
        self._add_to_memory(*self._hash_sample(x), class_id)

    def retire_id(self, class_id: int, successor: int | None = None) -> None:
        super().retire_id(class_id, successor)
        self.table.remove_class(class_id)

    def _build_known_table(self, calibration: State, rng: np.random.Generator) -> HashTable:
        table = HashTable(calibration["axes"], calibration["edges"], self.memory_size, self.neighbours, self.voters)
        for embedded, norm, label in zip(*calibration["memory"], strict=True):
            table.add_item(embedded, table.compute_bucket(embedded, norm), int(label), rng)
        return table

    def _hash_sample(self, x: Observation) -> tuple[Array, Bucket]:
        embedded = self.project_features(x.features)
        return embedded, self.table.compute_bucket(embedded, float(np.linalg.norm(x.features)))

    def _look_up_within(self, embedded: Array, bucket: Bucket, radius: float) -> int | None:
        vote = self.table.look_up_class(embedded, bucket, self.rng)
        return vote.class_id if vote and vote.distance <= radius else None

    def _add_to_memory(self, embedded: Array, bucket: Bucket, class_id: int | None) -> None:
        if class_id is not None and class_id >= self._num_known:
            self.table.add_item(embedded, bucket, class_id, self.rng)

    def _correct_memory(self) -> None:
        members = self.table.members.items
        eligible = [class_id for class_id in self.class_ids[self._num_known :].tolist() if len(members[class_id]) > 1]
        chosen = self.rng.permutation(eligible)[:MAX_CORRECTED_CLASSES].tolist()
        for embedded, bucket in [self.table.pop_random_item(class_id, self.rng) for class_id in chosen]:
            self._add_to_memory(embedded, bucket, self._look_up_within(embedded, bucket, self._correction_radius))
