"""Answers as a person reads them."""

from typing import NamedTuple

from ittd.core.names import IGNORE
from ittd.data.listing import is_clip
from ittd.project.answers import Answer, Operation
from ittd.project.table import Table


class Entry(NamedTuple):
    """An answer in the history. `kind` is that of its last operation."""

    id: int
    time: float
    text: str
    items: list[int]
    via: str
    is_undone: bool
    kind: str


def make_entry(table: Table, answer: Answer) -> Entry:
    operations = answer.operations
    items = [item for operation in operations if operation.kind in ("label", "skip") for item in operation.items]
    text, is_undone = describe_answer(table, answer), answer.id in table.log.undone
    return Entry(answer.id, answer.time, text, items, answer.via, is_undone, operations[-1].kind)


def describe_answer(table: Table, answer: Answer) -> str:
    if answer.text:
        return answer.text
    # Naming a cluster after itself only records its images for the operation that follows.
    operations = [each for each in answer.operations if each.kind != "name_cluster" or each.name != each.old_name]
    return "; ".join(_describe_operation(table, operation) for operation in operations or answer.operations)


def _describe_operation(table: Table, operation: Operation) -> str:
    name, old_name, items = operation.name, operation.old_name, operation.items
    images = _describe_item(table, items[0]) if len(items) == 1 else f"{len(items):,} images"
    match operation.kind:
        case "label" | "examples":
            return f"Ignored {images}" if name == IGNORE else f"Labelled {images} as {name}"
        case "skip":
            return f"Skipped {images}"
        case "name_cluster":
            return f"Named {old_name} {name}"
        case "rename":
            return f"Merged {old_name} into {name}" if operation.is_merge else f"Renamed {old_name} to {name}"
        case "dismiss":
            return f"Dismissed {name}"
        case "ignore":
            return f"Ignored {name}"
        case "restore":
            return f"Restored {name}"
        case "set_kind":
            privacy = None if operation.is_private is None else "private" if operation.is_private else "not private"
            return f"Marked {name} as {' and '.join(filter(None, (operation.class_kind, privacy)))}"
    target = table.log.answers[operation.target - 1]
    return f"Undid {target.id}" + ("" if target.operations[0].kind == "undo" else f": {describe_answer(table, target)}")


def _describe_item(table: Table, item_id: int) -> str:
    item = table.catalogue.locate_items([item_id])[item_id].item
    text = item.path
    if item.frame is not None:
        text = f"{text} at {item.frame:g} s" if is_clip(text) else f"page {item.frame:g} of {text}"
    return text if item.box is None else f"a box of {text}"
