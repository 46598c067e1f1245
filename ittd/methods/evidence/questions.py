"""Selects the samples in the memory whose labels are most informative."""

from collections.abc import Collection

import numpy as np
from scipy.special import expit

from ittd.core.types import Array, Question
from ittd.methods.evidence.assignment import ComponentAssignment
from ittd.methods.evidence.cluster_scoring import ClusterScorer
from ittd.methods.evidence.cluster_search import find_outliers, get_component_clusters, propose_clusters
from ittd.methods.evidence.constants import MIN_CLUSTER_SIZE, PRIOR_CLASS_COUNT, SEED_COUNT
from ittd.methods.evidence.memory import NONE

REDUNDANCY_WEIGHT = -3.0  # of a candidate's normalised similarity to the nearest labelled or skipped sample
LABEL_ERROR_LOG_ODDS = -2.5

Candidate = tuple[float, int, str, float]  # priority, memory row, reason, gain


def select_questions(
    assignment: ComponentAssignment,
    neighbors: tuple[Array, Array],
    unnamed: Array,
    score_clusters: ClusterScorer,
    count: int,
    skipped: Collection[int],
) -> list[Question]:
    """Return central members of the clusters that are most likely to be unnamed classes, then uncertain samples.

    Args:
        assignment: The current expectation step.
        neighbors: The result of `SampleMemory.find_neighbors`.
        unnamed: The indices of the components that have members and no name.
        score_clusters: Computes the log-odds of a cluster.
        count: The maximum number of questions.
        skipped: Stream positions to exclude. They lower the priority of similar samples, as labelled ones do.
    """
    memory, components = assignment.memory, assignment.components
    is_asked = assignment.is_labelled | np.isin(memory.positions, list(skipped))
    is_excluded = is_asked | (components.find_originals(memory, *neighbors) != NONE) | (memory.positions == NONE)
    if is_excluded.all():
        return []
    rng = np.random.default_rng(len(memory))
    proposed = propose_clusters(assignment, *neighbors, max(2 * SEED_COUNT, count), is_excluded, rng)
    candidates: list[Candidate] = []
    for clusters in (get_component_clusters(assignment, unnamed), proposed, find_outliers(assignment, is_excluded)):
        if not len(clusters.rows):
            continue
        rows = clusters.select_representatives(is_excluded)
        cosines = (memory.points[rows] @ memory.points[is_asked].T).max(1, initial=0)
        priorities = score_clusters(assignment, clusters).query_log_odds
        priorities = priorities + REDUNDANCY_WEIGHT * components.normalize_similarities(cosines)
        image_counts = clusters.sizes * (1 + clusters.average_entries(memory.duplicate_counts[clusters.rows]))
        reasons = [_format_reason(round(size), clusters.component_indices is not None) for size in image_counts]
        candidates += zip(priorities, rows, reasons, image_counts * expit(priorities), strict=True)
    candidates += _propose_confirmations(assignment, is_excluded)
    candidates.sort(key=lambda candidate: -candidate[0])
    confidences = assignment.confidences
    uncertain = ((0.0, row, "Its class is uncertain.", 1 - confidences[row]) for row in np.argsort(confidences))

    selected: dict[int, Question] = {}
    for is_fallback, entries in enumerate((candidates, uncertain)):
        for _, row, reason, gain in entries:
            if len(selected) >= count:
                break
            # A neighbour of a selected row is skipped, since one label applies to both.
            if is_excluded[row] or row in selected or (not is_fallback and selected.keys() & set(neighbors[0][row])):
                continue
            selected[row] = Question(int(memory.positions[row]), reason, float(gain))
    return list(selected.values())


def _propose_confirmations(assignment: ComponentAssignment, is_excluded: Array) -> list[Candidate]:
    """Return a candidate for each component that has a single label, which may be a label error."""
    memory, components, is_labelled = assignment.memory, assignment.components, assignment.is_labelled
    label_counts = np.bincount(memory.assignments, is_labelled & (memory.weights > 0), len(components))
    label_counts[: components.num_known] = 0
    indices = np.flatnonzero((label_counts == 1) & (assignment.counts >= MIN_CLUSTER_SIZE))
    if not len(indices):
        return []
    clusters = get_component_clusters(assignment, indices)
    median_entries = clusters.find_quantile_entries(clusters.similarities, 1 / 2)
    median_scores = clusters.similarities[median_entries] + assignment.priors[indices]
    is_central = assignment.scores[np.ix_(indices, is_labelled)] >= median_scores[:, None]
    has_conflict = (is_central & (memory.labels[is_labelled] != components.class_ids[indices, None])).any(1)
    log_odds = np.where(has_conflict, 0, LABEL_ERROR_LOG_ODDS)
    priorities = log_odds + np.log(clusters.sizes * PRIOR_CLASS_COUNT / len(memory)) / 2
    reasons = [
        f"It is typical of {size:,} images " + ("about which answers differ." if differ else "that one answer named.")
        for size, differ in zip(clusters.sizes, has_conflict, strict=True)
    ]
    rows = clusters.select_representatives(is_excluded)
    return list(zip(priorities, rows, reasons, clusters.sizes * expit(log_odds), strict=True))


def _format_reason(size: int, is_component: bool) -> str:
    if is_component:
        return f"It is typical of a group of {size:,} that has no name yet."
    if size == 1:
        return "It fits no class well."
    return f"It is typical of {size:,} images that are more like each other than like any class."
