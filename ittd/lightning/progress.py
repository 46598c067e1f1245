"""One progress bar for all of pretraining or of a stream, instead of Lightning's bar for each epoch."""

from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar

from ittd.core.progress import create_progress_bar


class StageProgressBar(ProgressBar):
    is_enabled = True  # `LightningModule.print` reads it

    def enable(self) -> None:
        """Do nothing, because `create_progress_bar` already disables the bar on ranks other than 0."""

    disable = enable

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar = create_progress_bar("Pretraining", pl_module.total_steps, "step", trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar.close()

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar = create_progress_bar("Streaming", len(pl_module.data.reader), "sample", pl_module.data.start)

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self.bar.update(pl_module.records.end - self.bar.n)
        if pl_module.records.end == self.bar.total:  # the post evaluation follows with its own bar
            self.bar.close()

    on_predict_start, on_predict_batch_end = on_test_start, on_test_batch_end
