"""Text for a terminal: commands that the user can paste, and names that cannot control the terminal."""

import os
import re
import shlex
import subprocess

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
WINDOWS_OPERATOR = re.compile(r"[&|<>^(),;'`$@{}]")
IS_WINDOWS = os.name == "nt"


def escape_control_characters(text: object) -> str:
    """Return `text` with line breaks, escape codes and bidirectional overrides written as in a Python literal."""
    return CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_command(*arguments: object) -> str:
    """Return a command line that is quoted for this platform's shell."""
    return " ".join(map(_quote_for_windows if IS_WINDOWS else shlex.quote, map(str, arguments)))


def _quote_for_windows(argument: str) -> str:
    quoted = subprocess.list2cmdline([argument])
    if quoted.startswith('"') or not WINDOWS_OPERATOR.search(argument):
        return quoted
    trailing_backslashes = quoted[len(quoted.rstrip("\\")) :]  # They are doubled before a closing quote.
    return f'"{quoted}{trailing_backslashes}"'
