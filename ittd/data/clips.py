"""Video clips, read through PyAV."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ittd.core.types import InputError

SECONDS_PER_FRAME = 2
MAX_SECONDS = 600
MAX_FRAME_PIXELS = 40_000_000  # 8K video has 35 megapixels
# The list excludes playlist formats, which would make FFmpeg open other files and URLs.
CONTAINER_FORMATS = "mov,avi,matroska,mpegts,mpeg,asf"
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}  # FFmpeg checks this before it allocates a frame
DISPLAY_MATRIX = struct.Struct("=9i")


class ClipHeader(NamedTuple):
    """The duration in seconds, the size of the upright frame in pixels, and the container's metadata."""

    duration: float
    width: int
    height: int
    tags: dict[str, str]


def compute_sample_times(duration: float) -> list[float]:
    """Return the midpoints, in seconds, of equal intervals of at most `SECONDS_PER_FRAME` that cover `duration`."""
    interval_count = max(math.ceil(duration / SECONDS_PER_FRAME), 1)
    return [round((index + 0.5) * duration / interval_count, 3) for index in range(interval_count)]


def read_clip_header(path: Path) -> ClipHeader:
    """Read a clip's header. The first frame is decoded, because PyAV reports the display matrix only on frames."""
    with _open_clip(path) as (container, stream):
        width, height = stream.cctx.width, stream.cctx.height
        if (frame := next(container.decode(stream), None)) is not None:
            is_transposed = _read_orientation(frame)[1] % 180 == 90
            width, height = (frame.height, frame.width) if is_transposed else (frame.width, frame.height)
        return ClipHeader(_read_duration(container, stream), width, height, dict(container.metadata))


def read_frame_rate(path: Path) -> float:
    """Return the clip's frames per second."""
    with _open_clip(path) as (_, stream):
        return float(stream.average_rate or stream.guessed_rate)


def decode_clip_frame(path: Path, second: float) -> Image.Image:
    """Return the upright frame that is displayed at `second`."""
    with _open_clip(path) as (container, stream):
        if _read_duration(container, stream) > MAX_SECONDS:
            raise InputError(f"the clip is longer than the limit of {MAX_SECONDS // 60} minutes")
        timestamp = (stream.start_time or 0) + round(second / stream.time_base)
        container.seek(timestamp, stream=stream)
        frame = _find_frame(container.decode(stream), timestamp)
    if frame is None:  # In a container without an index, a seek may end after the last key frame.
        with _open_clip(path) as (container, stream):
            frame = _find_frame(container.decode(stream), timestamp)
    if frame is None:
        raise InputError("the clip is damaged: it has no decodable frame")
    is_mirrored, angle = _read_orientation(frame)
    image = frame.to_image()
    return (image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if is_mirrored else image).rotate(angle, expand=True)


def iterate_video_packets(path: Path) -> Iterator[bytes | memoryview]:
    """Yield the timestamp and the coded data of each packet of every video stream, without decoding it."""
    with _open_container(path) as container:
        streams = [stream for stream in container.streams.video if not _is_cover_image(stream)]
        for packet in container.demux(streams) if streams else ():
            if packet.size:
                yield f"{float((packet.pts or 0) * packet.time_base):.3f}".encode()
                yield memoryview(packet)


def _is_cover_image(stream: Any) -> bool:
    return bool(stream.disposition & type(stream.disposition).attached_pic)


def _read_orientation(frame: Any) -> tuple[bool, int]:
    """Return whether to flip `frame` vertically, and the counterclockwise angle by which to rotate it afterwards."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, 0
    a, b, _, c, d, *_ = DISPLAY_MATRIX.unpack(bytes(side_data))
    return a * d < b * c, frame.rotation  # A negative determinant is a reflection.


def _find_frame(frames: Iterator[Any], timestamp: int) -> Any:
    """Return the last frame that starts at or before `timestamp`, or None."""
    last_frame = None
    for frame in frames:
        if (frame.pts or 0) > timestamp:
            break
        last_frame = frame
    return last_frame


def _read_duration(container: Any, stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if container.duration:
        return container.duration / 1e6
    # An interrupted recording has no duration in its header.
    last_timestamp = max((packet.pts or 0 for packet in container.demux(stream)), default=0)
    return float((last_timestamp - (stream.start_time or 0)) * stream.time_base)


@contextmanager
def _open_clip(path: Path) -> Iterator[tuple[Any, Any]]:
    """Open the container and its first video stream."""
    with _open_container(path) as container:
        if not container.streams.video:
            raise InputError("the clip has no video stream")
        stream = container.streams.video[0]
        if stream.cctx is None:
            raise InputError("the clip's codec is not supported")
        if stream.cctx.width * stream.cctx.height > MAX_FRAME_PIXELS:
            raise InputError(f"the clip's frames are larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels")
        stream.cctx.options = dict(DECODER_OPTIONS)
        yield container, stream


@contextmanager
def _open_container(path: Path) -> Iterator[Any]:
    import av

    container_options = {"format_whitelist": CONTAINER_FORMATS}
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", options=DECODER_OPTIONS, container_options=container_options) as container,
        ):
            yield container
    except av.FFmpegError as error:
        raise InputError(
            "the clip is damaged, is not in a supported format, "
            f"or has frames larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
        ) from error
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from error
