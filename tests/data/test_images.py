"""Decoding of image formats, and the feature cache."""

import io
import os
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
import torch
from helpers import create_image, read_column, run_command, write_class_directories
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin
from torchvision.transforms import functional

from ittd.core.cache import FeatureCache
from ittd.core.types import InputError
from ittd.data import images
from ittd.data.augment import SEVERITIES, Corruption, crop_centre
from ittd.data.capture import read_capture
from ittd.data.stream_images import StreamImages
from ittd.encoders import Encoder, Geometry

COLOUR = Image.linear_gradient("L").resize((48, 32)).convert("RGB")
COLOUR.paste((200, 40, 40), (0, 0, 16, 16))
GREY = COLOUR.convert("L")


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_rotated_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode_image(COLOUR.rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def encode_heic(image, **options):
    pillow_heif.from_pillow(image).save(buffer := io.BytesIO(), quality=95, **options)
    return buffer.getvalue()


def make_orientation_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


SIXTEEN_BIT = np.array(GREY).astype(np.uint16) * 257
VARIANTS = {
    **{
        image_format: (encode_image(COLOUR, image_format), COLOUR)
        for image_format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
    },
    "palette": (encode_image(COLOUR.quantize(), "PNG"), COLOUR),
    "CMYK": (encode_image(COLOUR.convert("CMYK"), "JPEG"), COLOUR),
    "opaque alpha": (encode_image(COLOUR.convert("RGBA"), "PNG"), COLOUR),
    "clear alpha": (encode_image(Image.new("RGBA", (48, 32)), "PNG"), Image.new("RGB", (48, 32), "white")),
    "grey": (encode_image(GREY, "PNG"), GREY),
    "16-bit PNG": (encode_image(Image.fromarray(SIXTEEN_BIT), "PNG"), GREY),
    "16-bit TIFF": (encode_image(Image.fromarray(SIXTEEN_BIT.astype(">u2")), "TIFF"), GREY),
    "float TIFF": (encode_image(Image.fromarray(np.array(GREY, "f4") / 255), "TIFF"), GREY),
    "EXIF rotation": (encode_rotated_jpeg(), COLOUR),
    **{
        f"rotated {image_format}": (
            encode_image(COLOUR.rotate(90, expand=True), image_format, exif=make_orientation_exif(6), quality=95),
            COLOUR,
        )
        for image_format in ("PNG", "WEBP", "AVIF")
    },
    "rotated TIFF": (encode_image(COLOUR.rotate(90, expand=True), "TIFF", exif=make_orientation_exif(6)), COLOUR),
    "HEIC": (encode_heic(COLOUR), COLOUR),
    "rotated HEIC": (encode_heic(COLOUR.rotate(90, expand=True), exif=make_orientation_exif(6)), COLOUR),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_encoding_decodes_to_the_same_image(name):
    content, expected = VARIANTS[name]
    assert np.abs(np.array(images.decode_image(content, 224), float) - np.array(expected.convert("RGB"))).mean() < 4


@pytest.mark.parametrize(
    "content", [b"", b"text", encode_image(create_image(0, 0), "JPEG")[:700], encode_image(COLOUR, "EPS")]
)
def test_damaged_file_raises_input_error(content):
    with pytest.raises(InputError, match="damaged"):
        images.decode_image(content, 224)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(orientation):
    content = encode_image(COLOUR, "PNG", exif=make_orientation_exif(orientation))
    assert (
        images.decode_image(content, 224).tobytes()
        == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()
    )


FULL_RANGE = np.array(GREY, float)
FULL_RANGE[0, :4], FULL_RANGE[1, :4] = 0, 255


@pytest.mark.parametrize(
    ("dtype", "lowest", "step"),
    [("u2", 7000, 2), ("u2", 0, 16), ("i4", -(10**6), 9), ("f4", 290, 0.05), ("f4", -1, 0.008)],
)
def test_narrow_range_is_stretched_despite_outliers(dtype, lowest, step):
    values = (lowest + step * FULL_RANGE).astype(dtype)
    values[5, 5], values[6, 6] = 65535, np.nan if dtype == "f4" else min(lowest, 0)
    for content in (encode_image(Image.fromarray(values), "TIFF"), values[..., None]):
        assert np.abs(np.array(images.decode_image(content, 224))[..., 0] - FULL_RANGE).mean() < 1


@pytest.mark.parametrize(
    ("codec", "layout"), [("png", "rgb48be"), ("png", "rgba64be"), ("tiff", "rgb48le"), ("ppm", "rgb48be")]
)
def test_12_bit_colour_keeps_its_levels(codec, layout):
    colour = np.dstack([FULL_RANGE, FULL_RANGE[::-1], FULL_RANGE / 2])
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 48, 32, layout
    packets = encoder.encode(av.VideoFrame.from_ndarray((16 * colour).astype("u2"), "rgb48le")) + encoder.encode()
    assert np.abs(np.array(images.decode_image(bytes(packets[0]), 224)) - colour).mean() < 1


def test_small_subject_on_uniform_background_is_stretched():
    values = np.full((100, 100), 7000, "u2")
    values[:2, :2] = 7040
    assert images.decode_image(values, 224).getextrema()[0] == (0, 255)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP"]),
    st.dictionaries(st.integers(6, 79), st.integers(0, 255)),
    st.integers(7, 160),
)
def test_image_with_corrupt_exif_is_decoded(image_format, changes, length):
    exif = Image.Exif()
    exif.update({0x0112: 1, 0x011A: 72.0, 0x0128: 2})
    exif.get_ifd(0x8769)[0x9003] = "2026:05:01 06:10:00"
    block = bytes(changes.get(index, byte) for index, byte in enumerate(exif.tobytes()))[:length]
    content = encode_image(COLOUR, image_format, exif=block)
    Path("a.jpg").write_bytes(content)
    read_capture(Path("a.jpg"))
    assert sorted(images.decode_image(content, 224).size) == [32, 48]


def test_png_with_corrupt_text_is_decoded():
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "marker")
    broken = encode_image(COLOUR, "PNG", pnginfo=text).replace(b"marker", b"MARKER")
    text.add_text("history", "x" * (2 << 20), zip=True)
    for content in (broken, encode_image(COLOUR, "PNG", pnginfo=text)):
        assert images.decode_image(content, 224).tobytes() == COLOUR.tobytes()


