import contextlib
import json
import os
import shutil
import threading
from pathlib import Path

import pytest
from browser import wait_until_idle
from helpers import fit_checkpoint, run_command, write_class_directories, write_image
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from ittd import Project
from ittd.review.server import open_server


@pytest.fixture(scope="session")
def template(tmp_path_factory, tiny_vit):
    """Four trained classes and a new one in two directories, with unusual files. File names end in the class."""
    with contextlib.chdir(directory := tmp_path_factory.mktemp("review")):
        write_class_directories(Path("known"), range(4), 20, first_seed=1000)
        flags = ("--trainer.logger=false", "--model.runtime=exact")
        checkpoint = fit_checkpoint("--config=own_images", "--data.root=known", *tiny_vit, *flags)
        for seed in range(40):
            for label in (0, 1, 2, 3, 6):
                write_image(Path(f"inbox/day {1 + seed // 20}/{seed:02d}_{label}.png"), label, seed)
        for seed, name in enumerate(("50%.jpg", "c#1.jpg", "<img src=x onerror=alert(1)>.jpg"), 500):
            write_image(path := Path("inbox/odd & <b>", name), 0, seed)
            exif = Image.Exif()
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:05:01 03:00:0{seed - 500}"
            Image.open(path).copy().save(path, exif=exif)
        write_image(Path("inbox/caf\udce9/boxed.png"), 1, 600)
        Path("inbox/broken.jpg").write_text("no image")
        detections = {
            "file": "day 1/00_0.png",
            "detections": [{"category": "1", "conf": 1, "bbox": [0, 0.25, 0.5, 0.75]}],
        }
        Path("boxes.json").write_text(json.dumps({"images": [detections]}))
        predict = ("predict", f"--ckpt_path={checkpoint}", f"--data.boxes={directory / 'boxes.json'}", "--state=state")
        run_command(*predict, "--data.root=inbox", "--trainer.logger=false")
    return directory, predict


@pytest.fixture
def project_directory(template):
    return shutil.copytree(template[0] / "state", Path("state").resolve())


@pytest.fixture
def server(project_directory):
    with open_server(project_directory) as opened:
        thread = threading.Thread(target=opened.serve_page)
        thread.start()
        yield opened
        opened.should_exit = True
        thread.join()


@pytest.fixture
def project(project_directory):
    """A second reader and writer of the served project, as another process would be."""
    with Project(project_directory) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    """Chromium, or Debian's Firefox if ITTD_BROWSER is `firefox-esr`."""
    command = os.environ.get("ITTD_BROWSER", "chromium")
    if (path := shutil.which(command)) is None:
        pytest.skip(f"no `{command}` on the PATH")
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        if command == "chromium":
            yield playwright.chromium.launch(executable_path=path)
        else:
            yield playwright.firefox.launch(executable_path=path, channel="moz-firefox")


@pytest.fixture
def open_tab(browser, server):
    """Also checks that no script fails, no alert opens, and no request leaves the server."""
    problems, tabs = [], []

    def open_view(view="", **options):
        tabs.append(tab := browser.new_page(**options))
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("dialog", lambda dialog: problems.append(dialog.message))
        tab.on("request", lambda request: request.url.startswith(server.address) or problems.append(request.url))
        tab.goto(f"{server.address}#{view}")
        wait_until_idle(tab)
        return tab

    yield open_view
    for tab in tabs:
        tab.close()
    assert not problems


@pytest.fixture
def fix_question(server, monkeypatch):
    """Makes the server ask about a given image, so that a test does not depend on the labeler's choice."""

    def set_question(path, **fields):
        served = server.session.project
        question = served.get_question(served.row(path).id)._replace(**fields)
        monkeypatch.setattr(served, "questions", lambda count: [question])

    return set_question
