"""A reversible mapping from class names to directory names that are valid on Linux, macOS and Windows."""

import re
from urllib.parse import unquote

from ittd.data.listing import SYSTEM_NAMES

# Characters that Windows forbids, a leading or trailing dot, and a percent sign that would be read as an escape.
ESCAPED_CHARACTER = re.compile(r'[<>:"/\\|?*]|^\.|\.$|%(?=[0-9A-Fa-f]{2})')
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(\..*)?", re.IGNORECASE)


def encode_directory_name(class_name: str) -> str:
    """Percent-encode the characters of `class_name` that a directory name cannot hold: `a/b` becomes `a%2Fb`.

    A name that Windows reserves, or that `list_directory` skips, has its first character encoded.
    """
    encoded = ESCAPED_CHARACTER.sub(lambda match: _escape_character(match[0]), class_name)
    if WINDOWS_DEVICE_NAME.fullmatch(encoded) or encoded.lower() in SYSTEM_NAMES:
        return _escape_character(encoded[0]) + encoded[1:]
    return encoded


def decode_directory_name(directory_name: str) -> str:
    """Invert `encode_directory_name`. A name that it cannot have produced, such as `20%50`, is unchanged."""
    class_name = unquote(directory_name)
    return class_name if encode_directory_name(class_name) == directory_name else directory_name


def _escape_character(character: str) -> str:
    return f"%{ord(character):02X}"
