"""Formatting a grid's table as Markdown, booktabs LaTeX and CSV."""

import csv
import math
import re
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from ittd.cli.grid.summary import MetricSummary, ResultRow, ResultTable
from ittd.core.storage import atomic_write
from ittd.engine.records import escape_csv_formula
from ittd.metrics.keys import get_decimals, get_direction, split_title

LATEX_ESCAPES = (
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": "$<$", ">": "$>$", "[": "{[}", "*": "$^*$", "–": "--", "…": r"\dots{}", "†": r"$^\dagger$"}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "α": r"$\alpha$", "γ": r"$\gamma$", "λ": r"$\lambda$"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
)
ARROWS = {1: " ↑", 0: "", -1: " ↓"}


def escape_markdown(text: str) -> str:
    return re.sub(r"([|<\\\[*`])", r"\\\1", text)


def escape_latex(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in text)


def format_markdown(table: ResultTable) -> str:
    """The best value is bold, and the second best is italic."""
    header = [escape_markdown(f"{group} {title}".strip()) for group, title in _build_header(table)]
    body = [_format_row(table, row, escape_markdown, {1: "**%s**", 2: "_%s_"}) for row in table.rows]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *body)]
    return "".join([*lines, *(f"\n{escape_markdown(note)}\n" for note in table.notes)])


def format_latex(table: ResultTable) -> str:
    """The best value is bold, and the second best is underlined. A rule separates the labels of the first axis."""
    header, axis_count = _build_header(table), len(table.grid.axes)
    group_cells, group_rules, column = [], [], 1
    for group, members in groupby(group for group, _ in header):
        width = len(list(members))
        group_cells.append(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(group)}}}")
        group_rules += [rf"\cmidrule(lr){{{column}-{column + width - 1}}}"] if group else []
        column += width
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{('l' * axis_count).ljust(len(header), 'c')}}}"]
    lines += [r"\toprule", *([_join_latex_cells(group_cells), " ".join(group_rules)] if group_rules else [])]
    lines.append(_join_latex_cells([escape_latex(title) for _, title in header]))
    for _, rows in groupby(table.rows, lambda row: row.labels[0] if axis_count > 1 else None):
        lines.append(r"\midrule")
        for index, row in enumerate(rows):
            cells = _format_row(table, row, escape_latex, {1: r"\textbf{%s}", 2: r"\underline{%s}"})
            lines.append(_join_latex_cells(["", *cells[1:]] if index and axis_count > 1 else cells))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, *(rf"\par{{\footnotesize {escape_latex(note)}}}" for note in table.notes), ""])


def write_csv(table: ResultTable, path: Path) -> None:
    grid = table.grid
    with atomic_write(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        columns = [f"{metric} {statistic}" for metric in grid.metrics for statistic in ("mean", "std")]
        details = [f"{metric} {statistic}" for metric in grid.metrics for statistic in ("n", "p", "published")]
        writer.writerow(map(escape_csv_formula, [*grid.axes, "runs", *columns, "protocol", "collapsed", *details]))
        for row in table.rows:
            cells: list[object] = [*map(escape_csv_formula, row.labels), len(row.seeds)]
            for summary in row.summaries:
                cells += ["" if math.isnan(value) else f"{value:.4f}" for value in (summary.mean, summary.std)]
            cells += [row.protocol_id, int(row.is_collapsed)]
            for summary in row.summaries:
                p_value = "" if math.isnan(summary.p_value) else f"{summary.p_value:.4g}"
                cells += [len(summary.values), p_value, escape_csv_formula(summary.published)]
            writer.writerow(cells)


def _build_header(table: ResultTable) -> list[tuple[str, str]]:
    """Return the group and the title of each column."""
    header = [("", axis[:1].upper() + axis[1:] if axis.isascii() else axis) for axis in (*table.grid.axes, "runs")]
    for metric in table.grid.metrics:
        group, title = split_title(metric)
        header.append((group, title + ARROWS[get_direction(metric)]))
    return header + [("", "Protocol")] * table.has_several_protocols


def _format_row(table: ResultTable, row: ResultRow, escape: Callable[[str], str], styles: dict[int, str]) -> list[str]:
    """Return the escaped cells of a row. `styles` has a format string for each rank."""
    cells = [*map(escape, row.labels), str(len(row.seeds))]
    cells[-2] += escape("†") * row.is_collapsed
    for metric, summary in zip(table.grid.metrics, row.summaries, strict=True):
        suffix = "*" * summary.is_significant + f" (n={len(summary.values)})" * row.is_partial(summary)
        suffix += f" [{summary.published}]" * bool(summary.published)
        cells.append(styles.get(summary.rank or 0, "%s") % escape(_format_mean(summary, metric)) + escape(suffix))
    return cells + [escape(row.protocol_id)] * table.has_several_protocols


def _format_mean(summary: MetricSummary, metric: str) -> str:
    values = [value for value in (summary.mean, summary.std) if not math.isnan(value)]
    return " ± ".join(f"{value:z.{get_decimals(metric)}f}" for value in values) or "–"


def _join_latex_cells(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
