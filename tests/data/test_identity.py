"""The digest of a file's coded picture."""

import io
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from ittd.core.storage import compute_file_digest
from ittd.data.identity import compute_picture_digest

XMP = b"<x><dc:subject>checked</dc:subject></x>"


def make_image(seed, size=(64, 48)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def make_exif(orientation, timestamp):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.DateTime] = timestamp
    return exif.tobytes()


def save_and_digest(image, name, **options):
    if name.endswith(".heic"):
        pillow_heif.from_pillow(image).save(name, **options)
    else:
        image.save(name, **options)
    return compute_picture_digest(Path(name))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("a.jpg", {}), ("a.jpg", {"progressive": True}), ("a.jpg", {"restart_marker_rows": 1}), ("a.png", {})],
        *[("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.webp", {}), ("a.webp", {"lossless": True})],
        *[("a.avif", {}), ("a.heic", {}), ("a.heic", {"tile_size": 64})],
    ],
)
def test_digest_depends_on_pixels_and_not_on_metadata(name, options):
    image = make_image(0, (128, 96))
    original_digest = save_and_digest(image, name, **options)
    original_content = Path(name).read_bytes()
    assert save_and_digest(image, name, exif=make_exif(6, "2026:05:01 06:00:00"), xmp=XMP, **options) == original_digest
    assert Path(name).read_bytes() != original_content
    image.paste("white", (112, 80, 128, 96))  # the last coded block
    assert save_and_digest(image, name, **options) != original_digest


def test_jpeg_digest_ignores_comment_thumbnail_and_trailer():
    expected = save_and_digest(make_image(0), "a.jpg")
    make_image(1).save(thumbnail := io.BytesIO(), "JPEG")
    assert save_and_digest(make_image(0), "a.jpg", comment=thumbnail.getvalue(), dpi=(300, 300)) == expected
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes() + thumbnail.getvalue())
    assert compute_picture_digest(Path("a.jpg")) == expected


def test_png_digest_ignores_text_and_depends_on_palette_and_shape():
    image, text = make_image(0).quantize(16), PngImagePlugin.PngInfo()
    text.add_text("Keywords", "checked")
    expected = save_and_digest(image, "a.png")
    assert save_and_digest(image, "a.png", pnginfo=text) == expected
    image.putpalette(image.getpalette()[::-1])
    assert save_and_digest(image, "a.png") != expected
    assert len({save_and_digest(Image.new("L", size), "a.tif") for size in [(4, 6), (6, 4)]}) == 2


def test_tiff_digest_covers_every_page():
    digests = {save_and_digest(make_image(0), "a.tif", append_images=[make_image(seed)]) for seed in (1, 2)}
    assert len(digests | {save_and_digest(make_image(0), "a.tif")}) == 3


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.avif"])
def test_truncated_files_have_distinct_digests(name):
    digests = {save_and_digest(make_image(0), name)}
    content = Path(name).read_bytes()
    lengths = [0, 2, 13, 30, len(content) // 2, len(content) - 40]
    for length in lengths:
        Path(name).write_bytes(content[:length])
        digests.add(compute_picture_digest(Path(name)))
    assert len(digests) == len(lengths) + 1


def write_clip(path, seed, rotation=0, **tags):
    with av.open(path, "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream("mpeg4", 25, width=64, height=48)
        stream.set_display_rotation(rotation)
        for frame_seed in (0, 1, seed):
            container.mux(stream.encode(av.VideoFrame.from_image(make_image(frame_seed))))
        container.mux(stream.encode())
    return compute_picture_digest(Path(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_clip_digest_depends_on_frames_and_not_on_metadata(name):
    expected = write_clip(name, 2)
    assert write_clip(name, 2, rotation=90, title="checked", creation_time="2026-05-01T06:10:00Z") == expected
    assert write_clip(name, 3) != expected


def test_unparsable_file_gets_digest_of_its_bytes():
    Path("a.mp4").write_bytes(bytes(64))
    assert compute_picture_digest(Path("a.mp4")) == compute_file_digest(Path("a.mp4"))
    with pytest.raises(OSError):
        compute_picture_digest(Path("missing.jpg"))
