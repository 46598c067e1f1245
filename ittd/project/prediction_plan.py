"""The input of one run, and which of its items the stream has yet to see. Planning needs no model."""

from pathlib import Path

import numpy as np

from ittd.core.storage import compute_digest
from ittd.core.types import Array
from ittd.data.boxes import BoxFile
from ittd.data.dataset import Split, create_item_split
from ittd.project.catalogue_writer import CatalogueWriter
from ittd.project.legacy_digests import LegacyMatcher
from ittd.project.scanning import DirectoryScanner
from ittd.project.states import StreamRecord
from ittd.project.table import Table

Reading = tuple[Split | None, Array]  # a reader's samples and rows; None stands for the precomputed features


class PredictionPlan:
    """Catalogues a run's input, and selects the rows to predict.

    Args:
        table: The project's table.
        root: The directory of images or the embeddings file, or None for an array.
        split: The precomputed features, if the input is not a directory.

    Attributes:
        row_items: The item of each row of `split`.
        indices: The table's rows that the stream has yet to see, in stream order. Each duplicate has one.
        input_rows: Their positions in the listing of the input.
        items: Their distinct items, without the empty frames.
        notes: Lines for the console.
    """

    indices: Array
    input_rows: Array
    items: Array

    def __init__(self, table: Table, root: Path | None, split: Split | None) -> None:
        self.table, self.root, self.split = table, root, split
        self.row_items, self.notes, self._paths = np.zeros(0, int), list[str](), list[str]()

    def scan_input(self, boxes: BoxFile | None = None, drop_offline: bool = False, match_paths: bool = False) -> None:
        """Catalogue the input. `match_paths` is for precomputed features from another encoder."""
        table, database, root = self.table, self.table.database, self.root
        table.reload_state()
        previous_items = table.layout["item"][~table.is_duplicate]
        if self.split is None:
            assert root is not None
            scanner = DirectoryScanner(database, root)
            self._paths, self.notes = scanner.scan_root(boxes, table.log.state.labels, drop_offline)
        else:
            name = root.name if root else f"array-{compute_digest(self.split.features)[:8]}"
            legacy_digests = LegacyMatcher(database).compute_row_digests(root, len(self.split)) if root else []
            with database.open_transaction():
                self.row_items = CatalogueWriter(database).add_feature_rows(
                    name, self.split, match_paths, legacy_digests
                )
        self.item_end = table.catalogue.item_end
        table.reload_state()
        if self.split is None and (removed_count := len(previous_items) - len(table.find_indices(previous_items))):
            self.notes.append(
                f"{removed_count:,} row(s) have left the table, because their images or boxes are no longer under "
                f"{root}. Their answers are kept."
            )

    def select_items(self, record: StreamRecord) -> None:
        """Select what the stream of `record` has not seen."""
        table, listed_items = self.table, self.table.layout["item"]
        is_waiting, is_empty = np.ones(self.item_end, bool), np.zeros(self.item_end, bool)
        is_empty[table.catalogue.get_empty_items()] = True
        is_waiting[record.stepped] = False
        is_waiting[: record.summary.item_end] &= ~is_empty[: record.summary.item_end]
        if self.split is not None:
            self.input_rows = np.flatnonzero(is_waiting[self.row_items])
            indices = table.find_indices(self.row_items[self.input_rows])
            if len(indices) < len(self.input_rows):  # A later row with the same path has replaced an earlier one.
                self.input_rows = self.input_rows[np.isin(self.row_items[self.input_rows], listed_items)]
            self.indices = indices
        else:
            indices = np.flatnonzero(is_waiting[listed_items])
            positions = {path: position for position, path in enumerate(self._paths)} if len(indices) else {}
            paths = table.catalogue.get_paths(files := table.layout["file"][indices].tolist())
            input_rows = np.array([positions.get(paths[file], -1) for file in files], int)
            self.indices, self.input_rows = indices[input_rows >= 0], input_rows[input_rows >= 0]
        items = listed_items[self.indices]
        items = items[np.sort(np.unique(items, return_index=True)[1])]
        self.items = items[~is_empty[items]]

    def find_backlog(self, record: StreamRecord) -> Array:
        """Return the streamed or labelled items whose features are missing or outdated, if this input has them."""
        table = self.table
        is_missing = np.zeros(max(self.item_end, table.catalogue.item_end), bool)
        is_missing[record.stepped] = is_missing[list(table.log.state.get_labelled_items())] = True
        is_missing[record.select_encoded(np.flatnonzero(is_missing))] = is_missing[0] = False
        is_missing[record.select_encoded(np.array(table.database.get_setting("rotated_items", []), int))] = True
        items = np.flatnonzero(is_missing)
        if self.split is not None:
            return np.intersect1d(items, self.row_items)
        assert self.root is not None
        locations = sorted(table.catalogue.locate_items(items.tolist()).items())
        available = (item for item, each in locations if not each.item.is_empty and each.find_original(self.root))
        return np.fromiter(available, np.int32)

    def make_reading(self, items: Array) -> Reading:
        """Return what a reader needs in order to read `items`."""
        if self.split is not None:
            distinct_items, rows = np.unique(self.row_items, return_index=True)
            return None, rows[distinct_items.searchsorted(items)]
        assert self.root is not None
        locations = self.table.catalogue.locate_items(items.tolist())
        return create_item_split(self.root, [locations[item].item for item in items.tolist()]), np.arange(len(items))
