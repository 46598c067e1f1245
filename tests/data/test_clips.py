"""Video clips."""

import json
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import fit_checkpoint, write_class_directories

from ittd.core import storage
from ittd.core.types import InputError
from ittd.data import clips
from ittd.data.boxes import BoxFile
from ittd.data.capture import Capture, format_time, read_capture
from ittd.data.clips import MAX_SECONDS
from ittd.data.directories import read_unlabelled_directory
from ittd.data.images import load_thumbnail
from ittd.data.items import arrange_items


def write_clip(path, codec="mpeg4", frame_count=150, rate=25, rotation=0, hflip=False, vflip=False, **tags):
    """Write a clip in which the brightness of the left half is the frame index."""
    with av.open(path, "w") as clip:
        clip.metadata.update(tags)
        stream = clip.add_stream(
            codec, rate, width=64, height=32, pix_fmt="yuvj420p" if codec == "mjpeg" else "yuv420p"
        )
        if rotation or hflip or vflip:
            stream.set_display_rotation(rotation, hflip, vflip)
        for index in range(frame_count):
            pixels = np.zeros((32, 64, 3), np.uint8)
            pixels[:, :32] = index
            pixels[:8, 56:] = 255  # marks the top right corner
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        clip.mux(stream.encode())
    return Path(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[("a.MP4", "h264"), ("a.mov", "mpeg4"), ("a.AVI", "mjpeg"), ("a.avi", "h264"), ("a.mkv", "h264")],
        *[("a.webm", "vp8"), ("a.mts", "h264"), ("a.mpg", "mpeg2video"), ("a.wmv", "wmv2")],
    ],
)
def test_sampled_frames_span_the_clip_and_form_a_burst(name, codec):
    write_clip(name, codec)
    split = read_unlabelled_directory(Path()).test
    assert len(set(split.bursts)) == 1 and None not in split.bursts
    parts = [(part.frame, load_thumbnail(part.path, 64, part.frame).getpixel((8, 8))[0]) for part in split.images]
    assert len(parts) >= 3 and parts[-1][0] >= 4
    assert [brightness for _, brightness in parts] == pytest.approx([25 * second for second, _ in parts], abs=6)


def test_each_sampled_frame_is_a_training_sample(tiny_vit):
    write_class_directories(Path("data"), range(2), 2)
    write_clip("data/class 1/a.mp4")
    checkpoint = fit_checkpoint(
        "--config=threshold", "--data.root=data", *tiny_vit, "--trainer.max_steps=1", "--trainer.logger=false"
    )
    trained = storage.load_payload(checkpoint, "checkpoint")["trained"]
    assert (len(np.unique(trained["features"], axis=0)), trained["labels"].sum()) == (7, 5)
    assert not trained["held_out"][-3:].any()


def test_rotation_and_creation_time_are_read():
    path = write_clip("a.mp4", rotation=-90, creation_time="2026-05-01T06:10:00Z")
    image = load_thumbnail(path, 64, 5)
    assert (image.size, image.getpixel((16, 8))[0] > 100, image.getpixel((16, 56))[0] < 20) == ((32, 64), True, True)
    assert format_time(read_capture(path).taken) == "2026-05-01 06:10:00"


def test_clip_with_undecodable_metadata_is_read():
    path = write_clip("a.avi", title="marker")
    path.write_bytes(path.read_bytes().replace(b"marker", b"\xff\xfe\xe9abc"))
    assert read_capture(path).duration == pytest.approx(6)


def test_unusable_clip_is_one_sample_with_an_error():
    write_clip("long.mkv", frame_count=MAX_SECONDS // 10 + 5, rate=Fraction(1, 10))
    Path("zeros.mp4").write_bytes(bytes(64))
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile long.mkv\n")
    split = read_unlabelled_directory(Path()).test
    for path, cause in zip(split.images, ("10 minutes", "damaged", "damaged"), strict=True):
        with pytest.raises(InputError, match=cause):
            load_thumbnail(path, 64)


def test_frame_rate_defaults_to_clip_header():
    write_clip("a.mp4", rate=25)
    detections = [{"category": "1", "conf": 0.9, "bbox": [0, 0, 0.5, 1], "frame_number": 100}]
    Path("boxes.json").write_text(json.dumps({"images": [{"file": "a.mp4", "detections": detections}]}))
    (part,) = read_unlabelled_directory(Path(), BoxFile(Path("boxes.json"))).test.images
    assert part.frame == 4.02


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize(("hflip", "vflip"), [(False, False), (True, False), (False, True)])
def test_display_matrix_is_applied(rotation, hflip, vflip):
    expected = np.rot90(load_thumbnail(write_clip("plain.mp4", frame_count=100), 64, 3.5), rotation // 90)
    expected = expected[:: -1 if vflip else 1, :: -1 if hflip else 1]
    path = write_clip("a.mp4", frame_count=100, rotation=rotation, hflip=hflip, vflip=vflip)
    assert np.array_equal(load_thumbnail(path, 64, 3.5), expected)
    assert (read_capture(path).height, read_capture(path).width) == expected.shape[:2]


def test_frame_over_pixel_limit_is_refused(monkeypatch):
    path = write_clip("a.mp4", frame_count=1)
    monkeypatch.setattr(clips, "MAX_FRAME_PIXELS", 64 * 32 - 1)
    with pytest.raises(InputError, match="frames are larger than the limit"):
        load_thumbnail(path, 64)


@pytest.fixture
def utc_minus_7(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "MST7")
        time.tzset()
        yield
    time.tzset()


def test_local_time_tag_takes_precedence(utc_minus_7):
    write_clip(
        "a.mkv",
        creation_time="2026-05-01T06:10:00Z",
        **{"com.apple.quicktime.creationdate": "2026-05-01T08:10:00+0200"},
    )
    write_clip("b.mp4", creation_time="2026-05-01T06:10:00Z")
    captures = {name: read_capture(Path(name)) for name in ("a.mkv", "b.mp4")}
    times = {item.path: format_time(item.taken)[:16] for item in arrange_items(captures)}
    assert times == {"a.mkv": "2026-05-01 08:10", "b.mp4": "2026-04-30 23:10"}


NOON, HOUR = 1_777_636_800, 3600


@pytest.mark.parametrize(
    ("camera_offset", "photographs"),
    [
        (2 * HOUR, {"1.jpg": Capture(NOON - 60, utc_offset=2 * HOUR)}),
        (5.5 * HOUR, {"1.jpg": Capture(NOON - 60), "3.jpg": Capture(NOON + 60)}),
        (0, {"1.jpg": Capture(NOON - 60)}),
        (-7 * HOUR, {"1.jpg": Capture(NOON - 60)}),
        (-7 * HOUR, {}),
    ],
    ids=["stated offset", "file order", "camera without zone", "system zone", "no photograph"],
)
def test_utc_time_is_converted_to_the_cameras_clock(camera_offset, photographs, utc_minus_7):
    items = arrange_items({"2.mp4": Capture(NOON - camera_offset, duration=2, is_utc=True), **photographs})
    assert [item.taken for item in items if item.path == "2.mp4"] == [NOON + 1]
