"""The suites for GPU throughput and latency, and for the start-up time of loader workers."""

import argparse
from pathlib import Path

from ittd.cli.benchmark import inputs
from ittd.cli.benchmark.bench import BenchmarkRunner, write_in_subprocess
from ittd.core.types import InputError, State
from ittd.encoders.names import CLIP, DINO

STREAM_METHODS, PROMPT_METHODS = ("daa", "tda"), ("l2p", "dualprompt", "gmp")
GPU_CASES = (*STREAM_METHODS, "views", *PROMPT_METHODS)
SMALL_IMAGE_SIZE, PHOTOGRAPH_SIZE = (32, 32), (500, 375)
VIEW_COUNT = 64
CUB_TRAINING_COUNT, CUB_TEST_COUNT = 6000, 5794  # the prompt methods run at the size of CUB-200


def run_gpu_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """Every GPU measurement: DAA and TDA from small files, one image, 64 views, and the prompt methods."""
    import torch

    if not torch.cuda.is_available():
        raise InputError("The gpu suite needs a CUDA device.")
    cases = options.methods or GPU_CASES
    if unknown_cases := set(cases) - set(GPU_CASES):
        raise InputError(f"The gpu suite has no case {min(unknown_cases)!r}. Its cases are {', '.join(GPU_CASES)}.")
    encoders = {case: CLIP if case in ("tda", "views") else DINO for case in cases}
    weights = {encoder: _prepare_weights(bench, encoder, options) for encoder in set(encoders.values())}
    encoder_rates: dict[str, float] = {}
    for case, encoder in encoders.items():
        settings: State = {"encoder": encoder} | ({"encoder_weights": weights[encoder]} if weights[encoder] else {})
        if case in PROMPT_METHODS:
            _measure_prompt_method(bench, case, settings)
            continue
        if encoder not in encoder_rates:
            measured = bench.run_probe("measure_encoder", encoder, weights[encoder], 15_000)
            bench.record_row(encoder, "bare encoder", measured)
            encoder_rates[encoder] = measured["per_second"]
        if case == "views":
            _measure_views(bench, settings, encoder_rates[encoder])
        else:
            _measure_stream(bench, case, settings, encoder_rates[encoder], options.lengths or (2000, 62_000))


def run_epochs_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """The time until the first batch of each training epoch and each validation, with two loader workers."""
    root, encoder = inputs.write_images(bench.directory / "training", 200, SMALL_IMAGE_SIZE, 0), "timm:test_vit"
    weights = write_in_subprocess(inputs.write_random_weights, bench.directory / "weights.pt", encoder)
    measured = bench.run_probe("measure_epoch_starts", root, encoder, weights)
    del measured["peak_gb"]
    for name, seconds in measured.items():
        bench.record_row(name, "fit", {"seconds": seconds})


def _prepare_weights(bench: BenchmarkRunner, encoder: str, options: argparse.Namespace) -> Path | None:
    path = bench.directory / f"{encoder.partition(':')[0]}.pt"
    return write_in_subprocess(inputs.write_random_weights, path, encoder) if options.random_weights else None


def _get_images(bench: BenchmarkRunner, count: int, size: tuple[int, int], class_count: int = 100) -> Path:
    root = bench.directory / f"{count}_{size[0]}_{class_count}"
    return root if root.exists() else inputs.write_images(root, count, size, count, class_count)


def _format_flags(method: str, settings: State, known_count: int) -> list[str]:
    model_flags = (f"--model.{key}={value}" for key, value in settings.items())
    return [f"--config=method/{method}", *model_flags, f"--data.num_known={known_count}", "--trainer.accelerator=cuda"]


def _measure_stream(
    bench: BenchmarkRunner, method: str, settings: State, encoder_rate: float, lengths: tuple[int, int]
) -> None:
    settings = settings | {"max_new_classes": 30}
    flags, checkpoint = _format_flags(method, settings, 70), None
    if method == "daa":
        checkpoint, _ = bench.fit_checkpoint(
            method, *flags, f"--data.root={_get_images(bench, 5000, SMALL_IMAGE_SIZE)}"
        )
        flags.append(f"--ckpt_path={checkpoint}")
    roots = {length: _get_images(bench, length, SMALL_IMAGE_SIZE) for length in lengths}
    measured = bench.measure_throughput(["test", *flags], roots)
    bench.record_row(method, "test", measured | {"of_encoder": measured["per_second"] / encoder_rate})
    bench.record_row(method, "api", bench.run_probe("measure_api", method, checkpoint, roots[min(roots)], 70, settings))


def _measure_views(bench: BenchmarkRunner, settings: State, encoder_rate: float) -> None:
    roots = {length: _get_images(bench, length, PHOTOGRAPH_SIZE) for length in (500, 2000)}
    measured = bench.measure_throughput(["test", *_format_flags("tda", settings | {"views": VIEW_COUNT}, 70)], roots)
    fraction = measured["per_second"] * VIEW_COUNT / encoder_rate
    bench.record_row(f"tda, {VIEW_COUNT} views", "test", measured | {"of_encoder": fraction})


def _measure_prompt_method(bench: BenchmarkRunner, method: str, settings: State) -> None:
    flags = _format_flags(method, settings | {"max_new_classes": 60}, 140)
    training_root, test_root = (
        _get_images(bench, count, PHOTOGRAPH_SIZE, 200) for count in (CUB_TRAINING_COUNT, CUB_TEST_COUNT)
    )
    arguments = ["fit", *flags, f"--data.root={training_root}"]
    bench.record_row(method, "fit", bench.run_probe("measure_command", arguments, cold=True))
    arguments = ["test", *flags, f"--ckpt_path={bench.move_checkpoint(method)}", f"--data.root={test_root}"]
    bench.record_row(method, "test", bench.run_probe("measure_command", arguments, cold=True))
