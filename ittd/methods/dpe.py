"""DPE: dual prototype evolving (Zhang et al., NeurIPS 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from ittd.core.types import Array, Context, Observation, Prediction, State, require_positive
from ittd.methods.parts.entropy_cache import EntropyCache
from ittd.methods.parts.limits import check_class_limit
from ittd.methods.parts.views import LOGIT_SCALE, compute_affinity, pool_confident_views
from ittd.methods.zero_shot import ZeroShot
from ittd.vectors import compute_entropy, normalize, normalize_entropy, softmax

TEXT, VISUAL = 0, 1
ADAM_EPSILON = 1e-3
ALIGNMENT_TEMPERATURE = 0.01


class PrototypeWorkspace:
    """Values derived from the prototypes, and scratch arrays. The first axis is (text, visual).

    A sample's cost is a few passes over arrays of this size, so they are updated in place and only when stale.
    """

    def __init__(self, text: Array, visual: Array) -> None:
        self.unit, self.alignment, self.gradient, self.step = np.zeros((4, 2, *text.shape), np.float32)
        self.norms, self.alignment_radial = np.zeros((2, 2, len(text)), np.float32)
        self.update_norms(TEXT, text)
        self.update_norms(VISUAL, visual)

    def update_norms(self, kind: int, prototypes: Array, rows: slice = slice(None)) -> None:
        self.norms[kind, rows] = np.maximum(np.sqrt(np.vecdot(prototypes[rows], prototypes[rows])), 1e-12)
        np.multiply(prototypes[rows], 1 / self.norms[kind, rows, None], out=self.unit[kind, rows])
        self.is_aligned = False

    def update_alignment_gradient(self, cached: Array, weight: float) -> None:
        """Compute the alignment loss's gradient: `alignment` minus `alignment_radial` times the unit prototype."""
        similarity = self.unit[VISUAL] @ self.unit[TEXT].T
        # Classes with an empty cache stay out of the loss.
        error = softmax(np.where(cached, similarity / ALIGNMENT_TEMPERATURE, -np.inf))
        error.flat[:: len(error) + 1] -= 1
        error *= cached[:, None] * np.float32(weight / ALIGNMENT_TEMPERATURE / cached.sum())
        for kind, row_errors, cosines in ((TEXT, error.T, similarity.T), (VISUAL, error, similarity)):
            scaled = row_errors / self.norms[kind, :, None]
            np.matmul(scaled, self.unit[1 - kind], out=self.alignment[kind])
            self.alignment_radial[kind] = np.vecdot(scaled, cosines)
        self.is_aligned = True


