"""Several processes, signals and crashes."""

import atexit
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import (
    create_embedding_arrays,
    create_rank_environments,
    find_newest_run,
    fit_checkpoint,
    read_metrics,
    read_rows,
    run_command,
    run_failing_command,
    start_command,
    start_process,
    start_ranks,
    wait_for_exit_codes,
    write_class_directories,
    write_embeddings,
)

from ittd.__main__ import main
from ittd.core import storage

ORACLE = ("--config=query/msp", "--model.query.threshold=0.9", "--model.budget_rate=0.05", "--model.budget_period=100")


def wait_for_path(path, process):
    while not path.exists() and process.is_alive():
        time.sleep(0.002)


@pytest.fixture
def long_command(prepare_method_case):
    stream = write_embeddings("long.npz", create_embedding_arrays(per_class=150))
    return ("test", *prepare_method_case("daa").flags, *ORACLE, f"--data.root={stream}", "--data.batch_size=20")


@pytest.mark.parametrize("length", [2, 311])
@pytest.mark.parametrize("method", ["daa", "evidence", "tda"])
def test_three_ranks_give_the_result_of_one(method, length, prepare_method_case):
    arrays = create_embedding_arrays()
    stream = write_embeddings("stream.npz", **{key: arrays[key][:length] for key in ("test_features", "test_labels")})
    command = ("test", *prepare_method_case(method).flags, *ORACLE, f"--data.root={stream}")
    single = run_command(*command)
    assert wait_for_exit_codes(start_ranks(3, *command)) == [0, 0, 0]
    assert [path.name for path in sorted(single.parent.iterdir())] == ["version_0", "version_1"]
    assert (read_rows(find_newest_run()), read_metrics(find_newest_run())) == (read_rows(single), read_metrics(single))


def test_ranks_share_the_encoding_of_fit_and_test(tiny_vit, monkeypatch):
    """Through Lightning's own launcher, with a cold cache on each side."""
    write_class_directories(Path("data/train"), range(3), 7)
    write_class_directories(Path("data/test"), range(5), 5, first_seed=100)
    Path("data/test/class 1/broken.png").write_bytes(b"not an image")
    commands = (["fit", "--data.root=data", *tiny_vit], ["test", "--ckpt_path=checkpoints/daa/version_0/last.ckpt"])
    for command in commands:
        flags = ["--trainer.accelerator=cpu", "--trainer.devices=2"]
        subprocess.run([sys.executable, "-m", "ittd", *command, *flags], check=True, timeout=300)
    monkeypatch.setenv("ITTD_CACHE_DIR", str(Path("other cache").resolve()))
    single = run_command("test", f"--ckpt_path={fit_checkpoint(*commands[0][1:])}", "--trainer.logger=false")
    assert read_rows(Path("logs/daa/version_0")) == read_rows(single)


def test_tuning_on_two_processes_follows_one_process(tiny_vit):
    write_class_directories(Path("data"), range(3), 7)
    command = (
        "--data.root=data",
        *tiny_vit,
        "--model.tune_blocks=1",
        "--model.precision=float32",
        "--trainer.max_steps=3",
        "--data.train_batch_size=9",
    )
    single = storage.load_payload(fit_checkpoint(*command), "checkpoint")["trained"]
    assert wait_for_exit_codes(start_ranks(2, "fit", *command)) == [0, 0]
    distributed = storage.load_payload(Path("checkpoints/daa/version_1/last.ckpt"), "checkpoint")["trained"]
    assert len(distributed["features"]) == 21
    torch.testing.assert_close(distributed["network"]["classifier"], single["network"]["classifier"], atol=1e-3, rtol=0)


