"""Run `fit`, `test`, `predict`, `review` and `export` of the installed wheel, in a temporary directory."""

import contextlib
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
from PIL import Image

import ittd

EXECUTABLE = Path(sys.executable).with_name("ittd")
CLASS_COUNT, KNOWN_CLASS_COUNT, IMAGES_PER_CLASS = 4, 3, 8
ENCODER_FLAGS = ("--model.encoder=timm:test_vit", "--model.encoder_weights=weights.pt", "--model.image_size=32")


def write_inputs() -> None:
    """Write random encoder weights, and classes of noisy colour patterns."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit").state_dict(), "weights.pt")
    rng = np.random.default_rng(0)
    for label, pattern in enumerate(rng.integers(0, 256, (CLASS_COUNT, 4, 4, 3)).repeat(8, 1).repeat(8, 2)):
        for part in ("train", "test") if label < KNOWN_CLASS_COUNT else ("test",):
            (directory := Path("data", part, f"class {label}")).mkdir(parents=True)
            for index in range(IMAGES_PER_CLASS):
                Image.fromarray(rng.normal(pattern, 20).clip(0, 255).astype(np.uint8)).save(directory / f"{index}.png")


def run_command(*arguments: str | Path) -> None:
    subprocess.run([EXECUTABLE, *arguments], check=True)


def check_review_page() -> None:
    """Start the review server, and load its page and one packaged script."""
    command: list[str | Path] = [EXECUTABLE, "review", "project", "--port=0", "--no_browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(match[0] for line in server.stdout or () if (match := re.search(r"http://\S+", line)))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
            with opener.open(url, timeout=60) as response:
                script_path = re.findall(r'<script[^>]* src="([^"]+)"', response.read().decode())[0]
            with opener.open(urllib.parse.urljoin(response.url, script_path), timeout=60) as response:
                assert response.read()
        finally:
            server.terminate()


def check_commands() -> None:
    write_inputs()
    run_command("fit", "--config=own_images", "--data.root=data", *ENCODER_FLAGS)
    (checkpoint_path,) = Path("checkpoints").rglob("last.ckpt")
    run_command("test", "--ckpt_path", checkpoint_path)
    (metrics_path,) = Path("logs").rglob("metrics.json")
    assert json.loads(metrics_path.read_text())["realtime/KA"] > 100 / KNOWN_CLASS_COUNT
    run_command("predict", "--ckpt_path", checkpoint_path, "--data.root=data/test", "--state=project")
    check_review_page()
    run_command("export", "project", "labels.csv")
    rows = list(csv.DictReader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == CLASS_COUNT * IMAGES_PER_CLASS and all(row["name"] for row in rows)
    run_command("export", "project", "model.onnx")
    onnx.checker.check_model("model.onnx")


if __name__ == "__main__":
    assert Path(ittd.__file__).is_relative_to(sys.prefix), f"{ittd.__file__} is not from an installed wheel"
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        os.environ["ITTD_CACHE_DIR"] = str(Path("cache").absolute())
        check_commands()
    print(f"The wheel works on Python {sys.version.split()[0]}.")
