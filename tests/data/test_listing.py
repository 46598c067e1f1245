"""Directory listings, capture records, the order of items, and bursts."""

import ntpath
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import create_image, write_class_directories, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from ittd.core.types import InputError
from ittd.data.benchmarks import read_directory
from ittd.data.capture import Capture, format_time, read_capture
from ittd.data.directories import read_unlabelled_directory
from ittd.data.directory_names import decode_directory_name, encode_directory_name
from ittd.data.items import BURST_GAP_SECONDS, MAX_BURST_FILES, arrange_items
from ittd.data.listing import IGNORE_MARKER, list_directory

Tag = ExifTags.Base


def touch_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def write_photograph(path, time=None, main=None, **tags):
    exif = Image.Exif()
    exif.update({Tag[name]: value for name, value in (main or {}).items()})
    tags |= {"DateTimeOriginal": time} if time else {}
    exif.get_ifd(ExifTags.IFD.Exif).update({Tag[name]: value for name, value in tags.items()})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    create_image(0, 0).save(path, exif=exif.tobytes())
    return Path(path)


def test_files_are_in_natural_order_and_others_are_counted():
    expected = ["a2.png", "A10.JPG", "b.MP4", "c.heic", "site 2/猫 1.TIFF", "site 2/deep/x.png", "site 10/z.webp"]
    system_files = ("._c.jpeg", "Thumbs.db", "__MACOSX/x.png", "@eaDir/a/x.jpg", "#recycle/x.png", "$Recycle.Bin/x.png")
    touch_files(
        *expected, *system_files, "1.CR3", "site 2/2.cr3", "README", f"out/{IGNORE_MARKER}", "out/x.png", "state/x.png"
    )
    listing = list_directory(Path(), exclude=[Path("state")])
    assert (listing.paths, listing.others) == (expected, {".cr3": 2, "": 1})
    assert listing.describe_skipped_entries() == ["Passed over 3 file(s) of other kinds: 2 .cr3, 1 without extension."]
    assert list_directory(Path("out")).paths == ["x.png"]


def test_link_loops_and_unreadable_directories_are_reported(monkeypatch):
    touch_files("root/a/1.png", "root/locked/2.png", "elsewhere/3.png", "beside.png")
    for link, target in {"a/up": "..", "above": "..", "self": "self", "dead.png": "x", "b": "../elsewhere"}.items():
        Path("root", link).symlink_to(target)
    scandir = os.scandir

    def deny_locked_directory(directory):  # permissions do not stop root, who runs many containers
        if str(directory).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(directory)

    monkeypatch.setattr(os, "scandir", deny_locked_directory)
    listing = list_directory(Path("root"))
    assert listing.paths == ["a/1.png", "b/3.png"]
    assert set(listing.skipped) == {"a/up", "above", "self", "dead.png", "locked"}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_capture_time_camera_and_size_are_read(suffix):
    path = write_photograph(f"a.{suffix}", "2026:05:01 06:10:00", {"Model": "HF2\0\0"}, SubsecTimeOriginal="05 ")
    capture = read_capture(path)
    taken, camera = capture.taken, capture.camera
    assert (capture.width, capture.height) == (32, 32)
    assert (format_time(taken), taken % 1, camera) == ("2026-05-01 06:10:00", pytest.approx(0.05, abs=1e-4), "HF2")


@pytest.mark.parametrize("time", ["0000:00:00 00:00:00", "    :  :     :  :  ", "2026:13:45 00:00:00", "x", None])
def test_unknown_time_is_none_and_modification_time_is_unused(time):
    assert read_capture(write_photograph("a.jpg", time, {"DateTime": "2026:05:01 06:10:00"})).taken is None


def test_photograph_time_is_not_converted_to_utc():
    path = write_photograph("a.jpg", "2026:05:01 06:10:00", OffsetTimeOriginal="-07:00")
    assert format_time(read_capture(path).taken) == "2026-05-01 06:10:00"


@pytest.mark.parametrize("field", ['exif:DateTimeOriginal="{}"/>', "><exif:DateTimeOriginal>{}</"])
def test_time_is_read_from_xmp(field):
    xmp = '<rdf:Description xmp:ModifyDate="2027-01-01T00:00:00" ' + field.format("2026-05-01T06:10:00.5+02:00")
    create_image(0, 0).save("a.jpg", xmp=xmp.encode())
    taken = read_capture(Path("a.jpg")).taken
    assert (format_time(taken), taken % 1) == ("2026-05-01 06:10:00", 0.5)


def test_time_is_read_from_hyperfire_maker_note():
    note = b"\x01\xf1".ljust(22, b"\0") + struct.pack("<6H", 7, 10, 6, 5, 1, 2026)
    assert format_time(read_capture(write_photograph("a.jpg", MakerNote=note)).taken) == "2026-05-01 06:10:07"
    for any_note in (note, note[:25]):
        corrected = write_photograph("a.jpg", "2026:06:01 00:00:00", MakerNote=any_note)
        assert format_time(read_capture(corrected).taken) == "2026-06-01 00:00:00"


