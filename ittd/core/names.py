"""Class names: their validation, their comparison, and their mapping to class ids."""

import re
import unicodedata
from collections.abc import Sequence

from ittd.core.state import Stateful
from ittd.core.types import InputError

IGNORE = "ignore"  # the answer, and the class, for images that get no name in the table
UNMATCHED_NAME = "unmatched"  # the table's name for an image that fits no named class and no cluster
MAX_NAME_LENGTH = 200
CLUSTER_NAME = re.compile("new_([0-9]{1,9})", re.IGNORECASE)
NORMALIZED_CLUSTER_NAME = re.compile(r"new \d+")
# Control characters, line separators, lone surrogates, and the two code points that XML excludes.
FORBIDDEN_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Punctuation that marks uncertainty, and the error values of a spreadsheet cell that was parsed as a formula.
PLACEHOLDER = re.compile(
    r"[\s?_-]*|#(name\?|n/a|ref!|value!|div/0!|num!|null!|spill!|error!|#+)|err:\d+", re.IGNORECASE
)


def normalize_class_name(name: str) -> str:
    """Return the form in which names are compared, so that `Red_Fox` and ` red fox` are equal."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def parse_cluster_id(name: str) -> int | None:
    """Return 12 for the cluster name `new_12`, and None for any other text, including `new 12`."""
    match = CLUSTER_NAME.fullmatch(name.strip())
    return int(match[1]) if match else None


def validate_class_name(name: str) -> str:
    """Return `name` stripped and in composed Unicode form, if it is a valid name for a class. `ignore` is valid.

    Raises:
        InputError: If `name` is empty, a placeholder such as `?`, longer than `MAX_NAME_LENGTH`, contains a control
            character, or is equal under `normalize_class_name` to `unmatched` or to a cluster name such as `new_3`.
    """
    name = unicodedata.normalize("NFC", name.strip()).replace("\N{NO-BREAK SPACE}", " ")
    if PLACEHOLDER.fullmatch(name):
        raise InputError(f"{name!r} is not a name. If the class is uncertain, give no answer.")
    if len(name) > MAX_NAME_LENGTH or FORBIDDEN_CHARACTER.search(name):
        raise InputError(
            f"A name must be one line of 1 to {MAX_NAME_LENGTH} characters, without control characters: {name!r:.80}."
        )
    if normalize_class_name(name) == UNMATCHED_NAME:
        raise InputError(f"{name!r} is not a name: it is reserved for images that fit no class.")
    if NORMALIZED_CLUSTER_NAME.fullmatch(normalize_class_name(name)):
        raise InputError(f"{name!r} is not a name: names of the form new_N are reserved for unnamed clusters.")
    return name


def validate_unique_names(names: Sequence[str]) -> None:
    """Raise an `InputError` if one of a data set's `names` is empty, or two are equal under `normalize_class_name`."""
    number_by_key: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        key = normalize_class_name(name)
        if not key:
            raise InputError(f"Class name {number} of {len(names)} is empty.")
        if key in number_by_key:
            raise InputError(f"Duplicate class name {name!r}: names {number_by_key[key]} and {number} are the same.")
        number_by_key[key] = number


class ClassNames(Stateful):
    """The name of each class id. Ids may share a name, and are then reported as the first id that received it."""

    saves = ("by_id", "by_key", "aliases", "dismissed")

    def __init__(self, known: Sequence[str]) -> None:
        self.by_id = dict(enumerate(known))
        self.by_key = {normalize_class_name(name): class_id for class_id, name in self.by_id.items()}
        self.aliases: dict[int, int] = {}
        self.dismissed: set[int] = set()

    def get_class_id(self, name: str) -> int | None:
        """Return the id that is reported for `name`, or None."""
        return self.by_key.get(normalize_class_name(name))

    def resolve_class_id(self, class_id: int) -> tuple[int, str | None]:
        """Return the id and the name to report for `class_id`."""
        class_id = self.aliases.get(class_id, class_id)
        return class_id, self.by_id.get(class_id)

    def assign_name(self, class_id: int, name: str) -> None:
        self.dismissed.discard(class_id)
        self.by_id[class_id] = name
        self._rebuild_index()

    def dismiss_class(self, class_id: int) -> None:
        self.remove_class(class_id)
        self.dismissed.add(class_id)

    def remove_class(self, class_id: int) -> None:
        self.dismissed.discard(class_id)
        self.by_id.pop(class_id, None)
        self._rebuild_index()

    def _rebuild_index(self) -> None:
        self.by_key, self.aliases = {}, {}
        for class_id, name in self.by_id.items():
            first_id = self.by_key.setdefault(normalize_class_name(name), class_id)
            if first_id != class_id:
                self.aliases[class_id] = first_id
