"""Separation of the metadata from the image data in JPEG and PNG files."""

from collections.abc import Iterator

JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
JPEG_METADATA_MARKERS = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # APP0 and APP14 select the colour space, so they are kept
START_OF_SCAN = 0xDA
PNG_IMAGE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")


def split_metadata(content: bytes) -> tuple[bytes, bytes]:
    """Return the file without its metadata, and its EXIF block. Other formats than JPEG and PNG are unchanged."""
    if content.startswith(JPEG_SIGNATURE):
        return _split_jpeg_metadata(content)
    if content.startswith(PNG_SIGNATURE):
        chunks = list(iterate_png_chunks(content))
        image_chunks = [chunk for chunk_type, chunk in chunks if chunk_type in PNG_IMAGE_CHUNKS]
        exif = next((bytes(chunk[8:-4]) for chunk_type, chunk in chunks if chunk_type == b"eXIf"), b"")
        return b"".join([PNG_SIGNATURE, *image_chunks]), exif
    return content, b""


def iterate_png_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type of each chunk, and the chunk with its length, type and checksum fields."""
    view, offset, chunk_type = memoryview(content), len(PNG_SIGNATURE), b""
    while offset < len(content) and chunk_type != b"IEND":
        chunk = view[offset : offset + 12 + int.from_bytes(view[offset : offset + 4])]
        chunk_type = bytes(chunk[4:8])
        yield chunk_type, chunk
        offset += len(chunk)


def _split_jpeg_metadata(content: bytes) -> tuple[bytes, bytes]:
    image_segments, exif, offset = [], b"", len(JPEG_SIGNATURE)
    while offset + 4 <= len(content) and content[offset] == 0xFF and content[offset + 1] not in (START_OF_SCAN, 0xFF):
        segment = content[offset : offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])]
        if segment[1] not in JPEG_METADATA_MARKERS:
            image_segments.append(segment)
        elif segment[4:].startswith(b"Exif\0\0"):
            exif = exif or segment[4:]
        offset += len(segment)
    return b"".join([JPEG_SIGNATURE, *image_segments, content[offset:]]), exif
