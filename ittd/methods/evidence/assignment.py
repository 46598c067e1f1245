"""One step of expectation maximisation over the memory and the held-out training samples."""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from ittd.core.types import Array
from ittd.methods.evidence.constants import BALANCED_LOG_SIZE_STD, MIN_CLUSTER_SIZE
from ittd.methods.evidence.feature_transform import FeatureTransform
from ittd.methods.evidence.geometry import build_membership, compute_leave_one_out_similarities
from ittd.methods.evidence.memory import NONE, SampleMemory
from ittd.methods.evidence.mixture import SIZE_SMOOTHING, MixtureComponents
from ittd.methods.evidence.size_model import SizeModel, fit_size_model
from ittd.methods.evidence.text_head import TextHead

NOVELTY_PRIOR_COUNT = 2  # shrinks a class's mean held-out similarity toward that of all classes
FULL_SHIFT = 0.15  # the decrease of `alignment` at which `shift` is 1


class ComponentAssignment:
    """The expectation step. Constructing it modifies no argument.

    Attributes:
        scores: The leave-one-out score of each sample for each component, shaped (components, samples).
        assignments: Each sample's component.
        confidences: The posterior probability of that component.
        counts: The number of members of each component.
        text_scores: Each sample's standardised best text logit; None if there are training samples.
        held_out_counts: The number of held-out samples that each component attracts.
        held_out_classes: The best known class of each held-out sample.
    """

    def __init__(
        self, memory: SampleMemory, components: MixtureComponents, transform: FeatureTransform, head: TextHead | None
    ) -> None:
        self.memory, self.components, self.transform = memory, components, transform
        self.priors = components.compute_priors(components.sizes)
        membership = build_membership(memory.assignments, len(components), memory.weights)
        self.scores = compute_leave_one_out_similarities(memory.points, membership, components.sums, components.centers)
        self.scores += self.priors[:, None]
        self.best_scores, self.assignments = self.scores.max(0), self.scores.argmax(0)
        # The lower bound avoids subnormal numbers, whose arithmetic is slow.
        odds = np.exp(np.maximum(components.concentration * (self.scores - self.best_scores), -30))
        self.confidences = 1 / odds.sum(0)
        self._expected_counts = odds @ self.confidences
        self.text_scores: Array | None = None
        if head is not None:
            self._assign_by_text(head)
        self.is_labelled = memory.labels != NONE
        self.assignments[self.is_labelled] = memory.assignments[self.is_labelled]
        self.counts = np.bincount(self.assignments, minlength=len(components))
        self._assign_held_out_samples()

    def update_components(self) -> None:
        """Run the maximisation step: store the assignments, and update the centres, sizes and imbalance."""
        memory, components, num_trained = self.memory, self.components, self.components.num_trained
        # A trained component adapts in proportion to `shift`; otherwise it would absorb a similar new class.
        adaptation_rates = np.minimum(self.shift * components.base_weights / (self.counts + 1), 1)
        adaptation_rates[num_trained:] = 1
        # A sample with a confidence below 1/2 gets weight 0, so that outliers do not move the centres.
        weights = np.maximum(2 * self.confidences - 1, 0) * adaptation_rates[self.assignments]
        memory.weights[:] = np.where(self.is_labelled, memory.weights, weights)
        memory.assignments[:], memory.best_scores[:] = self.assignments, self.best_scores
        # The held-out samples that a component attracts estimate how many of its members are of known classes.
        held_out_weights = ((self.counts + 1) / (self.held_out_counts + 1))[self.held_out_classes]
        known_counts = np.bincount(self._held_out_assignments, held_out_weights, len(components))
        known_counts[:num_trained] = 0
        sizes = np.maximum(self._expected_counts - known_counts * 2 / 3, self._expected_counts / 4)
        components.sizes = sizes.astype(np.float32)
        variance = np.log(self.counts[self.counts > 0] + SIZE_SMOOTHING).var()
        components.imbalance = float(variance / (variance + BALANCED_LOG_SIZE_STD**2))
        components.update_centers(memory)

    def find_competitors(self, indices: Array) -> Array:
        """Return, for each component in `indices`, a mask of those that are larger or not in `indices`."""
        ranks = np.argsort(np.argsort(self.counts + self.components.base_weights, kind="stable"))
        return (ranks > ranks[indices, None]) | ~np.isin(np.arange(len(ranks)), indices)

    @property
    def similarities(self) -> Array:
        """Each sample's best score without the size term."""
        return self.best_scores - self.priors[self.assignments]

    @cached_property
    def closed_set_counts(self) -> Array:
        """The number of members that each known class would have without the other components."""
        num_known = self.components.num_known
        return np.bincount(self.scores[:num_known].argmax(0), minlength=num_known)

    @cached_property
    def size_model(self) -> SizeModel:
        return fit_size_model(self.counts, self.components.num_known)

    @cached_property
    def novelty(self) -> float:
        """How much less similar the memory is to the known classes than the held-out samples are, in their deviations.

        Each sample is compared with the held-out samples of its nearest known class. The result is therefore near 0
        for a stream of known classes of any sizes. It is infinite if there are no held-out samples to compare with.
        """
        num_known, held_out = self.components.num_known, self._held_out_known_similarities
        if not len(held_out):
            return np.inf
        classes, best = held_out.argmax(1), held_out.max(1)
        totals = np.bincount(classes, best, num_known) + NOVELTY_PRIOR_COUNT * best.mean()
        means = totals / (np.bincount(classes, minlength=num_known) + NOVELTY_PRIOR_COUNT)
        similarities = self.scores[:num_known] - self.priors[:num_known, None]
        deficit = (means[similarities.argmax(0)] - similarities.max(0)).mean()
        return float(deficit / max((best - means[classes]).std(), 1e-6))

    @cached_property
    def member_sums(self) -> Array:
        return build_membership(self.assignments, len(self.components)) @ self.memory.points

    @cached_property
    def directions(self) -> Array:
        """Each component's direction: from its training samples if it has any, otherwise from its members."""
        components = self.components
        is_untrained = np.arange(len(components)) >= components.num_trained
        sums = components.base_sums + is_untrained[:, None] * self.member_sums
        return components.estimate_directions(sums, components.base_weights + is_untrained * self.counts)

    @cached_property
    def class_alignments(self) -> Array:
        """The cosine between each trained class and the component that a one-to-one matching pairs it with.

        It is 1 for a class without a match, since an absent class does not indicate a shift.
        """
        components = self.components
        stream_directions = components.estimate_directions(self.member_sums, self.counts)
        cosines = self.directions[: components.num_trained] @ stream_directions[self.counts >= MIN_CLUSTER_SIZE].T
        alignments, pairs = np.ones(components.num_trained), linear_sum_assignment(cosines, maximize=True)
        alignments[pairs[0]] = np.maximum(components.rescale_cosines(cosines[pairs]), 1e-3)
        return alignments

    @cached_property
    def alignment(self) -> float:
        """The median of `class_alignments`, which is 1 if the stream has the distribution of the training set."""
        return float(np.median([*self.class_alignments, 1, 1]))

    @property
    def shift(self) -> float:
        return (1 - self.alignment) / FULL_SHIFT

    def _assign_held_out_samples(self) -> None:
        centers, calibration = self.components.centers, self.transform.calibration
        labels, similarities = calibration.held_out_labels, self.transform.held_out_points @ centers.T
        own_similarities = calibration.held_out_similarities * np.linalg.norm(centers, axis=1)[labels]
        similarities[np.arange(len(labels)), labels] = own_similarities
        self._held_out_known_similarities = similarities[:, : self.components.num_known]
        scores = similarities + self.priors
        self.held_out_best_scores, self._held_out_assignments = scores.max(1), scores.argmax(1)
        self.held_out_classes = scores[:, : self.components.num_known].argmax(1)
        self.held_out_counts = np.bincount(self._held_out_assignments, minlength=len(centers))

    def _assign_by_text(self, head: TextHead) -> None:
        """Reassign the members of classes with a text embedding among those classes, by their text logits."""
        components = self.components
        class_ids, first_indices = np.unique(components.class_ids, return_index=True)
        indices = first_indices[class_ids.searchsorted(head.class_ids)]
        logits = head.compute_logits(self.memory.features)
        if components.num_trained:
            logits += components.concentration * self.scores[indices].T
        else:
            best_logits = logits.max(1)
            self.text_scores = (best_logits - np.median(best_logits)) / (best_logits.std() + 1e-6)
        has_text = np.isin(components.class_ids, head.class_ids)[self.assignments]
        self.assignments[has_text], self.confidences[has_text] = indices[logits.argmax(1)][has_text], 1
        self._expected_counts = np.bincount(self.assignments, minlength=len(components)).astype(np.float32)
