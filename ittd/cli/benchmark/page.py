"""The review page, timed in a browser."""

import argparse
import importlib.util
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ittd.cli.benchmark.bench import BenchmarkRunner
from ittd.cli.benchmark.projects import TIMED_ANSWER_COUNT, make_projects
from ittd.core.types import InputError

# Returns the milliseconds from a click on `selector` to the first frame that shows the new content.
TIME_CLICK_SCRIPT = """async (selector) => {
    const startTime = performance.now(), [previousContent] = document.querySelector("main section").children;
    document.querySelector(selector).click();
    while (previousContent.isConnected || document.querySelector(".loading")) await new Promise(requestAnimationFrame);
    return performance.now() - startTime;
}"""
IDLE_SELECTOR = "body:not([aria-busy])"
MAX_PAUSE_MS = 1000


def benchmark_page(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """`ittd review` on 100,000 images in Chromium: the first screen, and from an answer to the next question."""
    if not (shutil.which("chromium") and importlib.util.find_spec("playwright")):
        raise InputError("This suite needs `chromium` on the PATH, and Playwright from ittd[dev].")
    for length, directory in make_projects(bench, [max(options.lengths or [100_000])]).items():
        _time_page(bench, f"{length:,} images", directory)


def _time_page(bench: BenchmarkRunner, description: str, project_directory: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        with _start_server(project_directory) as address:
            tab.goto(address, wait_until="commit")
            tab.wait_for_function("() => document.querySelector('.choice')")
            seconds = time.perf_counter() - start_time
            bench.record_row(f"{description}, command to first question", "page", {"seconds": seconds})
            median, p95 = np.quantile(list(_time_answers(tab)), [0.5, 0.95])
            bench.record_row(f"{description}, answer to next question", "page", {"median_ms": median, "p95_ms": p95})
            for view in ("classes", "images", "check"):
                seconds = tab.evaluate(TIME_CLICK_SCRIPT, f"nav [href='#{view}']") / 1000
                bench.record_row(f"{description}, {view}", "page", {"seconds": seconds})


def _time_answers(tab: Any) -> Iterator[float]:
    """Answer after random pauses. Every fifth image, and each whose first choice is a cluster, gets a new name."""
    rng = np.random.default_rng(0)
    for number in range(1, TIMED_ANSWER_COUNT + 1):
        tab.wait_for_timeout(rng.uniform(0, MAX_PAUSE_MS))
        if is_new_name := number % 5 == 0 or "new_" in tab.inner_text(".choice"):
            tab.keyboard.type(f"nname {number}")  # the first key opens the name picker
        yield tab.evaluate(TIME_CLICK_SCRIPT, "[role=option]:has(.badge)" if is_new_name else ".choice")
        tab.wait_for_selector(IDLE_SELECTOR)


@contextmanager
def _start_server(project_directory: Path) -> Iterator[str]:
    """Run `ittd review`, and yield its address."""
    command = [sys.executable, "-m", "ittd", "review", str(project_directory), "--no_browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (process.stdout and (match := re.search(r"http://\S+", process.stdout.readline()))):
                raise InputError(f"{' '.join(command)} printed no address.")
            yield match[0]
        finally:
            process.terminate()
