"""Repeating a `predict` command without parsing it, so that a run with no new image does not import torch."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ittd.core.console import format_command
from ittd.core.runs import Run
from ittd.core.storage import compute_digest, write_text
from ittd.core.types import InputError
from ittd.data.boxes import BoxFile
from ittd.project.database import FILE_NAME, Database
from ittd.project.locations import read_file_signature
from ittd.project.opening import open_intact_database
from ittd.project.project import Project
from ittd.project.run_options import ModelRequiredError, RunOptions
from ittd.project.schema import FORMAT_VERSION
from ittd.project.states import StateStore
from ittd.review.sheet_page import write_review_sheet


@dataclass
class RecordedCommand:
    """A parsed command line. It stays valid while its words and its files are unchanged.

    Attributes:
        directory: The project's absolute path.
        given_directory: The project's path as the user gave it.
        signatures: The size and modification time of the files that supplied the model or the features.
        run_arguments: The arguments of `Run`.
        sheet: The review sheet of the latest run.
        keys: The digests of the command line with and without `--answers`.
    """

    directory: str
    given_directory: str
    model_id: str
    root: str
    boxes: tuple[str, float | None] | None
    drop_offline: bool
    signatures: dict[str, list[int]]
    run_arguments: list[Any]
    config: str
    sheet: str
    keys: list[str] = dataclasses.field(default_factory=list)


def compute_command_keys(arguments: Sequence[str]) -> list[str]:
    def compute_key(words: Sequence[str]) -> str:
        paths = (Path(word.partition("=")[2] if word.startswith("-") else word) for word in words)
        # Unlike `Path.is_file` before Python 3.14, `isfile` does not raise for a word that is too long for a path.
        signatures = [read_file_signature(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113
        return compute_digest(str(Path.cwd()), words, signatures)

    return [compute_key(list(arguments)), compute_key(_remove_answers_option(arguments))]


def record_command(command: RecordedCommand, keys: list[str], arguments: Sequence[str]) -> None:
    command.keys = keys
    with Database(Path(command.directory)) as database:
        database.set_setting("command", dataclasses.asdict(command))
    _print_next_steps(command, arguments)


def try_idle_run(key: str, arguments: Sequence[str]) -> bool:
    """Repeat the recorded command with this `key`. Returns False, after at most a scan, if the model is needed."""
    if "LOCAL_RANK" in os.environ or any(os.environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_NTASKS")):
        return False
    if (command := _find_recorded_command(key, arguments)) is None:
        return False
    base, method_name, run_name = command.run_arguments
    run = Run(Path(base), "predict", method_name, run_name, {})

    def open_run_directory() -> Path:
        run.open_directories()
        write_text(run.directory / "config.yaml", command.config)
        return run.directory / "predictions.csv"

    options = RunOptions(drop_offline=command.drop_offline, get_predictions_path=open_run_directory, report=print)
    options.boxes, options.can_load_model = command.boxes and BoxFile(Path(command.boxes[0]), command.boxes[1]), False
    with Project(command.directory) as project:
        try:
            project.add_samples(command.root, options)
        except ModelRequiredError:
            return False
        write_run_report(project, run.directory, 0)
    command.sheet = str(run.directory / "review.csv")
    _print_next_steps(command, arguments)
    return True


def write_run_report(project: Project, run_directory: Path, predicted_count: int) -> None:
    with project.table(is_complete=False) as table:
        print(write_review_sheet(table, run_directory, predicted_count))


def _find_recorded_command(key: str, arguments: Sequence[str]) -> RecordedCommand | None:
    given = [Path(value) for value in _get_option_values(arguments, "--state")]
    for directory in given[-1:] or [path.parent for path in Path("checkpoints").glob(f"*/state_*/{FILE_NAME}")]:
        with contextlib.suppress(InputError), open_intact_database(directory) as database:
            stored = database.get_setting("command") if database.format_version == FORMAT_VERSION else None
            if stored and key in stored["keys"] and stored["directory"] == str(directory.resolve()):
                command, model_id = RecordedCommand(**stored), StateStore(database).get_current_summary().model_id
                signatures = {path: read_file_signature(Path(path)) for path in command.signatures}
                return command if (signatures, model_id) == (command.signatures, command.model_id) else None
    return None


def _print_next_steps(command: RecordedCommand, arguments: Sequence[str]) -> None:
    with_answers = format_command("ittd", "predict", *_remove_answers_option(arguments), "--answers", command.sheet)
    print(f"Review it in the browser:\n  {format_command('ittd', 'review', command.given_directory)}")
    print(f"Or fill in {command.sheet} and apply it:\n  {with_answers}")
    print(f"Export the table of all days:\n  {format_command('ittd', 'export', command.given_directory, 'labels.csv')}")


def _get_option_values(arguments: Sequence[str], option: str) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    prefix = f"{option}="
    return [word.removeprefix(prefix) for previous, word in pairs if previous == option or word.startswith(prefix)]


def _remove_answers_option(arguments: Sequence[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for previous, word in pairs if previous != "--answers" and word.partition("=")[0] != "--answers"]
