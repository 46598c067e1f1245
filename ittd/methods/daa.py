"""DAA: amplifying unknown discrepancy for test-time discovery."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ittd.core.types import Array, Context, KnownClasses, Observation, Prediction, State, require_positive
from ittd.methods.parts.adapter import Adapter, compute_contrast_loss, compute_squared_error, warm_up_adapter
from ittd.methods.threshold import Threshold
from ittd.vectors import normalize, sample_per_class

MAX_GRADIENT_NORM = 10.0  # far above typical norms; it prevents divergence under extreme settings
MAX_RENEWED_CLASSES = 64  # per renewal; further classes are renewed round-robin, which bounds the cost


@dataclass
class DAA(Threshold):
    """The prototype rule on top of an adapter that keeps training during the stream.

    The loss is equation 11 of the paper's appendix. The main text is not available, so the adapter,
    the form of each term and most sizes are a reconstruction; `docs/methods.md` lists which.

    Args:
        warm_up: Before the stream, let the adapter damp the variation within classes, and train it on simulated
            unknowns.
        test_time_training: Update the adapter during the stream.
        replay: Add known-class training features to each update.
        renewal: Clean the queues and recompute the discovered prototypes from them (STMR).
        known_weight: λ₁, on the mean squared error that keeps the outputs for known classes unchanged.
        unknown_weight: λ₂, on the contrast of discovered samples with all prototypes.
        queue_size: Samples stored per class: the latest for a discovered one, fixed for a known one.
        replay_count: Known-class features replayed in each update.
        queue_count: Queued features of discovered classes in each update.
        renewal_period: Samples between renewals.
        update_period: Samples between updates; 1 trains on every sample.
        learning_rate: Of the test-time SGD.
        adapter_width: The adapter's hidden size.
        warm_up_steps: The length of the warm-up.
    """

    name = "daa"
    saves = ("adapter", "optimizer", "queues", "recent", ("seen", "sample_count"))
    calibration_settings = (
        *Threshold.calibration_settings,
        "warm_up",
        "warm_up_steps",
        "adapter_width",
        "queue_size",
    )
    warm_up: bool = True
    test_time_training: bool = True
    replay: bool = True
    renewal: bool = True
    known_weight: float = 1000.0
    unknown_weight: float = 2.0
    queue_size: int = 20
    replay_count: int = 140
    queue_count: int = 50
    renewal_period: int = 100
    update_period: int = 50
    learning_rate: float = 0.04
    adapter_width: int = 128
    warm_up_steps: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "queue_size", "renewal_period", "update_period", "adapter_width")
        non_negative = (
            "known_weight",
            "unknown_weight",
            "replay_count",
            "queue_count",
            "learning_rate",
            "warm_up_steps",
        )
        require_positive(self, *non_negative, allow_zero=True)

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        features, labels = known.samples()
        projected = self.project_features(features)
        adapter = Adapter(projected.shape[1], self.adapter_width, rng)
        stored_rows = sample_per_class(labels, self.queue_size, rng)
        losses = []
        if self.warm_up:
            fitted = known.get_calibration_split()[0]  # γ must come from samples that the adapter has not seen
            adapter.damp_variation(projected[fitted], labels[fitted])
            prototypes = self.calibrate_prototypes(adapter.embed(projected), known)["prototypes"]
            losses = warm_up_adapter(adapter, projected[fitted], prototypes, self.warm_up_steps, rng)
        return self.calibrate_prototypes(adapter.embed(projected), known) | {
            "adapter": dict(adapter.state_dict()),
            "replay_features": projected[stored_rows],
            "replay_labels": labels[stored_rows],
            "losses": {"warm_up": losses},
        }

    def start(self, context: Context) -> None:
        super().start(context)
        self.adapter = Adapter(self.prototypes.shape[1], self.adapter_width, self.rng)
        self.adapter.load_state_dict(context.calibration["adapter"])
        self._initial_adapter = self.adapter.copy_frozen()
        self.optimizer = torch.optim.SGD(self.adapter.parameters(), self.learning_rate)
        self._replay_features: Array = context.calibration["replay_features"]
        self._replay_labels: Array = context.calibration["replay_labels"]
        self.queues: dict[int, list[Array]] = {}  # projected features of each discovered class
        self.recent: list[tuple[Array, int]] = []  # since the last update, with their predictions
        self.sample_count = 0

    def embed(self, batch: Sequence[Observation]) -> Array:
        return self.adapter.embed(super().embed(batch))

    def step(self, x: Observation) -> Prediction:
        projected = self.project_features(x.features)
        prediction = self.assign_sample(self.adapter.embed(projected))
        self._enqueue_sample(projected, prediction.class_id)
        self.sample_count += 1
        if self.test_time_training:
            self.recent.append((projected, prediction.class_id))
            if self.sample_count % self.update_period == 0:
                self._update_adapter()
        if self.renewal and self.sample_count % self.renewal_period == 0:
            self._renew_prototypes()
        return prediction

    def store_sample(self, x: Observation, class_id: int) -> None:
        self._enqueue_sample(self.project_features(x.features), class_id)

    def retire_id(self, class_id: int, successor: int | None = None) -> None:
        super().retire_id(class_id, successor)
        self.queues.pop(class_id, None)
        self.recent = [item for item in self.recent if item[1] != class_id]

    def _enqueue_sample(self, projected: Array, class_id: int) -> None:
        if class_id >= self._num_known:
            self.queues[class_id] = [*self.queues.get(class_id, []), projected][-self.queue_size :]

    def _update_adapter(self) -> None:
        num_replayed = min(self.replay_count, len(self._replay_labels)) if self.replay else 0
        queued, rows = self._sample_queues(), self.rng.choice(len(self._replay_labels), num_replayed, replace=False)
        replayed = list(zip(self._replay_features[rows], self._replay_labels[rows].tolist(), strict=True))
        known = [sample for sample in self.recent if sample[1] < self._num_known]
        discovered = [sample for sample in self.recent if sample[1] >= self._num_known]
        self.recent = []
        known_loss = _compute_class_balanced_mean(self._compute_drift_loss, known) + _compute_class_balanced_mean(
            self._compute_drift_loss, replayed
        )
        unknown_loss = _compute_class_balanced_mean(
            self._compute_contrast_loss, discovered
        ) + _compute_class_balanced_mean(self._compute_contrast_loss, queued)
        self.losses = {"known": known_loss.item(), "unknown": unknown_loss.item()}
        if (loss := self.known_weight * known_loss + self.unknown_weight * unknown_loss).requires_grad:
            self.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.adapter.up, MAX_GRADIENT_NORM)
            self.optimizer.step()

    def _compute_drift_loss(self, inputs: torch.Tensor, class_ids: Array) -> torch.Tensor:
        return compute_squared_error(self.adapter(inputs), self._initial_adapter(inputs))

    def _compute_contrast_loss(self, inputs: torch.Tensor, class_ids: Array) -> torch.Tensor:
        rows = torch.tensor(self.class_ids.searchsorted(class_ids))
        return compute_contrast_loss(self.adapter(inputs), torch.from_numpy(self.prototypes), rows)

    def _sample_queues(self) -> list[tuple[Array, int]]:
        """Draw `queue_count` queued samples, with equal probability for each discovered class."""
        class_ids = list(self.queues)
        if not class_ids:
            return []
        draws = zip(
            self.rng.choice(class_ids, self.queue_count).tolist(),
            self.rng.random(self.queue_count),
            strict=True,
        )
        return [
            (self.queues[class_id][int(fraction * len(self.queues[class_id]))], class_id)
            for class_id, fraction in draws
        ]

    def _renew_prototypes(self) -> None:
        # Reinserting the renewed queues moves them to the end of the dict, which gives the round-robin order.
        queues = {class_id: self.queues.pop(class_id) for class_id in list(self.queues)[:MAX_RENEWED_CLASSES]}
        if not queues:
            return
        all_embedded = self.adapter.embed(np.array([feature for queue in queues.values() for feature in queue]))
        parts = np.split(all_embedded, np.cumsum([len(queue) for queue in queues.values()])[:-1])
        for (class_id, queue), embedded in zip(queues.items(), parts, strict=True):
            is_kept = (embedded @ self.prototypes.T).argmax(1) >= self._num_known
            if is_kept.any():
                self.queues[class_id] = [feature for feature, kept in zip(queue, is_kept, strict=True) if kept]
                self.prototypes[self.row_of(class_id)] = normalize(embedded[is_kept].sum(0))


def _compute_class_balanced_mean(
    losses: Callable[[torch.Tensor, Array], torch.Tensor], samples: list[tuple[Array, int]]
) -> torch.Tensor:
    """Average `losses` within each class of `samples`, and then over the classes."""
    if not samples:
        return torch.zeros(())
    features, class_ids = map(np.array, zip(*samples, strict=True))
    _, class_indices, sizes = np.unique(class_ids, return_inverse=True, return_counts=True)
    weights = torch.tensor(1 / (sizes[class_indices] * len(sizes)), dtype=torch.float32)
    return losses(torch.from_numpy(features), class_ids) @ weights
