"""The part of `DiscoveryModule` that runs `fit` and `validate`."""

import contextlib
from typing import Any
from weakref import WeakSet

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torchmetrics import MeanMetric

from ittd.core.processes import gather_objects
from ittd.core.storage import compute_digest
from ittd.core.threads import get_learner_context
from ittd.core.types import KnownClasses, State
from ittd.data.training import Batches, read_known_classes
from ittd.engine.checkpoint import get_model_state, restore_network
from ittd.engine.runtime_selection import select_acceleration
from ittd.lightning.precision import PrecisionMixin
from ittd.methods.parts.network import ClassMeans, Projection, TrainingBatch

TUNING_BATCH_SIZE = 64
DEFAULT_EPOCH_COUNT = 5  # the default schedule is divided into this many epochs, each followed by a validation
_trainers_without_epoch_limit: WeakSet[Trainer] = WeakSet()


class PretrainingMixin(PrecisionMixin):
    """Trains the method's network on the known classes, then calibrates the method.

    Attributes:
        total_steps: The number of optimizer steps of the running `fit`.
    """

    total_steps: int

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        """Record that `max_epochs` is unset, because Lightning replaces None by 1,000 before it calls any hook."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.max_epochs is None:
            _trainers_without_epoch_limit.add(trainer)

    @property
    def _uses_default_schedule(self) -> bool:
        trainer = self.trainer
        has_epoch_limit = trainer.max_epochs != -1 and not (
            trainer.max_epochs == 1000 and trainer in _trainers_without_epoch_limit
        )
        return trainer.max_steps == -1 and not has_epoch_limit

    def _set_up_network(self) -> None:
        model, trained = self.model, self._model_state and self._model_state["trained"]
        if trained:
            model.set_tuned(trained["tuned"])
        elif model.runtime != "exact" and model.acceleration is None and self.data.precomputed_dim is None:
            select_acceleration(model, self.data.reader, self.seed)
        known = self._known = self._read_known_classes()
        features, labels = map(torch.from_numpy, known.samples())
        is_training_sample, _ = known.get_calibration_split()
        fallback_class = Projection if model.tune_blocks else ClassMeans
        dim = features.shape[1]
        self.network = model.build_network(dim, len(known)) or fallback_class(dim, len(known))
        self.tuned = nn.ParameterList(model.tuned).requires_grad_(True)
        with get_learner_context():
            self.network.initialize_parameters(features[is_training_sample], labels[is_training_sample])
        if trained and model.network is not None:
            restore_network(model, trained["network"])
        self.val_loss, self.val_accuracy = MeanMetric(), MeanMetric()
        view_count = self.network.augmented_views or int(model.tune_blocks != 0)
        batch_size = self.data.train_batch_size or (TUNING_BATCH_SIZE if self.tuned else self.network.batch_size)
        self.data.batches = self.batches = Batches(known, self.data.reader, view_count, batch_size, self.seed)
        is_fitting = self.trainer.state.fn == "fit"
        if is_fitting and self._uses_default_schedule:
            self.total_steps = self.network.get_default_step_count(self.batches.batches_per_pass)
            steps_per_epoch = max(self.total_steps // DEFAULT_EPOCH_COUNT, 1)
            self.batches.epoch_length = steps_per_epoch * self.trainer.accumulate_grad_batches
        self._configure_precision(is_fitting and view_count > 0 and model.load_encoder().dtype == torch.float16)

    def _read_known_classes(self) -> KnownClasses:
        return read_known_classes(
            self.data.reader, self.model.known.names, self.data.val_fraction, self.seed, self._has_progress_bar
        )

    def configure_optimizers(self) -> Any:
        optimizer = self.network.create_optimizer()
        if self.tuned:
            optimizer.add_param_group({"params": list(self.tuned), "lr": self.model.tune_learning_rate})
        if self._has_nothing_to_train:
            self.total_steps = 1
        elif not self._uses_default_schedule:
            self.total_steps = max(int(self.trainer.estimated_stepping_batches), 1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.network.get_learning_rate_factor(min(step / self.total_steps, 1))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    @property
    def _has_nothing_to_train(self) -> bool:
        return isinstance(self.network, ClassMeans)

    @property
    def _training_progress(self) -> float:
        return min(self.global_step / self.total_steps, 1) if self.trainer.state.fn == "fit" else 1

    def on_fit_start(self) -> None:
        if isinstance(self.trainer.model, nn.parallel.DistributedDataParallel) and not self.batches.is_sharded:
            self.trainer.model.register_comm_hook(None, noop_hook)

    def on_train_start(self) -> None:
        if self.global_step >= self.total_steps:  # resumed from a checkpoint of the last step
            self.trainer.should_stop = True

    def training_step(self, batch: TrainingBatch) -> torch.Tensor:
        with self._use_mixed_precision():
            loss = self.network.compute_loss(self._recompute_features(batch), self._training_progress)
        self.log("train/loss", loss, prog_bar=True, batch_size=len(batch.labels))
        self._log_step(self.global_step)
        if not self.batches.is_sharded:
            return loss
        # DDP averages over the ranks, whose shards of the batch may differ by one sample.
        return loss * (len(batch.labels) * self.trainer.world_size / self.batches.size)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        with contextlib.nullcontext() if self.batches.view_count else get_learner_context():
            super().optimizer_step(*args, **kwargs)
        if self.global_step + 1 >= self.total_steps:
            self.trainer.should_stop = True  # Lightning then validates, so `ModelCheckpoint` sees the last step

    def validation_step(self, batch: TrainingBatch | None) -> None:
        if batch is None:
            return
        with self._use_mixed_precision():
            batch = self._recompute_features(batch)
            self.val_loss.update(self.network.compute_loss(batch, self._training_progress), len(batch.labels))
            if (logits := self.network.compute_class_logits(batch)) is not None:
                self.val_accuracy.update(100.0 * (logits.argmax(1) == batch.labels))

    def on_validation_epoch_end(self) -> None:
        for name, metric in (("val/loss", self.val_loss), ("val/accuracy", self.val_accuracy)):
            if any(gather_objects(metric.update_called)):
                self.log(name, metric.compute(), prog_bar=True, sync_dist=True)
            metric.reset()
        if self.trainer.state.fn == "fit":
            self._log_step(self.global_step - 1)

    def _log_step(self, step: int) -> None:
        """Set the loggers' step, because Lightning's own counter loses one step at each resume."""
        self.log("step", float(step), batch_size=1, reduce_fx="max", sync_dist=not self.training)

    def _recompute_features(self, batch: TrainingBatch) -> TrainingBatch:
        """Replace the cached features by differentiable ones if encoder blocks are tuned."""
        if not self.tuned:
            return batch
        assert batch.pixels is not None
        return batch._replace(features=self.model.load_encoder()(batch.pixels[:, 0]))

    def on_fit_end(self) -> None:
        self.network.to(self.model.device)  # Lightning has moved the trained parameters to the CPU
        self.tuned.to(self.model.device)
        self._model_state = gather_objects(self._serialize_model(calibrate=True))[0]

    def find_label_errors(self) -> list[tuple[str, str, str]]:
        """Return the path, the given class and a more probable class of each suspected label error, after `fit`."""
        suspects = self.model.calibration.get("misfiled", [])
        if not suspects:
            return []
        calibration_samples, reader = self.model.known, self.data.reader
        # Calibration may have used a subset of the samples, so its rows are matched by content.
        positions: dict[str, list[int]] = {}
        for position, sample in enumerate(zip(*self._known.samples(), strict=True)):
            positions.setdefault(compute_digest(*sample), []).append(position)
        (features, labels), names = calibration_samples.samples(), calibration_samples.names
        label_errors = []
        for row, suggested_label in suspects:
            position = positions[compute_digest(features[row], labels[row])].pop(0)
            source = reader.path(position) or f"row {reader.rows[position]}"
            label_errors.append((source, names[labels[row]], names[suggested_label]))
        return label_errors

    def _serialize_model_during_fit(self) -> State | None:
        """Calibration is deferred until the checkpoint is loaded, unless it needs the training images."""
        was_training = self.network.training
        with isolate_rng():
            state = self._serialize_model(calibrate="images" in self.model.method.needs)
        self.network.train(was_training)
        gather_objects(None)  # wait for rank 0 here, because the barrier after a checkpoint has a timeout
        return state

    def _serialize_model(self, calibrate: bool) -> State | None:
        """Return the model's state on rank 0 and None on the other ranks. All ranks must call this."""
        if self.tuned:
            self.data.reader.reopen_cache()
            self._known = self._read_known_classes()
        if not self.trainer.is_global_zero:
            return None
        (self.model.calibrate if calibrate else self.model.store_samples)(self._known, self.seed)
        return get_model_state(self.model) | {"data": self.data.get_settings()}
