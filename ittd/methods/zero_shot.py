"""CLIP's zero-shot classifier with a class list that grows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ittd.core.state import Saves
from ittd.core.types import Array, Context, InputError, Observation, Prediction
from ittd.methods.base import Method
from ittd.methods.parts.views import LOGIT_SCALE, pool_confident_views
from ittd.vectors import normalize, stack_features


@dataclass
class ZeroShot(Method):
    """Predicts the class whose text embedding is nearest (SegAssist paper, section 7.1)."""

    name = "zero_shot"
    saves: ClassVar[Saves] = ("text",)
    needs = frozenset({"text"})

    def start(self, context: Context) -> None:
        super().start(context)
        assert context.known.text is not None
        self.text: Array = context.known.text.astype(np.float32)

    def step(self, x: Observation) -> Prediction:
        return self.decide(pool_confident_views(x, self.text).logits)

    def logits(self, batch: Sequence[Observation]) -> Array:
        return LOGIT_SCALE * self.pool_views(batch, self.text) @ self.text.T

    def add_class(self, x: Observation, text: Array | None) -> int | None:
        if text is None:
            raise InputError(f"{self.name} cannot add a class without a text embedding or a text encoder for its name.")
        if not self.has_room:
            return None
        self.text = np.vstack([self.text, text], dtype=np.float32)
        self.add_class_row()
        return self.issue_id()

    def add_class_row(self) -> None:
        """Extend a subclass's per-class arrays by one class."""

    @staticmethod
    def pool_views(batch: Sequence[Observation], text: Array) -> Array:
        """Return one feature per sample: the mean of its confident views."""
        if batch[0].views is None:
            return normalize(stack_features(batch))
        return np.array([pool_confident_views(x, text).feature for x in batch])
