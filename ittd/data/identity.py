"""A digest of the coded picture in a file, which does not change when the file's metadata is edited."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import TiffImagePlugin as tiff

from ittd.core.storage import compute_file_digest
from ittd.data.clips import iterate_video_packets
from ittd.data.images import MAX_FILE_BYTES
from ittd.data.listing import is_clip
from ittd.data.metadata import JPEG_SIGNATURE, PNG_IMAGE_CHUNKS, PNG_SIGNATURE, iterate_png_chunks
from ittd.data.pages import TiffStack

DIGEST_LENGTH = 32
# Inside entropy-coded data, 0xFF is followed only by a stuffed zero, a restart marker or padding.
JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
JPEG_END_OF_IMAGE, JPEG_START_OF_SCAN = 0xD9, 0xDA
JPEG_METADATA_MARKERS = {*range(0xE0, 0xEE), 0xEF, 0xFE}  # APP14 (0xEE) selects the colour transform
PNG_ANIMATION_CHUNKS = (b"acTL", b"fcTL", b"fdAT")
WEBP_IMAGE_CHUNKS = (b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF")
TIFF_DECODING_TAGS = (
    *(tiff.IMAGEWIDTH, tiff.IMAGELENGTH, tiff.BITSPERSAMPLE, tiff.COMPRESSION, tiff.PHOTOMETRIC_INTERPRETATION),
    *(tiff.FILLORDER, tiff.SAMPLESPERPIXEL, tiff.ROWSPERSTRIP, tiff.PLANAR_CONFIGURATION, tiff.PREDICTOR),
    *(tiff.COLORMAP, tiff.TILEWIDTH, tiff.TILELENGTH, tiff.EXTRASAMPLES, tiff.SAMPLEFORMAT, tiff.JPEGTABLES),
)
Buffer = bytes | memoryview


def compute_picture_digest(path: Path) -> str:
    """Return a digest of the data from which the pixels of an image or a clip are decoded.

    The digest covers the coded samples and the parameters of the decoder. It excludes EXIF, XMP, IPTC, comments,
    colour profiles and rotation flags, and no pixel is decoded. A file whose structure cannot be parsed, or whose
    format is not JPEG, PNG, TIFF, WebP, HEIF, AVIF or a clip, gets the digest of all its bytes.

    Raises:
        OSError: If the file cannot be read.
    """
    try:
        return _hash_buffers(_iterate_picture_data(path)) or compute_file_digest(path)
    except (
        Exception
    ):  # Parsers fail in many ways on a damaged file. An I/O error is raised again by `compute_file_digest`.
        return compute_file_digest(path)


def _hash_buffers(buffers: Iterable[Buffer]) -> str | None:
    """Return the digest of the concatenated `buffers`, or None if they hold no byte."""
    hasher, byte_count = hashlib.sha256(), 0
    for buffer in buffers:
        hasher.update(buffer)
        byte_count += len(buffer)
    return hasher.hexdigest()[:DIGEST_LENGTH] if byte_count else None


def _iterate_picture_data(path: Path) -> Iterable[Buffer]:
    if is_clip(path):
        return iterate_video_packets(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        return ()
    content = path.read_bytes()
    if content.startswith(JPEG_SIGNATURE):
        return _iterate_jpeg_data(content)
    if content.startswith(PNG_SIGNATURE):
        return _iterate_png_data(content)
    if content.startswith(tuple(tiff.PREFIXES)):
        return _iterate_tiff_data(content)
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return _iterate_webp_data(content)
    if content[4:8] == b"ftyp":  # FFmpeg exposes each coded item of a HEIF or AVIF file as a video stream.
        return iterate_video_packets(path)
    return (content,)


def _iterate_jpeg_data(content: bytes) -> Iterator[Buffer]:
    """Yield the tables and scans of the first image. Previews and vendor trailers follow its end marker."""
    view, offset, has_scan = memoryview(content), len(JPEG_SIGNATURE), False
    while match := JPEG_MARKER.search(content, offset):
        if has_scan:
            yield view[offset : match.start()]
        marker = match[0][1]
        if marker == JPEG_END_OF_IMAGE and has_scan:
            return
        offset = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        has_scan |= marker == JPEG_START_OF_SCAN
        if marker not in JPEG_METADATA_MARKERS:
            yield view[match.start() : offset]
    if not has_scan:
        raise ValueError("The JPEG file has no scan.")
    yield view[offset:]


def _iterate_png_data(content: bytes) -> Iterator[Buffer]:
    """Yield `IDAT` chunks without their framing, because an editor may split the same stream at other offsets."""
    has_pixels = False
    for chunk_type, chunk in iterate_png_chunks(content):
        if chunk_type == b"IDAT":
            has_pixels = True
            yield chunk[8:-4]
        elif chunk_type in PNG_IMAGE_CHUNKS + PNG_ANIMATION_CHUNKS:
            yield chunk
    if not has_pixels:
        raise ValueError("The PNG file has no IDAT chunk.")


def _iterate_webp_data(content: bytes) -> Iterator[Buffer]:
    view, offset = memoryview(content), 12
    while offset < len(content):
        size = int.from_bytes(view[offset + 4 : offset + 8], "little")
        if content[offset : offset + 4] in WEBP_IMAGE_CHUNKS:
            yield view[offset : offset + 8 + size]
        offset += 8 + size + size % 2


def _iterate_tiff_data(content: bytes) -> Iterator[Buffer]:
    """Yield the byte order, and the decoding tags and the strips or tiles of each page."""
    view, remaining_bytes = memoryview(content), len(content)
    yield view[:2]
    for tags in TiffStack(io.BytesIO(content)).iterate_tags():
        yield ascii([tags.get(tag) for tag in TIFF_DECODING_TAGS]).encode()
        offsets = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
        byte_counts = tags.get(tiff.STRIPBYTECOUNTS) or tags[tiff.TILEBYTECOUNTS]
        remaining_bytes -= sum(byte_counts)
        if remaining_bytes < 0 or not any(byte_counts):
            raise ValueError("The byte counts of the TIFF file's strips do not match its size.")
        for offset, byte_count in zip(offsets, byte_counts, strict=True):
            yield view[offset : offset + byte_count]
