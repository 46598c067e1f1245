"""Creates a run's directory, and saves the snapshots from which the run resumes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ittd.core import storage
from ittd.core.processes import Interrupted, gather_objects, is_stop_requested
from ittd.core.runs import Run


class AtomicCheckpointIO(TorchCheckpointIO):
    """Replaces Lightning's writer, whose move from the temporary directory is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        storage.save_torch_file(Path(path), checkpoint)


class Lifecycle(Callback):
    """Creates the run's directory once set-up has succeeded, then saves snapshots if the run is resumable.

    Args:
        run: The run.
        config: The resolved config, as YAML.
        snapshot_seconds: The time between snapshots.
        use_tensorboard: Add a TensorBoard logger to the Trainer's.
    """

    def __init__(self, run: Run, config: str, snapshot_seconds: float, use_tensorboard: bool) -> None:
        self.run, self.config = run, config
        self.snapshot_seconds, self.use_tensorboard = snapshot_seconds, use_tensorboard
        self._last_snapshot_time = time.monotonic()
        self._is_open = self._is_streaming = False

    def open_run(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_open:
            return
        self._is_open = True
        if trainer.is_global_zero:
            self.run.open_directories()
            storage.write_text(self.run.log_directory / "config.yaml", self.config)
        if self.use_tensorboard:
            log_directory = gather_objects(self.run.log_directory)[0]
            trainer.loggers = [
                TensorBoardLogger(log_directory, name="", version="", default_hp_metric=False),
                *trainer.loggers,
            ]

    on_train_start = on_predict_start = open_run

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.open_run(trainer, pl_module)
        self._is_streaming = True

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        """A resumed run neither logs the snapshot's step nor validates after it, so both precede the snapshot."""
        loop: Any = trainer.fit_loop
        if not (len(pl_module.batches.validation_rows) and loop.epoch_loop._should_check_val_fx(loop._data_fetcher)):
            self._poll_during_fit(pl_module, trainer._logger_connector.update_train_step_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._poll_during_fit(pl_module)

    def _poll_during_fit(self, module: Any, log_step: Callable[[], None] = lambda: None) -> None:
        should_stop, is_due = map(
            any, zip(*gather_objects((is_stop_requested(), self._is_snapshot_due())), strict=True)
        )
        if should_stop or (is_due and self.run.key):
            log_step()
            self._save_snapshot(module)
        if should_stop:
            raise Interrupted

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        if self._is_snapshot_due():
            self._save_snapshot(pl_module)

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if isinstance(exception, Interrupted) and self._is_streaming:
            self._save_snapshot(pl_module)
        self.run.release_lock()

    def _is_snapshot_due(self) -> bool:
        return time.monotonic() - self._last_snapshot_time >= self.snapshot_seconds

    def _save_snapshot(self, module: Any) -> None:
        if self.run.key:
            for logger in module.loggers:  # a resumed run will not log these points again
                if isinstance(logger, TensorBoardLogger):
                    logger.experiment.flush()
            module.save_snapshot(self.run.snapshot_path)
        self._last_snapshot_time = time.monotonic()
