"""Run-time checks of the `Method` contract, so that a method that violates it cannot produce a result."""

from collections.abc import Sequence

import numpy as np

from ittd.core.types import Array, InputError, Observation
from ittd.methods.base import Method

CHECKED_BATCH_SIZE = 8
BATCH_TOLERANCE = 1e-2  # an encoder in bfloat16 rounds differently in batches of different sizes
REPEAT_TOLERANCE = 1e-4


class ContractError(InputError):
    """A method or a query strategy violates the contract of its base class."""

    def __init__(self, component: object, problem: str) -> None:
        super().__init__(f"{type(component).__name__} violates its contract. {problem}")


def is_built_in(component: object) -> bool:
    """Whether the object's class is part of ittd, whose test suite runs `check_method` on it."""
    return type(component).__module__.startswith("ittd.")


def check_class_count(method: Method, num_known: int, max_new_classes: int | None, previous_count: int = 0) -> None:
    """Refuse growth beyond the cap. A stream that is resumed under a lower cap may keep `previous_count` classes."""
    if max_new_classes is not None and len(method.class_ids) > max(num_known + max_new_classes, previous_count):
        raise ContractError(
            method,
            f"It has {len(method.class_ids) - num_known} discovered classes, but max_new_classes={max_new_classes}. "
            "Call `issue_id` only while `self.has_room` is true.",
        )


def compute_logits(method: Method, batch: Sequence[Observation]) -> Array:
    """Return `method.logits(batch)`. A user's method gets one sample per call, so it cannot use batch statistics."""
    if is_built_in(method) or len(batch) < 2:
        return method.logits(batch)
    logits = np.concatenate([method.logits([x]) for x in batch])
    if logits.shape != (len(batch), len(method.class_ids)):
        raise ContractError(method, "`logits` must return a row for each sample and a column for each of `class_ids`.")
    if not np.allclose(method.logits(batch[:1]), logits[:1], REPEAT_TOLERANCE, REPEAT_TOLERANCE, equal_nan=True):
        raise ContractError(method, "`logits` must change nothing and draw no random number.")
    batched = method.logits(batch[:CHECKED_BATCH_SIZE])
    if not np.allclose(batched, logits[:CHECKED_BATCH_SIZE], BATCH_TOLERANCE, BATCH_TOLERANCE, equal_nan=True):
        raise ContractError(method, "A sample's logits must not depend on the rest of its batch.")
    return logits
