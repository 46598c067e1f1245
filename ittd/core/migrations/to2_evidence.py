"""Format 2 has another evidence learner. It is calibrated again, and rebuilds its classes from the stored samples."""

import numpy as np

from ittd.core.migrations import get_saved_model
from ittd.core.types import State

UNCHANGED_KEYS = (
    "rng",
    "class_ids",
    "next_id",
    "protected",
    "successors",
    "losses",
    "position",
    "next_review",
    "is_answered",
)


def migrate_payload(kind: str, content: State) -> None:
    model = get_saved_model(kind, content)
    if model and model["trained"] and model["settings"]["method"].get("name") == "evidence":
        model["trained"]["calibration"] = None
    old = content.get("stream", {}).get("method", {})
    if {"mixture", "probes", "space"} <= old.keys():
        content["stream"]["method"] = (
            {key: old[key] for key in UNCHANGED_KEYS} | _convert_head(old) | {"recollections": _collect_samples(old)}
        )


def _convert_head(old: State) -> State:
    if (head := old["head"]) is None:
        return {}
    rows = {key: head[key][head["named"]] for key in ("text", "image", "image_bias")}
    shared = {key: head[key] for key in ("mean", "precision")}
    return {"head": {"class_ids": old["class_ids"][head["named"]]} | rows | shared}


def _collect_samples(old: State) -> State:
    memory, pending, class_ids = old["memory"], old["pending"], old["class_ids"]
    order = np.argsort(memory["times"], kind="stable")
    features = np.vstack([memory["features"][order], *(features for features, _, _ in pending)])
    owners = np.array([*memory["owners"][order], *(row for _, _, row in pending)], np.int64)
    labelled = np.pad(memory["labelled"][order], (0, len(pending)))
    return {"features": features, "classes": class_ids[owners], "labelled": labelled, "traces": _convert_archive(old)}


def _convert_archive(old: State) -> State:
    """Return, for each class, the mean feature and the weight of the samples that had left the memory."""
    memory, mixture = old["memory"], old["mixture"]
    rows = np.flatnonzero(mixture["archive_counts"] >= 1)
    if not len(rows):
        return {}
    # They were summed as whitened unit points. The memory holds samples in both forms, which gives the scale.
    transform, features, points = old["space"]["transform"], memory["features"], memory["points"]
    length = np.sqrt((features @ transform).var(0).sum() / points.var(0).sum())
    offsets = mixture["archive"][rows] / mixture["archive_counts"][rows, None] - points.mean(0)
    means = (features.mean(0) + np.linalg.solve(transform.T, length * offsets.T).T).astype(np.float32)
    weights = mixture["archive_counts"][rows].tolist()
    return dict(zip(old["class_ids"][rows].tolist(), zip(means, weights, strict=True), strict=True))
