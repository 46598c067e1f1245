"""MegaDetector's and COCO's boxes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ittd.core.types import InputError
from ittd.data.benchmarks import read_directory
from ittd.data.boxes import MAX_BOXES, BoxFile, Detection, read_boxes
from ittd.data.capture import Capture
from ittd.data.images import load_thumbnail
from ittd.data.items import arrange_items
from ittd.data.stream_images import OpenedSource, StreamImages
from ittd.encoders import Geometry

LEFT, RIGHT = (0.0, 0.25, 0.25, 0.5), (0.75, 0.25, 0.25, 0.5)


def make_detection(bbox, conf=0.9, category="1", **fields):
    return {"category": category, "conf": conf, "bbox": list(bbox), **fields}


def make_megadetector(images, **fields):
    listed = [{"file": name, "detections": detections} for name, detections in images.items()]
    return {"detection_categories": {"1": "animal"}, "images": listed, **fields}


def make_coco(bbox, image_id=7):
    images = [{"id": n, "file_name": f"{name}.jpg", "width": 200, "height": 100} for n, name in enumerate("abc", 7)]
    return {"images": images, "annotations": [{"image_id": image_id, "bbox": bbox}, {"image_id": 9}]}


def write_and_read(content, paths=("a.jpg", "b.jpg", "c.jpg"), threshold=None, encoding="utf-8"):
    Path("boxes.json").write_text(json.dumps(content), encoding)
    return read_boxes(Path("boxes.json"), Path("inbox"), paths, threshold)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_megadetector_boxes_are_filtered_and_sorted(encoding):
    unlisted, uncertain = make_detection((0.4, 0, 0.1, 0.1), category="0"), make_detection((0.5, 0, 0.1, 0.1), 0.1)
    content = make_megadetector(
        {"a.jpg": [make_detection(RIGHT), make_detection(LEFT), unlisted], "b.jpg": [uncertain], "c.jpg": None}
    )
    assert write_and_read(content, encoding=encoding) == {"a.jpg": [Detection(LEFT), Detection(RIGHT)], "b.jpg": []}


def test_recommended_threshold_is_the_default():
    info = {"detector_metadata": {"typical_detection_threshold": 0.8}}
    content = make_megadetector({"a.jpg": [make_detection(LEFT, 0.5)]}, info=info)
    assert (write_and_read(content)["a.jpg"], write_and_read(content, threshold=0.3)["a.jpg"]) == (
        [],
        [Detection(LEFT)],
    )


@pytest.mark.parametrize(
    ("info", "is_kept"),
    [
        ({"detector": "md_v4.1.0.pb", "format_version": "1.1"}, False),
        ({"detector": "megadetector_v3"}, False),
        ({"format_version": "1.0"}, False),
        ({"detector": "md_v5a.0.0.pt", "format_version": "1.0"}, True),
        ({"detector": "MDV6-yolov9-c"}, True),
        ({"format_version": "1.6"}, True),
    ],
)
def test_old_detectors_have_a_higher_threshold(info, is_kept):
    assert (
        bool(write_and_read(make_megadetector({"a.jpg": [make_detection(LEFT, 0.5)]}, info=info))["a.jpg"]) == is_kept
    )


def test_category_and_confidence_are_read():
    images = {
        "a.jpg": [make_detection(LEFT, 0.4), make_detection(LEFT, 0.7, "2"), make_detection(RIGHT, 0.9, 3)],
        "b.jpg": [make_detection(LEFT, 1, "0")],
    }
    categories = {"0": "empty", "1": "animal", "2": "Person ", "3": "vehicle"}
    boxes = write_and_read(make_megadetector(images, detection_categories=categories))
    assert [(each.category, each.confidence) for each in boxes["a.jpg"]] == [("person", 0.7), ("vehicle", 0.9)]
    assert boxes["b.jpg"] == []


def test_failure_is_not_an_empty_frame(caplog):
    failed = [{"file": "a.jpg", "failure": "Failure image access"}, {"file": "b.jpg", "failure": "x", "detections": []}]
    assert write_and_read({"images": [*failed, {"file": "c.jpg", "failure": None, "detections": []}]}) == {"c.jpg": []}
    assert "does not describe 2 file(s), such as a.jpg" in caplog.text
    assert write_and_read({"images": failed}) == {}


def test_frame_number_of_an_image_is_ignored():
    assert write_and_read(make_megadetector({"a.jpg": [make_detection(LEFT, frame_number=40)]})) == {
        "a.jpg": [Detection(LEFT)]
    }


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ({"bbox_relative": LEFT}, [Detection(LEFT)]),
        ({"bbox": [0, 25, 50, 50], "score": None}, [Detection(LEFT)]),
        ({"bbox": [0, 25, 50, 50], "category_id": 30}, [Detection(LEFT)]),
        ({"bbox": [0, 0, 0, 0]}, None),
        ({"category_id": 30}, []),
        ({}, None),
    ],
)
def test_coco_camera_traps_annotations_are_read(annotation, expected):
    Path("inbox").mkdir()
    Image.new("RGB", (200, 100)).save("inbox/a.jpg")
    content = {
        "images": [{"id": f"id-{name}", "file_name": f"{name}.jpg"} for name in "abc"],
        "categories": [{"id": 1, "name": "fox"}, {"id": 30, "name": "empty"}],
        "annotations": [{"image_id": "id-a", "category_id": 1} | annotation, {"image_id": "id-b", "category_id": 30}],
    }
    assert write_and_read(content) == {"b.jpg": []} | ({} if expected is None else {"a.jpg": expected})


def test_coco_boxes_accept_downscaled_image_and_refuse_rotated_one():
    Path("inbox").mkdir()
    Image.new("RGB", (20, 10)).save("inbox/a.jpg")
    assert write_and_read(make_coco([0, 25, 50, 50]))["a.jpg"] == [Detection(LEFT)]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 100)).save("inbox/a.jpg", exif=exif)
    with pytest.raises(InputError, match="EXIF rotation"):
        write_and_read(make_coco([0, 25, 50, 50]))


def test_coco_boxes_are_in_pixels():
    assert write_and_read(make_coco([150, 25, 53, 50])) == {"a.jpg": [Detection(RIGHT)], "b.jpg": []}


@pytest.mark.parametrize(
    "name",
    ["é/a.jpg", "./e\u0301/a.jpg", "é\\a.jpg", "inbox/é/a.jpg", "D:\\x\\inbox\\é\\a.jpg", "/inbox/2026/inbox/é/a.jpg"],
)
def test_detector_paths_are_matched(name):
    assert list(write_and_read(make_megadetector({name: []}), ["é/a.jpg", "a.jpg"])) == ["é/a.jpg"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make_megadetector({"another site/a.jpg": []}), "describes none"),
        (make_megadetector({"a.jpg": [make_detection((10, 20, 30, 40))]}), "fractions of the frame"),
        (make_megadetector({"a.jpg": [make_detection((0, 0, float("nan"), 1))]}), "NaN where a number"),
        (make_megadetector({"a.jpg": [make_detection(LEFT, float("nan"))]}), "NaN where a number"),
        (make_megadetector({"a.jpg": [make_detection((0, 0, 1))]}), "neither"),
        (make_megadetector({"a.jpg": [make_detection((n / 1e4, 0, 0.1, 0.1)) for n in range(MAX_BOXES + 1)]}), "limit"),
        (make_coco(list(LEFT)), "in pixels"),
        (make_coco([0, 0, 9, 9], image_id=1), "not listed"),
        ([], "top level"),
    ],
)
def test_invalid_file_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        write_and_read(content)


def test_boxes_select_clip_frames():
    content = make_megadetector({"a.mp4": [make_detection(LEFT, frame_number=40)], "b.mp4": []})
    content["images"][0]["frame_rate"] = 20
    items = arrange_items(
        dict.fromkeys(["a.mp4", "b.mp4"], Capture(duration=9)), write_and_read(content, ["a.mp4", "b.mp4"])
    )
    assert [item[:4] for item in items] == [("a.mp4", 2.025, LEFT, False), ("b.mp4", None, None, True)]


def test_each_box_of_the_upright_frame_is_a_training_sample():
    frame, exif = Image.new("RGB", (200, 100)), Image.Exif()
    frame.paste("red", (0, 25, 50, 75))
    frame.paste("blue", (150, 25, 200, 75))
    exif[0x0112] = 6
    Path("train/fox").mkdir(parents=True)
    for name in "ab":
        frame.rotate(90, expand=True).save(f"train/fox/{name}.png", exif=exif)
    Path("boxes.json").write_text(
        json.dumps(make_megadetector({"fox/a.png": [make_detection(RIGHT), make_detection(LEFT)], "fox/b.png": []}))
    )
    split = read_directory(Path(), "train", None, BoxFile(Path("boxes.json"))).train
    pictures = StreamImages(split.images, np.arange(len(split)), Geometry(8, 8, "bicubic").to_whole_frame())
    assert [pictures.load_encoder_input(row).float().mean((1, 2)).tolist() for row in (0, 1)] == [
        [255, 0, 0],
        [0, 0, 255],
    ]
    assert (
        len({pictures.compute_cache_key(row, OpenedSource(pictures.get_source(row))) for row in range(len(split))})
        == len(split)
        == 2
    )
    assert load_thumbnail(Path("train/fox/a.png"), 20, box=RIGHT).getcolors() == [(400, (0, 0, 255))]


def test_box_of_an_unlisted_category_is_kept_and_reported(caplog):
    (detection,) = write_and_read(make_megadetector({"a.jpg": [make_detection(LEFT, category="4")]}))["a.jpg"]
    assert (detection.box, detection.category) == (LEFT, "category 4")
    assert "not in `detection_categories`: 4." in caplog.text
