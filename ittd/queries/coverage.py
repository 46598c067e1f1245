"""Published query strategies that select, among the stored samples, a few that cover the rest."""

import heapq
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ittd.core.state import Saves
from ittd.core.storage import compute_digest
from ittd.core.types import Array, Context, Observation, Prediction, Question, require_positive
from ittd.queries.base import BudgetState, QueryStrategy, Verdict
from ittd.vectors import class_sums, fit_logistic_probe, normalize

KERNEL_SHARPNESS = 2  # on unit vectors, a Gaussian kernel with a length scale of 1
BLOCK_SIZE = 1024


class QueryPool(NamedTuple):
    """Unit features in the method's space."""

    samples: Array  # of the stream
    labelled: Array  # training samples, then answers
    labels: Array
    is_eligible: Array  # for each of `samples`, whether it may be asked about


@dataclass
class PoolQuery(QueryStrategy):
    """Asks nothing while the stream runs, and answers `questions` from the samples that it remembers.

    Args:
        memory: How many of the latest samples are remembered. Herding takes 4 bytes for each pair of them.
    """

    saves: ClassVar[Saves] = ("recent", "seen", "answers")
    reason: ClassVar[str]
    memory: int = 10_000

    def __post_init__(self) -> None:
        require_positive(self, "memory")

    def start(self, context: Context) -> None:
        super().start(context)
        self._training, self._labels = context.known.samples()
        self.recent: list[Array] = []
        self.seen = 0
        self.answers: dict[str, tuple[int, Array]] = {}  # class and features, by the sample's digest

    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        self.recent.append(x.features.copy())
        del self.recent[: -self.memory]
        self.seen += 1
        return Verdict(False, np.nan)

    def learn(self, x: Observation, class_id: int) -> None:
        self.answers[compute_digest(x.features)] = class_id, x.features.copy()

    def questions(self, method: Any, count: int, skipped: Collection[int]) -> list[Question]:
        def embed_rows(rows: Iterable[Array]) -> Array:
            return normalize(method.embed([Observation(row) for row in rows]))

        first_position = self.seen - len(self.recent)
        is_eligible = np.array(
            [
                first_position + row not in skipped and compute_digest(x) not in self.answers
                for row, x in enumerate(self.recent)
            ]
        )
        if not is_eligible.any() or count < 1:
            return []
        labelled = embed_rows([*self._training, *(features for _, features in self.answers.values())])
        labels = np.array([*self._labels, *(class_id for class_id, _ in self.answers.values())])
        ranked = self.rank_samples(QueryPool(embed_rows(self.recent), labelled, labels, is_eligible), count)
        return [Question(first_position + int(row), self.reason) for row in islice(ranked, count)]

    @abstractmethod
    def rank_samples(self, pool: QueryPool, count: int) -> Iterable[int]:
        """Return distinct eligible rows, best first. Only the first `count` are read."""


@dataclass
class Uniform(PoolQuery):
    """Any of the remembered samples."""

    name = "uniform"
    saves = ()
    reason = "Drawn at random."

    def rank_samples(self, pool: QueryPool, count: int) -> Iterable[int]:
        # A separate generator, so that this call does not advance `self.rng`.
        rng = np.random.default_rng([self.rng.bit_generator.state["state"]["state"], self.seen])
        return (row for row in rng.permutation(len(pool.samples)) if pool.is_eligible[row])


@dataclass
class Farthest(PoolQuery):
    """The samples that are least like their nearest class centre."""

    name = "farthest"
    saves = ()
    reason = "It fits no class."

    def rank_samples(self, pool: QueryPool, count: int) -> Iterable[int]:
        classes, rows = np.unique(pool.labels, return_inverse=True)
        similarities = (pool.samples @ normalize(class_sums(pool.labelled, rows, len(classes))).T).max(1)
        return (row for row in similarities.argsort(kind="stable") if pool.is_eligible[row])


@dataclass
class Medoids(PoolQuery):
    """After TypiClust (Hacohen et al., 2022): the central samples of the largest clusters that hold no label."""

    name = "medoids"
    saves = ()
    reason = "It is typical of a large cluster without a label."

    def rank_samples(self, pool: QueryPool, count: int) -> Iterable[int]:
        from sklearn.cluster import KMeans

        # One cluster for each class and each answer, and two for each question.
        expected_count = len(np.unique(pool.labels)) + len(self.answers) + 2 * count
        size = max(min(expected_count, len(pool.samples) // 2), 1)
        with threadpool_limits(1):  # OpenMP sums depend on the thread count
            kmeans = KMeans(size, n_init=1, max_iter=20, random_state=0).fit(pool.samples)
        members, labels = (
            np.bincount(rows, minlength=size) for rows in (kmeans.labels_, kmeans.predict(pool.labelled))
        )
        candidates = np.flatnonzero(pool.is_eligible)
        medoids = candidates[(pool.samples[candidates] @ kmeans.cluster_centers_.T).argmax(0)]
        return dict.fromkeys(medoids[np.lexsort((-members, labels))].tolist())


@dataclass
class Herding(PoolQuery):
    """After MaxHerding (Bae et al., 2024): each sample in turn that most raises the stream's kernel coverage."""

    name = "herding"
    saves = ()
    reason = "It is near many samples that are far from any label."

    def rank_samples(self, pool: QueryPool, count: int) -> Iterator[int]:
        blocks = np.split(pool.samples, range(BLOCK_SIZE, len(pool.samples), BLOCK_SIZE))
        coverage = _compute_kernel(np.concatenate([(block @ pool.labelled.T).max(1) for block in blocks]))
        kernel, weights = _compute_kernel(pool.samples @ pool.samples.T), self.compute_weights(pool)

        def compute_priority(row: int) -> tuple[float, int]:
            return -float((np.maximum(kernel[row] - coverage, 0) * weights).sum()), row

        # Gains only shrink, so a sample whose updated gain beats all stale ones is the best.
        queue = sorted(map(compute_priority, np.flatnonzero(pool.is_eligible).tolist()))
        while queue:
            updated = compute_priority(heapq.heappop(queue)[1])
            if queue and queue[0] < updated:
                heapq.heappush(queue, updated)
            else:
                np.maximum(coverage, kernel[updated[1]], out=coverage)
                yield updated[1]

    def compute_weights(self, pool: QueryPool) -> Array:
        """Return the value of covering each sample."""
        return np.ones(len(pool.samples), np.float32)


@dataclass
class UHerding(Herding):
    """After UHerding (Bae et al., 2025): herding in which each sample weighs 1 minus a logistic classifier's margin."""

    name = "uherding"
    saves = ()
    reason = "It is near many uncertain samples that are far from any label."

    def compute_weights(self, pool: QueryPool) -> Array:
        if len(np.unique(pool.labels)) < 2:
            return super().compute_weights(pool)
        probabilities = fit_logistic_probe(pool.labelled, pool.labels).predict_proba(pool.samples)
        second, best = np.sort(probabilities)[:, -2:].T
        return (1 - (best - second)).astype(np.float32)


def _compute_kernel(cosines: Array) -> Array:
    """Overwrite `cosines` with the kernel, because the matrix is large."""
    cosines -= 1
    cosines *= KERNEL_SHARPNESS
    return np.exp(cosines, out=cosines)
