"""Queries a sample when it and its neighbours probably belong to an unnamed class."""

from dataclasses import dataclass

import numpy as np

from ittd.core.state import Stateful
from ittd.core.types import Array, Context, InputError, Observation, Prediction, require_fractions, require_positive
from ittd.queries.base import BudgetState, QueryStrategy, Verdict
from ittd.queries.vocabulary import Vocabulary
from ittd.vectors import compute_principal_axes, normalize

KEY_DIM = 128  # of the space in which neighbours are found
MIN_SAMPLES_FOR_AXES = 512  # fewer samples do not determine that many axes
SMOOTHING_NEIGHBOR_COUNT = 4  # the neighbours that are averaged with a sample
CENTERING_WEIGHT = 0.7  # the fraction of the mean feature that is subtracted, since it biases the names
CLASS_PRIOR_COUNT = 3  # added to a class's count, so that chance differences between rare classes vanish
REPEAT_SHARPNESS = 15  # how fast the penalty falls with cosine distance from an earlier query
MAX_STORED_QUERIES = 256
MIN_RANKED_SAMPLES = 16  # before any score is ranked
RANKING_INTERVAL = 100

# The recency test, which `burst_weight` weights: the probability that each neighbour, nearest first, has the sample's
# class, and the ages at which that class may have first appeared, as fractions of the memory.
SAME_CLASS_PROBABILITIES = 0.9 * 0.85 ** np.arange(16)
ARRIVAL_AGES = np.array([0.05, 0.1, 0.15, 0.22, 0.33, 0.5, 0.7])[:, None]


def compute_recency_evidence(ages: Array) -> float:
    """Return the log Bayes factor of a class that appeared recently against one that was always present.

    Args:
        ages: The neighbours' ages, nearest first, as fractions of the memory. They are uniformly distributed
            for a class that was always present.
    """
    same_class = SAME_CLASS_PROBABILITIES[: len(ages)]
    ratios = (1 - same_class + same_class * ((ages <= ARRIVAL_AGES) / ARRIVAL_AGES)).prod(1)
    return float(np.log(ratios.sum() / len(ratios)))


class NeighbourMemory(Stateful):
    """The latest features, searched through short whitened keys.

    Args:
        capacity: The number of samples kept.
        basis: Columns that span the keys. By default, the principal axes of the samples.
    """

    saves = ("count", "features", "centre", "axes", "keys")

    def __init__(self, capacity: int, basis: Array | None) -> None:
        self._capacity = capacity
        self._basis = basis
        self.count = 0
        unallocated: Array = np.zeros(0, np.float32)
        self.features = self.centre = self.axes = self.keys = unallocated

    def __len__(self) -> int:
        return min(self.count, self._capacity)

    def allocate_arrays(self, dim: int) -> None:
        """Allocate the arrays. `dim` is unknown until the first sample arrives."""
        self.features = np.zeros((self._capacity, dim), np.float32)
        self.centre = np.zeros(dim, np.float32)
        self.axes = np.eye(dim, dtype=np.float32) if self._basis is None else self._basis
        self.keys = np.zeros((self._capacity, self.axes.shape[1]), np.float32)

    def compute_keys(self, features: Array) -> Array:
        """Return the keys of `features`. The projection changes as samples are added."""
        return normalize((features - self.centre) @ self.axes)

    def find_neighbours(self, key: Array, count: int) -> tuple[Array, Array]:
        """Return the slots and similarities of up to `count` samples, nearest first."""
        distances = self.keys[: len(self)] @ -key
        slots = distances.argpartition(count)[:count] if count < len(self) else np.arange(len(self))
        slots = slots[distances[slots].argsort()]
        return slots, -distances[slots]

    def get_latest_keys(self, count: int) -> Array:
        """Return the keys of the latest samples, oldest first."""
        return self.keys[np.arange(self.count - count, self.count) % self._capacity]

    def get_ages(self, slots: Array) -> Array:
        """Return the ages of the samples in `slots`, as fractions of the memory."""
        return ((self.count - 1 - slots) % self._capacity + 1) / max(len(self), 1)

    def add_sample(self, feature: Array, key: Array) -> bool:
        """Store a sample, replacing the oldest. Return whether all keys were recomputed."""
        slot = self.count % self._capacity
        self.features[slot], self.keys[slot] = feature, key
        self.count += 1
        has_doubled = self.count < self._capacity and self.count.bit_count() == 1
        if has_doubled or self.count % self._capacity == 0:
            self._fit_keys()
            return True
        return False

    def _fit_keys(self) -> None:
        features = self.features[: len(self)]
        self.centre = features.sum(0) / (len(self) + 1)
        if len(self) >= MIN_SAMPLES_FOR_AXES:
            basis = compute_principal_axes(features, KEY_DIM).T if self._basis is None else self._basis
            coordinates = (features - self.centre) @ basis
            variances, rotation = np.linalg.eigh(coordinates.T @ coordinates)
            self.axes = basis @ rotation / np.sqrt(variances + variances.mean() + 1e-6)
        self.keys = self.compute_keys(self.features)


