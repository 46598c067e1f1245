"""The suites that compare `predict` and `embed` with plain timm. Run as a module, it times plain timm."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ittd.cli.benchmark import inputs
from ittd.cli.benchmark.bench import BenchmarkRunner, write_in_subprocess
from ittd.core.types import State
from ittd.data.reader import CPU_BATCH_SIZE
from ittd.encoders import DINOV2

ON_CPU = "--trainer.accelerator=cpu"
LARGE_JPEG = (5472, 3648)
PLAIN_SECONDS = 5


def run_fast_encoder_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """Default `predict` on a CPU against plain timm, and `predict` and `embed` on two processes against one."""
    roots = _write_roots(bench, options.lengths or (32, 800), options.image_size)
    checkpoint_flag, timm_rate = _fit_checkpoint(bench, options)
    commands = {
        "predict": ["predict", checkpoint_flag, ON_CPU],
        "embed": ["embed", checkpoint_flag, ON_CPU, "--out=out.npz"],
    }
    _record_with_ratio(bench, "own images", "predict", bench.measure_throughput(commands["predict"], roots), timm_rate)
    for name, command in commands.items() if "two_processes" in options.interfaces else ():
        one, two = (
            bench.measure_throughput([*command, f"--trainer.devices={count}"], roots, threads=1) for count in (1, 2)
        )
        _record_with_ratio(bench, "one process with one thread", name, one, timm_rate)
        _record_with_ratio(
            bench, f"two of them, {two['per_second'] / one['per_second']:.2f} times as fast", name, two, timm_rate
        )


def run_large_images_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """Default `predict` on a CPU on 20-megapixel JPEG files, against plain timm on decoded pixels."""
    roots = _write_roots(bench, options.lengths or (16, 176), LARGE_JPEG)
    checkpoint_flag, timm_rate = _fit_checkpoint(bench, options)
    _record_with_ratio(
        bench,
        "20 megapixels",
        "predict",
        bench.measure_throughput(["predict", checkpoint_flag, ON_CPU], roots),
        timm_rate,
    )


def measure_plain_timm() -> State:
    """Measure images per second in the faster of float32 and bfloat16. Random weights take as long as trained ones."""
    import timm

    model = timm.create_model(DINOV2.removeprefix("timm:"), img_size=224, num_classes=0).eval()
    rates = []
    for dtype in (torch.float32, torch.bfloat16):
        model, pixels = model.to(dtype), torch.randn(CPU_BATCH_SIZE, 3, 224, 224, dtype=dtype)
        with torch.inference_mode():
            model(pixels)
            count, start_time = 0, time.perf_counter()
            while time.perf_counter() - start_time < PLAIN_SECONDS:
                count += len(model(pixels))
        rates.append(count / (time.perf_counter() - start_time))
    return {"per_second": max(rates)}


def _write_roots(bench: BenchmarkRunner, lengths: tuple[int, int], size: tuple[int, int]) -> dict[int, Path]:
    return {
        length: write_in_subprocess(inputs.write_images, bench.directory / str(length), length, size, 1)
        for length in lengths
    }


def _fit_checkpoint(bench: BenchmarkRunner, options: argparse.Namespace) -> tuple[str, float]:
    """Return the flag for a new checkpoint, and plain timm's rate."""
    timm_rate = json.loads(bench.run_module(__name__).output.splitlines()[-1])
    bench.record_row(DINOV2, "plain timm", timm_rate)
    flags = [
        "--config=own_images",
        f"--data.root={_write_photographs(bench.directory / 'known')}",
    ]
    if options.random_weights:
        weights = write_in_subprocess(inputs.write_random_weights, bench.directory / "weights.pt", DINOV2)
        flags.append(f"--model.encoder_weights={weights}")
    checkpoint, timing = bench.fit_checkpoint("own", *flags, ON_CPU)
    choice = next((line.partition(":")[0] for line in timing.output.splitlines() if " is used" in line), "own images")
    bench.record_row(choice, "fit", {"seconds": timing.seconds, "peak_gb": timing.peak_gb})
    return f"--ckpt_path={checkpoint}", timm_rate["per_second"]


def _write_photographs(directory: Path) -> Path:
    """Write crops of scikit-learn's two photographs, because `fit` rejects patch merging on synthetic patterns."""
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    for label, pixels in enumerate(load_sample_images().images):
        (directory / f"class_{label}").mkdir(parents=True)
        for index in range(25):
            top, left = (rng.integers(side // 2) for side in pixels.shape[:2])
            crop = pixels[top : top + len(pixels) // 2, left : left + pixels.shape[1] // 2]
            Image.fromarray(crop).save(directory / f"class_{label}" / f"{index}.jpg")
    return directory


def _record_with_ratio(bench: BenchmarkRunner, what: str, interface: str, measured: State, timm_rate: float) -> None:
    bench.record_row(what, interface, measured | {"of_encoder": measured["per_second"] / timm_rate})


if __name__ == "__main__":
    print(json.dumps(measure_plain_timm()))
