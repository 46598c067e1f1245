"""The figures of a grid, each as a vector PDF and as a PNG."""

import csv
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ittd.cli.grid.summary import ResultRow, ResultTable, read_protocol
from ittd.core.storage import atomic_write
from ittd.core.types import Array
from ittd.engine.evaluation import WINDOW
from ittd.metrics.functional import compute_detection_times, compute_discovery_scores
from ittd.metrics.keys import DETECTED_CLASSES, split_title

POINT_COUNT = 40
MAX_COLUMN_COUNT = 3
PANEL_WIDTH, PANEL_HEIGHT = 3.6, 2.7  # inches
INTRODUCED_CLASSES = "introduced"


def plot_sweep(table: ResultTable, path: Path) -> None:
    """Plot each metric against the swept axis. Published values are dashed."""
    grid = table.grid
    swept = list(grid.axes).index(str(grid.sweep))
    series: dict[str, list[ResultRow]] = {}
    for row in table.rows:
        series.setdefault(" / ".join(row.labels[:swept] + row.labels[swept + 1 :]), []).append(row)
    with _create_figure(path, len(grid.metrics), min(len(grid.metrics), MAX_COLUMN_COUNT)) as panels:
        for column, (metric, axes) in enumerate(zip(grid.metrics, panels, strict=True)):
            axes.set(title=" ".join(split_title(metric)).strip(), xlabel=grid.sweep)
            plotted_references = []
            for index, (label, rows) in enumerate(series.items()):
                ticks, summaries = [row.labels[swept] for row in rows], [row.summaries[column] for row in rows]
                if any(summary.values for summary in summaries):
                    means, stds = zip(*((summary.mean, summary.std) for summary in summaries), strict=True)
                    axes.errorbar(ticks, means, stds, color=f"C{index}", marker="o", capsize=3, label=label or "ittd")
                published = [float(summary.published or "nan") for summary in summaries]
                if not np.isnan(published).all() and str(published) not in plotted_references:
                    plotted_references.append(str(published))
                    axes.plot(ticks, published, f"C{index}x--", label=f"{label} (published)".strip())


def plot_curves(table: ResultTable, path: Path) -> None:
    """Plot each metric over the stream as the mean ± one standard deviation of the seeds, per protocol."""
    metrics = table.grid.curves
    groups = [rows for rows in table.group_by_protocol().values() if rows[0].runs]
    if not groups:
        return
    colors: dict[str, str] = {}
    with _create_figure(
        path, len(groups) * len(metrics), len(metrics) if len(metrics) > 1 else MAX_COLUMN_COUNT
    ) as panels:
        for group_index, rows in enumerate(groups):
            is_shared = [len(set(labels)) == 1 for labels in zip(*(row.labels for row in rows), strict=True)]
            group_panels = panels[group_index * len(metrics) : (group_index + 1) * len(metrics)]
            for row in rows:
                title = " / ".join(label for label, shared in zip(row.labels, is_shared, strict=True) if shared)
                name = " / ".join(label for label, shared in zip(row.labels, is_shared, strict=True) if not shared)
                color = colors.setdefault(name, f"C{len(colors)}")
                curves = [compute_curves(run, metrics) for run in row.runs.values()]
                positions = np.mean([curve["position"] for curve in curves], 0)
                for metric, axes in zip(metrics, group_panels, strict=True):
                    values = np.array([curve[metric] for curve in curves])
                    mean, std = values.mean(0), values.std(0, ddof=min(len(values) - 1, 1))
                    axes.plot(positions, mean, color=color, label=name)
                    axes.fill_between(positions, mean - std, mean + std, color=color, alpha=0.15, linewidth=0)
                    axes.set(title=title, xlabel="Stream position", ylabel=" ".join(split_title(metric)))
                    if metric == DETECTED_CLASSES and row is rows[-1]:
                        introduced = np.mean([curve[INTRODUCED_CLASSES] for curve in curves], 0)
                        axes.plot(positions, introduced, "k--", label="Classes introduced")


def compute_curves(run_directory: Path, metrics: list[str]) -> dict[str, Array]:
    """Score a run's `predictions.csv` at evenly spaced positions. An undefined value is NaN."""
    with (run_directory / "predictions.csv").open(encoding="utf-8", newline="") as file:
        records = [(row["prediction"], row["label"], row["queried"]) for row in csv.DictReader(file)]
    predictions, labels, is_queried = np.array([record for record in records if record[0]]).astype(np.int64).T
    num_known = read_protocol(run_directory)["num_known"]
    ends = np.ceil(np.linspace(0, len(labels), POINT_COUNT + 1)[1:]).astype(int)
    curves = {"position": ends}
    times = compute_detection_times(is_queried, labels, num_known)
    for name, positions in zip((INTRODUCED_CLASSES, DETECTED_CLASSES), times, strict=True):
        curves[name] = np.sort(positions).searchsorted(ends)
    for metric in set(metrics) - curves.keys():
        form, _, key = metric.partition("/")
        parts = [slice(max(end - WINDOW, 0) if form == "window" else 0, end) for end in ends]
        scores = [compute_discovery_scores(predictions[part], labels[part], num_known, [key])[key] for part in parts]
        curves[metric] = np.array(scores, float)
    return curves


@contextmanager
def _create_figure(path: Path, panel_count: int, max_column_count: int) -> Iterator[list[Any]]:
    """Yield the axes of a new figure, then add one legend and save the figure under both suffixes."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    column_count = min(panel_count, max_column_count)
    row_count = math.ceil(panel_count / column_count)
    style: Any = {"text.parse_math": False, "font.size": 8, "pdf.fonttype": 42}  # publishers reject Type 3 fonts
    with rc_context(style):
        figure = Figure((PANEL_WIDTH * max(column_count, 1.5), PANEL_HEIGHT * row_count + 0.8), layout="constrained")
        panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]
        yield panels
        entries = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
        handles = {label: handle for panel_entries in entries for handle, label in panel_entries}
        if len(handles) > 1:
            figure.legend(handles.values(), handles, loc="outside lower center", ncols=column_count + 1, fontsize=8)
        for suffix in ("pdf", "png"):
            with atomic_write(path.with_suffix(f".{suffix}")) as file:
                figure.savefig(file, format=suffix, dpi=150)
