"""TIFF files with several pages."""

import io
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from ittd.core.types import InputError
from ittd.data import pages
from ittd.data.boxes import Detection
from ittd.data.capture import read_capture
from ittd.data.directories import read_unlabelled_directory
from ittd.data.images import PageDecoder, load_thumbnail
from ittd.data.items import arrange_items
from ittd.data.stream_images import OpenedSource

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def write_stack(path, **options):
    first, *others = (Image.new("RGB", (8 + index, 6), colour) for index, colour in enumerate(COLOURS))
    first.save(path, append_images=others, **options)
    return Path(path)


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_each_page_is_an_item(options):
    path = write_stack("stack.tif", **options)
    capture, parts = read_capture(path), read_unlabelled_directory(Path()).test.images
    assert (capture.width, capture.height, capture.page_count) == (8, 6, 3)
    assert [part.frame for part in parts] == [1, 2, 3]
    opened = OpenedSource(path)
    images = [opened.decode_region(8, part) for part in reversed(parts)]
    assert [image.getpixel((0, 0)) for image in reversed(images)] == COLOURS
    assert load_thumbnail(path, 16, 2).getpixel((0, 0)) == COLOURS[1]


def test_thumbnail_is_not_a_page():
    with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as file:
        for colour, subfile_type in zip(COLOURS, (0, 1, 0), strict=True):
            Image.new("RGB", (8, 6), colour).save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    Path("a.tif").write_bytes(buffer.getvalue())
    assert read_capture(Path("a.tif")).page_count == 2
    assert load_thumbnail(Path("a.tif"), 8, 2).getpixel((0, 0)) == COLOURS[2]


def test_16_bit_colour_pages_keep_their_low_bytes():
    with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as file:
        for channel in range(2):
            values = np.zeros((6, 8, 3), np.uint16)
            values[..., channel] = 200
            codec = av.CodecContext.create("tiff", "w")
            codec.width, codec.height, codec.pix_fmt = 8, 6, "rgb48le"
            file.write(bytes(codec.encode(av.VideoFrame.from_ndarray(values, "rgb48le"))[0]))
            file.newFrame()
    Path("a.tif").write_bytes(buffer.getvalue())
    decoder = PageDecoder(Path("a.tif").read_bytes())
    assert [decoder.decode_page(number).getpixel((0, 0)) for number in (2, 1)] == [COLOURS[1], COLOURS[0]]


def test_detections_apply_to_first_page_only():
    captures, box = {"stack.tif": read_capture(write_stack("stack.tif"))}, (0, 0, 0.5, 0.5)
    items = arrange_items(captures, {"stack.tif": [Detection(box)]})
    assert [(item.frame, item.box) for item in items] == [(1, box), (2, None), (3, None)]
    assert [item.is_empty for item in arrange_items(captures, {"stack.tif": []})] == [True, False, False]


def test_stack_over_page_limit_is_one_item_with_an_error(monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGES", 2)
    write_stack("stack.tif")
    (part,) = read_unlabelled_directory(Path()).test.images
    with pytest.raises(InputError, match="limit of 2 pages"):
        load_thumbnail(part.path, 8, part.frame)
