"""Export of the table to COCO JSON."""

import time
from collections.abc import Iterator
from pathlib import Path

from ittd.core.types import InputError, State
from ittd.data.images import read_upright_size
from ittd.project.exports.files import WHOLE_FRAME, FileTable, make_offline_error, write_json
from ittd.project.table import Row, Table


def write_coco(table: Table, path: Path) -> str:
    """Write an annotation for each named row. A row without a box gets one that covers the frame.

    A blank row is not an object, so it is listed in its image's `blank` field instead.
    """
    files, sizes = FileTable(table), list[tuple[int, int]]()
    kinds = {name: table.log.state.get_attributes(name).kind for name in files.names}
    object_names = [name for name, kind in kinds.items() if kind != "blank"]
    category_ids = {name: category_id for category_id, name in enumerate(object_names, 1)}

    def iterate_images() -> Iterator[State]:
        for image_id, (file_name, rows) in enumerate(files.iterate_images(), 1):
            sizes.append(size := _get_image_size(files, rows[0]))
            blank_rows = [_describe_blank_row(row, size) for row in rows if row.name and files.is_blank(row)]
            optional = {"date_captured": rows[0].taken, "duplicate_of": rows[0].duplicate_of, "blank": blank_rows}
            image = {"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]}
            yield image | {key: value for key, value in optional.items() if value}

    def iterate_annotations() -> Iterator[State]:
        objects = (
            (image_id, row)
            for image_id, (_, rows) in enumerate(files.iterate_images(), 1)
            for row in rows
            if row.name and not files.is_blank(row)
        )
        for annotation_id, (image_id, row) in enumerate(objects, 1):
            bbox = _convert_to_pixels(row, sizes[image_id - 1])
            yield {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": category_ids[row.name],
                "bbox": bbox,
                "area": round(bbox[2] * bbox[3], 2),
                "iscrowd": 0,
                "score": row.score,
                "source": row.source,
            }

    header = {
        "info": {"description": "Exported by ittd", "date_created": time.strftime("%Y-%m-%d")},
        "licenses": [],
        "categories": [
            {"id": value, "name": name, "supercategory": kinds[name]} for name, value in category_ids.items()
        ],
    }
    write_json(path, header | {"images": iterate_images(), "annotations": iterate_annotations()})
    return files.describe_result(path)


def _get_image_size(files: FileTable, row: Row) -> tuple[int, int]:
    """Return the stored size or, in a project that was migrated while the file was offline, that in its header."""
    location = files.table.catalogue.locate_items([row.id])[row.id]
    if location.size:
        return location.size
    if location.file.size < 0:
        raise InputError(f"COCO needs the size of each image, and {row.path} is a row of precomputed features.")
    if not all(size := read_upright_size(files.root / row.path)):
        raise make_offline_error(files.root / row.path)
    return size


def _describe_blank_row(row: Row, size: tuple[int, int]) -> State:
    description: State = {"name": row.name, "score": row.score, "source": row.source}
    return description | ({"bbox": _convert_to_pixels(row, size)} if row.box else {})


def _convert_to_pixels(row: Row, size: tuple[int, int]) -> list[float]:
    return [round(fraction * side, 2) for fraction, side in zip(row.box or WHOLE_FRAME, 2 * size, strict=True)]
