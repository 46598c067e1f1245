"""The largest class list runs, or is refused, within a cap on memory."""

import resource
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    fit_checkpoint,
    read_metrics,
    run_command,
    run_failing_command,
    start_process,
    wait_for_exit_codes,
    write_embeddings,
)

from ittd.engine.model import MAX_KNOWN_CLASSES


def run_under_a_cap():
    count, rng = MAX_KNOWN_CLASSES + 100, np.random.default_rng(0)
    centres, labels = rng.standard_normal((count, 32), np.float32), np.arange(count)
    arrays = {"class_names": labels.astype(str), "text_features": centres}
    for part in ("train", "test"):
        arrays |= {f"{part}_features": centres + rng.normal(0, 0.1, centres.shape), f"{part}_labels": labels}
    data = f"--data.root={write_embeddings('many.npz', arrays)}", f"--data.num_known={MAX_KNOWN_CLASSES}"
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 3 * 2**29,) * 2)  # less than two full tables of counts

    checkpoint = fit_checkpoint("--config=threshold", *data, "--trainer.max_steps=1")
    assert read_metrics(run_command("test", f"--ckpt_path={checkpoint}"))["post/HCA"] > 90
    for command, method in (("fit", "phe"), ("test", "tda"), ("test", "dpe")):
        assert "at most 3,000" in run_failing_command(command, f"--config={method}", *data)
    assert "1 to 10,000" in run_failing_command("fit", *data, f"--data.num_known={count}")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_ten_thousand_classes_fit_in_memory():
    assert wait_for_exit_codes([start_process(run_under_a_cap, OMP_NUM_THREADS="1")]) == [0]
