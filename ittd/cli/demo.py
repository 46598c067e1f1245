"""`ittd demo`: the real `fit` and `test` on handwritten digits, or a project to review."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ittd.cli.trainer import Commands
from ittd.core.storage import atomic_write

NUM_KNOWN, NUM_NEW = 7, 3


def write_digits(path: Path) -> None:
    """Write an embeddings file whose features are the 8 × 8 pixels."""
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels.astype(np.float32), labels, test_size=0.5, stratify=labels, random_state=0)
    arrays = dict(zip(("train_features", "test_features", "train_labels", "test_labels"), parts, strict=True))
    with atomic_write(path) as file:
        np.savez(file, class_names=np.arange(NUM_KNOWN + NUM_NEW).astype(str), **arrays)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ittd demo", description=__doc__)
    parser.add_argument("--method", default="daa", help="the name of a method config (default: daa)")
    parser.add_argument("--review", action="store_true", help="instead, open a project of drawn moths in the browser")
    options = parser.parse_args(arguments)
    if options.review:
        from ittd.cli import demo_project, review

        return review.main([str(demo_project.create_demo_project(Path("logs/demo")))])
    method = options.method
    data = Path("logs/demo/digits.npz")
    write_digits(data)
    print(f"Fitting {method} on the digits 0 to {NUM_KNOWN - 1}. The stream will bring {NUM_NEW} more.")
    fit = Commands("fit", [f"--config=method/{method}", f"--data.root={data}", f"--data.num_known={NUM_KNOWN}"])
    Commands("test", [f"--ckpt_path={fit.run.directory / 'last.ckpt'}", f"--model.max_new_classes={NUM_NEW}"])
    print("To see the curves and figures, run: tensorboard --logdir logs")