@pytest.mark.parametrize(
    ("signature", "offset", "encoding"),
    [(b"\x01\xf1", 42, "utf-16-le"), (b"RECONYXH2", 126, "utf-16-le"), (b"RECONYXUF", 75, "ascii")],
)
def test_reconyx_serial_number_separates_bursts(signature, offset, encoding):
    for serial in ("H500A", "H500B"):
        note = signature.ljust(offset, b"\0") + serial.encode(encoding) + bytes(40)
        path = write_photograph(f"{serial}.jpg", "2026:05:01 06:10:00", {"Make": "RECONYX"}, MakerNote=note)
        assert read_capture(path).camera == f"RECONYX {serial}"
    assert len(set(read_unlabelled_directory(Path()).test.bursts)) == 2


def test_items_are_sorted_by_time_then_name():
    for name, time in {"1": "06:30:00", "2": "06:30:02", "9": "06:10:00"}.items():
        write_photograph(f"b/{name}.jpg", f"2026:05:01 {time}")
    write_photograph("c/0.jpg", "2026:05:01 06:30:01")
    touch_files("b/x10.jpg", "b/x2.jpg")
    split = read_unlabelled_directory(Path()).test
    assert split.paths == ["b/9.jpg", "b/1.jpg", "b/2.jpg", "b/x2.jpg", "b/x10.jpg", "c/0.jpg"]
    assert [split.bursts.index(burst) for burst in split.bursts] == [0, 1, 1, 3, 3, 5]
    assert split.bursts[3] is None
    assert [split.sources.index(source) for source in split.sources] == [0] * 5 + [5]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.integers(0, 60)), max_size=120))
def test_bursts_are_bounded_and_have_stable_ids(records):
    captures = {f"{directory}/{n}.jpg": Capture(time, camera) for n, (directory, camera, time) in enumerate(records)}
    items, bursts, latest = arrange_items(captures), {}, {}
    assert sorted(item.path for item in items) == sorted(captures)
    for item in items:
        previous = latest.get(item.source)
        continues = previous and item.taken - previous.taken <= BURST_GAP_SECONDS
        if continues and len(bursts[previous.burst]) < MAX_BURST_FILES:
            assert item.burst == previous.burst
        else:
            assert item.burst not in bursts
        bursts.setdefault(item.burst, []).append(item)
        latest[item.source] = item
    assert set(arrange_items({path: capture for path, capture in captures.items() if capture.taken < 30})) <= set(items)


def test_class_directories_leak_no_label_through_sources_or_bursts():
    for part in ("train", "test"):
        for second in range(2):
            write_photograph(f"{part}/fox/{second}.jpg", f"2026:05:01 06:10:0{second}")
    train, test = read_directory(Path(), "train", None).train, read_directory(Path(), "test", None).test
    assert (train.sources, test.sources, test.bursts) == (None, None, None)
    assert train.bursts[0] == train.bursts[1] is not None


@pytest.mark.parametrize("name", ["train", "Test"])
def test_class_named_like_a_part_is_refused_as_ambiguous(name):
    for path in (f"{name}/steam/0.png", "bus/0.png"):
        write_image(Path("data", path), 0, 0)
    with pytest.raises(InputError, match="class beside bus/"):
        read_directory(Path("data"), "train", None)
    Path("outer").mkdir()
    Path("data").rename("outer/train")
    assert read_directory(Path("outer"), "train", None).class_names == sorted(["bus", name])


def test_empty_class_directories_are_reported(caplog):
    write_class_directories(Path(), [0], 1)
    touch_files("lynx/notes.txt")
    Path("wolf").mkdir()
    assert read_directory(Path(), "train", None).class_names == ["class 0"]
    assert "not classes: lynx, wolf." in caplog.text


def test_imports_exclude_torch_and_keep_pillow_settings():
    code = (
        "import sys; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; import ittd.data.items, ittd.data.images;"
        "assert Image.MAX_IMAGE_PIXELS == limit and not {'torch', 'av', 'pillow_heif'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.one_of(st.text("%2Fa.:/ é", min_size=1), st.sampled_from(["AUX", "con.txt", "Thumbs.db", "#recycle"])))
def test_directory_name_encoding_is_reversible_and_portable(name):
    encoded = encode_directory_name(name)
    assert decode_directory_name(encoded) == name
    assert encoded.endswith(" ") or not (ntpath.isreserved(encoded) or "/" in encoded or encoded.startswith("."))


def test_class_names_are_decoded_from_directory_names():
    names = ["AUX", "Malus sp.", "bus/coach", "20%50"]
    for directory in [*map(encode_directory_name, names[:3]), "20%50"]:
        for part in ("train", "test"):
            write_image(Path(part, directory, "0.png"), 0, 0)
    for part in ("train", "test"):
        assert sorted(read_directory(Path(), part, None).class_names) == sorted(names)


@pytest.mark.parametrize("name", ["new_3", "unmatched"])
def test_reserved_name_is_refused_as_a_training_directory(name):
    write_image(Path(name, "0.png"), 0, 0)
    with pytest.raises(InputError, match="Rename it"):
        read_directory(Path(), "train", None)
