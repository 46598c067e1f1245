"""Computes the evidence: the log-odds that a cluster is a separate class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ittd.core.types import Array
from ittd.methods.evidence.assignment import ComponentAssignment
from ittd.methods.evidence.cluster_search import MemoryClusters
from ittd.methods.evidence.constants import (
    BALANCED_LOG_SIZE_STD,
    CONCENTRATION,
    MIN_UPDATE_INTERVAL,
    PRIOR_CLASS_COUNT,
    UPDATES_PER_MEMORY,
)

# The weights of the log-odds terms
INTERCEPT = 2.8
MARGIN_WEIGHT = 1.6
SIMILARITY_WEIGHT = -4.0
HELD_OUT_WEIGHT = -0.8
SIZE_WEIGHT = 1.2
PARENT_WEIGHT = 1.9
NOVELTY_WEIGHT = 2.5
HELD_OUT_LOSS_WEIGHT = -10.0  # of the fraction of the held-out samples that all discovered classes attract
DISPERSION_WEIGHT = -12.0  # of the log factor by which the discovered classes raise the known classes' dispersion
SINGLE_PARENT_WEIGHT = -2.0  # in `query_log_odds`, of the fraction of a cluster that has one known parent
TEXT_WEIGHT = 2.0  # converts standardised text logits to the scale of the held-out term

MAX_TERM = 3  # bounds the held-out, parent and dispersion terms
NEUTRAL_HELD_OUT_TERM = -1.3  # midway between a part of a known class and a new class
MARGIN_PRIOR_COUNT = 0.25
NOVELTY_NOISE = 0.05  # the typical error of the novelty
CLEAR_DISCOVERED_FRACTION = 0.05  # from this fraction of the memory on, its term is 0
CLEAR_NOVELTY = 0.08  # from this novelty on, the novelty term is 0


class ClusterScores(NamedTuple):
    """Arrays with one entry per cluster.

    Attributes:
        evidence: The log-odds that the cluster is a separate class.
        query_log_odds: The log-odds that its central member is of an unnamed class, however small.
        similarities: Its cosine to the nearest component, divided by the stream's alignment with the training set.
        nearest_components: The index of that component.
        directions: The cluster's direction.
    """

    evidence: Array
    query_log_odds: Array
    similarities: Array
    nearest_components: Array
    directions: Array


class EvidenceTerms(NamedTuple):
    """The weighted log-odds terms of docs/evidence.md. The first six have one entry per cluster."""

    margin: Array
    similarity: Array
    held_out: Array
    size: Array
    parent: Array
    shift: Array
    novelty: float
    discovered_fraction: float
    held_out_loss: float
    dispersion: float


ClusterScorer = Callable[[ComponentAssignment, MemoryClusters], ClusterScores]


def score_clusters(
    assignment: ComponentAssignment, clusters: MemoryClusters, use_training: bool, use_counts: bool
) -> ClusterScores:
    """Sum the log-odds terms. None grows with the stream's length or depends on the scale of the features."""
    terms, directions, cosines = compute_terms(assignment, clusters)
    if not use_training:
        terms = terms._replace(held_out=np.full_like(terms.held_out, HELD_OUT_WEIGHT * NEUTRAL_HELD_OUT_TERM))
    if not use_counts:
        terms = terms._replace(size=np.zeros_like(terms.size), parent=np.zeros_like(terms.parent))
    known_counts = clusters.count_parents(len(assignment.components))[:, : assignment.components.num_known]
    single_parent = SINGLE_PARENT_WEIGHT * np.maximum(known_counts.max(1) - 1 / 2, 0) / clusters.sizes
    size = terms.size / _compute_size_scale(assignment, clusters)
    query_log_odds = INTERCEPT + terms.margin + (terms.similarity + terms.held_out + size) / 2 + single_parent
    evidence = INTERCEPT + np.sum(np.broadcast_arrays(*terms), 0)
    return ClusterScores(evidence, query_log_odds, np.minimum(cosines.max(1), 1), cosines.argmax(1), directions)


