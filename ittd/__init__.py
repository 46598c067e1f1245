"""Incremental test-time discovery."""

import importlib
from typing import TYPE_CHECKING, Any

from ittd.core.types import InputError

if TYPE_CHECKING:
    from ittd.checks import check_method
    from ittd.engine.stream import Event
    from ittd.lightning.datamodule import StreamData
    from ittd.lightning.module import DiscoveryModule
    from ittd.project.project import Project
    from ittd.recognizer import Recognizer

__all__ = ["DiscoveryModule", "Event", "InputError", "Project", "Recognizer", "StreamData", "check_method"]
_MODULES_BY_NAME = {
    "DiscoveryModule": "lightning.module",
    "Event": "engine.stream",
    "Project": "project.project",
    "Recognizer": "recognizer",
    "StreamData": "lightning.datamodule",
    "check_method": "checks",
}


def __getattr__(name: str) -> Any:
    """Import the API on first use, since it loads torch."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'ittd' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ittd.{_MODULES_BY_NAME[name]}"), name)
