"""TALON: test-time adaptive learning for on-the-fly category discovery (Wu et al., CVPR 2026)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.core.types import (
    Array,
    Context,
    InputError,
    KnownClasses,
    Observation,
    Prediction,
    State,
    require_fractions,
    require_positive,
)
from ittd.encoders import Encoder
from ittd.encoders.adaptation import AdaptedEncoder, get_normalization_parameters
from ittd.methods.parts.contrastive import compute_contrastive_loss
from ittd.methods.parts.network import Network, TrainingBatch
from ittd.methods.parts.prototypes import PrototypeMethod, compute_held_out_similarities
from ittd.vectors import class_sums, normalize

LOGIT_SCALE = 30.0
MAX_GRADIENT_NORM = 1.0
KNOWN_PRIOR_COUNT, DISCOVERED_PRIOR_COUNT = 32, 8  # a prototype with this many samples moves at half its rate


@dataclass
class TALON(PrototypeMethod):
    """Opens a class when no prototype is similar enough, and adapts the prototypes and the encoder periodically.

    Args:
        threshold: τ, the cosine similarity below which a class is opened. The authors use 0.75 with their tuned
            encoders. By default it is calibrated on held-out training samples.
        threshold_quantile: The fraction of held-out training samples that the calibrated τ rejects.
        adapt_encoder: Train the normalization layers of the encoder's last block during the stream. This needs images.
        learning_rate: The SGD learning rate of those layers. The authors use 0.01 for DINO and 0.1 for CLIP.
        known_rate: The maximum step of a known prototype toward the mean of its samples in one update.
        discovered_rate: The same for a discovered prototype.
        update_period: The number of samples between updates, which is the authors' batch size.
    """

    name = "talon"
    saves = ("encoder", "buffer")
    calibration_settings = ("threshold_quantile",)
    threshold: float | None = None
    threshold_quantile: float = 0.06
    adapt_encoder: bool = True
    learning_rate: float = 0.01
    known_rate: float = 0.06
    discovered_rate: float = 0.3
    update_period: int = 64

    def __post_init__(self) -> None:
        require_fractions(self, "threshold", "threshold_quantile", "known_rate", "discovered_rate")
        require_positive(self, "update_period")
        require_positive(self, "learning_rate", allow_zero=True)

    @property
    def needs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"training", "images"} if self.adapt_encoder else {"training"})

    def build_network(self, dim: int, num_known: int, encoder: Encoder | None) -> Network | None:
        self._pretrained_encoder = encoder
        if encoder is None or not any(parameter.requires_grad for parameter in encoder.parameters()):
            return None  # pretraining would change nothing that the stream uses
        return MarginNetwork(dim, num_known, encoder)

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        features, labels = known.samples()
        embeddings = normalize(features)
        return {
            "prototypes": normalize(class_sums(embeddings, labels, len(known))),
            "threshold": float(np.quantile(compute_held_out_similarities(embeddings, known), self.threshold_quantile)),
        }

    def start(self, context: Context) -> None:
        super().start(context)
        self._threshold: float = context.calibration["threshold"] if self.threshold is None else self.threshold
        self.buffer: list[tuple[int, Array, Tensor | None]] = []  # prediction, embedding and pixels since the update
        self.encoder: AdaptedEncoder | None = None
        if self.adapt_encoder and (encoder := self._pretrained_encoder) is not None:
            if not encoder.blocks():
                raise InputError("adapt_encoder=True needs an encoder with blocks, such as a vision transformer.")
            self.encoder = AdaptedEncoder(encoder, get_normalization_parameters(encoder.blocks()[-1]))
            self._optimizer = torch.optim.SGD(self.encoder.parameters(), self.learning_rate)  # it has no state

    def is_novel(self, score: float) -> bool:
        return score < self._threshold

    @torch.no_grad()
    def embed(self, batch: Sequence[Observation]) -> Array:
        if self.encoder is None:
            return super().embed(batch)
        return normalize(self.encoder(torch.stack([_get_pixels(x) for x in batch])).numpy())

    def step(self, x: Observation) -> Prediction:
        embedding = self.embed([x])[0]
        prediction = self.assign_sample(embedding)
        self.buffer.append((prediction.class_id, embedding, None if self.encoder is None else _get_pixels(x)))
        if len(self.buffer) >= self.update_period:
            class_ids, embeddings, pixels = zip(*self.buffer, strict=True)
            self.buffer = []
            rows = self.class_ids.searchsorted(class_ids)
            if self.encoder is not None:
                self._update_encoder(self.encoder, torch.stack(pixels), rows)
            self._update_prototypes(np.array(embeddings), rows)
        return prediction

    def retire_id(self, class_id: int, successor: int | None = None) -> None:
        super().retire_id(class_id, successor)
        self.buffer = [sample for sample in self.buffer if sample[0] != class_id]

    def _update_encoder(self, encoder: AdaptedEncoder, pixels: Tensor, rows: Array) -> None:
        """Take one step that lowers the entropy, aligns class means with their prototypes and separates the means."""
        embeddings, prototypes = functional.normalize(encoder(pixels)), torch.from_numpy(self.prototypes)
        log_probabilities = (LOGIT_SCALE * embeddings @ prototypes.T).log_softmax(1)
        entropy = -(log_probabilities.exp() * log_probabilities).sum(1).mean()
        present_rows = np.unique(rows)
        means = functional.normalize(torch.from_numpy(present_rows[:, None] == rows).float() @ embeddings)
        alignment = (means * prototypes[present_rows]).sum(1).mean()
        separation = (1 - means @ means.T).sum() / max(len(means) * (len(means) - 1), 1)
        self._optimizer.zero_grad()
        (entropy - alignment - separation).backward()
        nn.utils.clip_grad_norm_(encoder.parameters(), MAX_GRADIENT_NORM)
        self._optimizer.step()
        self.losses = {"entropy": entropy.item(), "alignment": alignment.item(), "separation": separation.item()}

    def _update_prototypes(self, embeddings: Array, rows: Array) -> None:
        """Move each prototype with at least two samples toward their mean; more and closer samples move it further."""
        for row in np.flatnonzero(np.bincount(rows) > 1):
            members, is_known = embeddings[rows == row], row < self._num_known
            rate = self.known_rate if is_known else self.discovered_rate
            prior_count = KNOWN_PRIOR_COUNT if is_known else DISCOVERED_PRIOR_COUNT
            mean = members.mean(0)
            weight = rate * np.clip(mean @ self.prototypes[row], 0, 1) * len(members) / (len(members) + prior_count)
            self.prototypes[row] = normalize((1 - weight) * self.prototypes[row] + weight * mean)


class MarginNetwork(Network):
    """TALON's pretraining: an additive angular margin loss plus a supervised contrastive loss on two views."""

    augmented_views = 2
    batch_size = 128
    EPOCHS = 100
    MARGIN = 0.2  # radians
    TEMPERATURE, BASE_TEMPERATURE = 0.08, 0.07
    LEARNING_RATE, WEIGHT_DECAY = 1e-3, 1e-3

    def __init__(self, dim: int, num_known: int, encoder: Encoder) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.zeros(num_known, dim))
        self._encode_pixels = encoder.forward  # a bound method, so that the encoder is not a submodule

    @torch.no_grad()
    def initialize_parameters(self, features: Tensor, labels: Tensor) -> None:
        sums = torch.zeros_like(self.prototypes).index_add(0, labels, functional.normalize(features))
        self.prototypes.copy_(functional.normalize(sums))

    def get_default_step_count(self, batches_per_epoch: int) -> int:
        return self.EPOCHS * batches_per_epoch

    def compute_class_logits(self, batch: TrainingBatch) -> Tensor:
        return LOGIT_SCALE * functional.normalize(batch.features) @ functional.normalize(self.prototypes).T

    def compute_loss(self, batch: TrainingBatch, progress: float) -> Tensor:
        assert batch.pixels is not None
        views = [batch.features, *map(self._encode_pixels, batch.pixels.unbind(1)[1:])]
        embeddings = functional.normalize(torch.cat(views))
        contrast = compute_contrastive_loss(embeddings, batch.labels.repeat(len(views)), self.TEMPERATURE)
        cosines = self.compute_class_logits(batch) / LOGIT_SCALE
        angles = cosines.clamp(-1 + 1e-6, 1 - 1e-6).acos() + self.MARGIN
        # Beyond π the cosine would rise again, so the penalty is constant there.
        penalized = torch.where(angles < math.pi, angles.cos(), cosines - self.MARGIN * math.sin(self.MARGIN))
        is_target = functional.one_hot(batch.labels, len(self.prototypes)).bool()
        margin_loss = functional.cross_entropy(LOGIT_SCALE * torch.where(is_target, penalized, cosines), batch.labels)
        return margin_loss + self.TEMPERATURE / self.BASE_TEMPERATURE * contrast

    def create_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.LEARNING_RATE, weight_decay=self.WEIGHT_DECAY)

    def get_learning_rate_factor(self, progress: float) -> float:
        """Rise linearly from a tenth during the first half, then follow a cosine schedule of the whole length."""
        return 0.1 + 1.8 * progress if progress < 0.5 else (1 + math.cos(math.pi * progress)) / 2


def _get_pixels(x: Observation) -> Tensor:
    if x.image is None:
        raise InputError("TALON with adapt_encoder=True needs images, not precomputed features.")
    return x.image.load_pixels()
