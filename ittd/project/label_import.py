"""Import of existing labels from a spreadsheet or a COCO file, as one answer."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ittd.core.names import IGNORE, normalize_class_name, validate_class_name
from ittd.core.types import InputError, State
from ittd.data.boxes import Box, load_annotation_file, parse_box
from ittd.data.path_matching import match_paths, normalize_path
from ittd.project.columns import is_class_name
from ittd.project.exports.files import WHOLE_FRAME
from ittd.project.sheet import Message, ParsedSheet, Position, SheetRow, format_messages, make_sheet_error, read_sheet
from ittd.project.sheet_import import SheetImporter, TargetedRow
from ittd.project.sheet_targets import Target
from ittd.project.table import Table

MAX_REFIT_COUNT = 3


def import_labels(table: Table, path: Path) -> list[str]:
    """Store the labels in a CSV, .xlsx or COCO file as one answer, and return lines for the console.

    A row is skipped and reported if its image is not in the project, or if another row gives it another name. Any
    other invalid row makes the import fail without a change.
    """
    sheet = _read_coco(path) if path.suffix.lower() == ".json" else read_sheet(path)
    skipped: list[Message] = []
    with table.open_write_transaction():
        is_first_answer = not (table.log.state.get_labelled_items() or table.log.state.renames)
        importer = SheetImporter(table, path, sheet.errors, sheet.hints)
        rows = importer.resolve_rows(_make_paths_relative(table, path, sheet.rows), skipped)
        answers, predictions = importer.select_answers(rows)
        label_rows = [(target, row) for target, row in answers if _is_image_label(target, row)]
        with importer.writer.group_operations(f"Imported {path.name}"):
            label_count = _label_images(importer, _remove_contradictions(label_rows, skipped))
            importer.apply_rows([(target, row) for target, row in answers if not _is_image_label(target, row)])
            prediction_count = _reproduce_predictions(table, importer, predictions) if is_first_answer else 0
        if importer.errors:
            raise make_sheet_error(path, importer.errors)
        if not any(
            row.source for row in sheet.rows
        ):  # A later export may replace an earlier export, but no other file.
            input_paths = {*map(str, table.get_input_paths()), str(path.resolve())}
            table.database.set_setting("input_paths", sorted(input_paths))
    lines = [f"Imported {label_count + prediction_count:,} label(s) from {path}."]
    if prediction_count:
        lines.append(f"{prediction_count:,} of them are the file's predictions, where they differ from this project's.")
    elif predictions:
        lines.append(
            f"{len(predictions):,} row(s) have the source `model` and were not imported. "
            "To import them as labels, delete the `source` column."
        )
    if skipped:
        lines += [f"{len(skipped):,} row(s) were skipped:", *format_messages("  ", skipped)]
    return lines + importer.describe_messages()


def _is_image_label(target: Target, row: SheetRow) -> bool:
    return bool(target.items and row.name) and not row.is_spot_check


def _make_paths_relative(table: Table, path: Path, rows: list[SheetRow]) -> list[SheetRow]:
    """Rewrite the paths of a file that was made on another computer, or from another directory than the root."""
    project_paths = list(map(os.fsdecode, table.database.fetch_column("SELECT path FROM files WHERE is_present")))
    if not project_paths:
        raise InputError("The project has no images yet. Run `ittd predict` before `ittd import`.")
    names = dict.fromkeys(normalize_path(row.item) for row in rows if row.is_path and row.item)
    try:
        matches = match_paths(names, path, table.catalogue.root, project_paths)
    except InputError as error:
        raise InputError(f"Nothing was imported from {path}, because {error}.") from error
    path_by_name = {name: project_path for project_path, name in matches.items()}
    return [
        row._replace(item=path_by_name.get(normalize_path(row.item), row.item)) if row.is_path else row for row in rows
    ]


def _remove_contradictions(rows: list[TargetedRow], skipped: list[Message]) -> list[TargetedRow]:
    """Return one row for each item whose rows agree. The rows of an item with several names are added to `skipped`."""
    rows_by_item: dict[int, list[SheetRow]] = defaultdict(list)
    for target, row in rows:
        for item in target.items:
            rows_by_item[item].append(row)
    agreeing_rows = []
    for item, item_rows in rows_by_item.items():
        if len(names := {normalize_class_name(row.name): row.name for row in item_rows}) == 1:
            agreeing_rows.append((Target((item,)), item_rows[0]))
        else:
            message = f"has several names: {', '.join(names.values())}"
            skipped += [(row.position, f"{row.item} {message}") for row in item_rows]
    return agreeing_rows


def _label_images(importer: SheetImporter, rows: list[TargetedRow]) -> int:
    """Append one operation for each name, and return the number of labelled items."""
    items_by_key: dict[str, set[int]] = defaultdict(set)
    first_rows: dict[str, SheetRow] = {}
    for target, row in rows:
        if items := importer.remove_conflicts(target, row).items:
            items_by_key[normalize_class_name(row.name)].update(items)
            first_rows.setdefault(normalize_class_name(row.name), row)
    for key, row in first_rows.items():
        try:
            importer.write_row(Target(tuple(items_by_key[key])), row)
        except InputError as error:
            importer.errors.append((row.position, str(error)))
    return sum(map(len, items_by_key.values()))


def _reproduce_predictions(table: Table, importer: SheetImporter, predictions: list[TargetedRow]) -> int:
    """Label the images whose exported prediction differs from this project's, and return their number.

    Each new label can change other rows, so the comparison is repeated. The last pass labels all remaining rows.
    """
    label_count = 0
    for refit_count in range(MAX_REFIT_COUNT + 1):
        predictions = [(target, row) for target, row in predictions if target.items[0] not in table.log.state.labels]
        table.refresh_items(items := [target.items[0] for target, _ in predictions])
        keys = {row.id: normalize_class_name(row.name or IGNORE) for row in table.get_item_rows(items)}
        differing = [
            (target, row) for target, row in predictions if keys.get(target.items[0]) != normalize_class_name(row.name)
        ]
        if not differing:
            break
        selected = predictions if refit_count == MAX_REFIT_COUNT else differing
        label_count += _label_images(importer, _remove_contradictions(selected, []))
    return label_count


def _read_coco(path: Path) -> ParsedSheet:
    content, sheet = load_annotation_file(path), ParsedSheet([], [], [])
    if "annotations" not in content:
        raise InputError(f"{path} has no `annotations`, so it is not COCO. Give a detector's file to --data.boxes.")
    try:
        for position, image, annotation, name in _iterate_coco_labels(content):
            source = annotation.get("source") if annotation.get("source") in ("person", "model") else ""
            if source and not is_class_name(name):
                continue
            try:
                name, box = validate_class_name(name), _read_coco_box(image, annotation)
            except InputError as error:
                sheet.errors.append((position, str(error)))
                continue
            sheet.rows.append(SheetRow(position, image["file_name"], name, is_path=True, box=box, source=source or ""))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} does not follow the COCO format: {error!r}.") from error
    return sheet


def _iterate_coco_labels(content: State) -> Iterator[tuple[Position, State, State, str]]:
    """Yield the position, image, annotation and name of each annotation, and of each blank row of an export."""
    images = {str(image["id"]): image for image in content["images"]}
    names = {
        str(category["id"]): "" if category["name"] is None else str(category["name"])
        for category in content["categories"]
    }
    if len(images) < len(content["images"]):
        raise InputError("Two images of the COCO file have the same id.")
    for number, annotation in enumerate(content["annotations"], 1):
        image, name = images[str(annotation["image_id"])], names[str(annotation["category_id"])]
        yield Position("", number, "annotation"), image, annotation, name
    for number, image in enumerate(images.values(), 1):
        for annotation in image.get("blank") or ():
            yield Position("", number, "image"), image, annotation, annotation["name"]


def _read_coco_box(image: State, annotation: State) -> Box | None:
    """Return the box as fractions of the frame, or None if the annotation is about the whole frame."""
    box = None
    if any(annotation.get("bbox") or ()) and image.get("width") and image.get("height"):
        box = parse_box(image["file_name"], annotation["bbox"], float(image["width"]), float(image["height"]))
    elif any(annotation.get("bbox_relative") or ()):
        box = parse_box(image["file_name"], annotation["bbox_relative"])
    return None if box == WHOLE_FRAME else box
