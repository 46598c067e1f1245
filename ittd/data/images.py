"""Decoding of image files to upright RGB images."""

import contextlib
import io
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ittd.core.types import Array, InputError
from ittd.data.clips import decode_clip_frame
from ittd.data.listing import is_clip
from ittd.data.metadata import split_metadata
from ittd.data.pages import TiffStack
from ittd.data.tones import convert_array_to_image, convert_to_rgb

# The list excludes the formats that Pillow opens by running another program.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
MAX_FILE_BYTES = 1 << 30
MAX_PIXELS = 120_000_000  # after decoding; a large JPEG is decoded at a fraction of its size
MAX_JPEG_PIXELS = 500_000_000
# A report shows a few hundred images again. In a run with more than MAX_PREVIEWS, decoding those twice costs little.
MAX_PREVIEWS, PREVIEW_SIZE, MIN_PREVIEWED_BYTES = 4000, 128, 1 << 18
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
_pixel_limit_lock = threading.Lock()
Box = tuple[float, float, float, float]  # left, top, width and height, as fractions of the upright frame


class ImageRegion(NamedTuple):
    """A region of a file. `frame` is the second in a clip or the page number in a TIFF file, and `box` lies in it."""

    path: Path
    frame: float | None
    box: Box | None


ImageSource = Path | ImageRegion | Array  # the array holds (height, width, 3) uint8 pixels
_previews: dict[tuple[ImageRegion, int, int], bytes] = {}  # JPEG data, keyed by `_get_preview_key`


def load_thumbnail(path: Path, size: int, frame: float | None = None, box: Box | None = None) -> Image.Image:
    """Return a thumbnail of the region that the encoder receives, with no side longer than `size`."""
    if size <= PREVIEW_SIZE and (preview := _previews.get(_get_preview_key(ImageRegion(path, frame, box)))):
        image = decode_image(preview, None)
    elif is_clip(path):
        image = crop_box(decode_clip_frame(path, frame or 0), box)
    elif frame is not None:
        image = crop_box(PageDecoder(read_file_bytes(path)).decode_page(int(frame)), box)
    else:
        image = crop_box(
            decode_image(read_file_bytes(path), size if box is None else math.ceil(size / max(box[2:]))), box
        )
    image.thumbnail((size, size))
    return image


