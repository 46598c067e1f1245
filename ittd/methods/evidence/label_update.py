"""Updates the mixture with one labelled sample."""

from functools import cached_property

import numpy as np

from ittd.core.types import Array
from ittd.methods.evidence.cluster_search import fit_clusters
from ittd.methods.evidence.constants import ITERATION_COUNT, LABEL_WEIGHT, MIN_CLUSTER_SIZE
from ittd.methods.evidence.memory import NONE, SampleMemory
from ittd.methods.evidence.mixture import MixtureComponents

MAX_SPLIT_SIMILARITY = 0.75  # the two halves of a single class have a higher cosine
PERIPHERAL_QUANTILE = 0.1  # the fraction of a component's members whose labels do not name the component
PLAUSIBLE_CLASS_COUNT = 4
JOIN_TOLERANCE = 0.15  # relative to a typical member's similarity


class LabelUpdate:
    """The operations that assign a newly labelled row of the memory to a component.

    Attributes:
        component: The index of the row's component before the update.
    """

    def __init__(self, row: int, memory: SampleMemory, components: MixtureComponents) -> None:
        self.row, self.memory, self.components = row, memory, components
        self.component, self._point = int(memory.assignments[row]), memory.points[row]

    @property
    def is_central(self) -> bool:
        """Whether the sample is near enough to its component's centre for its label to name the component."""
        return bool(self._central_mask[self.row])

    @cached_property
    def _central_mask(self) -> Array:
        similarities = self.memory.points @ self.components.centers[self.component]
        member_similarities = similarities[self.memory.assignments == self.component]
        return similarities >= np.quantile(member_similarities, PERIPHERAL_QUANTILE, method="lower") - 1e-6

    def has_majority(self, class_id: int) -> bool:
        """Return whether central labels of `class_id` outnumber the single label that named a unimodal component."""
        if self.component < self.components.num_known or not self.is_central:
            return False
        labels = self.memory.labels[self._central_mask]
        is_majority = (labels == class_id).sum() > (labels == self.components.class_ids[self.component]).sum() == 1
        return bool(is_majority) and not self._find_subcluster().any()

    def relabel_component(self, class_id: int) -> None:
        """Set the component's class. Its members with another label get weight 0, and keep that label."""
        is_member = self.memory.assignments == self.component
        self.memory.weights[is_member & ~np.isin(self.memory.labels, [NONE, class_id])] = 0
        self.components.class_ids[self.component] = class_id
        self.join_component(self.component)

    def is_plausible(self, class_id: int, is_named: Array) -> bool:
        """Return whether `class_id` is among the nearest named components, or an earlier label here agrees.

        A label error can name any class, so an implausible label applies to its own sample only.
        """
        memory, components = self.memory, self.components
        similarities = components.centers @ (self._point + components.centers[self.component])
        nearest = np.argsort(-np.where(is_named, similarities, -np.inf))[:PLAUSIBLE_CLASS_COUNT]
        if class_id in components.class_ids[nearest] or class_id not in components.class_ids:
            return True
        is_unconfirmed = (memory.labels == class_id) & (memory.weights == 0) & (np.arange(len(memory)) != self.row)
        return bool((components.score_points(memory.points[is_unconfirmed]).argmax(1) == self.component).any())

    def assign_to_class(self, class_id: int) -> None:
        """Join a component of `class_id` that is within JOIN_TOLERANCE of the current one, or else create one."""
        components = self.components
        indices, similarities = np.flatnonzero(components.class_ids == class_id), components.centers @ self._point
        tolerance = JOIN_TOLERANCE * components.member_similarity / components.distance_scale
        if len(indices) and similarities[indices].max() + tolerance > similarities[self.component]:
            self.join_component(int(indices[similarities[indices].argmax()]))
        else:
            self.create_component(class_id)

    def join_component(self, index: int, has_weight: bool = True) -> None:
        memory, previous = self.memory, self.memory.assignments[self.row]
        memory.assignments[self.row] = index
        memory.weights[self.row] = has_weight * (1 if index < self.components.num_trained else LABEL_WEIGHT)
        self.components.update_centers(memory, np.unique([previous, index]))

    def create_component(self, class_id: int) -> None:
        """Create a component at the sample, and reassign the unlabelled samples that score higher under it."""
        memory, components = self.memory, self.components
        in_subcluster = self._find_subcluster()
        weights = in_subcluster.astype(np.float32)[None]
        for _ in range(ITERATION_COUNT - 1):
            weights[0, self.row] = LABEL_WEIGHT
            _, priors, similarities = fit_clusters(components, memory.points, weights, weights.sum(1))
            margins = np.where(memory.labels == NONE, similarities[0] + priors - memory.best_scores, -1)
            weights[0] = np.maximum(np.tanh(components.concentration * margins / 2), in_subcluster)  # 2p - 1
        moved = np.flatnonzero(weights[0] > 0)
        parents = np.unique(memory.assignments[moved])
        index = components.add_component(class_id, NONE, max(len(moved), MIN_CLUSTER_SIZE + 1))
        memory.assignments[moved], memory.weights[moved] = index, weights[0, moved]
        memory.best_scores[moved] += np.maximum(margins[moved], 0)
        components.update_centers(memory, parents)
        self.join_component(index)

    def _find_subcluster(self) -> Array:
        """Split the component by 2-means. Return a mask of the sample's side, or an empty one if both are similar."""
        memory, components = self.memory, self.components
        mask, members = np.zeros(len(memory), bool), np.flatnonzero(memory.assignments == self.component)
        if self.component < components.num_trained or len(members) < 2 * MIN_CLUSTER_SIZE:
            return mask
        points, is_self = memory.points[members], members == self.row
        has_other_label = (memory.labels[members] != NONE) & ~is_self
        other_mean = points[has_other_label].mean(0) if has_other_label.any() else 2 * points.mean(0) - self._point
        own_mean = self._point
        for _ in range(ITERATION_COUNT):
            is_nearer = points @ (own_mean - other_mean) > (own_mean @ own_mean - other_mean @ other_mean) / 2
            is_own = (is_nearer & ~has_other_label) | is_self
            if is_own.all():
                return mask
            own_mean, other_mean = points[is_own].mean(0), points[~is_own].mean(0)
        first, second = (components.estimate_directions(points[side].sum(0), side.sum()) for side in (is_own, ~is_own))
        mask[members[is_own & ~is_self]] = components.rescale_cosines(first @ second) < MAX_SPLIT_SIMILARITY
        return mask
