"""Detection of typing errors in class names."""

import re
from collections.abc import Iterable

from rapidfuzz import process
from rapidfuzz.distance import OSA

from ittd.core.names import normalize_class_name

MIN_LENGTH_FOR_TWO_EDITS = 9
# A number or a single letter tells deliberate variants apart, as in `class 2`, `type b` and `shapeB`.
VARIANT_MARK = re.compile(r"\d+|((?<=[ _])[a-zA-Z]|(?<=[a-z])[A-Z])(?=[ _]|$)")


def find_similar_name(name: str, names: Iterable[str]) -> str | None:
    """Return the entry of `names` that `name` may be a typing error for, or None.

    An edit inserts, deletes or replaces a character, or swaps two adjacent ones. A short name may be one edit away,
    and a long one two. A name that is itself in `names` is no error.
    """
    key, by_key = normalize_class_name(name), {normalize_class_name(other): other for other in names}
    if key in by_key:
        return None
    pattern = _mask_variants(name)
    candidates = [other_key for other_key, other in by_key.items() if _mask_variants(other) != pattern]
    max_edits = 2 if len(key) >= MIN_LENGTH_FOR_TWO_EDITS else 1
    match = process.extractOne(key, candidates, scorer=OSA.distance, score_cutoff=max_edits)
    return by_key[match[0]] if match else None


def _mask_variants(name: str) -> str:
    return normalize_class_name(VARIANT_MARK.sub("#", name))
