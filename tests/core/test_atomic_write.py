"""A file is replaced whole or not at all."""

import errno
import os
import stat
from pathlib import Path

import pytest

from ittd.core import console
from ittd.core.storage import atomic_write, write_text

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and modes")


def test_the_old_content_stays_until_the_new_one_is_complete(monkeypatch):
    write_text(path := Path("table.csv"), "old")

    def fail_to_replace(*_):
        assert path.read_text() == "old"
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", fail_to_replace)
    with pytest.raises(OSError, match=r"No space left.*'table\.csv'"), atomic_write(path, "w") as file:
        file.write("new")
        assert path.read_text() == "old"
    assert (path.read_text(), list(Path().iterdir())) == ("old", [path])


@posix_only
def test_a_link_is_written_through_and_a_private_file_stays_private():
    write_text(target := Path("private.csv"), "old")
    target.chmod(0o600)
    (link := Path("link.csv")).symlink_to(target)
    with atomic_write(link, "w") as file:
        file.write("new")
        assert {stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()} == {0o600}
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "new", 0o600)


def test_a_killed_writers_partial_file_is_removed_and_a_running_writers_is_not():
    (abandoned := Path(".table[1].csv.0123.partial")).write_text("half")
    with atomic_write(path := Path("table[1].csv"), "w") as file:
        file.write("first")
        file.flush()
        write_text(path, "second")
    assert (abandoned.exists(), path.read_text()) == (False, "first")


@pytest.mark.parametrize(
    ("is_windows", "expected"),
    [(False, """ittd 'Jo'"'"'s day' 'C:\\a&b\\' x"""), (True, """ittd "Jo's day" "C:\\a&b\\\\" x""")],
)
def test_a_printed_command_is_quoted_for_the_platform(monkeypatch, is_windows, expected):
    monkeypatch.setattr(console, "IS_WINDOWS", is_windows)
    assert console.format_command("ittd", "Jo's day", "C:\\a&b\\", "x") == expected
