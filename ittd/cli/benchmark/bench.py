"""Times whole commands in a temporary directory."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ittd.core.types import InputError, State

MIN_EXTRA_SECONDS = 1  # the start-up time varies by a large fraction of this


class Timing(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def write_in_subprocess(write_input: Callable[..., Path], *arguments: object) -> Path:
    """Call `write_input` in another process, because a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(write_input, *arguments).result()


@dataclass
class BenchmarkRunner:
    """Runs each command in a new process and a new working directory, and collects the rows of the result."""

    directory: Path
    rows: list[State] = field(default_factory=list)

    def run_module(
        self, *arguments: object, cold: bool = False, threads: int | None = None, keep: bool = False
    ) -> Timing:
        """Run `python -m` with `arguments`.

        Args:
            arguments: The module and its arguments.
            cold: Empty the feature cache first.
            threads: The value of `OMP_NUM_THREADS`.
            keep: Reuse the previous command's working directory.
        """
        working_directory, cache_directory = self.directory / "work", self.directory / "cache"
        if not keep:
            shutil.rmtree(working_directory, ignore_errors=True)
        for path in cache_directory.glob("*"):
            if cold and path.name != "text":
                shutil.rmtree(path, ignore_errors=True)
        working_directory.mkdir(exist_ok=True)
        environment = os.environ | {"ITTD_CACHE_DIR": str(cache_directory)}
        if threads:
            environment["OMP_NUM_THREADS"] = str(threads)
        command, start_time = [sys.executable, "-m", *map(str, arguments)], time.perf_counter()
        with subprocess.Popen(
            command, cwd=working_directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            output = process.stdout.read() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise InputError(f"{' '.join(command)} failed:\n{output[-2000:]}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Timing(time.perf_counter() - start_time, peak_bytes / 1e9, output)

    def fit_checkpoint(self, name: str, *arguments: object) -> tuple[Path, Timing]:
        """Run `ittd fit`, and return its checkpoint and its timing."""
        timing = self.run_module("ittd", "fit", *arguments, cold=True)
        return self.move_checkpoint(name), timing

    def move_checkpoint(self, name: str) -> Path:
        """Move the last command's checkpoint out of the working directory, and return its new path."""
        return next((self.directory / "work").rglob("last.ckpt")).replace(self.directory / f"{name}.ckpt")

    def measure_throughput(self, command: Sequence[object], roots: dict[int, Path], **options: Any) -> State:
        """Divide the extra samples of the long input by its extra time, which cancels the start-up time."""
        short, long = (
            self.run_module("ittd", *command, f"--data.root={root}", cold=True, **options) for root in roots.values()
        )
        if long.seconds - short.seconds < MIN_EXTRA_SECONDS:
            raise InputError("The two runs took almost equally long. Use --lengths with a longer second stream.")
        per_second = (max(roots) - min(roots)) / (long.seconds - short.seconds)
        return {"per_second": per_second, "seconds": long.seconds, "peak_gb": long.peak_gb}

    def run_probe(self, name: str, *arguments: object, **options: Any) -> State:
        """Call the function `name` of `probes.py` in a new process, and return its measurements."""
        timing = self.run_module("ittd.cli.benchmark.probes", name, json.dumps(arguments, default=str), **options)
        result_line = next(line for line in reversed(timing.output.splitlines()) if line.startswith("{"))
        return json.loads(result_line) | {"peak_gb": timing.peak_gb}

    def record_row(self, what: str, interface: str, measured: State) -> None:
        """Add a row to the result, and print it."""
        self.rows.append({"what": what, "interface": interface} | measured)
        print(what, interface, *(f"{key}={value:.4g}" for key, value in measured.items()), sep="  ", flush=True)
