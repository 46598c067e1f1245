"""Format 1 knew only the centre crop and the exact encoder, and its models keep both."""

from ittd.core.migrations import get_saved_model, get_saved_settings
from ittd.core.types import State


def migrate_payload(kind: str, content: State) -> None:
    if settings := get_saved_settings(kind, content):
        settings.update(framing="centre", runtime="exact")
    if model := get_saved_model(kind, content):
        model["shortcut"] = None
