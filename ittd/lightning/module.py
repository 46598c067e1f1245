"""The LightningModule: it pretrains in `fit`, and runs the stream in `test` and `predict`."""

import os
from typing import Any, Self

import torch
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from ittd.core.parallel import use_workers
from ittd.core.settings import flatten_settings
from ittd.core.types import InputError, KnownClasses, State
from ittd.data.reader import count_default_workers
from ittd.engine.checkpoint import check_can_continue_fit, restore_acceleration, restore_model
from ittd.engine.model import Model
from ittd.lightning.checkpointing import CheckpointMixin
from ittd.lightning.datamodule import StreamData
from ittd.lightning.scoring import ScoringMixin
from ittd.methods.base import Method
from ittd.methods.daa import DAA


class DiscoveryModule(CheckpointMixin, ScoringMixin):
    """Runs a test-time method on a `StreamData` under any Trainer, whose settings it does not change.

    Each `test` or `predict` starts a new stream from the fitted or restored model. Every rank encodes, but only
    rank 0 learns from the stream, so the results do not depend on the number of ranks.
    """

    def __init__(self, method: Method | None = None, **settings: Any) -> None:
        """Take the settings of `Model`. A checkpoint supplies those that are not given.

        Args:
            method: The test-time method; DAA by default.
        """
        model = Model(method=method or DAA(), **settings)
        super().__init__(model, int(os.environ.get("PL_GLOBAL_SEED", 0)))
        self.results = {}
        self._setting_overrides = settings | ({"method": method} if method else {})

    def freeze(self) -> Self:
        """Freeze the parameters, switch to evaluation mode, and make streams predict without learning."""
        self._is_frozen = True
        return super().freeze()

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        self._is_frozen = False
        return super().unfreeze()

    def prepare(self, stage: str, data: StreamData, device: torch.device) -> None:
        """Read and validate the input of `stage`. Call it before the Trainer to fail before any process starts."""
        model, saved, is_training = self.model, self._model_state, stage in ("fit", "validate")
        model.device = device
        with use_workers(count_default_workers(device) if data.num_workers is None else data.num_workers):
            if is_training:
                names = data.open_training(model, self.seed)
            elif stage == "test":
                names = data.open_stream(model, saved, self.seed)
            else:
                names = data.open_unlabelled(model)
        if data.dataset.text is not None:
            model.ready_text = dict(zip(data.dataset.class_names, data.dataset.text, strict=True))
        if data.reader.split.images is None and "images" in (model.method.needs if is_training else model.needs):
            component = model.method if "images" in model.method.needs else model.query
            raise InputError(f"{component and component.name} needs images, but {data.root} is an embeddings file.")
        if saved is not None and not is_training:
            restore_model(model, saved, data.precomputed_dim, data.dataset.encoder)
        else:
            if not is_training and "training" in model.method.needs:
                raise InputError(f"{model.method.name} needs a checkpoint: run `ittd fit`, then give --ckpt_path.")
            if not names:
                raise InputError("Give the known classes with --ckpt_path or --data.class_names.")
            if saved is not None:
                restore_acceleration(model, saved)
            model.select_encoder(is_training and "text" not in model.needs, data.precomputed_dim, data.dataset.encoder)
            model.set_known(KnownClasses(names))
            if saved is not None:
                check_can_continue_fit(model, saved)
        self._prepared_stage = stage

    def setup(self, stage: str) -> None:
        check_strategy(self.trainer.strategy)
        self._check_precision()
        if not isinstance(self.data, StreamData):
            raise InputError("A DiscoveryModule reads a StreamData; give one to the Trainer as its datamodule.")
        if stage == "fit":
            self.open_stage()

    def teardown(self, stage: str) -> None:
        if self._is_frozen:  # `fit` and `validate` create new parameters
            self.freeze()

    def open_stage(self) -> None:
        """Set up the running stage.

        Except in `fit`, the datamodule's loader hooks call this, because `setup` runs before `ckpt_path` is loaded.
        """
        trainer = self.trainer
        stage = str(trainer.state.fn and trainer.state.fn.value)
        with torch.inference_mode(False):
            if self._prepared_stage != stage:
                self.prepare(stage, self.data, trainer.strategy.root_device)
            self._prepared_stage = None
            if stage in ("fit", "validate"):
                self._set_up_network()
                self.to(self.model.device)
            else:
                self._set_up_stream(with_labels=stage == "test")
        for logger in trainer.loggers if trainer.enable_autolog_hparams else ():
            logger.log_hyperparams(self._get_hyperparameters())

    def _get_hyperparameters(self) -> State:
        return flatten_settings(
            {"model": self.model.get_settings(), "data": self.data.get_settings(), "seed": self.seed}
        )


def check_strategy(strategy: Strategy) -> None:
    """Reject strategies that shard the module or copy it to other processes."""
    is_subprocess_ddp = isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"
    if not (is_subprocess_ddp or isinstance(strategy, SingleDeviceStrategy)):
        raise InputError("This strategy is not supported. Use ddp, the default for several devices.")
