"""Rebuilds the mixture from a state that holds only samples and their classes, as one migrated from format 1 does."""

import numpy as np

from ittd.core.types import Array, State
from ittd.methods.evidence.constants import MAX_ARCHIVE_WEIGHT
from ittd.methods.evidence.feature_transform import FeatureTransform
from ittd.methods.evidence.memory import NONE, SampleMemory
from ittd.methods.evidence.mixture import MixtureComponents


def restore_from_samples(
    saved: State, class_ids: Array, memory: SampleMemory, components: MixtureComponents, transform: FeatureTransform
) -> None:
    """Fill the empty `memory`, and create one component for each discovered class.

    `saved` has the samples' `features`, their `classes` and a `labelled` mask. Its `traces` give, by class id, the
    mean feature and the weight of the evicted samples.
    """
    for class_id in class_ids[components.num_known :].tolist():
        components.add_component(class_id, class_id, 0)
    assignments = class_ids.searchsorted(np.asarray(saved["classes"]))
    labels = np.where(saved["labelled"], saved["classes"], NONE)
    weights = saved["labelled"] | (assignments >= components.num_trained)
    unknown = dict.fromkeys(("positions", "bursts", "sources"), NONE)
    for features, index, weight, label in zip(saved["features"], assignments, weights, labels, strict=True):
        memory.append_row(features=features, assignments=index, weights=weight, labels=label, **unknown)
    if components.num_trained:
        memory.points[:] = transform.embed(memory.features)
    else:
        transform.update_origin(memory)
    for class_id, (mean, weight) in saved["traces"].items():
        if (index := class_ids.searchsorted(class_id)) >= components.num_trained:
            components.base_weights[index] = weight = min(weight, MAX_ARCHIVE_WEIGHT)
            expected_norm = np.sqrt(weight + weight * (weight - 1) * components.intra_class_similarity)
            components.base_sums[index] = transform.embed(mean) * expected_norm
    components.sizes = np.bincount(assignments, minlength=len(components)).astype(np.float32)
    components.update_centers(memory)
    memory.best_scores[:] = components.score_points(memory.points).max(1)
