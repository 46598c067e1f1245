"""Measurements that each run in a new process, so that its peak memory is theirs. The result is printed as JSON."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ittd.cli.arguments import find_config, read_yaml
from ittd.core.types import State
from ittd.data.reader import get_default_batch_size
from ittd.encoders import EncoderSpec

LATENCY_FRACTION = 0.2  # of the samples, which are passed one by one


def measure_encoder(encoder_name: str, weights: str | None, image_count: int) -> State:
    """Measure the encoder alone, in the product's precision and batch size, on pixels that are on its device."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    encoder = EncoderSpec(encoder_name, Path(weights) if weights else None).load().move_to_device(device, "auto")
    pixels = torch.randint(256, (get_default_batch_size(device), 3, 224, 224), dtype=torch.uint8, device=device)
    encoder.encode(pixels)
    batch_count, start_time = max(image_count // len(pixels), 1), time.perf_counter()
    for wait_for_features in [encoder.encode_async(pixels) for _ in range(batch_count)]:
        wait_for_features()
    return {"per_second": batch_count * len(pixels) / (time.perf_counter() - start_time)}


def measure_command(arguments: list[str]) -> State:
    """Measure the time of an `ittd` command, without the import of torch, and its peak GPU memory."""
    from ittd.cli.commands import run_command

    start_time = time.perf_counter()
    run_command(arguments[0], arguments[1:])
    return {"seconds": time.perf_counter() - start_time, "gpu_gb": torch.cuda.max_memory_reserved() / 1e9}


def measure_epoch_starts(root: str, encoder_name: str, weights: str) -> State:
    """Measure how long each training epoch and each validation waits for its first batch."""
    from lightning import Callback, Trainer

    from ittd.lightning.datamodule import StreamData
    from ittd.lightning.module import DiscoveryModule

    seconds: State = {}

    class FirstBatchTimer(Callback):
        def reset_timer(self, *_: Any, **__: Any) -> None:
            self.start_time = time.perf_counter()

        on_fit_start = on_train_batch_end = on_validation_end = reset_timer

        def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
            seconds.setdefault(f"epoch {trainer.current_epoch + 1}", time.perf_counter() - self.start_time)

        def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
            seconds.setdefault(f"validation {trainer.current_epoch + 1}", time.perf_counter() - self.start_time)

    module = DiscoveryModule(encoder=encoder_name, encoder_weights=weights, image_size=32, tune_blocks=1)
    # With `max_steps`, the Trainer creates the loader after `on_fit_start`, so its start-up is measured too.
    disabled: State = {"enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = Trainer(callbacks=[FirstBatchTimer()], max_steps=6, devices=1, **disabled)
    trainer.fit(module, StreamData(Path(root), num_workers=2))
    return seconds


def measure_api(method: str, checkpoint: str | None, root: str, num_known: int, settings: State) -> State:
    """Measure the throughput of `step_many` on the first samples, then the latency of `step` on the others."""
    from ittd.recognizer import Recognizer

    arrays: Any = np.load(root) if root.endswith(".npz") else {}
    samples = list(arrays["test_features"]) if arrays else sorted(Path(root).rglob("*.jpg"), key=lambda path: path.name)
    if checkpoint is not None:
        recognizer = Recognizer.load(checkpoint, **settings)
    else:
        method_config = read_yaml(find_config(f"method/{method}"))["model"]["method"]
        text = arrays["text_features"][:num_known] if arrays else None
        names = [f"class {index}" for index in range(num_known)]
        recognizer = Recognizer.from_class_names(names, text_features=text, method=method_config, **settings)
    recognizer.step(samples[0])
    batched_count, start_time = int((1 - LATENCY_FRACTION) * len(samples)), time.perf_counter()
    recognizer.step_many(samples[:batched_count])
    times = [time.perf_counter()]
    for sample in samples[batched_count:]:
        recognizer.step(sample)
        times.append(time.perf_counter())
    median, percentile = 1000 * np.quantile(np.diff(times), [0.5, 0.99])
    return {"per_second": batched_count / (times[0] - start_time), "median_ms": median, "p99_ms": percentile}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
