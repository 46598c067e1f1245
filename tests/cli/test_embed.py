"""`ittd embed` writes files that give the same results as the images."""

from pathlib import Path

import numpy as np
from helpers import (
    fit_checkpoint,
    read_column,
    run_command,
    run_failing_command,
    start_ranks,
    wait_for_exit_codes,
    write_class_directories,
    write_cub,
    write_image,
)

QUIET = "--trainer.logger=false"


def test_embeddings_match_images_on_one_and_two_processes(tiny_vit):
    write_cub(Path("data"), [7, 0, 3, 6, 1, 7, 2])
    flags = ["embed", "--data.root=data", "--data.num_known=5", *tiny_vit]
    run_command(*flags, "--out=one.npz")
    assert wait_for_exit_codes(start_ranks(2, *flags, "--out=two.npz")) == [0, 0]
    one, two = np.load("one.npz"), np.load("two.npz")
    assert all(np.array_equal(one[key], two[key]) for key in one)
    assert (one["framing"], one["test_labels"].tolist()) == ("centre", [7, 0, 3, 6, 1, 7, 2])
    results = []
    for root in (["--data.root=data", "--data.num_known=5"], ["--data.root=one.npz"]):
        checkpoint = fit_checkpoint("--config=threshold", *root, *tiny_vit, "--trainer.max_steps=2", QUIET)
        run = run_command("test", f"--ckpt_path={checkpoint}", QUIET)
        results.append([read_column(run, name) for name in ("path", "prediction", "score")])
    assert results[0] == results[1]
    assert "32 pixels" in run_failing_command("fit", "--data.root=one.npz")
    assert "framing" in run_failing_command("fit", "--data.root=one.npz", *tiny_vit, "--model.framing=whole")


def test_text_features_are_written_and_damaged_image_is_skipped(tiny_clip):
    write_class_directories(Path("data/test"), range(3), 2)
    Path("data/test/class 1/bad.jpg").write_bytes(b"oops")
    run_command("embed", "--data.root=data", "--out=a.npz", *tiny_clip)
    arrays = np.load("a.npz")
    assert (arrays["text_features"].shape, arrays["test_labels"].tolist()) == ((3, 32), [0, 0, 1, 1, 2, 2])
    assert "train_features" not in arrays and "test_sources" not in arrays


def test_top_level_images_are_unlabelled_and_keep_their_sources(tiny_vit):
    for name in ("2.png", "10.png", "site/1.png"):
        write_image(Path("data", name), 0, len(name))
    run_command("embed", "--data.root=data", "--out=a.npz", *tiny_vit)
    arrays = np.load("a.npz")
    assert (arrays["test_paths"].tolist(), len(set(arrays["test_sources"]))) == (["2.png", "10.png", "site/1.png"], 2)
    assert "test_labels" not in arrays
