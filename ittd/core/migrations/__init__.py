"""Migrations of checkpoints, stream states and snapshots. `ittd.project.migrations` has those of projects.

A module `toN_TOPIC` here has a function `migrate_payload(kind, content)`, which takes one topic from format
N − 1 to format N, in place. A format's modules run in alphabetical order. They work on plain data and import no
method, so that later changes to the code do not affect them.
"""

import importlib
import pkgutil

from ittd.core.types import State


def migrate_payload(kind: str, content: State, to_format: int) -> None:
    """Migrate `content` in place from the previous format to `to_format`."""
    for module in pkgutil.iter_modules(__path__):
        if module.name.startswith(f"to{to_format}_"):
            importlib.import_module(f"{__name__}.{module.name}").migrate_payload(kind, content)


def get_saved_model(kind: str, content: State) -> State | None:
    """Return the saved model in a file, if its kind has one."""
    return content if kind == "checkpoint" else content.get("model")


def get_saved_settings(kind: str, content: State) -> State | None:
    """Return the `--model` settings in a file. A snapshot has none: they are in the run marker beside it."""
    if kind == "run marker":
        return content["identity"]["model"]
    model = get_saved_model(kind, content)
    return model and model["settings"]
