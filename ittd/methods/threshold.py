"""The Threshold baseline, which is also the prototype rule that DAA and the prompt methods build on."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import stdtrit

from ittd.core.state import Saves
from ittd.core.types import Array, Context, InputError, KnownClasses, State, require_fractions
from ittd.methods.parts.prototypes import ProjectedPrototypes, compute_held_out_similarities


@dataclass
class Threshold(ProjectedPrototypes):
    """Predicts the most similar prototype, or opens a class when none is similar enough.

    Args:
        gamma: The cosine similarity below which a class is opened. By default it is calibrated.
        gamma_quantile: The fraction of held-out training samples that the calibrated γ rejects.
    """

    name = "threshold"
    saves: ClassVar[Saves] = ()
    calibration_settings = (*ProjectedPrototypes.calibration_settings, "gamma_quantile")
    gamma: float | None = None
    gamma_quantile: float = 0.06

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fractions(self, "gamma_quantile")
        if self.gamma is not None and not -1 <= self.gamma <= 1:
            raise InputError(f"`gamma` is a cosine, so it must lie between -1 and 1, but it is {self.gamma}.")

    def calibrate_prototypes(self, embedded: Array, known: KnownClasses) -> State:
        similarities = compute_held_out_similarities(embedded, known)
        gamma, count = np.quantile(similarities, self.gamma_quantile), len(similarities)
        if count > 1 and 0 < self.gamma_quantile < 1 / count:  # the quantile lies below the sample minimum
            predictive_std = similarities.std(ddof=1) * np.sqrt(1 + 1 / count)
            gamma = min(gamma, similarities.mean() + stdtrit(count - 1, self.gamma_quantile) * predictive_std)
        return super().calibrate_prototypes(embedded, known) | {"gamma": float(gamma)}

    def start(self, context: Context) -> None:
        super().start(context)
        self._gamma: float = context.calibration["gamma"] if self.gamma is None else self.gamma

    def is_novel(self, score: float) -> bool:
        return score < self._gamma