@dataclass
class DPE(ZeroShot):
    """Tunes text and visual prototypes on each sample, and averages confident results into the text ones.

    The authors take one step of a fresh AdamW on zero residuals, which is `−lr·g / (|g| + ε)`. The gradient
    g is written out here, so no autograd graph is built. The defaults are the authors' for ImageNet.

    Args:
        alpha: Weight of the visual prototypes.
        beta: Sharpness of the visual prototypes.
        capacity: Cached features per class.
        learning_rate: Of both residuals.
        alignment_weight: λ, the weight of the loss that aligns the two kinds of prototype.
        update_entropy: Text prototypes evolve on samples whose normalised entropy is below this.
        predict_from_views: Predict from the confident views instead of the plain one.
    """

    name = "dpe"
    saves = ("cache", "visual", "cached", "num_updates")
    alpha: float = 6.0
    beta: float = 5.0
    capacity: int = 3
    learning_rate: float = 6e-4
    alignment_weight: float = 0.5
    update_entropy: float = 0.1
    predict_from_views: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "capacity")

    def start(self, context: Context) -> None:
        check_class_limit(self.name, len(context.known))
        super().start(context)
        self.cache = EntropyCache(len(self.text), self.capacity, self.text.shape[1])
        self.visual = np.zeros_like(self.text)
        self.cached = np.zeros(len(self.text), bool)
        self.num_updates = 0
        self._workspace = PrototypeWorkspace(self.text, self.visual)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._workspace = PrototypeWorkspace(self.text, self.visual)

    def step(self, x: Observation) -> Prediction:
        workspace, rate = self._workspace, self.learning_rate
        feature, logits, probabilities = pool_confident_views(x, workspace.unit[TEXT])
        row = int(logits.argmax())
        if self.cache.insert_feature(row, feature, float(compute_entropy(probabilities))) is not None:
            self.visual[row], self.cached[row] = self.cache.compute_class_mean(row), True
            workspace.update_norms(VISUAL, self.visual, slice(row, row + 1))
        step = self._compute_adam_step(feature)
        if not self.predict_from_views:
            feature = normalize(x.features)
        elif x.views is not None:
            feature = pool_confident_views(x, normalize(self.text - rate * step[TEXT])).feature
        # Lengths and cosines of the tuned prototypes, norms · unit − rate · step, without forming them.
        squared_norms = workspace.norms * (
            workspace.norms - 2 * rate * np.vecdot(workspace.unit, step)
        ) + rate**2 * np.vecdot(step, step)
        lengths = np.maximum(np.sqrt(squared_norms), 1e-12)
        logits = self._combine_similarities(
            *((workspace.norms * (workspace.unit @ feature) - rate * (step @ feature)) / lengths)
        )
        if normalize_entropy(float(compute_entropy(softmax(logits))), len(logits)) < self.update_entropy:
            self.num_updates += 1
            average_weight = 1 / (self.num_updates + 1)
            self.text *= (1 - average_weight + average_weight / lengths[TEXT])[:, None]
            self.text -= np.multiply(step[TEXT], (rate * average_weight / lengths[TEXT])[:, None], out=step[TEXT])
            workspace.update_norms(TEXT, self.text)
        return self.decide(logits)

    def logits(self, batch: Sequence[Observation]) -> Array:
        text, visual = self._workspace.unit
        features = self.pool_views(batch, text) if self.predict_from_views else self.embed(batch)
        return self._combine_similarities(features @ text.T, features @ visual.T)

    def add_class_row(self) -> None:
        self.cache.add_class_row()
        self.visual = np.pad(self.visual, ((0, 1), (0, 0)))
        self.cached = np.append(self.cached, False)
        self._workspace = PrototypeWorkspace(self.text, self.visual)

    def _combine_similarities(self, text_similarity: Array, visual_similarity: Array) -> Array:
        return LOGIT_SCALE * text_similarity + self.cached * compute_affinity(visual_similarity, self.alpha, self.beta)

    def _compute_adam_step(self, feature: Array) -> Array:
        """Return g / (|g| + ε) for both kinds of prototype, under this sample's entropy plus the alignment loss."""
        workspace = self._workspace
        if not workspace.is_aligned:
            workspace.update_alignment_gradient(self.cached, self.alignment_weight)
        similarity = workspace.unit @ feature
        probabilities = softmax(self._combine_similarities(*similarity))
        logit_gradient = -probabilities * (np.log(np.maximum(probabilities, 1e-30)) + compute_entropy(probabilities))
        visual_slope = self.beta * self.cached * compute_affinity(similarity[VISUAL], self.alpha, self.beta)
        similarity_gradient = (
            np.array([LOGIT_SCALE * logit_gradient, visual_slope * logit_gradient], np.float32) / workspace.norms
        )
        # A cosine's gradient is the component of the feature that is orthogonal to the prototype.
        radial = similarity_gradient * similarity + workspace.alignment_radial
        gradient = np.multiply(workspace.unit, -radial[..., None], out=workspace.gradient)
        gradient += workspace.alignment
        blas.sger(1, feature, similarity_gradient.ravel(), a=gradient.reshape(-1, len(feature)).T, overwrite_a=True)
        step = np.abs(gradient, out=workspace.step)
        step += ADAM_EPSILON
        return np.divide(gradient, step, out=step)
