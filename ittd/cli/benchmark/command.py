"""Measure throughput, latency and memory. Run it on an otherwise idle machine."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

from ittd.cli.benchmark import inputs
from ittd.cli.benchmark.bench import BenchmarkRunner, write_in_subprocess
from ittd.cli.benchmark.encoders import run_fast_encoder_suite, run_large_images_suite
from ittd.cli.benchmark.gpu import run_epochs_suite, run_gpu_suite
from ittd.cli.benchmark.page import benchmark_page
from ittd.cli.benchmark.projects import benchmark_answers, benchmark_project
from ittd.core.storage import write_text
from ittd.core.types import State
from ittd.encoders import CLIP, DINO

NAME_METHODS = ("zero_shot", "tda", "dpe")
FEATURE_METHODS = ["threshold", "daa", "hashing_memory", "phe", "evidence", *NAME_METHODS]
QUERY_CASES = ["tda+random", "tda+msp", "tda+entropy", "tda+evidence", "evidence+evidence"]
COLUMNS = (
    "what",
    "interface",
    "per_second",
    "of_encoder",
    "median_ms",
    "p95_ms",
    "p99_ms",
    "seconds",
    "of_torch",
    "peak_gb",
    "gpu_gb",
)


def time_interfaces(
    bench: BenchmarkRunner,
    options: argparse.Namespace,
    case: str,
    roots: dict[int, Path],
    training_root: Path,
    settings: State,
    encoder_rate: float | None = None,
) -> None:
    """Time one `METHOD` or `METHOD+QUERY` through the chosen interfaces."""
    method, _, query = case.partition("+")
    flags = [f"--config=method/{method}", *(f"--model.{key}={value}" for key, value in settings.items())]
    known_flag, checkpoint = f"--data.num_known={options.num_known}", None
    if method not in NAME_METHODS:
        # Training prompts for the default number of steps takes hours.
        steps = ["--trainer.max_steps=2"] if encoder_rate and method not in FEATURE_METHODS else []
        checkpoint, timing = bench.fit_checkpoint(method, *flags, known_flag, *steps, f"--data.root={training_root}")
        bench.record_row(case, "fit", {"seconds": timing.seconds, "peak_gb": timing.peak_gb})
    flags += [
        known_flag,
        *([f"--config=query/{query}"] if query else []),
        *([f"--ckpt_path={checkpoint}"] if checkpoint else []),
    ]
    names = json.dumps([f"class_{index}" for index in range(options.num_known)])
    on_cpu = ["--trainer.accelerator=cpu"]
    measurements = {
        "test": lambda: bench.measure_throughput(["test", *flags], roots),
        "predict": lambda: bench.measure_throughput(
            ["predict", *flags, *([f"--data.class_names={names}"] if encoder_rate else [])], roots
        ),
        "api": lambda: bench.run_probe(
            "measure_api", method, checkpoint, roots[max(roots)], options.num_known, settings
        ),
        "one_thread": lambda: bench.measure_throughput(["test", *flags, *on_cpu], roots, threads=1),
        "two_processes": lambda: bench.measure_throughput(
            ["test", *flags, *on_cpu, "--trainer.devices=2"], roots, threads=1
        ),
    }
    for interface in options.interfaces:
        if not (query and interface == "api"):  # the API has no oracle
            measured = measurements[interface]()
            bench.record_row(
                case,
                interface,
                measured
                | ({"of_encoder": measured["per_second"] * options.views / encoder_rate} if encoder_rate else {}),
            )


def run_features_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """Each method and query on precomputed features."""
    options.num_known = options.num_known or 70
    roots = {
        length: write_in_subprocess(
            inputs.write_features, bench.directory / f"{length}.npz", length, options.embeddings, options.num_known
        )
        for length in options.lengths or (2000, 40_000)
    }
    for case in options.methods or FEATURE_METHODS + QUERY_CASES:
        time_interfaces(bench, options, case, roots, roots[min(roots)], {"max_new_classes": options.cap})


def run_images_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """Each method from image files with a cold cache, beside the bare encoder."""
    options.num_known = options.num_known or 7
    lengths = options.lengths or ((2000, 30_000) if torch.cuda.is_available() else (32, 512))
    roots = {
        length: inputs.write_images(bench.directory / str(length), length, options.image_size, 1) for length in lengths
    }
    training_root = inputs.write_images(bench.directory / "training", 50, options.image_size, 0)
    cases = options.methods or [*FEATURE_METHODS, "tda+segassist"]
    for encoder, uses_names in ((DINO, False), (CLIP, True)):
        selected_cases = [case for case in cases if (case.partition("+")[0] in NAME_METHODS) == uses_names]
        if not selected_cases:
            continue
        weights = (
            write_in_subprocess(inputs.write_random_weights, bench.directory / "weights.pt", encoder)
            if options.random_weights
            else None
        )
        settings = {"encoder": encoder, "views": options.views} | ({"encoder_weights": str(weights)} if weights else {})
        bare = bench.run_probe("measure_encoder", encoder, weights, max(lengths) // 2)
        bench.record_row(encoder, "bare encoder", bare)
        for case in selected_cases:
            time_interfaces(bench, options, case, roots, training_root, settings, bare["per_second"])


def run_many_classes_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """1,000 known and 1,000 new classes."""
    length = max(options.lengths or [40_000])
    root = write_in_subprocess(inputs.write_features, bench.directory / "classes.npz", length, None, 1000, 1000)
    for method in options.methods or ("daa", "evidence"):
        checkpoint, timing = bench.fit_checkpoint(method, f"--config=method/{method}", f"--data.root={root}")
        bench.record_row(method, "fit", {"seconds": timing.seconds, "peak_gb": timing.peak_gb})
        timing = bench.run_module("ittd", "test", f"--ckpt_path={checkpoint}", "--model.max_new_classes=1000")
        class_count = json.loads(next(bench.directory.rglob("metrics.json")).read_text())["classes_discovered"]
        bench.record_row(
            f"{method}, {class_count} discovered", "test", {"seconds": timing.seconds, "peak_gb": timing.peak_gb}
        )


def run_seen_suite(bench: BenchmarkRunner, options: argparse.Namespace) -> None:
    """`predict` over a large directory and again with nothing new, and the other commands that need no torch."""
    length = max(options.lengths or [1000])
    training_root = inputs.write_images(bench.directory / "training", 50, (32, 32), 0)
    inbox = inputs.link_images(bench.directory / "inbox", training_root, length)
    checkpoint, _ = bench.fit_checkpoint("own", "--config=own_images", f"--data.root={training_root}")
    predict = ("predict", f"--ckpt_path={checkpoint}", f"--data.root={inbox}", "--state=project")
    torch_seconds = bench.run_module("timeit", "-n1", "-r1", "import torch").seconds
    bench.record_row("import torch", "Python", {"seconds": torch_seconds})
    for what, command in (
        (f"{length:,} new files", predict),
        ("nothing new", predict),
        (f"{length:,} files", ("status", "project")),
        (f"{length:,} files", ("export", "project", "labels.csv")),
        ("help", ("--help",)),
    ):
        timing = bench.run_module("ittd", *command, keep=True)
        measured = {"seconds": timing.seconds, "of_torch": timing.seconds / torch_seconds, "peak_gb": timing.peak_gb}
        bench.record_row(what, command[0], measured)


SUITES = {
    "features": run_features_suite,
    "images": run_images_suite,
    "gpu": run_gpu_suite,
    "epochs": run_epochs_suite,
    "fast_encoder": run_fast_encoder_suite,
    "large_images": run_large_images_suite,
    "many_classes": run_many_classes_suite,
    "seen": run_seen_suite,
    "project": benchmark_project,
    "answers": benchmark_answers,
    "page": benchmark_page,
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ittd benchmark", description=__doc__)
    parser.add_argument(
        "suite",
        choices=SUITES,
        metavar="SUITE",
        help=" ".join(f"{name}: {suite.__doc__}" for name, suite in SUITES.items()),
    )
    parser.add_argument("--methods", nargs="+", metavar="METHOD[+QUERY]")
    interfaces = ("test", "predict", "api", "one_thread", "two_processes")
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=interfaces[:3])
    parser.add_argument("--lengths", nargs=2, type=int, metavar=("SHORT", "LONG"), help="of the two streams")
    parser.add_argument("--embeddings", type=Path, help="repeat this file's rows instead of generating features")
    parser.add_argument("--num_known", type=int)
    parser.add_argument(
        "--cap", type=int, default=30, help="of discovered classes on precomputed features (default: 30)"
    )
    parser.add_argument("--image_size", nargs=2, type=int, default=(500, 375), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--views", type=int, default=1)
    parser.add_argument("--random_weights", action="store_true", help="download no encoder")
    options = parser.parse_args(arguments)
    if options.lengths and not 0 < options.lengths[0] < options.lengths[1]:
        parser.error("--lengths needs a short and then a longer length")
    with tempfile.TemporaryDirectory() as directory:
        bench = BenchmarkRunner(Path(directory))
        SUITES[options.suite](bench, options)
    cells = [[row.get(name, "") for name in COLUMNS] for row in bench.rows]
    lines = [
        COLUMNS,
        ["---"] * len(COLUMNS),
        *([f"{cell:.5g}" if isinstance(cell, float) else cell for cell in row] for row in cells),
    ]
    path = Path("logs/benchmark", f"{options.suite}-{time.strftime('%Y%m%d-%H%M%S')}.md")
    write_text(
        path, f"`ittd benchmark {' '.join(arguments)}`\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    )
    print(f"The table is in {path}")