def test_killing_a_run_at_twenty_random_points_loses_nothing(long_command):
    start_time = time.monotonic()
    expected = (
        run_command(*long_command, "--run_name=uninterrupted", "--snapshot_seconds=0") / "predictions.csv"
    ).read_bytes()
    duration, rng = time.monotonic() - start_time, random.Random(0)
    num_killed = attempt = 0
    while num_killed < 20:
        attempt += 1
        command, run = (
            (*long_command, f"--run_name=try{attempt}", "--snapshot_seconds=0"),
            Path(f"logs/try{attempt}/version_0"),
        )
        process = start_command(*command)
        wait_for_path(run, process)
        time.sleep(rng.uniform(0, duration * 0.8))
        process.kill()
        process.join()
        if not (run / "metrics.json").exists():
            num_killed += 1
            run = run_command(*command)
        assert (run / "predictions.csv").read_bytes() == expected


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_one_rank_stops_all_at_a_snapshot(signal_number, long_command):
    uninterrupted, run = run_command(*long_command), Path("logs/stopped/version_0")
    ranks = start_ranks(2, *long_command, "--run_name=stopped", "--data.batch_size=1")
    wait_for_path(run / "config.yaml", ranks[0])
    os.kill(ranks[1].pid, signal_number)

    assert wait_for_exit_codes(ranks) == [75, 75]
    assert not (run / "metrics.json").exists()
    assert "max_new_classes was 3 and is now 4" in run_failing_command(
        *long_command, "--run_name=stopped", "--model.max_new_classes=4"
    )
    assert "model.query.name was" in run_failing_command(*long_command, "--run_name=stopped", "--model.query=null")
    assert read_rows(run_command(*long_command, "--run_name=stopped")) == read_rows(uninterrupted)
    assert run_command(*long_command, "--run_name=stopped").name == "version_1"


def run_and_count_gloo_threads(arguments):
    def count_gloo_threads():
        return sum("gloo" in path.read_text() for path in Path("/proc/self/task").glob("*/comm"))

    main(arguments)
    assert count_gloo_threads()
    atexit._run_exitfuncs()
    sys.exit(count_gloo_threads())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("command", ["fit", "test", "predict"])
def test_no_gloo_thread_outlives_python(command, embeddings, prepare_method_case):
    """A thread that outlives the interpreter occasionally aborts a finished job."""
    flags = (
        [f"--data.root={embeddings}", "--data.num_known=5"] if command == "fit" else prepare_method_case("daa").flags
    )
    arguments = [command, *flags, f"--data.root={embeddings}", "--trainer.accelerator=cpu", "--trainer.devices=2"]
    ranks = [
        start_process(run_and_count_gloo_threads, arguments, **environment)
        for environment in create_rank_environments(2)
    ]
    assert wait_for_exit_codes(ranks) == [0, 0]


def test_a_full_disk_leaves_the_previous_snapshot_usable(long_command, monkeypatch):
    uninterrupted, command = run_command(*long_command), (*long_command, "--snapshot_seconds=0")
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    calls, fsync = iter(range(10**6)), os.fsync

    def fsync_until_disk_is_full(descriptor):
        if next(calls) == 30:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_until_disk_is_full)
    assert "No space left" in run_failing_command(*command)
    assert storage.load_payload(Path("logs/daa/version_1/snapshot.ckpt"), "snapshot")["records"]["end"] > 0
    write_embeddings("long.npz", create_embedding_arrays(per_class=150, seed=1))
    assert "data content was" in run_failing_command(*command)
    write_embeddings("long.npz", create_embedding_arrays(per_class=150))
    resumed = run_command(*command)
    assert (resumed.name, read_rows(resumed)) == ("version_1", read_rows(uninterrupted))


def test_an_interrupted_fit_continues_exactly(embeddings, monkeypatch):
    command = (
        f"--data.root={embeddings}",
        "--data.num_known=5",
        "--data.train_batch_size=32",
        "--trainer.logger=false",
    )
    uninterrupted = storage.load_payload(fit_checkpoint(*command), "checkpoint")["trained"]["network"]
    steps = iter(range(10**6))
    monkeypatch.setattr("ittd.lightning.lifecycle.is_stop_requested", lambda: next(steps) in (5, 19, 54))
    for _ in range(3):
        with pytest.raises(SystemExit, match="75"):
            fit_checkpoint(*command, "--run_name=stopped")
    checkpoint = fit_checkpoint(*command, "--run_name=stopped")
    assert checkpoint.parent.name == "version_0"
    torch.testing.assert_close(
        storage.load_payload(checkpoint, "checkpoint")["trained"]["network"], uninterrupted, atol=0, rtol=0
    )


def test_jobs_share_a_log_directory_and_a_cache(tiny_clip):
    write_class_directories(Path("data"), range(4), 10, first_seed=500)
    command = ("test", "--config=tda", "--data.root=data", *tiny_clip, "--trainer.logger=false")
    assert wait_for_exit_codes([start_command(*command) for _ in range(3)]) == [0, 0, 0]
    expected = read_rows(run_command(*command))
    assert [read_rows(run) == expected for run in Path("logs/tda").iterdir()] == [True] * 4
