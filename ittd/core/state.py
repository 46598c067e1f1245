"""Objects whose attributes can be saved as plain data and restored exactly."""

import copy
import dataclasses
from typing import Any, ClassVar

import numpy as np

from ittd.core.types import InputError, State

Saves = tuple[str | tuple[str, str], ...]


class Stateful:
    """Saves the attributes that its classes list in `saves`.

    Each class lists only what it adds to its bases. An entry is a key of the stored format, which is also the
    attribute's name; after a renaming it is a pair of the key and the attribute.

    If any class of an object has no list of its own, as in a user's method, every other attribute is saved too,
    except settings (dataclass fields) and names that start with an underscore.

    An attribute is a random generator, anything with a `state_dict`, or plain data: arrays, numbers,
    strings, and lists, tuples, sets and dicts of plain data.
    """

    saves: ClassVar[Saves] = ()

    def get_settings(self) -> dict[str, Any]:
        """Return the constructor's arguments, if the class is a dataclass."""
        if not dataclasses.is_dataclass(self):
            return {}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def state_dict(self) -> State:
        """Return the current state. It shares memory with the object, so store it before the next step."""
        attributes = _get_saved_attributes(type(self))
        if not declares_state(type(self)):
            listed = {*attributes.values(), *self.get_settings()}
            attributes |= {name: name for name in vars(self) if name not in listed and not name.startswith("_")}
        return {key: _serialize_attribute(getattr(self, name)) for key, name in attributes.items()}

    def load_state_dict(self, state: State) -> None:
        """Overwrite the state of an object that was set up like the saved one."""
        attributes = _get_saved_attributes(type(self))
        if declares_state(type(self)) and (unknown := state.keys() - attributes.keys()):
            raise InputError(f"The saved state holds {sorted(unknown)}, which {type(self).__name__} does not know.")
        for key, value in state.items():
            name = attributes.get(key, key)
            current = getattr(self, name, None)
            if isinstance(current, np.random.Generator):
                current.bit_generator.state = value
            elif current is not None and hasattr(current, "load_state_dict"):
                current.load_state_dict(value)
            else:
                setattr(self, name, copy.deepcopy(value))


def declares_state(cls: type) -> bool:
    """Return whether `cls` and all its `Stateful` bases define `saves`."""
    return all("saves" in vars(base) for base in cls.__mro__ if issubclass(base, Stateful))


def _get_saved_attributes(cls: type) -> dict[str, str]:
    entries = (entry for base in reversed(cls.__mro__) for entry in vars(base).get("saves", ()))
    return dict((entry, entry) if isinstance(entry, str) else entry for entry in entries)


def _serialize_attribute(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.state_dict() if hasattr(value, "state_dict") else value
