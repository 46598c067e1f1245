"""The capture record of a file: its time, camera, size and length, read from its header."""

import contextlib
import re
import struct
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import starmap
from pathlib import Path

from PIL import ExifTags, Image

from ittd.data.clips import read_clip_header
from ittd.data.images import get_upright_size, open_image
from ittd.data.listing import is_clip
from ittd.data.pages import TiffStack

Tag = ExifTags.Base
# `DateTime` is excluded: it is the modification time, so a batch of edited images would be grouped as a burst.
TIME_TAGS = ((Tag.DateTimeOriginal, Tag.SubsecTimeOriginal), (Tag.DateTimeDigitized, Tag.SubsecTimeDigitized))
TIMESTAMP = re.compile(r"(\d{4})\D(\d\d?)\D(\d\d?)\D+(\d\d?)\D(\d\d?)\D(\d\d?)")
UTC_OFFSET = re.compile(r"([-+])(\d\d):?(\d\d)$")
XMP_TIMESTAMP = re.compile(r"""exif:DateTimeOriginal(?:>|=["'])\s*([-:T\d]+)\.?(\d*)""")
CLIP_LOCAL_TIME_TAGS = ("com.apple.quicktime.creationdate", "date")
CLIP_UTC_OFFSET_TAG = "com.samsung.android.utc_offset"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Reconyx cameras store the serial number, and with early firmware also the time, only in the maker note.
HYPERFIRE_SIGNATURE, HYPERFIRE_TIME = b"\x01\xf1", struct.Struct("<22x6H")
SERIAL_NUMBER_FIELDS = {  # by the maker note's signature
    HYPERFIRE_SIGNATURE: (slice(42, 72), "utf-16-le"),
    b"RECONYXH2\0": (slice(126, 156), "utf-16-le"),
    b"RECONYXUF\0": (slice(75, 90), "ascii"),
}


@dataclass(frozen=True, slots=True)
class Capture:
    """What the header of an image or a clip says. A field keeps its default if it cannot be read.

    Attributes:
        taken: The time on the camera's clock, in seconds since 1970, with the clock read as UTC.
        camera: The make, model and serial number.
        duration: The length of a clip in seconds.
        width: The width in pixels of the upright frame, or of the first page.
        height: The corresponding height.
        page_count: The number of pages of a TIFF file, and 1 for other files.
        utc_offset: The seconds by which the camera's clock is ahead of UTC, if a photograph states them.
        is_utc: Whether `taken` is a clip's UTC time, which `arrange` converts to local time.
    """

    taken: float | None = None
    camera: str = ""
    duration: float | None = None
    width: int = 0
    height: int = 0
    page_count: int = 1
    utc_offset: int | None = None
    is_utc: bool = False


def read_capture(path: Path) -> Capture:
    """Read the capture record. A damaged file gives the defaults, and is reported when it is decoded."""
    with contextlib.suppress(Exception):  # Pillow's parsers raise many types of exception
        return _read_clip_capture(path) if is_clip(path) else _read_image_capture(path)
    return Capture()


def format_time(taken: float | None) -> str:
    """Return `taken` as `YYYY-MM-DD HH:MM:SS`, or an empty string for None."""
    return "" if taken is None else f"{EPOCH + timedelta(seconds=taken):%Y-%m-%d %H:%M:%S}"


def _read_clip_capture(path: Path) -> Capture:
    duration, width, height, tags = read_clip_header(path)
    tags = {name.lower(): value for name, value in tags.items()}  # Matroska stores names in upper case
    for tag in CLIP_LOCAL_TIME_TAGS:
        if not tags.get(tag, "").endswith("Z") and (taken := _parse_time(tags.get(tag, ""))):
            return Capture(taken, "", duration, width, height)
    timestamp = tags.get("creation_time", "")
    taken, utc_offset = _parse_time(timestamp), _parse_utc_offset(tags.get(CLIP_UTC_OFFSET_TAG, ""))
    if taken is not None and utc_offset is not None:
        return Capture(taken + utc_offset, "", duration, width, height)
    return Capture(taken, "", duration, width, height, is_utc=taken is not None and timestamp.endswith("Z"))


def _read_image_capture(path: Path) -> Capture:
    with path.open("rb") as file:
        image, tags = open_image(file), {}
        with contextlib.suppress(Exception):  # The size is valid even if the EXIF block is damaged.
            exif = Image.Image.getexif(image)  # The PNG subclass's method would decode all pixels.
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        page_count = len(TiffStack(file)) if image.format == "TIFF" else 1
    maker_time, serial_number = _parse_maker_note(tags.get(Tag.MakerNote))
    timestamps = [(_decode_tag(tags.get(time)), _decode_tag(tags.get(fraction))) for time, fraction in TIME_TAGS]
    timestamps += [(maker_time, ""), *XMP_TIMESTAMP.findall(_decode_tag(image.info.get("xmp")))]
    camera_fields = (tags.get(Tag.Make), tags.get(Tag.Model), tags.get(Tag.BodySerialNumber, serial_number))
    width, height = get_upright_size(image)
    return Capture(
        taken=next(filter(None, starmap(_parse_time, timestamps)), None),
        camera=" ".join(filter(None, map(_decode_tag, camera_fields))),
        width=width,
        height=height,
        page_count=page_count,
        utc_offset=_parse_utc_offset(_decode_tag(tags.get(Tag.OffsetTimeOriginal) or tags.get(Tag.OffsetTime))),
    )


def _parse_maker_note(note: object) -> tuple[str, str]:
    """Return the timestamp and the serial number in a Reconyx maker note. Each is empty if it is absent."""
    timestamp = serial_number = ""
    if isinstance(note, bytes):
        for signature, (field, encoding) in SERIAL_NUMBER_FIELDS.items():
            if note.startswith(signature):
                serial_number = note[field].decode(encoding, "ignore")
        if note.startswith(HYPERFIRE_SIGNATURE) and len(note) >= HYPERFIRE_TIME.size:
            second, minute, hour, month, day, year = HYPERFIRE_TIME.unpack_from(note)
            timestamp = f"{year}:{month}:{day} {hour}:{minute}:{second}"
    return timestamp, serial_number


def _decode_tag(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return text.partition("\0")[0].strip()


def _parse_time(timestamp: str, fraction: str = "") -> float | None:
    """Return seconds since 1970, or None for the blanks and zeros that cameras write for an unknown time."""
    if match := TIMESTAMP.match(timestamp):
        with contextlib.suppress(ValueError):
            year, month, day, hour, minute, second = map(int, match.groups())
            seconds = (datetime(year, month, day, hour, minute, second, tzinfo=UTC) - EPOCH).total_seconds()
            return seconds + (float(f"0.{fraction}") if fraction.isdecimal() else 0) if seconds > 0 else None
    return None


def _parse_utc_offset(text: str) -> int | None:
    """Return the seconds in an offset such as `-06:00` or `+0530`, or None."""
    match = UTC_OFFSET.match(text)
    return int(f"{match[1]}1") * (3600 * int(match[2]) + 60 * int(match[3])) if match else None
