"""Statistics of a grid's results: means over seeds, comparable groups, ranks and paired tests."""

import csv
import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ittd.cli.grid.plan import Grid
from ittd.cli.grid.runner import read_metrics
from ittd.core.settings import convert_to_config, describe_differences, flatten_settings
from ittd.core.storage import read_text
from ittd.core.types import InputError, State
from ittd.metrics.keys import get_decimals, get_direction

SIGNIFICANCE_LEVEL = 0.05
METHOD_SETTINGS = ("model.method", "model.query", "model.tune_learning_rate")  # comparable rows may differ in these
COLLAPSE_NOTE = (
    "† A run collapsed: it lost more than half of its known accuracy, or it put most new classes into one cluster. "
    "The row is not ranked."
)
PARTIAL_NOTE = "(n=…) The metric is undefined in some runs. The mean is over the other n, and it is not ranked."


@dataclass
class MetricSummary:
    """One metric in one row of the table.

    Attributes:
        values: The value for each seed in which the metric is defined.
        rank: 1 for the best and 2 for the second best value among comparable rows; otherwise None.
        p_value: That of a two-sided t-test against the best comparable row, paired by seed.
        is_significant: Whether this is the best row, and it differs significantly from every other ranked row.
        published: The published value, as written in the grid's `published` file.
    """

    values: dict[int, float]
    rank: int | None = None
    p_value: float = math.nan
    is_significant: bool = False
    published: str = ""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values.values()) if self.values else math.nan

    @property
    def std(self) -> float:
        """The sample standard deviation, which needs two values."""
        return statistics.stdev(self.values.values()) if len(self.values) > 1 else math.nan


@dataclass
class ResultRow:
    """One row of the table. A row of means has no `runs`, and it has the protocols of all rows that it averages."""

    labels: tuple[str, ...]
    runs: dict[int, Path]
    seeds: set[int]
    summaries: list[MetricSummary]
    protocols: list[State]
    is_collapsed: bool = False
    protocol_id: str = "–"

    def is_partial(self, summary: MetricSummary) -> bool:
        return 0 < len(summary.values) < len(self.seeds)


class ResultTable:
    """The rows of a grid, with their means, ranks and published values, and the notes that explain them."""

    def __init__(self, grid: Grid, rows: list[ResultRow]) -> None:
        self.grid = grid
        self.rows = rows + (_average_rows(rows, list(grid.axes).index(grid.mean_over)) if grid.mean_over else [])
        differing_keys = self._assign_protocol_ids()
        self.has_several_protocols = bool(differing_keys)
        for rows in self.group_by_protocol().values():
            for column in range(len(grid.metrics)):
                self._rank_column(rows, column)
        if grid.published is not None:
            self._add_published_values(grid.published)
        summaries = [(row, summary) for row in self.rows for summary in row.summaries]
        conditional_notes = {
            COLLAPSE_NOTE: any(row.is_collapsed for row in self.rows),
            PARTIAL_NOTE: any(row.is_partial(summary) for row, summary in summaries),
            f"* Better than every other ranked row in a t-test paired by seed (p < {SIGNIFICANCE_LEVEL}).": any(
                summary.is_significant for _, summary in summaries
            ),
            "Published values are in brackets.": any(summary.published for _, summary in summaries),
            f"Rows of different protocols differ in {', '.join(differing_keys)}. "
            "Compare only rows of one protocol.": self.has_several_protocols,
        }
        self.notes = [note for note, applies in conditional_notes.items() if applies]

    def group_by_protocol(self) -> dict[str, list[ResultRow]]:
        groups: dict[str, list[ResultRow]] = {}
        for row in self.rows:
            if row.protocols:
                groups.setdefault(row.protocol_id, []).append(row)
        return groups

    def _assign_protocol_ids(self) -> list[str]:
        """Number the distinct protocols, and return the settings in which they differ."""
        distinct: list[list[State]] = []
        for row in (row for row in self.rows if row.protocols):
            if row.protocols not in distinct:
                distinct.append(row.protocols)
            row.protocol_id = f"P{distinct.index(row.protocols) + 1}"
        protocols = [protocol for group in distinct for protocol in group]
        return sorted({key for protocol in protocols for key in protocol if protocol[key] != protocols[0].get(key)})

    def _rank_column(self, rows: list[ResultRow], column: int) -> None:
        """Rank the means as they are printed, among the rows that have a value for every seed and did not collapse."""
        metric = self.grid.metrics[column]
        summaries = [row.summaries[column] for row in rows if not row.is_collapsed]
        summaries = [summary for summary in summaries if summary.values.keys() == set(self.grid.seeds)]
        if not get_direction(metric) or not summaries or len(rows) < 2:
            return
        scores = [get_direction(metric) * round(summary.mean, get_decimals(metric)) for summary in summaries]
        best = summaries[scores.index(max(scores))]
        for summary, score in zip(summaries, scores, strict=True):
            rank = 1 + sum(other > score for other in scores)
            summary.rank = rank if rank == 1 or (rank == 2 and len(scores) > 2) else None
            summary.p_value = math.nan if summary is best else compute_paired_p_value(best.values, summary.values)
        best.is_significant = len(summaries) > 1 and all(
            summary.rank != 1 and summary.p_value < SIGNIFICANCE_LEVEL for summary in summaries if summary is not best
        )

    def _add_published_values(self, path: Path) -> None:
        """A record applies to the rows that match it on every axis that the file has a column for."""
        lines = [line for line in read_text(path).splitlines() if not line.startswith("#")]
        for record in csv.DictReader(lines):
            for row in self.rows:
                if all(
                    record.get(axis, label) == label for axis, label in zip(self.grid.axes, row.labels, strict=True)
                ):
                    for metric, summary in zip(self.grid.metrics, row.summaries, strict=True):
                        summary.published = record.get(metric) or ""


