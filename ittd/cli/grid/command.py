"""Run a grid of methods, data, settings and seeds, and write its tables and figures."""

import argparse
import sys
from pathlib import Path

from ittd.cli.commands import get_user_message
from ittd.cli.grid.fingerprints import Fingerprints
from ittd.cli.grid.plan import RESERVED_SETTINGS, Cell, Grid, find_grid_files
from ittd.cli.grid.report import write_report
from ittd.cli.grid.runner import GridRunner
from ittd.cli.grid.slurm import add_slurm_arguments, run_slurm_action
from ittd.core.types import InputError


def main(arguments: list[str]) -> None:
    options = _build_parser().parse_args(arguments)
    shard_index, shard_count = options.shard or (0, 1)
    if not 0 <= shard_index < shard_count:
        raise InputError(f"--shard needs 0 ≤ I < N, but I={shard_index} and N={shard_count}.")
    plans = _plan_grids(options)
    runs = [
        (runner, cell, seed)
        for runner, cells in plans
        for cell in cells
        if runner.has_data(cell)
        for seed in runner.grid.seeds
    ]
    if not runs:
        raise InputError(f"No `data.root` of {options.grid} exists under --data {options.data}.")
    if run_slurm_action(options, arguments, runs):
        return
    failures = []
    for runner, cell, seed in [] if options.tables else runs[shard_index::shard_count]:
        try:
            runner.run_cell(cell, seed)
        except Exception as error:  # a failed run must not stop the remaining runs
            failures.append(f"{' / '.join(cell.labels)} / seed {seed}: {get_user_message(error) or repr(error)}")
            print(f"Failed: {failures[-1]}", file=sys.stderr)
    if options.shard is None:
        for runner, cells in plans:
            write_report(runner, cells)
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} run(s) failed; repeat the command to retry them:", *failures]))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ittd grid", description=__doc__)
    add = parser.add_argument
    add("grid", help="a grid file, or the name of a shipped grid such as daa_main or papers")
    add("--data", type=Path, default=Path("data"), help="the value of $DATA (default: data)")
    add("--only", action="append", default=[], metavar="LABEL", help="restrict this label's axis to the given labels")
    add("--seeds", type=int, nargs="+", help="replace the seeds of the grid file")
    add("--set", action="append", default=[], metavar="FLAG=VALUE", help="override a flag in every run")
    add("--shard", type=int, nargs=2, metavar=("I", "N"), help="run every N-th run from the I-th; write no tables")
    add("--tables", action="store_true", help="run nothing; write the tables of the finished runs")
    add("--tensorboard", action="store_true", help="also write TensorBoard events and each run's figures")
    add_slurm_arguments(parser)
    return parser


def _plan_grids(options: argparse.Namespace) -> list[tuple[GridRunner, list[Cell]]]:
    """Read each grid, and apply the command line's options to it."""
    grids = [Grid.read_file(path) for path in find_grid_files(options.grid)]
    if unknown := set(options.only).difference(*(grid.get_labels() for grid in grids)):
        raise InputError(f"The grid has no label {min(unknown)!r}.")
    overrides = {}
    for assignment in options.set:
        flag, separator, value = assignment.partition("=")
        if not separator or flag in RESERVED_SETTINGS:
            raise InputError(f"--set needs FLAG=VALUE with a flag that the grid does not set, not {assignment!r}.")
        overrides[flag] = value
    plans, fingerprints = [], Fingerprints()
    for grid in grids:
        grid.seeds = list(dict.fromkeys(options.seeds or grid.seeds))
        grid.filter_axes(options.only)
        runner = GridRunner(grid, options.data.resolve(), fingerprints, options.tensorboard)
        plans.append((runner, [cell.override_flags(overrides) for cell in grid.build_cells()]))
    return plans
