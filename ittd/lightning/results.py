"""The result files of a `test` run, and its table on the console."""

import json
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from ittd.core.runs import Run
from ittd.core.storage import write_text
from ittd.engine.records import PredictionRow, write_predictions
from ittd.lightning.module import DiscoveryModule
from ittd.metrics.functional import SCORES
from ittd.metrics.keys import FORMS

COLUMNS = (
    "position",
    "index",
    "path",
    "label",
    "prediction",
    "prediction_name",
    "score",
    "queried",
    "post_prediction",
)
MAX_MISFILED_SHOWN = 20


def write_results(module: DiscoveryModule, run: Run) -> None:
    """Write the result files. `metrics.json` is written last, so its presence marks a complete run."""
    reader, records, outcome = module.data.reader, module.records, module.outcome
    directory = run.directory
    assert outcome is not None
    post_predictions = np.full(records.end, None)
    post_predictions[outcome.positions] = outcome.post
    labels = reader.get_labels()
    rows = (
        PredictionRow(
            position,
            reader.rows[position],
            reader.path(position),
            records.get_prediction(position),
            labels[position],
            post_predictions[position],
        )
        for position in range(records.end)
    )
    write_predictions(directory / "predictions.csv", COLUMNS, rows)
    notes = module.model.query.notes() if module.model.query else []
    notes += [f"Skipped {reader.path(position)}: {error}." for position, error in records.errors.items()]
    if notes:
        write_text(directory / "notes.txt", "\n".join(notes) + "\n")
    # The settings that must be equal for two runs to be averaged.
    protocol = {key: value for key, value in run.identity.items() if key not in ("seed", "checkpoint")}
    protocol["num_known"] = module.data.dataset.num_known
    write_text(directory / "protocol.json", json.dumps(protocol, indent=2) + "\n")
    write_text(directory / "metrics.json", json.dumps(module.results, indent=2) + "\n")


def print_results(module: DiscoveryModule, directory: Path) -> None:
    results = dict(module.results)
    by_form = Table("Metric", *FORMS)
    for key in (*SCORES, "KF"):
        by_form.add_row(key, *(_format_value(results.pop(f"{form}/{key}", "")) for form in FORMS))
    others = Table(show_header=False)
    for key, value in results.items():
        others.add_row(key, _format_value(value))
    for column in (*by_form.columns[1:], *others.columns[1:]):
        column.justify = "right"
    Console().print(by_form, others)
    print(*(module.model.query.notes() if module.model.query else []), f"Results are in {directory}", sep="\n")


def print_misfiled(misfiled: list[tuple[str, str, str]]) -> None:
    if misfiled:
        print(f"{len(misfiled):,} training image(s) may be in the wrong class; the clearest cases come first:")
    for path, label, suggestion in misfiled[:MAX_MISFILED_SHOWN]:
        print(f"  {path}: filed as {label!r}, but looks like {suggestion!r}")
    if len(misfiled) > MAX_MISFILED_SHOWN:
        print(f"  and {len(misfiled) - MAX_MISFILED_SHOWN:,} more")


def _format_value(value: float | str | None) -> str:
    return "–" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
