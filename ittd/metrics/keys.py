"""The keys of `metrics.json`, and how to compare and display their values."""

import math
from collections.abc import Iterable

from ittd.core.types import State
from ittd.metrics.functional import SCORES

FORMS = ("realtime", "window", "post")
COUNTS = (
    "classes_discovered",
    "samples",
    "samples_skipped",
    "review/answers",
    "oracle/queries",
    "oracle/classes_added",
)
KEYS = (
    *(f"{form}/{score}" for form in FORMS for score in SCORES),
    *(f"{form}/{score}" for form in ("post", "review") for score in ("new_F1", "known_F1")),
    *(f"oracle/{score}" for score in ("seen_accuracy", "unseen_accuracy", "harmonic_mean", "ICDD")),
    "pre/KA",
    "post/KF",
    "review/sure_share",
    "review/sure_accuracy",
    "samples_per_second",
    *COUNTS,
)
DETECTED_CLASSES = "oracle/classes_detected"
CURVE_KEYS = (*(f"{form}/{score}" for form in ("realtime", "window") for score in SCORES), DETECTED_CLASSES)
GROUP_TITLES = {"realtime": "Real-time", "pre": "Initial"}


def get_direction(key: str) -> int:
    """Return 1 if higher values are better, -1 if lower values are better, and 0 for a count."""
    return 0 if key in COUNTS else -1 if key.endswith(("/TE", "/CE", "/KF", "/ICDD")) else 1


def compute_objective(result: State, keys: Iterable[str]) -> float:
    """Return the sum of these metrics, signed so that higher is better. An undefined metric gives -inf."""
    return sum(-math.inf if result.get(key) is None else (get_direction(key) or 1) * result[key] for key in keys)


def split_title(key: str) -> tuple[str, str]:
    """Return the group and the name of a metric for a header, such as ("Post", "Novel accuracy")."""
    group, _, name = key.rpartition("/")
    return GROUP_TITLES.get(group, group.capitalize()), name[0].upper() + name[1:].replace("_", " ")


def get_decimals(key: str) -> int:
    """Return the number of decimals to print. Entropies and indices have a smaller range than percentages."""
    return 3 if key.endswith(("/ARI", "/NMI", "/VM")) else 2 if key.endswith(("/TE", "/CE")) else 1
