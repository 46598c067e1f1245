"""Tests that need a CUDA device. One GPU is enough."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from faults import ERROR_MESSAGE, MODULE, raise_error, run_ranks_with_faults, send_sigterm
from helpers import (
    IMAGE_METHODS,
    METHODS,
    NAME_METHODS,
    NUM_KNOWN,
    create_rank_environments,
    find_newest_run,
    fit_checkpoint,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    start_command,
    wait_for_exit_codes,
    write_class_directories,
)

from ittd.core import storage
from ittd.core.watchdog import INTERRUPTED_MESSAGE
from ittd.encoders import EncoderSpec

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
DEVICE = "cuda"
ON_GPU = f"--trainer.accelerator={DEVICE}", "--trainer.logger=false"
TUNING = "--model.tune_blocks=1", "--trainer.max_steps=4", "--data.train_batch_size=8"


@pytest.fixture
def image_flags():
    write_class_directories(Path("data/train"), range(NUM_KNOWN), 12, first_seed=100)
    write_class_directories(Path("data/test"), range(NUM_KNOWN + 3), 9)
    return "--data.root=data", f"--data.num_known={NUM_KNOWN}", "--data.num_workers=1", "--data.batch_size=8", *ON_GPU


def interrupt_command(monkeypatch, module_name, call_index, *arguments):
    """Run a command whose module sees a stop request at the given poll."""
    call_indices = itertools.count()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="75"):
        patch.setattr(f"{module_name}.is_stop_requested", lambda: next(call_indices) == call_index)
        run_command(*arguments)


def create_nccl_ranks():
    """Return flags and environments for two ranks. NCCL lets them share a GPU only if their host ids differ."""
    environments = create_rank_environments(2)
    if torch.cuda.device_count() > 1:
        return ["--trainer.devices=2"], environments
    for rank, environment in enumerate(environments):
        environment.update(LOCAL_RANK="0", NODE_RANK=str(rank), NCCL_HOSTID=f"host{rank}")
        environment.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    return ["--trainer.num_nodes=2"], environments


@pytest.mark.parametrize("method", METHODS)
def test_fit_test_and_resume(method, image_flags, tiny_vit, tiny_clip, monkeypatch):
    flags = [f"--config=method/{method}", *image_flags, *(tiny_clip if method in NAME_METHODS else tiny_vit)]
    if method not in NAME_METHODS:
        fit_flags = [*flags, "--trainer.max_steps=4", "--run_name=fitted"]
        interrupt_command(monkeypatch, "ittd.lightning.lifecycle", 0, "fit", *fit_flags)
        flags.append(f"--ckpt_path={fit_checkpoint(*fit_flags)}")
    expected = run_command("test", *flags)
    interrupt_command(monkeypatch, "ittd.data.reader", 4, "test", *flags, "--run_name=stopped")
    assert storage.load_payload(Path("logs/stopped/version_0/snapshot.ckpt"), "snapshot")["records"]["end"] > 0
    resumed = run_command("test", *flags, "--run_name=stopped")
    assert len(read_rows(expected)) == 72 and (read_rows(resumed), read_metrics(resumed)) == (
        read_rows(expected),
        read_metrics(expected),
    )


@pytest.mark.parametrize("method", [method for method in METHODS if method not in IMAGE_METHODS])
def test_equal_features_give_the_predictions_of_the_cpu(method, prepare_method_case):
    flags = prepare_method_case(method).flags
    on_gpu, on_cpu = run_command("test", *flags, *ON_GPU), run_command("test", *flags, "--trainer.accelerator=cpu")
    assert read_rows(on_gpu) == read_rows(on_cpu) and read_metrics(on_gpu) == pytest.approx(read_metrics(on_cpu))


@pytest.mark.parametrize("library", ["timm", "open_clip"])
def test_the_cuda_graph_and_the_asynchronous_pass_equal_the_plain_pass(library, tiny_vit, tiny_clip):
    settings = dict(flag.split("=") for flag in (tiny_vit if library == "timm" else tiny_clip))
    weights = settings.get("--model.encoder_weights")
    encoder = EncoderSpec(settings["--model.encoder"], weights and Path(weights), 32).load()
    images = torch.randint(256, (4, 1, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    on_cpu = np.concatenate([encoder.encode(image) for image in images]).astype(np.float32)

    encoder.move_to_device(torch.device(DEVICE), "auto")
    expected = [encoder.encode(image) for image in images]
    pending = [encoder.encode_async(image) for image in images]
    np.testing.assert_array_equal([wait_for_features() for wait_for_features in pending], expected)
    np.testing.assert_allclose(np.concatenate(expected), on_cpu, atol=0.05 * np.abs(on_cpu).max())
    encoder.capture_cuda_graph()
    assert encoder._graph_forward is not None
    np.testing.assert_array_equal([encoder.encode(image) for image in images], expected)


@pytest.mark.parametrize("method, extra_flags", [("daa", TUNING), ("l2p", TUNING[1:]), ("evidence", ())])
def test_a_gpu_checkpoint_opens_without_cuda(method, extra_flags, image_flags, tiny_vit):
    checkpoint = fit_checkpoint(f"--config=method/{method}", *image_flags, *tiny_vit, *extra_flags)
    arguments = ("test", f"--ckpt_path={checkpoint}", "--model.precision=float32", "--trainer.logger=false")
    on_gpu = read_column(run_command(*arguments, *ON_GPU), "prediction")
    assert wait_for_exit_codes([start_command(*arguments, CUDA_VISIBLE_DEVICES="")]) == [0]
    assert np.mean(np.equal(read_column(find_newest_run(), "prediction"), on_gpu)) > 0.9


@pytest.mark.parametrize("flag", ["--model.precision=float16", "--trainer.precision=bf16-true"])
def test_tuning_in_half_precision_gives_finite_weights(flag, image_flags, tiny_vit):
    tuned = storage.load_payload(fit_checkpoint(*image_flags, *tiny_vit, *TUNING, flag), "checkpoint")["trained"][
        "tuned"
    ]
    assert tuned and all(weights.dtype == torch.float32 and weights.isfinite().all() for weights in tuned)


def test_two_nccl_ranks_give_the_result_of_one(image_flags, tiny_vit):
    fit_flags = (*image_flags, *tiny_vit, *TUNING, "--model.precision=float32")
    checkpoint, (rank_flags, environments) = fit_checkpoint(*fit_flags), create_nccl_ranks()
    assert run_ranks_with_faults(["fit", *fit_flags, *rank_flags, "--run_name=two"], environments, {})[0] == [0, 0]
    networks = (
        storage.load_payload(path, "checkpoint")["trained"]["network"]["classifier"]
        for path in (checkpoint, Path("checkpoints/two/version_0/last.ckpt"))
    )
    torch.testing.assert_close(*networks, atol=2e-3, rtol=0)

    arguments, (rank_flags, environments) = ["test", f"--ckpt_path={checkpoint}", *image_flags], create_nccl_ranks()
    assert run_ranks_with_faults([*arguments, *rank_flags], environments, {})[0] == [0, 0]
    distributed, expected = find_newest_run(), run_command(*arguments)
    assert read_rows(distributed) == read_rows(expected) and read_metrics(distributed) == pytest.approx(
        read_metrics(expected)
    )


@pytest.mark.parametrize(
    "fault, status, message", [(raise_error, 1, f"Error: {ERROR_MESSAGE}"), (send_sigterm, 75, INTERRUPTED_MESSAGE)]
)
def test_a_fault_on_rank_0_ends_a_rank_in_an_nccl_collective(fault, status, message, image_flags, tiny_vit):
    rank_flags, environments = create_nccl_ranks()
    arguments = ["fit", *image_flags, *tiny_vit, *TUNING, *rank_flags, "--trainer.enable_progress_bar=false"]
    statuses, messages = run_ranks_with_faults(arguments, environments, {0: [(f"{MODULE}.training_step", 2, fault)]})
    assert statuses == [status, status] and messages.count(message) == 1
