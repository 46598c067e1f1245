"""Executing a grid's runs, and selecting settings on the validation split."""

import contextlib
import gc
import io
import json
import math
import re
import statistics
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ittd.cli.commands import run_command
from ittd.cli.grid.fingerprints import Fingerprints
from ittd.cli.grid.plan import Cell, Grid
from ittd.core.runs import list_versions
from ittd.core.storage import read_text, write_text
from ittd.core.types import InputError, State
from ittd.metrics.keys import compute_objective


class Selection(NamedTuple):
    """The result of a search."""

    objectives: list[float]  # of each trial, averaged over the validation seeds
    best_index: int  # the first of equal trials


def find_finished_run(parent: Path, file_name: str = "metrics.json") -> Path | None:
    """Return the newest version directory under `parent` that contains `file_name`."""
    return next((path for path in reversed(list_versions(parent).values()) if (path / file_name).exists()), None)


def read_metrics(run_directory: Path) -> State:
    return json.loads(read_text(run_directory / "metrics.json"))


def format_label(cell: Cell) -> str:
    """Return the cell's labels in a form that is safe in a file name."""
    return "-".join(re.sub(r"[^\w.]+", "_", label).strip("._") for label in cell.labels)[:120]


@dataclass
class GridRunner:
    """Runs the cells of a grid. Any number of processes may do so at once; each run is executed by one of them.

    Args:
        grid: The grid.
        data_directory: The value of `$DATA`.
        fingerprints: Computes the part of a run's name that depends on its settings, code and data.
        use_tensorboard: Whether the runs write TensorBoard events and figures.
    """

    grid: Grid
    data_directory: Path
    fingerprints: Fingerprints
    use_tensorboard: bool = False

    def __post_init__(self) -> None:
        self._cell_names: dict[str, str] = {}

    def get_run_name(self, cell: Cell, seed: int) -> str:
        """Return the run's directory relative to `logs`. It changes with the settings, the code and the data."""
        if (key := repr(cell)) not in self._cell_names:
            self._cell_names[key] = self._compute_cell_name(cell)
        return f"grid/{self.grid.name}/{self._cell_names[key]}/seed_{seed}"

    def _compute_cell_name(self, cell: Cell) -> str:
        fit_arguments = []
        if cell.options["fit"] is not None:
            fit_arguments = [*cell.build_arguments("fit", self.data_directory), f"--fit_seed={self.grid.fit_seed}"]
        fingerprint = self.fingerprints(fit_arguments, cell.build_arguments("test", self.data_directory))
        prefix = "validation/" if cell.options.get("data.split") == "validation" else ""
        return f"{prefix}{format_label(cell)}-{fingerprint}"

    def has_data(self, cell: Cell) -> bool:
        return not self.grid.skip_missing_data or cell.get_data_root(self.data_directory).exists()

    def find_result(self, cell: Cell, seed: int) -> Path | None:
        return find_finished_run(Path("logs", self.get_run_name(cell, seed)))

    def is_outdated(self, cell: Cell, seed: int) -> bool:
        """Whether an unfinished run has a result from other code or data."""
        directory = Path("logs", self.get_run_name(cell, seed)).parent
        return any(directory.parent.glob(f"{directory.name.rpartition('-')[0]}-*/seed_{seed}/*/metrics.json"))

    def select_trial(self, cell: Cell) -> Selection | None:
        """Compare the cell's trials by their validation results. Return None unless all have finished."""
        objectives = []
        for trial in cell.trials:
            runs = [self.find_result(cell.build_validation_cell(trial), seed) for seed in self.grid.validation_seeds]
            if not all(runs):
                return None
            results = map(read_metrics, filter(None, runs))
            objectives.append(statistics.fmean(compute_objective(result, self.grid.select_by) for result in results))
        return Selection(objectives, objectives.index(max(objectives))) if max(objectives) > -math.inf else None

    def resolve_cell(self, cell: Cell) -> Cell | None:
        """Return the cell to run on the test stream, or None if its search has no result."""
        if not cell.trials:
            return cell
        selection = self.select_trial(cell)
        return selection and cell.apply_options(cell.trials[selection.best_index])

    def run_cell(self, cell: Cell, seed: int) -> None:
        """Run the cell's search unless it has finished, then its test run with `seed`."""
        title = " / ".join(cell.labels)
        # Each seed starts at another trial, so that parallel processes share a search instead of waiting.
        for offset in range(len(cell.trials)):
            index = (seed + offset) % len(cell.trials)
            for validation_seed in self.grid.validation_seeds:
                trial_title = f"{title} / validation trial {index + 1} of {len(cell.trials)} / seed {validation_seed}"
                self._ensure_result(cell.build_validation_cell(cell.trials[index]), validation_seed, trial_title)
        if (resolved := self.resolve_cell(cell)) is None:
            raise InputError(f"No validation trial has a value for every metric in select_by={self.grid.select_by}.")
        if not self._ensure_result(resolved, seed, f"{title} / seed {seed}"):
            print(f"Already finished: {title} / seed {seed}")

    def _ensure_result(self, cell: Cell, seed: int, title: str) -> bool:
        """Execute a run unless it has finished. Return whether it was executed."""
        name = self.get_run_name(cell, seed)
        with _lock_directory(Path("logs", name)):
            if self.find_result(cell, seed):
                return False
            reason = " again, since the code or the data has changed" if self.is_outdated(cell, seed) else ""
            print(f"Running {title}{reason}", flush=True)
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    checkpoint = [] if cell.options["fit"] is None else [f"--ckpt_path={self._ensure_fit(cell, seed)}"]
                    self._run_command(
                        "test", [*checkpoint, *cell.build_arguments("test", self.data_directory)], seed, name
                    )
            except Exception:
                write_text(Path("logs", name, "error.txt"), traceback.format_exc())
                raise
            finally:
                gc.collect()
        return True

    def _ensure_fit(self, cell: Cell, seed: int) -> Path:
        """Return the cell's checkpoint, running `fit` unless a cell with the same arguments has done so."""
        seed = seed if self.grid.fit_seed is None else self.grid.fit_seed
        arguments = cell.build_arguments("fit", self.data_directory)
        name = f"grid/fits/{self.fingerprints(arguments)}/seed_{seed}"
        parent = Path("checkpoints", name)
        with _lock_directory(parent):
            if find_finished_run(parent, "last.ckpt") is None:
                self._run_command("fit", arguments, seed, name)
        return Path(str(find_finished_run(parent, "last.ckpt")), "last.ckpt")

    def _run_command(self, command: str, arguments: list[str], seed: int, name: str) -> None:
        defaults = ["--trainer.enable_progress_bar=false", f"--trainer.logger={json.dumps(self.use_tensorboard)}"]
        run_command(command, [*defaults, *arguments, f"--seed_everything={seed}", f"--run_name={name}"])


def _lock_directory(directory: Path) -> FileLock:
    directory.mkdir(parents=True, exist_ok=True)
    return FileLock(directory / ".grid.lock")
