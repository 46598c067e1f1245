"""SegAssist: segmentation-assisted active labelling (Sreenivas and Biswas)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from ittd.core.types import Array, Context, InputError, Observation, Prediction, require_fractions, require_positive
from ittd.queries.base import BudgetState, QueryStrategy, Verdict
from ittd.queries.uncertainty import Entropy, MaxSoftmaxProbability

PATCH_PIXELS = 16  # the upsampling factor of the map
RATIO_HISTORY = 200
PUBLISHED_BACKGROUND_RATIO = 0.95


@dataclass
class SegAssist(QueryStrategy):
    """Queries an uncertain image only if CLIP segments most of it as background (section 5.2).

    Args:
        uncertainty: The strategy that selects the uncertain images.
        threshold: That strategy's threshold; by default the paper's.
        top_k: How many of the predicted classes compete with the background.
        background_ratio: α. Query when a larger fraction of the pixels is background. The default is the paper's 0.95.
        background_quantile: Instead of α, use this quantile of the ratios of recent uncertain images.
        background_prompt: The text of the background class.
    """

    name = "segassist"
    saves = ("text", "recent_ratios")
    needs = frozenset({"text", "images"})
    uncertainty: Literal["msp", "entropy"] = "msp"
    threshold: float | None = None
    top_k: int = 5
    background_ratio: float | None = None
    background_quantile: float | None = None
    background_prompt: str = "a photo of a background."

    def __post_init__(self) -> None:
        require_positive(self, "top_k")
        require_fractions(self, "background_ratio", "background_quantile")

    def start(self, context: Context) -> None:
        super().start(context)
        if context.text_encoder is None or context.known.text is None:
            raise InputError("SegAssist needs an encoder with a text tower to embed its background class.")
        strategy = MaxSoftmaxProbability if self.uncertainty == "msp" else Entropy
        self._uncertain = strategy() if self.threshold is None else strategy(self.threshold)
        self._background = context.text_encoder.embed([self.background_prompt])[0]
        self.text = dict(enumerate(context.known.text))
        self.recent_ratios: list[float] = []

    def add_class(self, class_id: int, text: Array | None) -> None:
        self.text[class_id] = text

    def remove_class(self, class_id: int) -> None:
        self.text.pop(class_id, None)

    def judge(self, x: Observation, prediction: Prediction, allowance: BudgetState) -> Verdict:
        verdict = self._uncertain.judge(x, prediction, allowance)
        if not verdict.ask or not allowance.queries_left:
            return verdict
        assert x.image is not None
        ranked = prediction.class_ids[np.argsort(-prediction.logits, kind="stable")].tolist()
        foreground = [self.text[class_id] for class_id in ranked if class_id in self.text][: self.top_k]
        segmentation = segment_patches(x.image.encode_patches(), np.array([self._background, *foreground]))
        ratio = float((segmentation == 0).mean())
        return Verdict(self._is_mostly_background(ratio), verdict.score, ratio, segmentation)

    def _is_mostly_background(self, ratio: float) -> bool:
        if self.background_quantile is None:
            return ratio > (PUBLISHED_BACKGROUND_RATIO if self.background_ratio is None else self.background_ratio)
        self.recent_ratios = [*self.recent_ratios, ratio][-RATIO_HISTORY:]
        return bool(ratio >= np.quantile(self.recent_ratios, self.background_quantile))


def segment_patches(patches: Array, text: Array) -> Array:
    """Return, for each pixel, the index of the most similar text embedding after bilinear upsampling (equation 1)."""
    scores = torch.tensor(patches @ text.T).permute(2, 0, 1)[None]
    return (
        functional.interpolate(scores, scale_factor=PATCH_PIXELS, mode="bilinear")[0].numpy().argmax(0).astype(np.int16)
    )
