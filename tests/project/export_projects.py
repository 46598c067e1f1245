"""Small projects for the tests of exports, sheets and imports."""

import csv
import json
from pathlib import Path

from helpers import create_image
from PIL import ExifTags, Image

from ittd import Project

SPECIAL_NAME = "=Luchs ü/猫"
LEFT_BOX, RIGHT_BOX = (0.0, 0.25, 0.25, 0.5), (0.75, 0.25, 0.25, 0.5)


def get_image_path(label, index=0):
    return f"card/{label}_{index}.png"


def write_images(labels=range(7), count=6):
    """Write `count` images of each label. The checkpoint knows the labels below 6."""
    Path("inbox/card").mkdir(parents=True, exist_ok=True)
    for label in labels:
        for index in range(count):
            create_image(label, index).save(Path("inbox", get_image_path(label, index)))


def write_boxed_images():
    """Write a rotated frame with two subjects, an empty frame, and their detections."""
    frame, exif = Image.new("RGB", (128, 64)), Image.Exif()
    for label, left in ((0, 0), (1, 96)):
        frame.paste(create_image(label, 0), (left, 16))
    exif[ExifTags.Base.Orientation] = 6
    Path("inbox").mkdir()
    create_image(3, 0).save("inbox/blank.png")
    frame.transpose(Image.Transpose.ROTATE_90).save("inbox/two.jpg", exif=exif, quality=100, subsampling=0)
    detections = [{"category": "1", "conf": 0.9, "bbox": box} for box in (LEFT_BOX, RIGHT_BOX)]
    images = [{"file": "two.jpg", "detections": detections}, {"file": "blank.png", "detections": []}]
    Path("boxes.json").write_text(json.dumps({"images": images}))


def create_project(checkpoint, directory="state"):
    project = Project.create(directory, checkpoint)
    project.add_samples("inbox")
    return project


def get_names(project):
    return {row.path: row.name for row in project.rows().rows}


def export_json(project, export_format):
    project.export("out.json", export_format)
    return json.loads(Path("out.json").read_text())


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    """Write tuples, of which the first is the header, or dictionaries."""
    rows = [list(rows[0]), *(row.values() for row in rows)] if isinstance(rows[0], dict) else rows
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path