def cache_preview(part: ImageRegion, image: Image.Image) -> None:
    """Store a thumbnail of a large file, whose decoding time does not depend on the requested size."""
    if len(_previews) < MAX_PREVIEWS and (key := _get_preview_key(part))[1] >= MIN_PREVIEWED_BYTES:
        thumbnail = image.reduce(max(max(image.size) // PREVIEW_SIZE, 1))
        thumbnail.save(buffer := io.BytesIO(), "JPEG", quality=92, comment=b"")
        _previews[key] = buffer.getvalue()


def _get_preview_key(part: ImageRegion) -> tuple[ImageRegion, int, int]:
    with contextlib.suppress(OSError):
        status = part.path.stat()
        return part._replace(path=part.path.absolute()), status.st_size, status.st_mtime_ns
    return part, 0, 0


def read_file_bytes(path: Path) -> bytes:
    """Return the content of an image file of at most `MAX_FILE_BYTES`."""
    try:
        if not path.is_file():
            raise InputError("the file is missing")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from error


def open_image(file: IO[bytes]) -> Image.Image:
    """Read the header, without a lasting change to Pillow's global settings or plugins."""
    try:
        return Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:  # a 200-megapixel JPEG is valid, because it is decoded at a reduced size
        with _pixel_limit_lock:
            # Pillow raises the error at twice MAX_IMAGE_PIXELS.
            previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2
            try:
                return Image.open(file, formats=FORMATS)
            finally:
                Image.MAX_IMAGE_PIXELS = previous_limit
    except Exception:  # Pillow parses some metadata while it opens a file, and raises many types of exception
        import pillow_heif

        file.seek(0)
        if pillow_heif.is_supported(file):
            return pillow_heif.HeifImageFile(file)
        content, exif = split_metadata(file.read(MAX_FILE_BYTES))
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        image.info["exif"] = exif
        return image


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height of an opened image after its EXIF rotation, without decoding it."""
    with contextlib.suppress(Exception):
        # Pillow rotates a TIFF image itself, and would decode a whole PNG image to find a trailing EXIF block.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in AXIS_SWAPPING_ORIENTATIONS:
            return image.height, image.width
    return image.size


def read_upright_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height in the file's header, or zeros if it cannot be read."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        return get_upright_size(open_image(file))
    return 0, 0


def decode_image(content: bytes | Array | Image.Image, size: int | None) -> Image.Image:
    """Return an upright RGB image with enough detail for a display at `size` pixels, or with all detail for None."""
    with _translate_decoder_errors():
        if isinstance(content, np.ndarray):
            return convert_to_rgb(convert_array_to_image(content))
        if isinstance(content, Image.Image):
            return _load_upright(content)
        image = open_image(io.BytesIO(content))
        # Twice the size leaves the last reduction to the encoder's own resampling.
        image.draft(None, (2 * size, 2 * size) if size else _compute_max_draft_size(image))
        return _load_upright(image, content if _is_16_bit_colour(image) else None)


class PageDecoder:
    """Decodes any number of pages of the TIFF file in `content`, and parses its directory chain once."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        with _translate_decoder_errors():
            self._stack = TiffStack(io.BytesIO(content))

    def decode_page(self, page_number: int) -> Image.Image:
        """Return the upright RGB image of a page. The first has `page_number` 1."""
        with _translate_decoder_errors():
            page = self._stack.seek_page(page_number)
            deep_content = self._stack.make_page_first(self._content) if _is_16_bit_colour(page) else None
            return _load_upright(page, deep_content).copy()  # The next seek overwrites `page`.


def crop_box(image: Image.Image, box: Box | None) -> Image.Image:
    """Return the pixels that `box` overlaps, which are at least one."""
    if box is None:
        return image
    left, top = (min(int(start * side), side - 1) for start, side in zip(box[:2], image.size, strict=True))
    right, bottom = round((box[0] + box[2]) * image.width), round((box[1] + box[3]) * image.height)
    return image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


@contextlib.contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"the file is damaged or not in a supported format ({', '.join(FORMATS)}, HEIC)") from error
    except Exception as error:  # each of Pillow's decoders raises its own types of exception
        raise InputError(f"the image is damaged: {error}") from error


def _load_upright(image: Image.Image, deep_content: bytes | None = None) -> Image.Image:
    """Decode `image`, or the 16-bit colour file `deep_content` in its place, and apply the orientation of `image`."""
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if deep_content is None:
        image.load()  # Loading a TIFF image applies and removes its orientation, so it must precede the next step.
        decoded = image
    else:
        decoded = convert_array_to_image(_decode_16_bit_colour(deep_content))
    transpose = _get_transpose(image)
    return convert_to_rgb(decoded if transpose is None else decoded.transpose(transpose))


def _compute_max_draft_size(image: Image.Image) -> tuple[int, int]:
    scale = 2 ** max(math.ceil(math.log(image.width * image.height / MAX_PIXELS, 4)), 0)
    return image.width // scale, image.height // scale


def _get_transpose(image: Image.Image) -> Image.Transpose | None:
    with contextlib.suppress(Exception):  # An image with damaged metadata is still decoded.
        return TRANSPOSE_BY_ORIENTATION.get(image.getexif()[ExifTags.Base.Orientation])
    return None


def _is_16_bit_colour(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which reduces the data of a 12-bit sensor to 16 levels."""
    tiles = getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not tiles:
        return False
    if image.format == "PPM":
        return tiles[0].codec_name == "ppm" and tiles[0].args[-1] > 255
    return image.format in ("PNG", "TIFF") and ";16" in str(tiles[0].args)


def _decode_16_bit_colour(content: bytes) -> Array:
    import av

    container_options = {"format_whitelist": "png_pipe,tiff_pipe,ppm_pipe"}
    with av.open(io.BytesIO(content), "r", container_options=container_options) as container:
        frame = next(container.decode(video=0))
        return frame.to_ndarray(format="rgba64le" if len(frame.format.components) % 2 == 0 else "rgb48le")
