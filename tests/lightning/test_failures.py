"""A signal or an error at any stage and on any rank ends all ranks, and the resumed run gives the same files."""

import os
import random
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from faults import (
    ERROR_MESSAGE,
    MODULE,
    block_forever,
    raise_error,
    run_ranks_with_faults,
    send_sigkill,
    send_sigterm,
    send_sigusr1,
)
from helpers import (
    NUM_KNOWN,
    assert_same,
    create_rank_environments,
    fit_checkpoint,
    read_metrics,
    read_rows,
    run_command,
)

from ittd.core import storage
from ittd.core.watchdog import INTERRUPTED_MESSAGE

TWO_RANKS = ("--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.enable_progress_bar=false")
TORCHRUN_VARIABLES = {"TORCHELASTIC_RUN_ID": "test", "GROUP_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
ASSEMBLE = "ittd.data.reader:Reader.assemble_chunk"
# The function in which each stage runs, and a number of calls that every rank reaches.
STAGES = {
    ("test", "parsing"): ("ittd.cli.trainer:expand_arguments", 1),
    ("test", "input"): (f"{MODULE}.prepare", 1),
    ("test", "set-up"): (f"{MODULE}._set_up_stream", 1),
    ("test", "stream"): (ASSEMBLE, 30),
    ("test", "post evaluation"): (f"{MODULE}.on_test_epoch_end", 1),
    ("test", "metrics"): (f"{MODULE}._log_results", 1),
    ("fit", "encoding"): (ASSEMBLE, 30),
    ("fit", "training"): (f"{MODULE}.training_step", 40),
    ("fit", "validation"): (f"{MODULE}.validation_step", 5),
    ("fit", "calibration"): (f"{MODULE}._serialize_model", 1),
}
FINAL_STAGES = ("metrics", "calibration")  # after a signal, these finish the run if they can


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("command, stage", STAGES)
def test_a_fault_ends_all_ranks_and_the_run_resumes(command, stage, rank, prepare_method_case, embeddings):
    """In each stage, the seed selects the rank that gets the signal; the other rank gets the error."""
    rng = random.Random(stage)
    fault = rng.choice([send_sigterm, send_sigusr1]) if rank == rng.randrange(2) else raise_error
    target, call_count = STAGES[command, stage]
    fit_flags = ("--config=threshold", f"--data.root={embeddings}", f"--data.num_known={NUM_KNOWN}")
    flags = (*(prepare_method_case("daa").flags if command == "test" else fit_flags), "--trainer.logger=false")
    named_flags = (*flags, "--run_name=faulty", "--snapshot_seconds=0.1")

    injections = {rank: [(target, rng.randrange(call_count), fault)]}
    environments = [environment | TORCHRUN_VARIABLES for environment in create_rank_environments(2)]
    statuses, messages = run_ranks_with_faults([command, *named_flags, *TWO_RANKS], environments, injections)

    is_finished = fault is not raise_error and stage in FINAL_STAGES
    if fault is raise_error:
        assert (statuses, messages) == ([1, 1], [f"Error: {ERROR_MESSAGE}" + " (on rank 1)" * rank])
    else:
        assert (statuses, messages) == (([0, 0], []) if is_finished else ([75, 75], [INTERRUPTED_MESSAGE]))
    if not is_finished:
        run_command(command, *named_flags)
    if command == "test":
        resumed, expected = max(Path("logs/faulty").iterdir()), run_command("test", *flags)
        assert (read_rows(resumed), read_metrics(resumed)) == (read_rows(expected), read_metrics(expected))
    else:
        resumed = max(Path("checkpoints/faulty").iterdir()) / "last.ckpt"
        assert_same(
            storage.load_payload(resumed, "checkpoint"), storage.load_payload(fit_checkpoint(*flags), "checkpoint")
        )


@pytest.mark.parametrize(
    "fault, expected_statuses, expected_message",
    [
        (raise_error, [1, 1], f"Error: {ERROR_MESSAGE} (on rank 1)"),
        (send_sigterm, [75, 75], INTERRUPTED_MESSAGE),
        (send_sigkill, [1, -signal.SIGKILL], "Error: Rank 1 ended unexpectedly."),
    ],
)
def test_a_blocked_rank_is_ended_too(fault, expected_statuses, expected_message, prepare_method_case):
    injections = {0: [(ASSEMBLE, 3, block_forever)], 1: [(ASSEMBLE, 3, fault)]}
    arguments = ["test", *prepare_method_case("tda").flags, *TWO_RANKS]
    statuses, (message,) = run_ranks_with_faults(
        arguments, create_rank_environments(2), injections, stop_timeout_seconds=0.5
    )
    assert statuses == expected_statuses and message.startswith(expected_message)


def test_the_death_of_rank_0_is_reported_once(prepare_method_case):
    arguments = ["test", *prepare_method_case("tda").flags, *TWO_RANKS, "--trainer.devices=3"]
    statuses, (message,) = run_ranks_with_faults(
        arguments, create_rank_environments(3), {0: [(ASSEMBLE, 3, send_sigkill)]}
    )
    assert statuses == [-signal.SIGKILL, 1, 1] and message.startswith("Error: Rank 0 ended unexpectedly.")


def shorten_collective_timeout():
    torch.distributed.set_timeout(timedelta(seconds=3))


def exceed_collective_timeout():
    time.sleep(4)


def test_work_on_rank_0_may_exceed_the_collective_timeout(prepare_method_case):
    shorten = (ASSEMBLE, 0, shorten_collective_timeout)
    injections = {0: [shorten, (f"{MODULE}.on_test_epoch_end", 0, exceed_collective_timeout)], 1: [shorten]}
    arguments = ["test", *prepare_method_case("tda").flags, *TWO_RANKS]
    assert run_ranks_with_faults(arguments, create_rank_environments(2), injections) == ([0, 0], [])


def test_a_signal_ends_the_ranks_that_lightning_has_launched(prepare_method_case):
    arguments = ["test", *prepare_method_case("daa").flags, *TWO_RANKS, "--data.batch_size=1", "--data.repeats=100"]
    with subprocess.Popen([sys.executable, "-m", "ittd", *arguments], stderr=subprocess.PIPE, text=True) as process:
        while not Path("logs/daa/version_0/config.yaml").exists() and process.poll() is None:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGTERM)
        _, messages = process.communicate(timeout=120)  # the pipe closes when the child has exited too
    assert (process.returncode, messages.splitlines()) == (75, [INTERRUPTED_MESSAGE])
