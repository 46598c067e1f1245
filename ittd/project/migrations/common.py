"""What the migrations from formats 1 and 2 share: their answers about clusters, and their state files."""

import logging
from pathlib import Path

from ittd.core import storage
from ittd.core.names import IGNORE, normalize_class_name
from ittd.core.types import InputError, State
from ittd.engine.records import format_cluster_name
from ittd.project.answers import Operation
from ittd.project.states import STATE_KIND, StateStore


def convert_naming(cluster: int, name: str, examples: list[int]) -> list[Operation]:
    own_name = format_cluster_name(cluster)
    if normalize_class_name(name) == IGNORE:
        return [Operation("name_cluster", own_name, own_name, items=examples), Operation("ignore", own_name)]
    return [Operation("name_cluster", name, own_name, items=examples)]


def try_load_state(path: Path) -> State | None:
    try:
        return storage.load_payload(path, STATE_KIND)
    except InputError as error:
        logging.getLogger("ittd").warning("%s It is left out.", error)
        return None


def store_saved_model(states: StateStore, model_id: str, model: State) -> None:
    trained = model["trained"] or {}
    states.store_model(model_id, model["names"], trained.get("features"), trained.get("labels"))
