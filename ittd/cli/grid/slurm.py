"""Submits the missing runs of a grid as a SLURM job array, and reports the state of each run."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ittd.cli.grid.plan import Cell
from ittd.cli.grid.runner import GridRunner
from ittd.core.settings import CONFIGS
from ittd.core.storage import read_text, write_text
from ittd.core.types import InputError

SLURM_DIRECTORY = Path("logs/grid/slurm")  # the output of each task, and `TASKS_FILE`
TASKS_FILE = SLURM_DIRECTORY / "tasks.json"  # the array task that was last submitted for each run
MAX_ARRAY_SIZE = 1000  # SLURM's default limit is 1001; a larger grid has several runs per task
FINISHED, FAILED, NOT_SUBMITTED = "finished", "failed", "not submitted"
GridRun = tuple[GridRunner, Cell, int]


class RunStatus(NamedTuple):
    name: str
    title: str
    state: str  # one of the constants above, or a SLURM job state in lower case
    task_id: str | None


def add_slurm_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--submit", action="store_true", help="submit the missing runs as a SLURM array, and a job for the tables")
    add("--sbatch", default="", metavar="OPTIONS", help="options for --submit, as in --sbatch='--gpus=1 --time=60'")
    add("--status", action="store_true", help="run nothing; print the state of each run")


def run_slurm_action(options: argparse.Namespace, arguments: list[str], runs: list[GridRun]) -> bool:
    """Execute `--submit` or `--status`, and return False if neither is given.

    Args:
        options: The parsed arguments of `ittd grid`.
        arguments: The same arguments as given.
        runs: All runs, in the order in which `--shard` divides them.
    """
    if options.sbatch and not options.submit:
        raise InputError("--sbatch needs --submit.")
    if options.submit and (options.shard or options.tables or options.status):
        raise InputError("--submit cannot be combined with --shard, --tables or --status.")
    if options.submit:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        add_slurm_arguments(parser)
        SLURM_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with FileLock(SLURM_DIRECTORY / ".lock"):
            _submit_missing_runs(runs, parser.parse_known_args(arguments)[1], _split_sbatch_options(options.sbatch))
    elif options.status:
        _print_statuses(_get_statuses(runs))
    return options.submit or options.status


def _submit_missing_runs(runs: list[GridRun], grid_arguments: list[str], sbatch_options: list[str]) -> None:
    statuses, shard_count = _get_statuses(runs), min(len(runs), MAX_ARRAY_SIZE)
    shard_by_name = {
        status.name: index % shard_count
        for index, status in enumerate(statuses)
        if status.state in (FAILED, NOT_SUBMITTED)
    }
    if not shard_by_name:
        print(f"No run is missing: {_summarize_states(statuses)}.")
        return
    shard_indices = ",".join(map(str, sorted(set(shard_by_name.values()))))
    array_id = _submit_job(
        [*sbatch_options, f"--array={shard_indices}", f"--output={SLURM_DIRECTORY}/%A_%a.out"],
        [str(CONFIGS / "slurm" / "grid.sbatch"), *grid_arguments],
        ITTD_SHARD_COUNT=str(shard_count),
    )
    task_ids = _read_task_ids() | {name: f"{array_id}_{index}" for name, index in shard_by_name.items()}
    write_text(TASKS_FILE, json.dumps(task_ids, indent=1))
    print(f"Submitted {len(shard_by_name)} of {len(runs)} runs as array {array_id}.")
    queued = (status for status in statuses if status.state not in (FINISHED, FAILED, NOT_SUBMITTED))
    array_ids = sorted({array_id, *(str(status.task_id).partition("_")[0] for status in queued)})
    table_options = ["--job-name=ittd-tables", f"--dependency=afterany:{':'.join(array_ids)}"]
    table_job_id = _submit_job(
        [*sbatch_options, *table_options, f"--output={SLURM_DIRECTORY}/%j.out"],
        [f"--wrap={shlex.join(['ittd', 'grid', *grid_arguments, '--tables'])}"],
    )
    print(f"Job {table_job_id} writes the tables when they end. The jobs' output is in {SLURM_DIRECTORY}")


def _split_sbatch_options(text: str) -> list[str]:
    try:
        options = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--sbatch={text!r} cannot be parsed: {error}.") from error
    if any(option.startswith(("--array", "-a")) for option in options):
        raise InputError("--sbatch must not contain --array, because --submit selects the array indices.")
    return options


def _get_statuses(runs: list[GridRun]) -> list[RunStatus]:
    task_ids, statuses = _read_task_ids(), []
    # The queue is read before the results, so that a run that finishes in between is not reported as failed.
    queue = _run_slurm_command(["squeue", "--me", "--noheader", "--array", "--format=%i %T"]) if task_ids else ""
    queue_states = dict(line.lower().split() for line in queue.splitlines())
    for runner, cell, seed in runs:
        name, resolved_cell = runner.get_run_name(cell, seed), runner.resolve_cell(cell)
        if resolved_cell is not None and runner.find_result(resolved_cell, seed):
            state = FINISHED
        else:
            state = queue_states.get(task_ids[name], FAILED) if name in task_ids else NOT_SUBMITTED
        title = " / ".join([runner.grid.name, *cell.labels, f"seed {seed}"])
        statuses.append(RunStatus(name, title, state, task_ids.get(name)))
    return statuses


def _print_statuses(statuses: list[RunStatus]) -> None:
    for status in statuses:
        has_output = status.task_id and status.state != FINISHED
        output_path = f"  {SLURM_DIRECTORY / f'{status.task_id}.out'}" if has_output else ""
        print(f"{status.state:<14} {status.title}{output_path}")
    print(f"Of {len(statuses)} runs: {_summarize_states(statuses)}.")


def _summarize_states(statuses: list[RunStatus]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(status.state for status in statuses).items())


def _read_task_ids() -> dict[str, str]:
    return json.loads(read_text(TASKS_FILE)) if TASKS_FILE.exists() else {}


def _submit_job(options: list[str], script: list[str], **variables: str) -> str:
    """Run `sbatch`, and return the job id. The job finds the `ittd` of this Python environment first."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    output = _run_slurm_command(["sbatch", "--parsable", *options, *script], PATH=search_path, **variables)
    return output.strip().partition(";")[0]


def _run_slurm_command(command: list[str], **variables: str) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)
    except FileNotFoundError as error:
        raise InputError(f"SLURM's `{command[0]}` is not on the PATH. Run this on a cluster's login node.") from error
    if result.returncode:
        raise InputError(f"`{command[0]}` failed: {result.stderr.strip()}")
    return result.stdout