def compute_terms(assignment: ComponentAssignment, clusters: MemoryClusters) -> tuple[EvidenceTerms, Array, Array]:
    """Return the terms, the clusters' directions, and their aligned cosines to the components."""
    components, num_trained = assignment.components, assignment.components.num_trained
    parent_counts = clusters.count_parents(len(components))
    remaining_counts = assignment.counts - parent_counts * (clusters.component_indices is None)
    directions, cosines = _compute_cosines(assignment, clusters, parent_counts)
    cosines = components.rescale_cosines(cosines)
    cosines[:, :num_trained] /= assignment.alignment * np.maximum(assignment.class_alignments, assignment.alignment**2)
    similarities = np.minimum(cosines.max(1), 1)
    trained_similarities = np.minimum(cosines[:, :num_trained].max(1, initial=0), 1)
    discovered_counts = assignment.counts[components.num_known :]
    lost_counts = assignment.held_out_counts[components.num_known :]
    novelty = np.clip(assignment.novelty, 0, CLEAR_NOVELTY)
    terms = EvidenceTerms(
        margin=MARGIN_WEIGHT * _compute_margin_term(assignment, clusters),
        similarity=SIMILARITY_WEIGHT * (similarities - components.inter_class_similarity),
        held_out=HELD_OUT_WEIGHT * _compute_held_out_term(assignment, clusters, parent_counts, remaining_counts),
        size=SIZE_WEIGHT * _compute_size_scale(assignment, clusters) * _compute_size_term(assignment, clusters),
        # The factor makes the term vanish for a distant cluster, which is not part of its parent.
        parent=PARENT_WEIGHT * similarities**2 * _compute_parent_term(assignment, parent_counts, remaining_counts),
        # Under a shift no cluster attracts held-out samples, so this term replaces the held-out term.
        shift=SIMILARITY_WEIGHT * min(assignment.shift, 1) * trained_similarities,
        novelty=NOVELTY_WEIGHT * np.log((novelty + NOVELTY_NOISE) / (CLEAR_NOVELTY + NOVELTY_NOISE)),
        discovered_fraction=min(discovered_counts.sum() / assignment.counts.sum() / CLEAR_DISCOVERED_FRACTION, 1) - 1,
        held_out_loss=HELD_OUT_LOSS_WEIGHT * lost_counts.sum() / max(int(assignment.held_out_counts.sum()), 1),
        dispersion=_compute_dispersion_term(assignment),
    )
    return terms, directions, cosines


def _compute_margin_term(assignment: ComponentAssignment, clusters: MemoryClusters) -> Array:
    """Return the log of the members' mean margin over their parents, relative to a typical member's similarity."""
    components, sizes = assignment.components, clusters.sizes
    parent_similarities = assignment.scores[clusters.parents, clusters.rows] - assignment.priors[clusters.parents]
    # A pseudo-member with the typical similarity gives a cluster of size 1 a margin too.
    prior_margins = np.maximum(components.member_similarity - clusters.average_entries(parent_similarities), 0)
    totals = sizes * clusters.average_entries(np.maximum(clusters.margins, 0)) + MARGIN_PRIOR_COUNT * prior_margins
    margins = components.distance_scale * totals / (sizes + MARGIN_PRIOR_COUNT) / components.member_similarity
    return np.log(np.minimum(margins, 1) + 1 / CONCENTRATION)


def _compute_cosines(
    assignment: ComponentAssignment, clusters: MemoryClusters, parent_counts: Array
) -> tuple[Array, Array]:
    """Return the clusters' directions, and their cosines to the components that compete with them."""
    components, points = assignment.components, assignment.memory.points
    if clusters.component_indices is not None:
        directions = assignment.directions[clusters.component_indices]
        is_competitor = assignment.find_competitors(clusters.component_indices)
        return directions, np.where(is_competitor, directions @ assignment.directions.T, -1)
    directions = components.estimate_directions(clusters.sum_points(points), clusters.sizes)
    cosines = directions @ assignment.directions.T
    # The direction of a main parent without training samples is recomputed without the cluster's members.
    parents = parent_counts.argmax(1)
    rest_counts = assignment.counts[parents] + components.base_weights[parents] - parent_counts.max(1)
    moved_sums = clusters.sum_points(points, clusters.parents == parents[clusters.clusters])
    rest_sums = assignment.member_sums[parents] + components.base_sums[parents] - moved_sums
    rest_cosines = np.vecdot(directions, components.estimate_directions(rest_sums, rest_counts))
    split = np.flatnonzero(parents >= components.num_trained)
    cosines[split, parents[split]] = np.where(rest_counts < 3, 1, rest_cosines)[split]
    return directions, cosines