def compute_paired_p_value(first: dict[int, float], second: dict[int, float]) -> float:
    """Return the p-value of a two-sided paired t-test, or NaN if the differences have no variance."""
    from scipy.stats import ttest_1samp

    paired_differences = [first[seed] - second[seed] for seed in first]
    if math.isclose(min(paired_differences), max(paired_differences), abs_tol=1e-9):
        return math.nan
    return float(ttest_1samp(paired_differences, 0).pvalue)


def is_collapsed(result: State, metrics: Sequence[str]) -> bool:
    """Whether a run has a degenerate solution in a form that `metrics` report. Such a run can score perfect TA."""
    for form in {metric.partition("/")[0] for metric in metrics} & {"realtime", "window", "post"}:
        form = "realtime" if form == "window" else form
        known_accuracy, label_agreement = result.get(f"{form}/KA"), result.get(f"{form}/TA") or 0
        if known_accuracy is not None and known_accuracy < (result.get("pre/KA") or 0) / 2:
            return True
        purity = max(result.get(f"{form}/CA") or 0, result.get(f"{form}/novel_accuracy") or 0)
        if label_agreement > 50 and purity < label_agreement / 2:
            return True
    return False


def summarize_runs(labels: tuple[str, ...], runs: dict[int, Path], metrics: list[str]) -> ResultRow:
    results = {seed: read_metrics(run) for seed, run in runs.items()}
    summaries = [
        MetricSummary({seed: result[metric] for seed, result in results.items() if result.get(metric) is not None})
        for metric in metrics
    ]
    protocols = [_read_comparable_settings(run) for run in list(runs.values())[:1]]
    has_collapsed_run = any(is_collapsed(result, metrics) for result in results.values())
    return ResultRow(labels, runs, set(runs), summaries, protocols, has_collapsed_run)


def read_protocol(run_directory: Path) -> State:
    return json.loads(read_text(run_directory / "protocol.json"))


def check_same_protocol(runs: Sequence[Path]) -> None:
    """Refuse runs that differ in more than the seed."""
    protocols = [protocol | {"model": convert_to_config(protocol["model"])} for protocol in map(read_protocol, runs)]
    for run, protocol in zip(runs[1:], protocols[1:], strict=True):
        if difference := describe_differences(protocols[0], protocol):
            raise InputError(f"Cannot average runs of different protocols, {runs[0]} and {run}: {difference}.")


def _read_comparable_settings(run_directory: Path) -> State:
    """Return the settings that must be equal for two rows to be compared: all except the method and the query."""
    settings = flatten_settings(read_protocol(run_directory))
    shared = {key: value for key, value in settings.items() if not key.startswith(METHOD_SETTINGS)}
    if str(shared.get("data.root")).endswith(".npz"):  # no encoder runs
        shared.pop("model.runtime", None)
    is_reviewed = shared.get("data.review_answers") is not None  # the answer budget is then independent of the query
    return shared | {"having a query": not is_reviewed and settings.get("model.query", True) is not None}


def _average_rows(rows: list[ResultRow], axis: int) -> list[ResultRow]:
    """Average over one axis, seed by seed. A seed counts only if every averaged row has a value for it."""
    groups: dict[tuple[str, ...], list[ResultRow]] = {}
    for row in rows:
        groups.setdefault((*row.labels[:axis], "Mean", *row.labels[axis + 1 :]), []).append(row)
    means = []
    for labels, group in groups.items():
        summaries = []
        for column in zip(*(row.summaries for row in group), strict=True):
            seeds = set.intersection(*(set(summary.values) for summary in column))
            summaries.append(
                MetricSummary({seed: statistics.fmean(summary.values[seed] for summary in column) for seed in seeds})
            )
        seeds = set.intersection(*(row.seeds for row in group))
        protocols = [protocol for row in group for protocol in row.protocols]
        means.append(ResultRow(labels, {}, seeds, summaries, protocols, any(row.is_collapsed for row in group)))
    return means
