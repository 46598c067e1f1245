"""Conversion of files to the items of a stream, with their order, sources and bursts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ittd.data import pages
from ittd.data.boxes import Detection
from ittd.data.capture import Capture
from ittd.data.clips import MAX_SECONDS, compute_sample_times
from ittd.data.images import Box
from ittd.data.listing import make_natural_sort_key
from ittd.data.local_time import convert_to_local_time

BURST_GAP_SECONDS = 5
MAX_BURST_FILES = 20  # splits the files of a camera that records continuously, or whose clock has stopped
Region = tuple[float | None, Box | None]  # the frame and the box


class Item(NamedTuple):
    """A whole image, a page of a TIFF file, a frame of a clip, or a box in one of these.

    Attributes:
        path: The file's path relative to the root.
        frame: The second in a clip, or the page number, from 1, in a TIFF file with several pages.
        box: The region of the frame, or None for all of it.
        is_empty: Whether a detector found nothing in the image.
        taken: The capture time on the camera's clock, in seconds since 1970.
        source: The id of the camera and directory.
        burst: The id of the burst, or None.
    """

    path: str
    frame: float | None
    box: Box | None
    is_empty: bool
    taken: float | None
    source: int
    burst: int | None


def arrange_items(captures: Mapping[str, Capture], boxes: Mapping[str, list[Detection]] | None = None) -> list[Item]:
    """Return the items of the files in `captures`, in the order of the stream.

    Directories are in natural order. In each, files are sorted by capture time, followed by those without one in
    natural order. A source is one camera in one directory. The ids of sources and bursts are equal in every run.
    """
    paths_by_directory = defaultdict(list)
    for path in captures:
        paths_by_directory[path.rpartition("/")[0]].append(path)
    items: list[Item] = []
    for directory in sorted(
        paths_by_directory, key=lambda path: [make_natural_sort_key(name) for name in path.split("/")]
    ):
        paths = sorted(paths_by_directory[directory], key=make_natural_sort_key)
        entries = list(zip(paths, convert_to_local_time([captures[path] for path in paths]), strict=True))
        entries.sort(key=lambda entry: (entry[1].taken is None, entry[1].taken))
        items += _iterate_directory_items(directory, dict(entries), boxes or {})
    return items


def _iterate_directory_items(
    directory: str, captures: dict[str, Capture], boxes: Mapping[str, list[Detection]]
) -> Iterator[Item]:
    cameras = {capture.camera for capture in captures.values()}
    sources = {camera: _compute_stable_id(directory, camera) for camera in cameras}
    open_bursts: dict[str, tuple[int, float, int]] = {}  # by camera: the burst's id, latest time and file count
    for path, capture in captures.items():
        taken, camera, duration = capture.taken, capture.camera, capture.duration
        regions = _list_regions(capture, boxes.get(path))
        if capture.page_count > 1:  # The pages of a stack may show unrelated subjects.
            burst = None
        elif taken is None or duration is not None:
            burst = _compute_stable_id(path, taken, duration) if len(regions) > 1 else None
        else:
            burst, latest_time, file_count = open_bursts.get(camera, (0, taken, MAX_BURST_FILES))
            if taken - latest_time > BURST_GAP_SECONDS or file_count == MAX_BURST_FILES:
                burst, file_count = _compute_stable_id(path, taken), 0
            open_bursts[camera] = burst, taken, file_count + 1
        for frame, box in regions:
            time = taken if taken is None or duration is None else taken + (frame or 0)
            is_empty = boxes.get(path) == [] and frame in (None, 1)
            yield Item(path, frame, box, is_empty, time, sources[camera], burst)


def _list_regions(capture: Capture, detections: list[Detection] | None) -> list[Region]:
    duration = capture.duration
    if capture.page_count > pages.MAX_PAGES:
        return [(1, None)]  # Decoding it reports the limit.
    if capture.page_count > 1:  # Detectors read only the first page.
        first_page: list[Region] = [(1, detection.box) for detection in detections or []] or [(1, None)]
        return first_page + [(page_number, None) for page_number in range(2, capture.page_count + 1)]
    if detections == [] or (duration or 0) > MAX_SECONDS:
        return [(None, None)]
    if detections and (duration is None or all(detection.frame is not None for detection in detections)):
        return [(detection.frame, detection.box) for detection in detections]
    return [(None, None)] if duration is None else [(second, None) for second in compute_sample_times(duration)]


def _compute_stable_id(*values: object) -> int:
    """Return a non-negative 63-bit hash of `values`."""
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest()) >> 1
