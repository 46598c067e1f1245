"""Collecting a grid's finished runs, and writing all of its output files."""

import json
import math
import shutil
from pathlib import Path

from ittd.cli.grid.plan import Cell
from ittd.cli.grid.plots import plot_curves, plot_sweep
from ittd.cli.grid.runner import GridRunner, format_label, read_metrics
from ittd.cli.grid.summary import ResultRow, ResultTable, check_same_protocol, summarize_runs
from ittd.cli.grid.tables import format_latex, format_markdown, write_csv
from ittd.core.settings import flatten_settings
from ittd.core.storage import read_text, write_text
from ittd.core.types import State
from ittd.metrics.keys import compute_objective


def write_report(runner: GridRunner, cells: list[Cell]) -> None:
    grid = runner.grid
    output_directory = Path("logs/grid", grid.name)
    variants: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        variants.setdefault(cell.labels, []).append(cell)
    rows = [_summarize_variants(runner, row_cells) for row_cells in variants.values()]
    table = ResultTable(grid, rows)
    table.notes = [*_describe_missing_runs(runner, cells), *_describe_selection(runner, cells), *table.notes]
    note_files = (run / "notes.txt" for row in rows for run in row.runs.values())
    table.notes += sorted({line for path in note_files if path.exists() for line in read_text(path).splitlines()})

    markdown = format_markdown(table)
    write_text(output_directory / "table.md", markdown)
    write_text(output_directory / "table.tex", format_latex(table))
    write_csv(table, output_directory / "table.csv")
    if searches := [_serialize_search(runner, cell) for cell in cells if cell.trials and runner.has_data(cell)]:
        write_text(output_directory / "selection.json", json.dumps(searches, indent=2) + "\n")
    if grid.sweep is not None:
        plot_sweep(table, output_directory / "sweep")
    if grid.curves:
        plot_curves(table, output_directory / "curves")
    for row in rows:
        for run in list(row.runs.values())[:1]:
            for figure in run.glob("figures/*.pdf"):
                shutil.copyfile(figure, output_directory / f"{format_label(variants[row.labels][0])}-{figure.name}")
    print(markdown, f"The tables are in {output_directory}", sep="\n")


def _summarize_variants(runner: GridRunner, variants: list[Cell]) -> ResultRow:
    """Summarize the seeds for which every variant has finished, each by its best variant."""
    finished: dict[int, list[Path]] = {}
    resolved = [runner.resolve_cell(cell) if runner.has_data(cell) else None for cell in variants]
    for seed in runner.grid.seeds:
        runs = [cell and runner.find_result(cell, seed) for cell in resolved]
        if all(runs):
            finished[seed] = list(filter(None, runs))
    for variant_runs in zip(*finished.values(), strict=True):
        check_same_protocol(variant_runs)
    best_runs = {
        seed: max(runs, key=lambda run: compute_objective(read_metrics(run), runner.grid.best_by))
        for seed, runs in finished.items()
    }
    return summarize_runs(variants[0].labels, best_runs, runner.grid.metrics)


def _describe_missing_runs(runner: GridRunner, cells: list[Cell]) -> list[str]:
    available = [runner.resolve_cell(cell) for cell in cells if runner.has_data(cell)]
    runs = [(cell, seed) for cell in available for seed in runner.grid.seeds]
    missing = [(cell, seed) for cell, seed in runs if cell is None or not runner.find_result(cell, seed)]
    notes = []
    if missing:
        outdated_count = sum(runner.is_outdated(cell, seed) for cell, seed in missing if cell)
        reason = f", {outdated_count} of them because the code or the data has changed since they ran"
        notes.append(f"Of {len(runs)} runs, {len(missing)} are missing{reason if outdated_count else ''}.")
    if absent := sorted({cell.get_data_root(Path("$DATA")).name for cell in cells if not runner.has_data(cell)}):
        notes.append(f"These data sets were not found, so their rows were not run: {', '.join(absent)}.")
    return notes


def _describe_selection(runner: GridRunner, cells: list[Cell]) -> list[str]:
    grid, notes = runner.grid, []
    if trial_counts := sorted({len(cell.trials) for cell in cells} - {0}):
        notes.append(
            f"Settings were selected on the validation split by {' + '.join(grid.select_by)}, "
            f"among {' or '.join(map(str, trial_counts))} trials per row."
        )
        if untuned_count := sum(not cell.trials for cell in cells):
            notes[0] += f" {untuned_count} of the rows had no search."
    if len({cell.labels for cell in cells}) < len(cells):
        notes.append("Rows with variants report each seed's best variant on the test stream, which favours them.")
    return notes


def _serialize_search(runner: GridRunner, cell: Cell) -> State:
    selection = runner.select_trial(cell)
    objectives = selection.objectives if selection else [math.nan] * len(cell.trials)
    return {
        "labels": dict(zip(runner.grid.axes, cell.labels, strict=True)),
        "selected": selection and flatten_settings(cell.trials[selection.best_index]),
        "trials": [
            {"options": flatten_settings(trial), "objective": objective if math.isfinite(objective) else None}
            for trial, objective in zip(cell.trials, objectives, strict=True)
        ],
    }
