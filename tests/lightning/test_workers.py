"""Loader workers, however they are started, and signals that reach them too."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest
from helpers import (
    assert_same,
    create_rank_environments,
    fit_checkpoint,
    read_rows,
    run_command,
    start_process,
    wait_for_exit_codes,
    write_class_directories,
)

from ittd.__main__ import main
from ittd.cli import trainer
from ittd.core import storage, watchdog
from ittd.lightning.lifecycle import Lifecycle

START_METHODS = ["fork", "spawn", "forkserver"]


@pytest.fixture
def images():
    write_class_directories(Path("data/train"), range(3), 4, first_seed=100)
    write_class_directories(Path("data/test"), range(5), 8)
    return "--data.root=data", "--trainer.logger=false"


def fit_and_test(flags, name, start_method=None):
    if start_method:
        multiprocessing.set_start_method(start_method, force=True)
    workers = f"--data.num_workers={int(bool(start_method))}"
    tuning = ("--model.tune_blocks=1", "--trainer.max_steps=1", "--data.val_fraction=0")
    checkpoint = fit_checkpoint(*flags, *tuning, workers, f"--run_name={name}")
    run_command("test", f"--ckpt_path={checkpoint}", workers, "--trainer.logger=false", f"--run_name={name}")


@pytest.mark.parametrize("start_method", START_METHODS)
def test_every_start_method_gives_the_files_of_no_workers(start_method, images, tiny_vit):
    flags = (*images, *tiny_vit)
    for name, method in (("no workers", None), ("workers", start_method)):
        assert wait_for_exit_codes(
            [start_process(fit_and_test, flags, name, method, ITTD_CACHE_DIR=f"cache {name}")]
        ) == [0]
    names = ("no workers", "workers")
    assert_same(
        *(storage.load_payload(Path(f"checkpoints/{name}/version_0/last.ckpt"), "checkpoint") for name in names)
    )
    first, second = (Path(f"logs/{name}/version_0/predictions.csv").read_bytes() for name in names)
    assert first == second


def run_and_signal_process_group(command, start_method, signal_number, hook):
    """Send the signal to all processes, as SLURM does, once the loader has started its workers."""

    def send_signal_then_call(self, trainer, *arguments, **options):
        os.killpg(os.getpid(), signal_number)
        time.sleep(0.2)  # for the workers to die, if they do
        original(self, trainer, *arguments, **options)

    watchdog.STOP_TIMEOUT_SECONDS = 150  # spawned workers import slowly on a busy machine
    os.setsid()
    multiprocessing.set_start_method(start_method, force=True)
    original = getattr(Lifecycle, hook)
    setattr(Lifecycle, hook, send_signal_then_call)
    main(command)


@pytest.mark.parametrize(
    "start_method, signal_number, hook",
    [
        ("fork", signal.SIGTERM, "on_test_batch_end"),
        ("fork", signal.SIGUSR1, "on_test_batch_end"),
        ("spawn", signal.SIGTERM, "on_test_start"),  # the workers are still importing
        ("forkserver", signal.SIGTERM, "on_test_batch_end"),
    ],
)
def test_a_signal_to_all_processes_ends_in_a_snapshot(start_method, signal_number, hook, images, tiny_clip):
    command = ["test", "--config=tda", *images, *tiny_clip, "--data.batch_size=4", "--run_name=stopped"]
    process = start_process(
        run_and_signal_process_group, [*command, "--data.num_workers=1"], start_method, signal_number, hook
    )
    assert wait_for_exit_codes([process]) == [75]
    assert Path("logs/stopped/version_0/snapshot.ckpt").exists()
    resumed = run_command(*command)
    assert resumed.name == "version_0" and read_rows(resumed) == read_rows(run_command(*command))


def test_a_signal_to_all_processes_of_a_fit_ends_in_a_snapshot(images, tiny_vit):
    command = ["fit", *images, *tiny_vit, "--model.tune_blocks=1", "--data.num_workers=1", "--run_name=stopped"]
    command.append("--data.train_batch_size=2")
    assert wait_for_exit_codes(
        [start_process(run_and_signal_process_group, command, "fork", signal.SIGTERM, "on_train_batch_end")]
    ) == [75]
    assert Path("checkpoints/stopped/version_0/snapshot.ckpt").exists()


def run_with_delayed_results(command):
    write = trainer.write_results
    trainer.write_results = lambda *arguments: (time.sleep(1.5), write(*arguments))
    main(command)


def test_no_rank_ends_before_the_results_are_written(prepare_method_case):
    """`srun --wait` counts from the first exit, and then kills the rest."""
    command = ["test", *prepare_method_case("tda").flags, "--trainer.accelerator=cpu", "--trainer.devices=2"]
    ranks = [
        start_process(run_with_delayed_results, command, **environment) for environment in create_rank_environments(2)
    ]
    ranks[1].join(180)
    assert Path("logs/tda/version_0/metrics.json").exists()
    assert wait_for_exit_codes(ranks) == [0, 0]
