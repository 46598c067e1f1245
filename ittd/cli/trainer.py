"""`ittd fit`, `ittd test` and `ittd predict`."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any, NoReturn

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ittd.cli import predict
from ittd.cli.arguments import expand_arguments
from ittd.cli.ranks import connect_ranks
from ittd.cli.summaries import LIGHTNING_COMMANDS
from ittd.core.runs import Run
from ittd.core.settings import flatten_settings
from ittd.core.types import InputError, State
from ittd.core.watchdog import get_watchdog
from ittd.engine.checkpoint import compute_model_fingerprint
from ittd.lightning.dashboard import Dashboard, log_settings
from ittd.lightning.datamodule import StreamData
from ittd.lightning.lifecycle import AtomicCheckpointIO, Lifecycle
from ittd.lightning.module import DiscoveryModule, check_strategy
from ittd.lightning.progress import StageProgressBar
from ittd.lightning.results import print_misfiled, print_results, write_results

TRAINER_DEFAULTS = {
    "devices": 1,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,
    "inference_mode": False,
}


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message) from ex  # without the usage, which is several screens long


class CommandTrainer(Trainer):
    """The Trainer of the commands, in which the watchdog handles signals and waits for slow ranks."""

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        # Lightning's SIGTERM handler broadcasts, which deadlocks a rank that is in another collective.
        self._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        get_watchdog().wait_for_ranks()  # rank 0 may scan its input for longer than the rendezvous timeout
        return super()._run(*args, **kwargs)


class Commands(LightningCLI):
    """Validates all input, then runs Lightning with its output in a run directory."""

    model: DiscoveryModule
    datamodule: StreamData
    run: Run

    def __init__(self, command: str, arguments: list[str]) -> None:
        suppress_lightning_warnings()
        arguments, self.saved = expand_arguments(command, arguments)
        super().__init__(
            DiscoveryModule,
            StreamData,
            save_config_callback=None,
            trainer_class=CommandTrainer,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": "ittd"},
            args=[command, *arguments],
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        skipped_arguments = {"ckpt_path", "weights_only", "verbose", "return_predictions"}
        return {name: LightningCLI.subcommands()[name] | skipped_arguments for name in ("fit", "test", "predict")}

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        kwargs |= {"description": LIGHTNING_COMMANDS[subcommand], "allow_abbrev": False}  # `expand` needs full names
        parser = super()._prepare_subcommand_parser(klass, subcommand, **kwargs)
        add = parser.add_argument
        add("--ckpt_path", type=str | None, default=None, help="A checkpoint of `fit`; its settings are the defaults.")
        add(
            "--run_name",
            type=str | None,
            default=None,
            help="Names the run's directories. An unfinished run of this name is continued.",
        )
        if subcommand == "predict":
            predict.add_arguments(parser)
        else:
            add(
                "--snapshot_seconds",
                type=float,
                default=60.0,
                help="Time between snapshots of a named run or SLURM job.",
            )
        if subcommand == "test":
            add(
                "--published_entropies",
                type=bool,
                default=False,
                help="Drop known entries from TE and CE, as the papers do.",
            )
        return parser

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint override the flags; `expand` has done the opposite."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        trainer_config = self.get_option("trainer")
        self.use_tensorboard = trainer_config.logger is not False and self.subcommand != "predict"
        if trainer_config.logger in (None, True):
            kwargs["logger"] = False  # `Lifecycle` adds a logger once the run has a directory
        if trainer_config.max_epochs is None:
            kwargs["max_epochs"] = -1  # the module limits the steps; None would make Lightning warn
        callbacks = trainer_config.callbacks or []
        callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        if trainer_config.enable_progress_bar is not False and not any(
            isinstance(item, ProgressBar) for item in callbacks
        ):
            callbacks.append(StageProgressBar())
        try:
            trainer = super().instantiate_trainer(callbacks=callbacks, **kwargs)
        except MisconfigurationException as error:
            is_gpu_bound = "SLURM_GPUS_PER_TASK" in os.environ and "gpu" in str(error)
            hint = " Each task must see all GPUs: unset SLURM_GPUS_PER_TASK before `srun`." if is_gpu_bound else ""
            raise InputError(" ".join(str(error).split()) + hint) from error
        check_strategy(trainer.strategy)
        connect_ranks(trainer.strategy)
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        return trainer

    def get_option(self, name: str) -> Any:
        return self._get(self.config_init, name)

    def prepare(self) -> None:
        """Check the input before any process or run starts."""
        if self.saved is not None:
            self.model.restore(self.saved)
        self.model.prepare(str(self.subcommand), self.datamodule, self.trainer.strategy.root_device)

    def fit(self, **modules: Any) -> None:
        self.prepare()
        self.add_run("fit", {"max_steps": self.trainer.max_steps, "max_epochs": self.trainer.max_epochs})
        self.trainer.fit(
            **modules,
            ckpt_path=self.run.snapshot_path if self.run.can_resume else self.get_option("ckpt_path"),
            weights_only=True,
        )
        self.lifecycle.open_run(self.trainer, self.model)  # `on_train_start` is skipped if no step was left
        self.trainer.save_checkpoint(self.run.directory / "last.ckpt")
        if not self.trainer.is_global_zero:
            return
        for logger in self.trainer.loggers:
            for name, losses in self.model.model.calibration.get("losses", {}).items():
                for step, loss in enumerate(losses):
                    logger.log_metrics({f"{name}/loss": loss}, step)
            if self.use_tensorboard and logger is self.trainer.loggers[0]:
                log_settings(logger, self.run)
            else:
                logger.log_hyperparams(flatten_settings(self.run.identity))
            logger.finalize("success")
        self.run.mark_finished()
        for note in self.model.model.calibration.get("notes", []):
            print(note)
        print_misfiled(self.model.find_label_errors())
        accuracy = self.trainer.callback_metrics.get("val/accuracy")
        if accuracy is not None and self.model.model.network is not None:
            print(f"The pretraining head classifies {accuracy:.1f}% of the held-out samples correctly.")
        print(f"The checkpoint is {self.run.directory / 'last.ckpt'}")

    def test(self, **modules: Any) -> None:
        module = self.model
        module.published_entropies = self.get_option("published_entropies")
        self.prepare()
        checkpoint = self.saved and compute_model_fingerprint(module.model)
        self.add_run("test", {"checkpoint": checkpoint, "published_entropies": module.published_entropies})
        if self.run.can_resume:
            module.resume_test(self.run.snapshot_path)
        if self.use_tensorboard:
            self.callbacks.append(Dashboard(self.run))
        self.trainer.test(**modules, verbose=False)
        if self.trainer.is_global_zero:
            write_results(module, self.run)
            self.run.mark_finished()
            print_results(module, self.run.directory)

    def predict(self, **modules: Any) -> None:
        predict.run_predict(self)

    @property
    def callbacks(self) -> list[Callback]:
        return self.trainer.callbacks  # type: ignore[attr-defined]

    def add_run(self, command: str, identity: State) -> None:
        model, data = self.model.model, self.datamodule
        identity |= {"model": model.get_settings(), "data": data.get_settings(), "seed": self.model.seed}
        if command != "predict":
            identity["data content"] = data.reader.split.compute_fingerprint()
        base = Path(self.get_option("trainer").default_root_dir or "")
        self.run = Run(base, command, model.method.name, self.get_option("run_name"), identity)
        resolved_config = self.config[command].clone()
        resolved_config.model.encoder = model.encoder
        config = self._parser(command).dump(resolved_config, skip_none=False)
        self.lifecycle = Lifecycle(self.run, config, self.get_option("snapshot_seconds") or 0, self.use_tensorboard)
        self.callbacks.insert(0, self.lifecycle)


def suppress_lightning_warnings() -> None:
    """Suppress Lightning's warnings that do not apply to these commands."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        ".*does not have many workers",
        ".*Consider setting `persistent_workers",
        ".*args parameter is intended",
        ".*LeafSpec",
        "(?s).*(JsonargparseDeprecationWarning|removed in v5.0.0)",
        ".*`predict_step` returned None",
        ".*in eval mode at the start of training",
        ".*resuming from a checkpoint that ended before the epoch ended",
        ".*`srun` command is available",
        ".*was called before the ``update`` method",
        ".*Total length of `list` across ranks is zero",
    ):
        warnings.filterwarnings("ignore", message)
