"""Serialises settings, resolves the classes that they name, and compares them."""

import importlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ittd.core.state import Stateful
from ittd.core.types import InputError, State

# Inside the package in a wheel, and beside it in a checkout.
CONFIGS = next(
    directory
    for directory in (Path(__file__).parents[1] / "configs", Path(__file__).parents[2] / "configs")
    if directory.is_dir()
)
ROLES = ("method", "query")


def serialize_setting(value: Any) -> Any:
    """Return `value` as it is stored in a file, with absolute paths."""
    if isinstance(value, Stateful):
        return serialize_class(type(value)) | {"init_args": serialize_setting(value.get_settings())}
    if isinstance(value, dict):
        return {key: serialize_setting(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_setting(item) for item in value]
    return str(value.resolve()) if isinstance(value, Path) else value


def serialize_class(cls: type) -> State:
    """Return the stored reference to `cls`: the `name` of a built-in class, which may move, or else its path."""
    name = getattr(cls, "name", "")
    if any(path and _find_class(path) is cls for path in (_get_built_in_paths(role).get(name) for role in ROLES)):
        return {"name": name}
    return {"class_path": f"{cls.__module__}.{cls.__qualname__}"}


def resolve_class_path(serialized: State, role: str) -> str:
    """Return the current import path of a `serialized` method or query."""
    if "class_path" in serialized:
        return serialized["class_path"]
    if serialized["name"] not in _get_built_in_paths(role):
        raise InputError(f"This release has no {role} called {serialized['name']!r}.")
    return _get_built_in_paths(role)[serialized["name"]]


def convert_to_config(settings: State) -> State:
    """Convert stored `--model` settings to the format of a config file."""
    return settings | {
        role: {"class_path": resolve_class_path(settings[role], role), "init_args": settings[role].get("init_args", {})}
        for role in ROLES
        if isinstance(settings.get(role), dict)
    }


def resolve_stored_class(path: str, base: type) -> type:
    """Return the subclass of `base` at the stored import `path`."""
    found = _find_class(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"This file needs the class {path}. Give its config with --config, or import it first.")
    return found


def _find_class(path: str) -> Any:
    """Return the object at `path`, or None. Importing runs code, so only ittd's own modules are imported."""
    module, _, name = path.rpartition(".")
    if module.startswith(("ittd.methods.", "ittd.queries.")):
        importlib.import_module(module)
    return vars(sys.modules[module]).get(name) if module in sys.modules else None


@cache
def _get_built_in_paths(role: str) -> dict[str, str]:
    """Return the class paths by name. A method or query is built in if it has a shipped config."""
    configs = (CONFIGS / role).glob("*.yaml")
    return {path.stem: yaml.safe_load(path.read_bytes())["model"][role]["class_path"] for path in configs}


def flatten_settings(settings: State, prefix: str = "") -> State:
    """Return nested `settings` as a flat dict with dotted keys."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat.update(flatten_settings(value, prefix if key == "init_args" else f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def describe_differences(saved: State, current: State) -> str:
    """Describe the settings that differ between `saved` and `current`; the result is empty if none does."""
    old, new = flatten_settings(saved), flatten_settings(current)
    # A key on one side only is ignored unless it names a class: it belongs to that class or to a later release.
    compared = [key for key in old | new if (key in old and key in new) or key.endswith((".class_path", ".name"))]
    changed = [key for key in compared if old.get(key) != new.get(key)]
    return "; ".join(f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in changed)
