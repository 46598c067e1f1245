"""`ittd predict`: translates the command line into a call of `Project.add_samples`."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import LightningModule
from lightning.pytorch.callbacks import ProgressBar

from ittd.cli.idle import RecordedCommand, write_run_report
from ittd.core.processes import gather_objects
from ittd.core.types import InputError, State
from ittd.engine.checkpoint import compute_model_fingerprint, restore_model
from ittd.lightning.precision import use_float32_default
from ittd.project.locations import read_file_signature
from ittd.project.opening import has_project
from ittd.project.project import Project
from ittd.project.run_options import RunOptions, StreamFunction
from ittd.project.states import DEFAULT_KEEP_COUNT
from ittd.project.stream_runner import assist_encoding


def add_arguments(parser: Any) -> None:
    add, flag = parser.add_argument, {"type": bool, "nargs": "?", "const": True, "default": False}
    add("--state", type=Path | None, default=None, help="The project; by default one per model under checkpoints/.")
    add("--answers", type=Path | None, default=None, help="A filled-in review sheet (CSV or .xlsx) to apply first.")
    add("--frozen", **flag, help="Predict every image, and add none to the project.")
    add("--drop_offline", **flag, help="Remove the rows of directories that are empty or missing.")
    add("--keep_states", type=int, default=DEFAULT_KEEP_COUNT, help="How many states to keep for `ittd rollback`.")


def run_predict(command: Any) -> None:
    """Execute the parsed command, a `Commands`. Only rank 0 opens the project, and all ranks encode."""
    data = command.datamodule
    inputs = [
        Path(path) for path in (command.get_option("ckpt_path"), data.class_names) if isinstance(path, str | Path)
    ]
    signatures = {str(path): read_file_signature(path) for path in inputs}
    _prepare_model(command)
    command.add_run("predict", {})
    if not command.trainer.is_global_zero:
        return _run_in_trainer(command, lambda _: assist_encoding(data.reader))

    def execute_stream(run_stream: StreamFunction) -> None:
        _run_in_trainer(command, lambda show_progress: run_stream(data.reader, show_progress))

    model, root, split = command.model.model, data.get_existing_root(), data.reader.split
    if root.is_file() and split.features is None:
        raise InputError(f"`predict` takes a directory of images or an embeddings file, not {root}.")
    options = RunOptions(
        boxes=data.boxes,
        answers=command.get_option("answers"),
        keep_states=command.get_option("keep_states"),
        drop_offline=command.get_option("drop_offline"),
        model=model,
        seed=command.model.seed,
        execute=execute_stream,
        get_predictions_path=lambda: command.run.directory / "predictions.csv",
        report=print,
        input_paths=tuple(inputs),
    )
    source, model_id = (root, split) if root.is_file() else root, compute_model_fingerprint(model)
    default_directory = command.run.base / "checkpoints" / model.method.name / f"state_{model_id[:8]}"
    directory = command.get_option("state") or default_directory
    if command.get_option("frozen"):
        with contextlib.ExitStack() as stack:
            _open_frozen_project(stack, directory, command).predict_frozen(source, options)
        return
    with _open_or_create_project(directory, is_default=command.get_option("state") is None) as project:
        predicted_count = len(set(project.add_samples(source, options)))
        write_run_report(project, command.run.directory, predicted_count)
    command.recorded_command = RecordedCommand(
        directory=str(directory.resolve()),
        given_directory=str(directory),
        model_id=model_id,
        root=str(root),
        boxes=data.boxes and (str(data.boxes.path), data.boxes.threshold),
        drop_offline=options.drop_offline,
        signatures=signatures | ({str(root): read_file_signature(root)} if root.is_file() else {}),
        run_arguments=[str(command.run.base), command.run.method_name, command.run.run_name],
        config=command.lifecycle.config,
        sheet=str(command.run.directory / "review.csv"),
    )


def _prepare_model(command: Any) -> None:
    """Validate the input and set up the model. With no checkpoint and no class names, it has only an encoder."""
    model, data, saved = command.model.model, command.datamodule, command.saved
    data.lists_directory = False
    if (names := data.read_class_names()) and saved and saved["trained"] is None:
        command.saved = saved | {"names": names}  # Another class list is another checkpoint.
    if names or (saved and saved["names"]) or model.method.needs:
        return command.prepare()
    file_names, dataset = data.open_unlabelled(model), data.dataset
    has_text = dataset.text is not None or (dataset.encoder or model.encoder or "").startswith("open_clip:")
    if saved is None and file_names and has_text:
        return command.prepare()
    model.device = command.trainer.strategy.root_device
    if saved is None:
        model.select_encoder(True, data.precomputed_dim, dataset.encoder)
    else:
        restore_model(model, saved, data.precomputed_dim, dataset.encoder)


def _open_or_create_project(directory: Path, is_default: bool) -> Project:
    if has_project(directory):
        return Project(directory)
    print(f"Starting a new project in {directory}.")
    for other in sorted(directory.parent.glob("state_*/"), key=os.path.getmtime)[-1:] if is_default else ():
        print(f"To continue the last one with all its answers instead, add --state {other}")
    return Project.create(directory)


def _open_frozen_project(stack: contextlib.ExitStack, directory: Path, command: Any) -> Project:
    if has_project(directory):
        return stack.enter_context(Project(directory))
    if command.get_option("state") or command.get_option("answers"):
        raise InputError(f"{directory} holds no project, so --frozen has no state to predict from.")
    print(f"There is no project in {directory} yet, so the checkpoint predicts alone.")
    return stack.enter_context(Project.create(stack.enter_context(tempfile.TemporaryDirectory())))


def _run_in_trainer(command: Any, function: Callable[[bool], None]) -> None:
    """Let the Trainer launch and connect the ranks, and call `function(show_progress)` on this one."""
    progress_bars = [callback for callback in command.callbacks if isinstance(callback, ProgressBar)]
    for progress_bar in progress_bars:  # The reader shows its own.
        command.callbacks.remove(progress_bar)

    class FunctionModule(LightningModule):
        @use_float32_default()
        def predict_step(self, batch: Any) -> State:
            function(bool(progress_bars))
            gather_objects(None)  # The Trainer's next barrier has a timeout.
            return {}

    command.trainer.predict(FunctionModule(), dataloaders=range(1), return_predictions=False)
