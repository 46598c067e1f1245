"""Small synthetic data, and functions that run the real command line."""

import csv
import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ittd.__main__ import main
from ittd.core.settings import CONFIGS

METHODS = sorted(path.stem for path in (CONFIGS / "method").glob("*.yaml"))
IMAGE_METHODS = ("l2p", "dualprompt", "gmp", "talon")
NAME_METHODS = ("zero_shot", "tda", "dpe")
NUM_KNOWN, NUM_CLASSES = 5, 8

# Children start from a process that has torch loaded, which saves seconds on each.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["ittd.cli.trainer", "ittd.cli.predict", "timm", "torch._dynamo", "helpers"])


def run_command(*arguments):
    """Run a command in this process, and return the newest run directory."""
    main([str(argument) for argument in arguments])
    return find_newest_run()


def run_failing_command(*arguments):
    """Run a command that must exit with an error message, and return the message."""
    with pytest.raises(SystemExit) as caught:
        main([str(argument) for argument in arguments])
    assert str(caught.value.code).startswith("Error: ")
    return caught.value.code


def find_newest_run():
    return max(Path("logs").rglob("config.yaml"), key=lambda path: path.stat().st_mtime_ns, default=Path("x")).parent


def fit_checkpoint(*arguments):
    run_command("fit", *arguments)
    return max(Path("checkpoints").rglob("last.ckpt"), key=lambda path: path.stat().st_mtime_ns).resolve()


def read_rows(run, name="predictions.csv"):
    with (run / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_column(run, name):
    return [row[name] for row in read_rows(run)]


def read_metrics(run):
    """Return the results that do not depend on the clock."""
    return {key: value for key, value in json.loads((run / "metrics.json").read_text()).items() if "second" not in key}


def assert_same(state, other):
    """Assert that two states hold exactly the same values."""
    if isinstance(state, dict):
        assert state.keys() == other.keys()
        state, other = list(state.values()), [other[key] for key in state]
    if isinstance(state, list | tuple):
        for item, other_item in zip(state, other, strict=True):
            assert_same(item, other_item)
    else:
        np.testing.assert_array_equal(state, other)


def _run_in_child(directory, environment, function, arguments):
    os.chdir(directory)
    os.environ.update(environment)
    sys.stdout = (Path(directory) / "stdout.txt").open("a")
    function(*arguments)


def start_process(function, *arguments, **environment):
    environment = {"ITTD_CACHE_DIR": os.environ["ITTD_CACHE_DIR"], **environment}
    process = PROCESSES.Process(target=_run_in_child, args=(Path.cwd(), environment, function, arguments))
    process.start()
    return process


def start_command(*arguments, **environment):
    return start_process(main, [str(argument) for argument in arguments], **environment)


def create_rank_environments(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": str(count)}
    return [shared | {"LOCAL_RANK": str(rank), "RANK": str(rank), "OMP_NUM_THREADS": "1"} for rank in range(count)]


def start_ranks(count, *arguments):
    arguments = (*arguments, "--trainer.accelerator=cpu", f"--trainer.devices={count}")
    return [start_command(*arguments, **environment) for environment in create_rank_environments(count)]


def wait_for_exit_codes(processes):
    """Wait for the processes; one that hangs is killed and gives None."""
    codes = []
    for process in processes:
        process.join(180)
        codes.append(process.exitcode)
        process.kill()
    return codes


def create_embedding_arrays(per_class=40, dim=32, num_classes=NUM_CLASSES, noise=0.55, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((num_classes, dim))
    arrays = {"class_names": np.array([f"class {index}" for index in range(num_classes)])}
    # Text rows that share a direction, as CLIP's do, so that the logits are not one-hot.
    arrays["text_features"] = (centres + 12 * rng.standard_normal(dim)).astype(np.float32)
    for part, count in (("train", 30), ("test", per_class)):
        labels = np.repeat(np.arange(num_classes), count)
        arrays[f"{part}_labels"] = labels
        arrays[f"{part}_features"] = (centres[labels] + noise * rng.standard_normal((len(labels), dim))).astype("f4")
    order = rng.permutation(num_classes * per_class)
    return arrays | {key: arrays[key][order] for key in ("test_features", "test_labels")}


def write_embeddings(path, arrays=None, **changes):
    arrays = (arrays or create_embedding_arrays()) | changes
    np.savez(path, **{key: value for key, value in arrays.items() if value is not None})
    return Path(path)


def create_image(label, seed, size=32):
    """A class is a 4 × 4 pattern of colours; its images differ by noise."""
    pattern = np.random.default_rng(label).integers(0, 256, (4, 4, 3)).repeat(size // 4, 0).repeat(size // 4, 1)
    noise = np.random.default_rng([label, seed]).normal(0, 25, pattern.shape)
    return Image.fromarray((pattern + noise).clip(0, 255).astype(np.uint8))


def write_image(path, label, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    create_image(label, seed).save(path)


def write_class_directories(directory, labels, count, first_seed=0):
    for label in labels:
        for seed in range(first_seed, first_seed + count):
            write_image(directory / f"class {label}" / f"{seed}.png", label, seed)


def write_cub(root, test_labels, shown_labels=None):
    """Write CUB's layout, in which the labels can change while the images stay as they are."""
    samples = [(label, label, 1) for label in range(NUM_KNOWN) for _ in range(6)]
    samples += zip(
        test_labels, test_labels if shown_labels is None else shown_labels, [0] * len(test_labels), strict=True
    )
    for number, (label, _, _) in enumerate(samples):
        write_image(root / "images" / f"{number}.png", label, number)
    tables = {
        "classes.txt": [f"{label + 1:03d}.Bird_{label}" for label in range(NUM_CLASSES)],
        "images.txt": [f"{number}.png" for number in range(len(samples))],
        "image_class_labels.txt": [shown + 1 for _, shown, _ in samples],
        "train_test_split.txt": [is_train for _, _, is_train in samples],
    }
    for name, values in tables.items():
        (root / name).write_text("".join(f"{number} {value}\n" for number, value in enumerate(values, 1)))
    return root
