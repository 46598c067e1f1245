"""Export of the table to version 1.6 of MegaDetector's batch output format."""

import time
from pathlib import Path

from ittd.core.names import UNMATCHED_NAME
from ittd.core.types import InputError, State
from ittd.data.boxes import Detection
from ittd.data.clips import read_frame_rate
from ittd.data.listing import is_clip
from ittd.project.exports.files import WHOLE_FRAME, FileTable, is_unreadable, make_offline_error, write_json
from ittd.project.table import Row, Table

STANDARD_CATEGORIES = ("animal", "person", "vehicle")  # Other tools rely on their ids being 1, 2 and 3.
CATEGORY_BY_CLASS_KIND = {"human": "person", "vehicle": "vehicle"}


def write_megadetector(table: Table, path: Path) -> str:
    """Write a detection for each row that shows a subject.

    Its category is `person` or `vehicle` if its class has that kind, and otherwise the detector's category.
    """
    builder = _EntryBuilder(files := FileTable(table))
    header = {
        "info": {
            "format_version": "1.6",
            "classifier": "ittd",
            "classification_completion_time": time.strftime("%Y-%m-%d %H:%M:%S"),
        },
        "detection_categories": {category_id: name for name, category_id in builder.category_ids.items()},
        "classification_categories": {class_id: name for name, class_id in builder.class_ids.items()},
    }
    write_json(path, header | {"images": (builder.make_entry(*file) for file in files)})
    message = files.describe_result(path)
    if count := builder.unknown_box_count:
        message += f" {count:,} box(es) are not in the latest boxes file, so their category follows their class."
    return message


class _EntryBuilder:
    def __init__(self, files: FileTable) -> None:
        self._files = files
        other_categories = sorted({each.category for each in files.detections.values()} - {*STANDARD_CATEGORIES})
        self.category_ids = {name: str(i) for i, name in enumerate([*STANDARD_CATEGORIES, *other_categories], 1)}
        self.class_ids = {name: str(i) for i, name in enumerate(name for name in files.names if name != UNMATCHED_NAME)}
        self.unknown_box_count = 0

    def make_entry(self, path: str, rows: list[Row]) -> State:
        if is_unreadable(rows):
            return _make_failure(path, rows[0].error)
        entry: State = {"file": path} | ({"duplicate_of": rows[0].duplicate_of} if rows[0].duplicate_of else {})
        subject_rows = list(filter(self._has_subject, rows))
        if not is_clip(path):
            self._files.omitted_count += sum(row.frame not in (None, 1) for row in rows)
            return entry | {"detections": [self._make_detection(row) for row in subject_rows if row.frame in (None, 1)]}
        if not (clip_path := self._files.root / path).is_file():
            raise make_offline_error(clip_path)
        try:
            rate = read_frame_rate(clip_path)
        except InputError as error:  # A clip in which the detector found nothing has not been decoded before.
            return _make_failure(path, str(error))
        detections = [
            self._make_detection(row) | {"frame_number": int((row.frame or 0) * rate)} for row in subject_rows
        ]
        frame_numbers = sorted({int((row.frame or 0) * rate) for row in rows if row.frame is not None})
        return entry | {"frame_rate": rate, "frames_processed": frame_numbers, "detections": detections}

    def _has_subject(self, row: Row) -> bool:
        """An ignored frame without a box has a subject only if its class is of people or vehicles."""
        is_private_kind = self._files.get_attributes(row).kind in CATEGORY_BY_CLASS_KIND
        return bool(row.name or row.box or is_private_kind) and not self._files.is_blank(row)

    def _make_detection(self, row: Row) -> State:
        detection = self._files.find_detection(row)
        self.unknown_box_count += bool(row.box) and detection is None
        detection = detection or Detection(row.box or WHOLE_FRAME)
        category = CATEGORY_BY_CLASS_KIND.get(self._files.get_attributes(row).kind, detection.category)
        entry: State = {"category": self.category_ids[category], "conf": detection.confidence, "bbox": detection.box}
        if row.name in self.class_ids:
            entry["classifications"] = [[self.class_ids[row.name], min(max(row.score or 0, 0), 1)]]
        return entry


def _make_failure(path: str, cause: str) -> State:
    clip_fields = {"frame_rate": -1, "frames_processed": []} if is_clip(path) else {}  # required of every clip
    return {"file": path, "failure": cause, "detections": None} | clip_fields
