"""The table's columns by item: a person's labels, and elsewhere the cached predictions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ittd.core.names import IGNORE, UNMATCHED_NAME, normalize_class_name, parse_cluster_id
from ittd.core.types import Array
from ittd.project.answer_state import AnswerState
from ittd.project.prediction_cache import PredictionCache, get_block_slice

EMPTY_NAME = "empty"  # of a frame in which the detector found nothing


class Columns(NamedTuple):
    """Arrays that are indexed by item id, and the names that their codes stand for.

    Attributes:
        names: The name of each code. Code 0 is the empty name of an item without a prediction.
        codes: The code of each name, by the name's key.
        is_ignored: For each code, whether its rows are shown without a name.
        label_answers: The id of the answer by which a person labelled the item, or 0.
    """

    names: list[str]
    codes: dict[str, int]
    is_ignored: Array
    name: Array
    closest: Array
    score: Array
    is_person: Array
    label_answers: Array


def build_columns(
    cache: PredictionCache, state: AnswerState, class_names: Iterable[str], empty_items: list[int]
) -> Columns:
    """Combine the predictions and the answers. `class_names` supplies the preferred spellings."""
    names, codes = [""], {"": 0}

    def encode_names(new_names: Iterable[str]) -> Array:
        new_codes = []
        for name in new_names:
            new_codes.append(code := codes.setdefault(normalize_class_name(name), len(names)))
            if code == len(names):
                names.append(name)
        return np.array(new_codes, np.int32)

    encode_names(class_names)
    values, cache_codes = cache.values, encode_names(cache.names)
    name, closest, score = cache_codes[values["name"]], cache_codes[values["closest"]], values["score"].copy()
    # A new name reaches stale blocks at once, so that a large table need not be refreshed to show it.
    latest_rename = state.renames[-1].id if state.renames else 0
    renamed_codes: dict[int, Array] = {}
    for block, (_, revision) in cache.versions.items():
        if revision < latest_rename:
            if revision not in renamed_codes:
                renamed_codes[revision] = encode_names(_apply_later_renames(cache.names, state, revision))
            rows = get_block_slice(block)
            name[rows], closest[rows] = (renamed_codes[revision][values[key][rows]] for key in ("name", "closest"))

    if empty_items := [item for item in empty_items if item < len(name)]:
        name[empty_items], score[empty_items] = encode_names(state.rename_trained([EMPTY_NAME]))[0], 1
    class_codes = dict(zip(state.class_names, encode_names(state.class_names.values()).tolist(), strict=True))
    labelled, label_answers = list(state.labels), np.zeros(len(name), np.int32)
    name[labelled] = [class_codes[class_id] for class_id, _ in state.labels.values()]
    label_answers[labelled], score[labelled] = [answer_id for _, answer_id in state.labels.values()], 1
    is_named = np.array([is_class_name(each) for each in names])
    is_ignored = np.array([state.get_attributes(each).is_ignored for each in names])
    closest = np.where(is_named[name], name, closest)
    return Columns(names, codes, is_ignored, name, closest, score, label_answers > 0, label_answers)


def is_class_name(name: str) -> bool:
    """Return whether `name` is a named class, and not empty, `ignore`, `unmatched` or `new_N`."""
    return normalize_class_name(name) not in ("", IGNORE, UNMATCHED_NAME) and parse_cluster_id(name) is None


def _apply_later_renames(names: list[str], state: AnswerState, revision: int) -> list[str]:
    final_names: dict[str, str] = {}
    for operation in reversed(state.renames):
        if operation.id > revision:
            final_names[normalize_class_name(operation.old_name)] = final_names.get(
                normalize_class_name(operation.name), operation.name
            )
    return [final_names.get(normalize_class_name(name), name) for name in names]
