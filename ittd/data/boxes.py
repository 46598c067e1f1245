"""Reading of bounding boxes from MegaDetector and COCO JSON files."""

import contextlib
import json
import logging
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ittd.core.types import InputError, State
from ittd.data.clips import read_frame_rate
from ittd.data.images import Box, read_upright_size
from ittd.data.listing import is_clip
from ittd.data.path_matching import match_paths, normalize_path

log = logging.getLogger("ittd")
DEFAULT_THRESHOLD = 0.2
# Before version 5, MegaDetector's confidences were higher, and its files seldom recommend a threshold.
OLD_DETECTORS, OLD_THRESHOLD = re.compile(r"(md|megadetector)_?v[234]", re.IGNORECASE), 0.8
EMPTY = "empty"
MAX_BOXES = 1000  # in one frame
MAX_FILE_BYTES = 1 << 30
MAX_OVERHANG = 0.5  # a box that extends further beyond the frame is taken to be in the wrong unit


@dataclass(frozen=True)
class Detection:
    """A box in a file. Detections are equal if their boxes and frames are."""

    box: Box
    frame: float | None = None  # the second, in a clip
    category: str = field(default="animal", compare=False)
    confidence: float = field(default=1.0, compare=False)


class BoxFile(NamedTuple):
    """A file of detections, and the confidence threshold to use instead of the one that it recommends."""

    path: Path
    threshold: float | None = None


def read_boxes(
    file: Path, root: Path, paths: Collection[str], threshold: float | None = None
) -> dict[str, list[Detection]]:
    """Return the detections, from left to right, for each of the `paths` under `root` that `file` describes.

    An empty list means that nothing was found. Without a `threshold`, the one that the file recommends is used.
    """
    content = load_annotation_file(file)
    try:
        reader = (_CocoReader if "annotations" in content else _MegaDetectorReader)(content, threshold)
        boxes = {}
        for path, name in match_paths(reader.images, file, root, paths).items():
            entries = (reader.read_detections(image, root / path) for image in reader.images[name])
            if described := [entry for entry in entries if entry is not None]:
                boxes[path] = _sort_detections(filter(_has_area, chain(*described)))
    except InputError as error:
        raise InputError(f"{file}: {error}.") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{file} follows neither MegaDetector's format nor COCO's: {error!r}.") from error
    for path, detections in boxes.items():
        if len(detections) / max(len({detection.frame for detection in detections}), 1) > MAX_BOXES:
            raise InputError(f"{file} has more than the limit of {MAX_BOXES:,} boxes in a frame of {path}.")
    if isinstance(reader, _MegaDetectorReader) and reader.unlisted_categories:
        categories = ", ".join(sorted(reader.unlisted_categories))
        log.warning("%s has boxes of categories that are not in `detection_categories`: %s.", file, categories)
    if undescribed := [path for path in paths if path not in boxes]:
        log.warning(
            "%s does not describe %d file(s), such as %s; they are read whole.", file, len(undescribed), undescribed[0]
        )
    return boxes


def load_annotation_file(file: Path) -> State:
    """Return the content of a MegaDetector or COCO JSON file."""
    if not file.is_file():
        raise InputError(f"The annotation file {file} does not exist.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB.")
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(content, dict) or "images" not in content:
        raise InputError(f"{file} has no `images` at its top level, as MegaDetector's batch output and COCO have.")
    return content


class _MegaDetectorReader:
    def __init__(self, content: State, threshold: float | None) -> None:
        self.images = _group_by_path(content["images"], "file")
        self._threshold = self._get_recommended_threshold(content.get("info") or {}) if threshold is None else threshold
        self._categories = content.get("detection_categories")
        self.unlisted_categories: set[str] = set()

    def read_detections(self, image: State, file: Path) -> list[Detection] | None:
        name = image["file"]
        if image.get("failure") or image.get("detections") is None:
            return None
        has_frame_numbers = is_clip(file) and any("frame_number" in entry for entry in image["detections"])
        rate = self._read_frame_rate(image, file) if has_frame_numbers else None
        return [
            Detection(parse_box(name, entry["bbox"]), self._compute_frame_time(entry, rate), category, confidence)
            for entry in image["detections"]
            if (confidence := _parse_number(entry["conf"], name)) >= self._threshold
            and (category := self._get_category(entry))
        ]

    def _get_category(self, entry: State) -> str:
        """Return the category's name, or an empty string for category 0, which the format reserves for empty."""
        if not self._categories:
            return Detection.category
        category_id = str(entry["category"])
        if category_id not in self._categories:
            self.unlisted_categories.add(category_id)
        name = self._categories.get(category_id, "").strip().lower()
        return "" if category_id == "0" and name in ("", EMPTY) else name or f"category {category_id}"

    @staticmethod
    def _get_recommended_threshold(info: State) -> float:
        # Format 1.0 seldom names its detector, and is older than MegaDetector 5.
        detector = info.get("detector") or ("md_v4" if str(info.get("format_version")) == "1.0" else "")
        default = OLD_THRESHOLD if OLD_DETECTORS.search(detector) else DEFAULT_THRESHOLD
        return _parse_number(
            (info.get("detector_metadata") or {}).get("typical_detection_threshold", default), "`info`"
        )

    @staticmethod
    def _read_frame_rate(image: State, file: Path) -> float | None:
        """Return the listed frame rate or, for a file before format 1.4, the one in the clip's header."""
        if (rate := _parse_number(image.get("frame_rate") or 0, image["file"])) > 0:
            return rate
        with contextlib.suppress(InputError):  # a damaged clip is reported when its pixels are needed
            return read_frame_rate(file)
        return None

    @staticmethod
    def _compute_frame_time(entry: State, rate: float | None) -> float | None:
        """Return the midpoint of the interval in which the detection's frame is displayed."""
        return round((float(entry["frame_number"]) + 0.5) / rate, 3) if rate and "frame_number" in entry else None


