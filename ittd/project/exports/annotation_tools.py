"""Export of the table to FiftyOne and Label Studio."""

from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from ittd.core.storage import write_text
from ittd.core.types import State
from ittd.project.exports.files import WHOLE_FRAME, FileTable, write_json
from ittd.project.exports.outputs import validate_output_path
from ittd.project.table import Row, Table


def write_fiftyone(table: Table, path: Path) -> str:
    """Write a data set for `fiftyone.Dataset.from_json`, with the labels in the field `ittd`."""
    files = FileTable(table)

    def make_label(row: Row) -> State:
        return {"label": row.name, "confidence": row.score, "tags": [row.source]}

    def make_sample(file_name: str, rows: list[Row]) -> State:
        labelled_rows = _select_labelled_rows(files, rows)
        sample = {"filepath": str(files.root / file_name), "tags": ["duplicate"] if rows[0].duplicate_of else []}
        if not files.has_boxes:
            return sample | {"ittd": {"_cls": "Classification"} | make_label(rows[0]) if labelled_rows else None}
        detections = [
            {"_cls": "Detection", "bounding_box": row.box or WHOLE_FRAME} | make_label(row) for row in labelled_rows
        ]
        return sample | {"ittd": {"_cls": "Detections", "detections": detections}}

    label_type = "Detections" if files.has_boxes else "Classification"
    header = {
        "name": path.stem,
        "media_type": "image",
        "default_classes": files.names,
        "sample_fields": {"ittd": f"fiftyone.core.fields.EmbeddedDocumentField(fiftyone.core.labels.{label_type})"},
    }
    write_json(path, header | {"samples": (make_sample(*image) for image in files.iterate_images())})
    return f"{files.describe_result(path)} Open it with fiftyone.Dataset.from_json."


def write_label_studio(table: Table, path: Path) -> str:
    """Write tasks to `path`, and their labelling configuration to `path` with `.xml` appended.

    An image whose rows a person has all labelled gets an annotation, and any other gets a prediction.
    """
    files, config_path = FileTable(table), path.with_name(f"{path.name}.xml")
    validate_output_path(table, config_path)

    def make_result(row: Row) -> State:
        result: State = {"id": f"ittd{row.id}", "from_name": "label", "to_name": "image"}
        if not files.has_boxes:
            return result | {"type": "choices", "value": {"choices": [row.name]}}
        percentages = (round(100 * fraction, 4) for fraction in row.box or WHOLE_FRAME)
        value: State = dict(zip(("x", "y", "width", "height"), percentages, strict=True))
        if size := table.catalogue.locate_items([row.id])[row.id].size:  # The converter needs it to compute pixels.
            result |= {"original_width": size[0], "original_height": size[1]}
        return result | {"type": "rectanglelabels", "value": value | {"rotation": 0, "rectanglelabels": [row.name]}}

    def make_task(task_id: int, file_name: str, rows: list[Row]) -> State:
        served_path = quote(f"{files.root.name}/{file_name}", errors="surrogateescape")
        data = {"image": f"/data/local-files/?d={served_path}", "path": file_name, "duplicate_of": rows[0].duplicate_of}
        results = [make_result(row) for row in _select_labelled_rows(files, rows)]
        task = {"id": task_id, "data": data, "annotations": [], "predictions": []}
        if not (named_rows := [row for row in rows if row.name]):
            return task
        if all(row.source == "person" for row in named_rows):
            return task | {"annotations": [{"result": results}]}
        score = min(row.score or 0 for row in named_rows)
        return task | {"predictions": [{"model_version": "ittd", "score": score, "result": results}]}

    write_json(path, (make_task(task_id, *image) for task_id, image in enumerate(files.iterate_images(), 1)))
    write_text(config_path, _make_labelling_config(files))
    return (
        f"{files.describe_result(path)} Its labelling setup is {config_path}. "
        f"Let Label Studio serve local files from {files.root.parent}, and add {files.root} as a local storage."
    )


def _select_labelled_rows(files: FileTable, rows: list[Row]) -> list[Row]:
    """Return the named rows. A blank row is a valid class of an image, but is not a box."""
    return [row for row in rows if row.name and not (files.has_boxes and files.is_blank(row))]


def _make_labelling_config(files: FileTable) -> str:
    control_tag, label_tag = ("RectangleLabels", "Label") if files.has_boxes else ("Choices", "Choice")
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    control = ElementTree.SubElement(view, control_tag, name="label", toName="image")
    for name in files.names:
        ElementTree.SubElement(control, label_tag, value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")