@dataclass
class EvidenceQuery(QueryStrategy):
    """Spends the budget on the samples with the most evidence of a class that has no name yet.

    The score is a weighted sum. Misfit, density, burst and crowding are standardised over the recent
    samples, so the weights hold for any encoder and method. A weight of 0 switches its term off.

    Args:
        vocabulary: Compare the class names with a general list of nouns, if there is a text tower.
        misfit_weight: For a sample that no class name fits, or that a general noun fits better.
        density_weight: For a sample with close neighbours. Used only without the vocabulary.
        burst_weight: For a sample whose neighbours all arrived recently.
        crowding_weight: For a sample whose best name is also the best name of unusually many others.
        discovery_weight: For a sample of an unnamed discovered class that has not been queried.
        repeat_weight: Against a sample, for each earlier query near it, answered or not.
        smoothing: The neighbours' weight, from 0 to 1, in the feature that names are compared with.
        eagerness: 1 spreads the queries evenly over the period; more spends them earlier.
        memory: The number of recent samples among which neighbours are found.
        window: The number of recent samples against which a score is ranked.
    """

    name = "evidence"
    saves = (
        "samples",
        "named_ids",
        "text",
        "recent",
        ("asked", "queries"),
        ("crowds", "name_counts"),
        "term_means",
        "term_scales",
        "ranked_scores",
    )
    vocabulary: bool = True
    misfit_weight: float = 1.0
    density_weight: float = 0.5
    burst_weight: float = 1.0
    crowding_weight: float = 0.4
    discovery_weight: float = 1.5
    repeat_weight: float = 2.5
    smoothing: float = 0.4
    eagerness: float = 1.5
    memory: int = 4000
    window: int = 1000

    def __post_init__(self) -> None:
        weights = [setting for setting in self.get_settings() if setting.endswith("_weight")]
        require_positive(self, *weights, allow_zero=True)
        require_positive(self, "eagerness")
        require_fractions(self, "smoothing")
        if not MIN_RANKED_SAMPLES <= self.window <= self.memory:
            raise InputError(
                f"`window` must lie between {MIN_RANKED_SAMPLES} and `memory` ({self.memory}), but it is {self.window}."
            )

    def start(self, context: Context) -> None:
        super().start(context)
        text, encoder = context.known.text, context.text_encoder
        self._num_known = len(context.known)
        self._nouns = Vocabulary(encoder) if self.vocabulary and encoder and text is not None else None
        density_weight = 0 if self._nouns else self.density_weight
        self._weights = np.array([self.misfit_weight, density_weight, self.burst_weight, self.crowding_weight])
        basis = self._nouns.compute_semantic_axes(text, KEY_DIM) if self._nouns and text is not None else None
        self.samples = NeighbourMemory(self.memory, basis)
        self.named_ids: Array = np.arange(self._num_known)
        self.text: Array | None = None if text is None else text.astype(np.float32)
        self.recent: dict[str, Array] = {}  # a ring buffer of `window` rows for each measurement
        self.queries: dict[str, Array] = {}  # the latest queries and labelled samples, oldest first
        self.name_counts: Array = np.zeros(self._num_known)  # for each name, the recent samples that it fits best
        self.term_means: Array = np.zeros(len(self._weights))
        self.term_scales: Array = np.zeros(len(self._weights))
        self.ranked_scores: Array = np.empty(0)  # of the recent samples, highest first

    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        feature = self._prepare_feature(x)
        key = self.samples.compute_keys(feature)
        row = self.samples.count % self.window
        for measurement, value in self._measure_sample(feature, key, prediction).items():
            self.recent[measurement][row] = value
        score = float(self._compute_scores(row, key))
        ask = allowance.queries_left > 0 and score > self._compute_threshold(allowance)
        if ask:
            self._record_query(feature, prediction.class_id)
        keys_changed = self.samples.add_sample(feature, key)
        if keys_changed:
            self.queries["key"] = self.samples.compute_keys(self.queries["feature"])
        if self.samples.count >= MIN_RANKED_SAMPLES and (keys_changed or self.samples.count % RANKING_INTERVAL == 0):
            self._rank_recent_scores()
        return Verdict(ask, score)

    def add_class(self, class_id: int, text: Array | None) -> None:
        if class_id not in self.named_ids:
            self.named_ids = np.append(self.named_ids, class_id)
            self.name_counts = np.append(self.name_counts, 0)
            if self.text is not None:
                self.text = np.vstack([self.text, np.zeros_like(self.text[0])])
        if self.text is not None and text is not None:
            self.text[self.named_ids == class_id] = text
            if self.recent:
                # Otherwise the class's earlier samples would keep the threshold high for a whole window.
                name_similarities = self.recent["group"] @ self.text.T
                self.recent["fit"][:], self.recent["name"][:] = name_similarities.max(1), name_similarities.argmax(1)

    def remove_class(self, class_id: int) -> None:
        is_removed = self.named_ids == class_id  # its row stays, since recent samples refer to rows
        self.named_ids = np.where(is_removed, -1, self.named_ids)
        if self.text is not None:
            self.text[is_removed] = 0

    def learn(self, x: Observation, class_id: int) -> None:
        feature = self._prepare_feature(x)
        if not (self.queries["feature"] == feature).all(1).any():  # labelled without a query
            self._record_query(feature, class_id)

    def notes(self) -> list[str]:
        return [f"Queries used a general vocabulary: {self._nouns.describe_source()}."] if self._nouns else []

    def _prepare_feature(self, x: Observation) -> Array:
        feature = normalize(x.features.astype(np.float32, copy=False))
        if not self.recent:
            self._allocate_arrays(len(feature))
        return feature

    def _allocate_arrays(self, dim: int) -> None:
        self.samples.allocate_arrays(dim)
        self.recent = {
            **{name: np.zeros(self.window) for name in ("fit", "noun_fit", "density", "reach", "burst")},
            **{name: np.zeros(self.window, int) for name in ("name", "predicted")},
            "group": np.zeros((self.window, dim), np.float32),
        }
        no_features = np.zeros((0, dim), np.float32)
        self.queries = {
            "feature": no_features,
            "key": self.samples.compute_keys(no_features),
            "predicted": np.zeros(0, int),
        }

    def _measure_sample(self, feature: Array, key: Array, prediction: Prediction) -> dict[str, float | Array]:
        """Return the inputs of a sample's score, which depend on that sample and earlier ones. The keys are stored."""
        slots, similarities = self.samples.find_neighbours(key, len(SAME_CLASS_PROBABILITIES))
        closest = similarities[:SMOOTHING_NEIGHBOR_COUNT] if len(slots) else np.zeros(1)
        neighbours = self.samples.features[slots[:SMOOTHING_NEIGHBOR_COUNT]].sum(0) / len(closest)
        smoothed = feature + self.smoothing * (neighbours - feature) - CENTERING_WEIGHT * self.samples.centre
        name_similarities = self._get_named_logits(prediction) if self.text is None else self.text @ smoothed
        name = name_similarities.argmax()
        return {
            "group": smoothed,
            "name": name,  # the row in `named_ids` of the name that fits best
            "fit": name_similarities[name],
            "noun_fit": self._nouns.compute_best_similarity(smoothed) if self._nouns else 0.0,
            "density": closest.sum() / len(closest),
            "reach": closest[-1],
            "burst": compute_recency_evidence(self.samples.get_ages(slots)),
            "predicted": prediction.class_id,
        }

    def _get_named_logits(self, prediction: Prediction) -> Array:
        """Return the method's logits for `named_ids`. It may have removed a class whose name was withdrawn."""
        rows = np.minimum(prediction.class_ids.searchsorted(self.named_ids), len(prediction.class_ids) - 1)
        return np.where(prediction.class_ids[rows] == self.named_ids, prediction.logits[rows], -np.inf)

    def _compute_terms(self, rows: int | slice) -> Array:
        """Return the misfit, density, burst and crowding of recent samples, along the last axis."""
        recent = self.recent
        misfit = recent["noun_fit"][rows] - recent["fit"][rows]
        crowding = np.log(self.name_counts[recent["name"][rows]] + CLASS_PRIOR_COUNT)
        return np.array([misfit, recent["density"][rows], recent["burst"][rows], crowding]).T

    def _compute_scores(self, rows: int | slice, keys: Array) -> Array:
        """Return the scores of recent samples, given the names and queries so far."""
        terms = (self._compute_terms(rows) - self.term_means) * self.term_scales
        # A class that was named during the stream gets no positive recency term.
        burst = terms[..., 2]
        burst *= (burst < 0) | (self.recent["name"][rows] < self._num_known)
        excluded_ids = np.concatenate([self.named_ids, self.queries["predicted"]])
        is_unasked_discovery = (self.recent["predicted"][rows, None] != excluded_ids).all(-1)
        # An earlier query has the full penalty if it is as near as the sample's smoothing neighbours. Penalties are
        # summed, so that repeated unanswered queries eventually outweigh any evidence.
        similarity_gaps = np.minimum(keys @ self.queries["key"].T - self.recent["reach"][rows, None], 0)
        repeats = np.exp(REPEAT_SHARPNESS * similarity_gaps).sum(-1)
        evidence = terms @ self._weights + self.discovery_weight * is_unasked_discovery
        return evidence - self.repeat_weight * repeats

    def _rank_recent_scores(self) -> None:
        """Recompute the window's scores with the current names and queries, as the reference for new samples."""
        rows = slice(min(self.samples.count, self.window))
        self.name_counts = np.bincount(self.recent["name"][rows], minlength=len(self.named_ids))
        terms = self._compute_terms(rows)
        self.term_means, self.term_scales = terms.mean(0), 1 / (terms.std(0) + 1e-6)
        keys = np.roll(self.samples.get_latest_keys(len(terms)), self.samples.count, axis=0)  # ring buffer order
        self.ranked_scores = -np.sort(-self._compute_scores(rows, keys))

    def _compute_threshold(self, allowance: BudgetState) -> float:
        """Return the quantile of the recent scores that corresponds to the remaining budget per sample."""
        query_fraction = self.eagerness * allowance.queries_left / allowance.samples_left
        if query_fraction >= 1:
            return -np.inf
        if not len(self.ranked_scores):
            return np.inf
        return float(self.ranked_scores[int(query_fraction * len(self.ranked_scores))])

    def _record_query(self, feature: Array, class_id: int) -> None:
        query = {"feature": feature, "key": self.samples.compute_keys(feature), "predicted": np.array(class_id)}
        self.queries = {
            name: np.concatenate([self.queries[name][1 - MAX_STORED_QUERIES :], value[None]])
            for name, value in query.items()
        }