class _CocoReader:
    """Reads COCO, with the extensions of COCO Camera Traps."""

    def __init__(self, content: State, threshold: float | None) -> None:
        self.images = _group_by_path(content["images"], "file_name")
        self._threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        self._annotations: dict[str, list[State]] = {str(image["id"]): [] for image in content["images"]}
        if len(self._annotations) < len(content["images"]):
            raise InputError("two images have the same id")
        for annotation in content["annotations"]:
            if str(annotation["image_id"]) not in self._annotations:
                raise InputError(f"an annotation is for the image id {annotation['image_id']!r}, which is not listed")
            self._annotations[str(annotation["image_id"])].append(annotation)
        categories = content.get("categories") or []
        self._empty_category_ids = {
            str(each["id"]) for each in categories if str(each.get("name")).strip().lower() == EMPTY
        }
        self._marks_empty_frames = any(map(self._is_empty_marker, content["annotations"]))

    def read_detections(self, image: State, file: Path) -> list[Detection] | None:
        name, annotations = image["file_name"], self._annotations[str(image["id"])]
        if not annotations:  # In a file that marks empty frames, an image without annotations is unreviewed.
            return None if self._marks_empty_frames else []
        if not (box_annotations := list(filter(self._has_box, annotations))):
            return [] if all(map(self._is_empty_marker, annotations)) else None  # an image-level label
        size = self._read_size(image, file) if any(annotation.get("bbox") for annotation in box_annotations) else (1, 1)
        if not all(size):  # the file is damaged, which is reported when its pixels are needed
            return None
        scored = [
            (each, 1.0 if each.get("score") is None else _parse_number(each["score"], name)) for each in box_annotations
        ]
        return [
            Detection(
                parse_box(name, each["bbox"], *size) if each.get("bbox") else parse_box(name, each["bbox_relative"]),
                confidence=score,
            )
            for each, score in scored
            if score >= self._threshold
        ]

    def _is_empty_marker(self, annotation: State) -> bool:
        """Return whether `annotation` marks an empty frame. With a box, it is an object such as an empty shelf."""
        return str(annotation.get("category_id")) in self._empty_category_ids and not self._has_box(annotation)

    @staticmethod
    def _has_box(annotation: State) -> bool:
        return any(annotation.get("bbox") or annotation.get("bbox_relative") or ())

    @staticmethod
    def _read_size(image: State, file: Path) -> tuple[float, float]:
        """Return the listed size if there is one, because images are often downscaled without their annotations."""
        name, actual = image["file_name"], read_upright_size(file)
        width, height = (_parse_number(image.get(side) or 0, name) for side in ("width", "height"))
        if width != height and (height, width) == actual:
            raise InputError(
                f"{name} is listed as {width:g} × {height:g}, but upright it is {height:g} × {width:g}. "
                "Draw the boxes with its EXIF rotation applied, or take that rotation out of the image"
            )
        return (width, height) if width and height else actual


def _group_by_path(images: list[State], key: str) -> dict[str, list[State]]:
    """Group `images` by their normalized path. A merged file may list an image more than once."""
    groups: dict[str, list[State]] = {}
    for image in images:
        groups.setdefault(normalize_path(image[key]), []).append(image)
    return groups


def parse_box(name: str, bbox: list[float], frame_width: float = 1, frame_height: float = 1) -> Box:
    """Return the `bbox` of the image `name` as fractions of the frame, clipped to the frame."""
    left, top, width, height = (
        _parse_number(value, name) / side for value, side in zip(bbox, (frame_width, frame_height) * 2, strict=True)
    )
    edges = (left, top, left + width, top + height)
    if not all(-MAX_OVERHANG < edge < 1 + MAX_OVERHANG for edge in edges) or min(width, height) < 0:
        unit = "fractions of the frame" if frame_width == 1 else "pixels"
        raise InputError(f"the box {bbox} of {name} must be left, top, width and height in {unit}")
    if frame_width > 1 and width * height > 0 and max(map(float, bbox)) < 1:
        raise InputError(f"the box {bbox} of {name} is smaller than a pixel; COCO's boxes are in pixels")
    left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in edges)
    return round(left, 6), round(top, 6), round(right - left, 6), round(bottom - top, 6)


def _parse_number(value: Any, name: str) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise InputError(f"{name} has {json.dumps(value)} where a number is expected")


def _has_area(detection: Detection) -> bool:
    return min(detection.box[2:]) > 0


def _sort_detections(detections: Iterable[Detection]) -> list[Detection]:
    """Sort by frame and position. Of equal boxes, the one with the highest confidence is kept."""
    distinct = dict.fromkeys(sorted(detections, key=lambda detection: -detection.confidence))
    return sorted(distinct, key=lambda detection: (detection.frame or 0, detection.box))
