"""Rewrites the command line before parsing: it resolves config names, and adds saved settings as defaults."""

import json
from pathlib import Path

import yaml

from ittd.core import storage
from ittd.core.settings import CONFIGS, convert_to_config, flatten_settings, resolve_stored_class
from ittd.core.types import InputError, State
from ittd.methods.base import Method
from ittd.project.opening import find_current_state
from ittd.queries.base import QueryStrategy

DEFAULT_METHOD = "ittd.methods.daa.DAA"
PATH_OPTIONS = ("ckpt_path", "state")
CLASS_OPTIONS: dict[str, type] = {"model.method": Method, "model.query": QueryStrategy}


def find_config(name: str) -> Path:
    """Return the file `name`, or a shipped config named like `daa`, `method/daa` or `configs/method/daa.yaml`."""
    if Path(name).is_file():
        return Path(name)
    suffix = "/" + name.removeprefix("configs/").removesuffix(".yaml") + ".yaml"
    shipped = {f"/{path.relative_to(CONFIGS).as_posix()}": path for path in sorted(CONFIGS.rglob("*.yaml"))}
    matches = [key for key in shipped if key.endswith(suffix)]
    if len(matches) != 1:
        choices = ", ".join(key[1:].removesuffix(".yaml") for key in matches or shipped)
        raise InputError(f"The config {name} {'is ambiguous' if matches else 'does not exist'}. Shipped: {choices}.")
    return shipped[matches[0]]


def read_yaml(path: Path) -> State:
    return _parse_yaml(storage.read_text(path), str(path))


def _parse_yaml(text: str, source: str) -> State:
    try:
        content = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{source} must hold `key: value` lines.")
    return content


def expand_arguments(command: str, raw_arguments: list[str]) -> tuple[list[str], State | None]:
    """Return the arguments to parse, and the content of the checkpoint or stream state that they name.

    Saved settings come first, so that configs and flags override them in any position.
    """
    arguments = [_resolve_argument(argument) for argument in _join_values(raw_arguments)]
    paths = {key: value for _, settings in arguments for key, value in settings.items() if key in PATH_OPTIONS}
    saved = _load_saved_model(paths.get("ckpt_path"), paths.get("state"))
    defaults: State = {"model": {"method": {"class_path": DEFAULT_METHOD}}}
    if saved is not None:
        defaults = {
            "model": convert_to_config(saved["settings"]),
            "data": {} if command == "predict" else saved.get("data", {}),
        }
        for option, base in CLASS_OPTIONS.items():
            name = _get_class_path(flatten_settings(defaults), option)
            if name and not any(name == _get_class_path(settings, option) for _, settings in arguments):
                resolve_stored_class(name, base)  # otherwise the parser would import any class that the file names
    expanded: list[str] = []
    selected_classes: dict[str, str] = {}
    for argument, settings in [_resolve_argument(f"--config={json.dumps(defaults, ensure_ascii=False)}"), *arguments]:
        for option in CLASS_OPTIONS:
            name = _get_class_path(settings, option).rpartition(".")[2]
            if name and selected_classes.setdefault(option, name) != name:
                # The parser would pass the previous class's settings, such as a learning rate, to the new one.
                expanded.append(f"--{option}=null")
                selected_classes[option] = name
        expanded.append(argument)
    return expanded, saved


def _join_values(raw_arguments: list[str]) -> list[str]:
    options = ["-c", *(f"--{name}" for name in ("config", *PATH_OPTIONS, *CLASS_OPTIONS))]
    joined: list[str] = []
    for argument in raw_arguments:
        if joined and joined[-1] in options:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _resolve_argument(argument: str) -> tuple[str, State]:
    """Return `argument` with a config name replaced by its path, and its settings by dotted name."""
    option, _, value = argument.partition("=")
    if option not in ("--config", "-c"):
        return argument, {option.removeprefix("--"): None if value == "null" else value}
    if value.startswith("{"):
        return f"--config={value}", flatten_settings(_parse_yaml(value, "The inline config"))
    config = find_config(value)
    return f"--config={config}", flatten_settings(read_yaml(config))


def _get_class_path(settings: State, option: str) -> str:
    return str(settings.get(f"{option}.class_path") or settings.get(option) or "")


def _load_saved_model(checkpoint: str | None, state: str | None) -> State | None:
    if checkpoint:
        return storage.load_payload(Path(checkpoint), "checkpoint")
    latest = find_current_state(Path(state)) if state else None
    return storage.load_payload(latest, "stream state")["model"] if latest else None
