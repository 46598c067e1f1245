"""`ittd status`, `export`, `import`, `undo`, `rollback` and `restore`."""

import argparse
import time
from pathlib import Path

from ittd.cli.summaries import OTHER_COMMANDS
from ittd.core.console import escape_control_characters, format_command
from ittd.core.types import InputError
from ittd.project.exports import FORMATS
from ittd.project.exports.outputs import reserve_output
from ittd.project.opening import open_database
from ittd.project.overview import Status
from ittd.project.project import Project
from ittd.project.restoring import restore_project
from ittd.project.states import StateStore

DEFAULT_DAY_COUNT, DEFAULT_ANSWER_COUNT = 7, 30
REPORT_FORMAT = "report"


def run_status(arguments: list[str]) -> None:
    parser = _create_parser("status")
    parser.add_argument("--days", type=int, default=DEFAULT_DAY_COUNT, help="how many of the latest days get a column")
    options = parser.parse_args(arguments)
    with Project(options.project) as project:
        _print_lines(*_format_status(project.status(), options.days))


def run_export(arguments: list[str]) -> None:
    parser = _create_parser("export")
    parser.add_argument("path", type=Path, help="the file or directory to write")
    formats = list(dict.fromkeys([*FORMATS, REPORT_FORMAT]))
    parser.add_argument("--format", choices=formats, help="by default that of the suffix: .csv, .xlsx or .onnx")
    parser.add_argument("--links", action="store_true", help="fill class folders with symbolic links, not copies")
    parser.add_argument("--include_private", action="store_true", help="include the images of private classes")
    options = parser.parse_args(arguments)
    with Project(options.project) as project:
        if options.format == REPORT_FORMAT:
            from ittd.review.summary_report import write_summary_report

            with project.table() as table, reserve_output(table, options.path):
                _print_lines(write_summary_report(table, options.path, options.include_private))
        else:
            _print_lines(project.export(options.path, options.format, options.links, options.include_private))


def run_import(arguments: list[str]) -> None:
    parser = _create_parser("import")
    parser.add_argument("path", type=Path, help="a CSV or .xlsx file with the columns `path` and `name`, or COCO JSON")
    options = parser.parse_args(arguments)
    with Project(options.project) as project:
        _print_lines(*project.import_labels(options.path))


def run_undo(arguments: list[str]) -> None:
    parser = _create_parser("undo")
    parser.add_argument("answers", nargs="*", type=int, help="their numbers; without any, the latest are listed")
    parser.add_argument("--all", action="store_true", help="list every answer")
    options = parser.parse_args(arguments)
    with Project(options.project) as project:
        for answer_id in options.answers:
            _print_lines(f"{project.undo(answer_id).text}.")
        if not options.answers:
            lines = [
                f"{entry.id:>5}  {_format_time(entry.time)}  {entry.text}{' (undone)' * entry.is_undone}"
                for entry in reversed(project.history(limit=None if options.all else DEFAULT_ANSWER_COUNT))
            ]
            _print_lines(*lines or ["There is no answer yet."])


def run_rollback(arguments: list[str]) -> None:
    parser = _create_parser("rollback")
    parser.add_argument("--to", type=int, help="the number of the state to continue from")
    options = parser.parse_args(arguments)
    if options.to is None:
        with open_database(options.project) as database:
            return _print_lines(*_format_states(StateStore(database)))
    with Project(options.project) as project:
        new_number, answer_count = project.roll_back(options.to), project.status(with_accuracy=False).answers
    print(f"The next run continues from state {options.to}, which is now also state {new_number}.")
    if answer_count:
        print(
            f"All {answer_count:,} answers still stand. To undo some: {format_command('ittd', 'undo', options.project)}"
        )


def run_restore(arguments: list[str]) -> None:
    _print_lines(*restore_project(_create_parser("restore").parse_args(arguments).project))


def _create_parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"ittd {command}", description=OTHER_COMMANDS[command][1])
    parser.add_argument("project", type=Path, help="the --state directory of `predict`")
    return parser


def _print_lines(*lines: str) -> None:
    print(*map(escape_control_characters, lines), sep="\n")


def _format_states(states: StateStore) -> list[str]:
    if not (summaries := states.get_summaries()):
        raise InputError(f"{states.database.directory} holds no saved state.")
    return [
        f"{number:>4}  {_format_time(summary.time)}  {summary.image_count:,} images, "
        f"{len(states.get_class_names(summary.model_id))} trained classes, {summary.cluster_count} clusters; "
        f"model {summary.model_id[:8]}; {summary.cause}{'' if states.is_intact(number) else '; DAMAGED'}"
        for number, summary in summaries.items()
    ]


def _format_counts(status: Status, day_count: int) -> list[str]:
    days = list(status.by_day)[::-1][: max(day_count, 0)][::-1]
    cells = [["name", "rows", "by a person", "new", *days]]
    for info in status.classes:
        counts = (info.size, info.answered, info.added, *(info.by_day.get(day, 0) for day in days))
        cells.append([f"({info.name})" if info.kind == "ignored" else info.name, *(f"{count:,}" for count in counts)])
    totals = (status.rows, status.answered, status.added, *(status.by_day[day] for day in days))
    cells.append(["all", *(f"{count:,}" for count in totals)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, counts, widths[1:])]) for name, *counts in cells]


def _format_status(status: Status, day_count: int) -> list[str]:
    clusters = [info for info in status.classes if info.kind == "group"]
    location = f" under {status.root}" if status.root else ""
    period = "So far" if status.reviewed is None else f"Since the review of {_format_time(status.reviewed)}"
    lines = [
        f"{status.rows:,} rows{location}, from {len(status.by_day):,} day(s); {status.answers:,} answer(s).",
        "",
        *_format_counts(status, day_count),
        "",
        f"{len(clusters)} cluster(s) without a name, with {sum(info.size for info in clusters):,} rows.",
        f"{period}: {status.added:,} new rows and {sum(info.is_new for info in clusters)} new cluster(s).",
    ]
    for count, text in (
        (status.duplicates, "duplicate row(s) are not counted."),
        (status.unread, "row(s) could not be read."),
        (status.pending, "row(s) are not predicted yet, or not since the latest answer. An export refreshes them."),
    ):
        lines += [f"{count:,} {text}"] * bool(count)
    for directory, count in status.offline.items():
        lines.append(f"{Path(status.root, directory)} was offline at the last run; its {count:,} file(s) are counted.")
    if (accuracy := status.accuracy) is None and status.pending:
        lines.append("Accuracy: not known while rows are out of date.")
    elif accuracy is None:
        lines.append("Accuracy: not known. Do the spot check of `ittd review`, or the `check` rows of a sheet.")
    else:
        interval = f"95% interval {accuracy.low:.0%} to {accuracy.high:.0%}"
        lines.append(f"Accuracy: about {accuracy.estimate:.0%} ({interval}), from {accuracy.checks} random checks.")
        lines.append(f"{accuracy.unnamed:.0%} of the rows have no name, and count as wrong.")
    return lines


def _format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
