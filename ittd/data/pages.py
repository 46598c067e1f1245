"""The pages of a TIFF file."""

from collections.abc import Iterator
from typing import IO

from PIL import ExifTags, Image, TiffImagePlugin

from ittd.core.types import InputError

MAX_PAGES = 10_000
MAX_DIRECTORIES_PER_PAGE = 16  # on average; this bounds the time for a file of thumbnails
REDUCED_RESOLUTION, TRANSPARENCY_MASK = 1, 4  # bits of the NewSubfileType tag


class TiffStack:
    """Random access to the pages of a TIFF file, which are numbered from 1.

    Thumbnails, pyramid levels and masks are stored like pages, and are not counted.

    A file with more than `MAX_PAGES` pages has the length `MAX_PAGES + 1`, and none of its pages can be read.
    """

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._image = TiffImagePlugin.TiffImageFile(file)
        self._directory_indices: list[int] = []
        for index in range(MAX_DIRECTORIES_PER_PAGE * MAX_PAGES):
            try:
                self._image.seek(index)
            except EOFError:
                break
            except Exception:  # The page is counted, so that its error is reported when it is decoded.
                self._directory_indices.append(index)
                break
            if not self._image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & (REDUCED_RESOLUTION | TRANSPARENCY_MASK):
                self._directory_indices.append(index)
            if len(self) > MAX_PAGES:
                break
        self._directory_indices = self._directory_indices or [0]

    def __len__(self) -> int:
        return len(self._directory_indices)

    def seek_page(self, page_number: int) -> Image.Image:
        """Return the undecoded page. The result is valid until the next call."""
        if len(self) > MAX_PAGES:
            raise InputError(f"the file has more than the limit of {MAX_PAGES:,} pages")
        if not 1 <= page_number <= len(self):
            raise InputError(f"the file has no page {page_number}")
        self._image.seek(self._directory_indices[page_number - 1])
        return self._image

    def iterate_tags(self) -> Iterator[TiffImagePlugin.ImageFileDirectory_v2]:
        """Yield the tags of each page."""
        self.seek_page(1)  # checks the limit
        for index in self._directory_indices:
            self._image.seek(index)
            yield self._image.tag_v2

    def make_page_first(self, content: bytes) -> bytes:
        """Return `content` with a header that points at the current page, for decoders that read only the first."""
        offset = self._image.tag_v2.offset or 0
        is_big_tiff = 43 in content[2:4]
        size = 8 if is_big_tiff else 4  # The pointer's size is also its position in the header.
        pointer = offset.to_bytes(size, "little" if content.startswith(b"II") else "big")
        return content[:size] + pointer + content[2 * size :]