def _compute_held_out_term(
    assignment: ComponentAssignment, clusters: MemoryClusters, parent_counts: Array, remaining_counts: Array
) -> Array:
    """Return the log ratio of the held-out samples that a cluster attracts to those expected if it were known.

    Without training samples, the text logits replace them: they are high for a part of a known class.
    """
    num_known = assignment.components.num_known
    if assignment.text_scores is not None:
        text_scores = clusters.average_entries(assignment.text_scores[clusters.rows] * (clusters.parents < num_known))
        return np.maximum(NEUTRAL_HELD_OUT_TERM + TEXT_WEIGHT * text_scores, -MAX_TERM)
    # Bound the denominator below by `sizes + 1`, so that a small parent class cannot give a fraction near 1.
    fractions = parent_counts / np.maximum(parent_counts + remaining_counts, 1 + clusters.sizes[:, None])
    expected_counts = fractions[:, :num_known] @ np.bincount(assignment.held_out_classes, None, num_known)
    # The term is bounded, since a training set can lack a whole mode of a class.
    return np.maximum(np.log((clusters.held_out_counts + 0.4) / (expected_counts + 1)), -MAX_TERM)


def _compute_size_term(assignment: ComponentAssignment, clusters: MemoryClusters) -> Array:
    """Return the log ratio of a cluster's size to that of a typical new class, at most 0."""
    indices = clusters.component_indices
    sizes = np.maximum(clusters.sizes, 0 if indices is None else assignment.components.base_weights[indices])
    return np.minimum(np.log(sizes) - assignment.size_model.new_mean, 0)


def _compute_size_scale(assignment: ComponentAssignment, clusters: MemoryClusters) -> Array:
    """Return a factor from 1/2 to 2, which is high if the new classes are balanced and the cluster is not recent."""
    balance = BALANCED_LOG_SIZE_STD**2 / (BALANCED_LOG_SIZE_STD**2 + assignment.size_model.new_variance)
    return (1 + 3 * balance * _compute_age_factors(clusters, len(assignment.memory))) / 2


def _compute_parent_term(assignment: ComponentAssignment, parent_counts: Array, remaining_counts: Array) -> Array:
    """Return the mean log-likelihood ratio of the parents' sizes without and with the cluster's members.

    A new class makes its parent too large, whereas removing a part of a class makes the parent too small.
    """
    model, num_known = assignment.size_model, assignment.components.num_known
    cost_before, cost_after = (
        (np.log1p(sizes) - model.means) ** 2 / model.variances / 2
        for sizes in (remaining_counts + parent_counts, remaining_counts)
    )
    # The penalty for a small known parent is bounded by the fraction of the known classes that are as small.
    ranks = np.sort(assignment.counts[:num_known]).searchsorted(remaining_counts, "right")
    ranks[:, num_known:] = 0
    lower_bounds = np.log(np.maximum(ranks / (num_known + PRIOR_CLASS_COUNT), np.exp(-MAX_TERM)))
    return np.vecdot(parent_counts, np.clip(cost_before - cost_after, lower_bounds, MAX_TERM)) / parent_counts.sum(1)


def _compute_age_factors(clusters: MemoryClusters, sample_count: int) -> Array:
    """Return the time span of each cluster's members, in structure update intervals and at most 1."""
    log_ages = clusters.average_entries(np.log(1 - clusters.rows / sample_count)) + 1  # 0 for uniform positions
    spans = UPDATES_PER_MEMORY * np.exp(log_ages + 2 / np.sqrt(clusters.sizes))
    return np.where(clusters.sizes >= MIN_UPDATE_INTERVAL, np.minimum(spans, 1), 1)


def _compute_dispersion_term(assignment: ComponentAssignment) -> float:
    """Return a penalty unless the discovered classes reduce the index of dispersion of the known classes' sizes."""
    num_known = assignment.components.num_known
    counts = np.stack([assignment.closed_set_counts, assignment.counts[:num_known]]) + 1
    before, after = (counts.var(1) + (counts.mean(1) / num_known) ** 2) / counts.mean(1)
    balance = (1 - assignment.components.imbalance) * num_known / (num_known + PRIOR_CLASS_COUNT)
    return np.clip(DISPERSION_WEIGHT * np.log(after / before) - balance, -MAX_TERM, 0)
