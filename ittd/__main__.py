"""The `ittd` command."""

import io
import sys
import traceback
from collections.abc import Sequence

from ittd.cli.commands import get_user_message, run_command
from ittd.cli.ranks import connect_ranks_from_environment
from ittd.cli.summaries import LIGHTNING_COMMANDS, OTHER_COMMANDS
from ittd.core.processes import Interrupted
from ittd.core.watchdog import INTERRUPTED_MESSAGE, RankState, start_watchdog

DISTRIBUTED_COMMANDS = (*LIGHTNING_COMMANDS, "embed")


def main(arguments: Sequence[str] | None = None) -> None:
    command, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # the console's encoding may lack characters of a name or a path
        sys.stdout.reconfigure(errors="backslashreplace")
    summaries = LIGHTNING_COMMANDS | {name: summary for name, (_, summary) in OTHER_COMMANDS.items()}
    if command not in summaries:
        lines = [f"  {name:<10} {summary}" for name, summary in summaries.items()]
        print("Usage: ittd COMMAND [--help]\n", *lines, sep="\n")
        sys.exit(0 if command in ("-h", "--help") else f"\nError: unknown command {command!r}.")
    _run_supervised(command, command_arguments)


def _run_supervised(command: str, arguments: list[str]) -> None:
    """Run a command, and report its result to the watchdog, which ends the process if several ranks must exit."""
    watchdog = start_watchdog()
    try:
        if command in DISTRIBUTED_COMMANDS:
            connect_ranks_from_environment()
        run_command(command, arguments)
    except Interrupted:
        watchdog.finish(RankState.INTERRUPTED)
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        raise
    except SystemExit as error:
        message = error.code if isinstance(error.code, str) else f"Error: The command exited with status {error.code}."
        watchdog.finish(RankState.FAILED if error.code else RankState.SUCCEEDED, message)
        raise
    except BaseException as error:
        if (cause := get_user_message(error)) is None:
            watchdog.finish(RankState.FAILED, traceback.format_exc().rstrip())
            raise
        watchdog.finish(RankState.FAILED, f"Error: {cause}")
        sys.exit(f"Error: {cause}")
    watchdog.finish(RankState.SUCCEEDED)


if __name__ == "__main__":
    main()
