"""Export of the table to the formats that other programs read."""

import importlib
from pathlib import Path

from ittd.core.types import InputError
from ittd.project.exports.outputs import reserve_output
from ittd.project.table import Table

# The module and function of each format, imported on demand. A function takes the table and the output path, and
# returns a message for the console.
FORMATS = {
    "csv": "tables.write_csv",
    "xlsx": "tables.write_xlsx",
    "folders": "folders.write_folders",
    "coco": "coco.write_coco",
    "megadetector": "megadetector.write_megadetector",
    "fiftyone": "annotation_tools.write_fiftyone",
    "label-studio": "annotation_tools.write_label_studio",
    "onnx": "classifier.write_onnx",
}


def export_table(
    table: Table, path: Path, format: str | None = None, links: bool = False, include_private: bool = False
) -> str:
    """Write `table` to `path`, and return a message for the console. An export that fails leaves `path` unchanged.

    Args:
        table: The table, without stale rows.
        path: The output file, or the output directory for `folders`.
        format: A key of `FORMATS`. The default is the suffix of `path`.
        links: Whether `folders` writes symbolic links instead of copies.
        include_private: Whether `folders` includes the images of private classes. No other format holds pixels.
    """
    format = format or path.suffix.lower().removeprefix(".")
    if format == "report":  # it is rendered by `ittd.review`, a higher layer
        raise InputError(f"A report is written by the command `ittd export PROJECT {path} --format report`.")
    if format not in FORMATS:
        raise InputError(f"Choose the format of {path} with --format: {', '.join(FORMATS)}.")
    if links and format != "folders":
        raise InputError("--links is only for --format folders.")
    module_name, _, function_name = FORMATS[format].partition(".")
    write_export = getattr(importlib.import_module(f"{__name__}.{module_name}"), function_name)
    options = {"links": links, "include_private": include_private} if format == "folders" else {}
    with reserve_output(table, path):
        return write_export(table, path, **options)