def test_jpeg_over_pillow_limit_is_decoded_and_limit_is_restored(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20_000)
    assert images.decode_image(encode_image(Image.new("L", (800, 800)), "JPEG"), 32).size == (100, 100)
    assert Image.MAX_IMAGE_PIXELS == 20_000


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_refused_before_it_is_decoded():
    with pytest.raises(InputError, match="megapixels"):
        images.decode_image(encode_image(Image.new("1", (12_000, 12_000)), "PNG")[:200], 224)


@given(st.integers(20, 200), st.integers(20, 200))
def test_the_crop_equals_torchvisions(width, height):
    # Pillow chooses the order of its two resampling passes by the sizes, and clips between them. At half the
    # contrast nothing is clipped, so that only rounding differs.
    image = create_image(1, 0).point(lambda value: 64 + value // 2).resize((width, height))
    expected = functional.center_crop(functional.resize(image, 36, functional.InterpolationMode.BICUBIC), 32)
    assert np.abs(np.array(crop_centre(image, Geometry(36, 32, "bicubic")), int) - np.array(expected)).max() <= 2


@pytest.mark.parametrize("kind", SEVERITIES)
def test_corruptions_grow_with_severity(kind):
    image = create_image(2, 0, size=64)
    changes = [
        np.abs(np.array(Corruption.parse(f"{kind}:{level}").apply(image, 0), float) - np.array(image)).mean()
        for level in (1, 3, 5)
    ]
    assert 0 < changes[0] < changes[1] < changes[2]


def test_the_cache_is_keyed_by_images_weights_and_transform(tiny_vit, monkeypatch):
    write_class_directories(Path("data"), range(2), 3, first_seed=900)
    encoded, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, pixels: encoded.append(len(pixels)) or encode(self, pixels))

    def count_encoded(*flags):
        encoded.clear()
        run_command(
            "fit",
            "--data.root=data",
            "--config=threshold",
            "--trainer.max_steps=1",
            "--trainer.logger=false",
            *tiny_vit,
            *flags,
        )
        return sum(encoded)

    assert (count_encoded(), count_encoded()) == (6, 0)
    changed = Path("data/class 0/900.png")
    before = changed.stat()
    create_image(0, 1900).save(changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert count_encoded() == 1
    weights = torch.load(tiny_vit[1].partition("=")[2])
    weights["norm.bias"] += 1
    torch.save(weights, "other.pt")
    assert (count_encoded("--model.encoder_weights=other.pt"), count_encoded("--model.image_size=48")) == (6, 6)


def test_damaged_shard_loses_only_its_own_features(tmp_path, monkeypatch):
    monkeypatch.setenv("ITTD_CACHE_DIR", str(tmp_path))
    cache = FeatureCache("space")
    for key in ("a" * 32, "b" * 32):
        cache[key] = np.ones((1, 64), "f2")
        cache.flush()
    shard = cache.locations[b"a" * 32][0]
    shard.write_bytes(shard.read_bytes()[:-20])
    reopened = FeatureCache("space")
    assert ("a" * 32 in reopened, reopened["b" * 32].sum()) == (False, 64)


def test_test_command_skips_and_reports_unreadable_image(tiny_clip, caplog):
    write_class_directories(Path("data"), range(2), 2)
    Path("data/class 1/bad.jpg").write_bytes(b"oops")
    run = run_command(
        "test", "--config=tda", "--data.root=data", "--data.order=given", *tiny_clip, "--trainer.logger=false"
    )
    assert [value == "" for value in read_column(run, "prediction")] == [False] * 4 + [True]
    assert "class 1/bad.jpg" in caplog.text
    assert "class 1/bad.jpg" in (run / "notes.txt").read_text()


@pytest.mark.parametrize("box", [None, (0.25, 0.0, 0.5, 0.5)])
def test_thumbnail_of_large_file_uses_cached_preview(box, monkeypatch):
    path, noise = Path("a.png"), np.random.default_rng(0).integers(0, 9, (600, 900, 3))
    Image.fromarray((np.asarray(COLOUR.resize((900, 600))) * 0.9 + noise).astype(np.uint8)).save(path)
    expected = images.load_thumbnail(path, 100, box=box)
    StreamImages([images.ImageRegion(path, None, box)], np.arange(1), Geometry(8, 8, "bicubic")).load_encoder_input(0)
    with monkeypatch.context() as patch:
        patch.delattr(images, "read_file_bytes")
        actual = images.load_thumbnail(path, 100, box=box)
    assert np.abs(np.asarray(actual, int) - expected).mean() < 3
    assert images.load_thumbnail(path, 400, box=box).width == 400
    Image.new("RGB", (900, 600), "blue").save(path)
    assert images.load_thumbnail(path, 100, box=box).getpixel((0, 0)) == (0, 0, 255)
