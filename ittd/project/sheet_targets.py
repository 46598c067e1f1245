"""Resolution of a sheet's row to the images, the class or the cluster that it is about."""

import re
from typing import NamedTuple

from ittd.core.names import parse_cluster_id
from ittd.core.types import InputError
from ittd.data.boxes import Box
from ittd.project.sheet import CLASS_PREFIX, SheetRow
from ittd.project.table import Table

FRAME_TOLERANCE = 0.01  # in seconds; a spreadsheet may round the time
MIN_BOX_OVERLAP = 0.5  # the intersection over union at which two boxes show the same subject


class Target(NamedTuple):
    """What a row is about. Exactly one field differs from its default."""

    items: tuple[int, ...] = ()
    cluster: int | None = None
    class_name: str = ""


class TargetResolver:
    """Resolves rows against one project."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._item_id = re.compile(rf"(class|image|check)-([0-9]{{1,9}})-{table.database.get_setting('token')}")
        query = "SELECT text, is_cluster, id FROM aliases"
        self._aliases = {text: (is_cluster, number) for text, is_cluster, number in table.database.execute(query)}

    def resolve_row(self, row: SheetRow) -> Target:
        """Return the row's target. A text that is neither an id, a path nor a cluster is taken as a class name.

        Raises:
            InputError: If the row has no item, or its `path` or region is not in the project.
        """
        text, catalogue = row.item, self._table.catalogue
        if not text:
            raise InputError("it has an answer, but no `item` or `path`")
        match = self._item_id.fullmatch(text.lower())
        if reference := self._aliases.get(text.lower()) or (match and (match[1] == "class", int(match[2]))):
            is_cluster, number = reference
            return Target(cluster=number) if is_cluster else Target(items=(number,))
        if items := catalogue.find_items(text, self._table.summary.item_end):
            return Target(items=self._select_region(items, row))
        if row.is_path:
            raise InputError(f"{text!r} is no image of this project under {catalogue.root}")
        if (cluster := parse_cluster_id(text)) is not None:
            return Target(cluster=cluster)
        return Target(class_name=text[len(CLASS_PREFIX) :] if text.lower().startswith(CLASS_PREFIX) else text)

    def _select_region(self, items: list[int], row: SheetRow) -> tuple[int, ...]:
        """Return those of a file's `items` that are at the row's frame and box. Without these, return all."""
        if row.frame is None and row.box is None:
            return tuple(items)
        regions = {key: location.item for key, location in self._table.catalogue.locate_items(items).items()}
        if row.frame is not None:
            items = [key for key in items if abs((regions[key].frame or row.frame) - row.frame) <= FRAME_TOLERANCE]
        if row.box is not None:
            overlaps = {key: _compute_overlap(box, row.box) for key in items if (box := regions[key].box)}
            if overlaps:  # Otherwise the frame is one item, which takes the box's name.
                best_item = max(overlaps, key=overlaps.__getitem__)
                items = [best_item] if overlaps[best_item] >= MIN_BOX_OVERLAP else []
        if not items:
            raise InputError(f"{row.item} has no row with this `frame` and `box`")
        return tuple(items)


def _compute_overlap(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes."""
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    intersection = max(width, 0) * max(height, 0)
    return intersection and intersection / (first[2] * first[3] + second[2] * second[3] - intersection)
