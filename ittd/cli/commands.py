"""Running a command in this process."""

import importlib
import logging
import sqlite3
import warnings
from collections.abc import Sequence

from ittd.cli.summaries import LIGHTNING_COMMANDS, OTHER_COMMANDS
from ittd.core.console import escape_control_characters
from ittd.core.processes import catch_stop_signals
from ittd.core.types import InputError


def run_command(command: str, arguments: Sequence[str]) -> None:
    """Run a command in this process."""
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about metadata and sizes, which the readers handle
    logging.getLogger("ittd").addFilter(_escape_log_record)
    if command not in LIGHTNING_COMMANDS:
        module, _, function = OTHER_COMMANDS[command][0].partition(":")
        return getattr(importlib.import_module(module), function or "main")(list(arguments))
    catch_stop_signals()  # before the slow imports, because SLURM's warning signal can arrive at any time
    if command != "predict":
        _run_lightning_command(command, arguments)
        return
    from ittd.cli import idle

    keys = idle.compute_command_keys(arguments)
    if idle.try_idle_run(keys[0], arguments):
        return
    if recorded := getattr(_run_lightning_command(command, arguments), "recorded_command", None):
        idle.record_command(recorded, keys, arguments)


def _run_lightning_command(command: str, arguments: Sequence[str]) -> object:
    from ittd.cli.trainer import Commands

    return Commands(command, list(arguments))


def _escape_log_record(record: logging.LogRecord) -> bool:
    """Keep a file name in a log message from controlling the terminal."""
    record.msg, record.args = escape_control_characters(record.getMessage()), None
    return True


def get_user_message(error: BaseException) -> str | None:
    """Return the message for an error that the user can correct, also if the parser has wrapped it."""
    if isinstance(error, MemoryError):
        return f"Not enough memory: {error}"
    if isinstance(error, sqlite3.DatabaseError) and not isinstance(error, sqlite3.ProgrammingError):
        return f"The project's database cannot be used: {error}."
    message, cause = None, error
    while cause is not None:
        if isinstance(cause, InputError) or (cause is error and isinstance(cause, OSError)):
            message = "\n".join(map(escape_control_characters, str(cause).split("\n")))
        cause = cause.__cause__  # type: ignore[assignment]
    return message
