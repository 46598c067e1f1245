"""`fit`, `test` and `demo` through the command line."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    NUM_KNOWN,
    create_embedding_arrays,
    fit_checkpoint,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    run_failing_command,
    write_class_directories,
    write_embeddings,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ittd.cli.arguments import CONFIGS
from ittd.core import storage


def read_tags(run):
    tags = EventAccumulator(str(run)).Reload().Tags()
    return set(tags["scalars"]) | set(tags["images"])


def test_the_demo_learns_and_logs():
    result = subprocess.run([sys.executable, "-m", "ittd", "demo"], capture_output=True, text=True, check=True)
    run = Path("logs/daa/version_0")
    assert "tensorboard --logdir logs" in result.stdout.splitlines()[-1]
    assert Path("checkpoints/daa/version_0/last.ckpt").is_file()
    assert read_metrics(run)["post/KA"] >= 85
    assert read_metrics(run)["post/TA"] >= 40
    assert {
        "realtime/KA",
        "recent/TA",
        "classes/alive",
        "loss/known",
        "figures/tsne",
        "figures/class_by_cluster",
    } <= read_tags(run)
    assert {"train/loss", "val/accuracy", "warm_up/loss"} <= read_tags("logs/daa/fit/version_0")


def test_the_files_follow_the_protocol(prepare_method_case):
    run = run_command("test", *prepare_method_case("daa").flags)
    header = "position,index,path,label,prediction,prediction_name,score,queried,post_prediction"
    assert list(read_rows(run)[0]) == header.split(",")
    assert read_column(run, "position") == [str(position) for position in range(320)]
    assert sorted(map(int, read_column(run, "index"))) == list(range(320))
    assert {row["prediction_name"] for row in read_rows(run) if row["prediction"] == "2"} == {"class 2"}
    assert {"realtime/KA", "window/TA", "post/CA", "post/KF", "post/novel_accuracy", "classes_discovered"} <= set(
        read_metrics(run)
    )
    assert json.loads((run / "metrics.json").read_text())["samples_per_second"] > 0


def test_the_data_can_be_subsampled_and_repeated(embeddings):
    checkpoint = fit_checkpoint(f"--data.root={embeddings}", "--data.num_known=5", "--data.train_per_class=4")
    run = run_command(
        "test", f"--ckpt_path={checkpoint}", "--data.num_classes=6", "--data.repeats=2", "--trainer.logger=false"
    )
    first, second = np.split(np.array(read_column(run, "index")), 2)
    assert len(storage.load_payload(checkpoint, "checkpoint")["trained"]["labels"]) == 20
    assert (len(first), max(read_column(run, "label"))) == (240, "5")
    assert sorted(first) == sorted(second) != list(second) != list(first)


@pytest.mark.parametrize("count", [1, 2])
def test_very_few_training_samples_do_not_make_every_sample_new(count, embeddings):
    checkpoint = fit_checkpoint(f"--data.root={embeddings}", "--data.num_known=5", f"--data.train_per_class={count}")
    results = read_metrics(run_command("test", f"--ckpt_path={checkpoint}", "--trainer.logger=false"))
    assert results["classes_discovered"] < 30
    assert results["realtime/KA"] > 60


def test_a_mean_over_no_classes_is_null(prepare_method_case):
    results = read_metrics(run_command("test", *prepare_method_case("daa").flags, "--model.max_new_classes=0"))
    assert (results["post/CA"], results["post/TA"], results["classes_discovered"]) == (None, 0, 0)


def test_flags_and_configs_override_the_checkpoint(embeddings):
    checkpoint = fit_checkpoint(
        f"--data.root={embeddings}", "--data.num_known=5", "--model.method.queue_count=7", "--model.max_new_classes=2"
    )
    Path("mine.yaml").write_text("model: {max_new_classes: 1}")
    plain = run_command("test", "--ckpt_path", checkpoint, "--trainer.logger=false")
    changed = run_command(
        "test",
        "--config",
        "mine.yaml",
        "--model.method.momentum=0.5",
        "--ckpt_path",
        checkpoint,
        "--trainer.logger=false",
    )
    settings = yaml.safe_load((changed / "config.yaml").read_text())["model"]["method"]["init_args"]

    assert (plain.name, changed.name) == ("version_0", "version_1")
    assert (read_metrics(plain)["classes_discovered"], read_metrics(changed)["classes_discovered"]) == (2, 1)
    assert (settings["queue_count"], settings["momentum"]) == (7, 0.5)
    assert read_rows(run_command("test", "--config", changed / "config.yaml")) == read_rows(changed)


def test_a_setting_that_fit_used_is_calibrated_again(embeddings, prepare_method_case):
    flags = ("--model.method.warm_up=false", "--model.max_new_classes=3", "--trainer.logger=false")
    fitted_without = fit_checkpoint(f"--data.root={embeddings}", "--data.num_known=5", *flags)
    assert read_rows(run_command("test", *prepare_method_case("daa").flags, *flags)) == read_rows(
        run_command("test", f"--ckpt_path={fitted_without}", *flags)
    )


@pytest.mark.parametrize("switch", ["warm_up", "test_time_training", "replay", "renewal"])
def test_each_part_of_daa_has_an_effect(switch, prepare_method_case):
    command = ("test", *prepare_method_case("daa").flags)
    assert read_column(run_command(*command, f"--model.method.{switch}=false"), "score") != read_column(
        run_command(*command), "score"
    )


def test_daa_can_train_on_every_sample(prepare_method_case):
    assert (
        read_metrics(run_command("test", *prepare_method_case("daa").flags, "--model.method.update_period=1"))[
            "post/KA"
        ]
        > 80
    )


def test_a_checkpoint_loads_into_another_method_with_the_same_network(prepare_method_case):
    switched = run_command("test", *prepare_method_case("daa").flags, "--config=method/threshold")
    assert read_rows(switched) == read_rows(run_command("test", *prepare_method_case("threshold").flags))
    assert "holds no network for phe" in run_failing_command(
        "test", *prepare_method_case("daa").flags, "--config=method/phe"
    )


def test_switching_method_carries_no_setting_over(prepare_method_case):
    flags = prepare_method_case("dpe").flags
    run = run_command("test", "--config=daa", "--model.method.learning_rate=0.5", *flags)
    assert yaml.safe_load((run / "config.yaml").read_text())["model"]["method"]["init_args"]["learning_rate"] == 6e-4


def test_training_rows_of_new_classes_are_never_used(embeddings, prepare_method_case):
    arrays = create_embedding_arrays()
    arrays["train_features"][arrays["train_labels"] >= NUM_KNOWN] *= -1
    checkpoint = fit_checkpoint(f"--data.root={write_embeddings('other.npz', arrays)}", "--data.num_known=5")
    case = prepare_method_case("daa")
    assert read_rows(run_command("test", *case.flags, f"--ckpt_path={checkpoint}")) == read_rows(
        run_command("test", *case.flags)
    )


@pytest.mark.parametrize(
    ("blocks", "changed"), [(0, set()), (1, {"blocks.5"}), (-1, {f"blocks.{n}" for n in range(6)})]
)
def test_tuning_changes_only_the_chosen_blocks(blocks, changed, tiny_vit):
    from ittd import Recognizer

    write_class_directories(Path("data/train"), range(3), 8)
    write_class_directories(Path("data/test"), range(4), 5, first_seed=100)
    checkpoint = fit_checkpoint(
        "--data.root=data",
        *tiny_vit,
        f"--model.tune_blocks={blocks}",
        "--model.precision=float32",
        "--trainer.max_steps=4",
    )
    original = torch.load(tiny_vit[1].partition("=")[2])
    loaded = Recognizer.load(checkpoint, device="cpu")._model.load_encoder().vision.state_dict()

    assert {
        key[:8] for key in loaded if key.startswith("blocks") and not torch.equal(loaded[key], original[key])
    } == changed
    assert read_metrics(run_command("test", f"--ckpt_path={checkpoint}", "--trainer.logger=false"))["pre/KA"] == 100


def test_print_config_shows_the_checkpoints_settings(prepare_method_case, capsys):
    flags = prepare_method_case("threshold").flags
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        run_command("test", *flags, "--print_config")
    assert stop.value.code == 0
    assert yaml.safe_load(capsys.readouterr().out)["model"]["method"]["class_path"].endswith(".Threshold")


@pytest.mark.parametrize(
    "config",
    [path for directory in ("data", "query", "views") for path in sorted((CONFIGS / directory).glob("*.yaml"))],
    ids=lambda path: path.stem,
)
def test_shipped_configs_parse(config):
    assert "does not exist" in run_failing_command(
        "test", f"--config=configs/{config.relative_to(CONFIGS)}", "--data.root=nowhere"
    )


def create_features_with_nan():
    features = create_embedding_arrays()["test_features"]
    features[17, 3] = np.nan
    return features


BAD_FILES = {
    "non-finite values (NaN or infinity) in `test_features`, row 17": {"test_features": create_features_with_nan()},
    "mismatched lengths": {"test_labels": np.zeros(5, int)},
    "empty `test_features`": {"test_features": np.zeros((0, 32)), "test_labels": np.zeros(0, int)},
    "has no `class_names`": {"class_names": None},
    "from 0 to 7": {"test_labels": np.full(320, 8)},
    "pickled": {"class_names": np.array(list("abcdefgh"), object)},
    "another class list": {"class_names": np.array(list("abcdefgh"))},
    "Duplicate class name": {"class_names": np.array(["a", "A", *"cdefgh"])},
    "is empty": {"class_names": np.array([" ", *"bcdefgh"])},
    "another encoder": {"test_features": np.ones((320, 16)), "text_features": None},
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_embeddings_file_is_refused_before_any_run_starts(message, prepare_method_case):
    bad = write_embeddings("bad.npz", **BAD_FILES[message])
    assert message in run_failing_command("test", *prepare_method_case("daa").flags, f"--data.root={bad}")
    assert not Path("logs").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data.root=nowhere", "nowhere does not exist"),
        ("--ckpt_path=nowhere.ckpt", "nowhere.ckpt does not exist"),
        ("--config=nowhere.yaml", "nowhere.yaml does not exist"),
        ("--config=evidence", "ambiguous"),
        ("--data.num_known=4", "another class list"),
        ("--model.budget_rate=-0.1", "between 0 and 1"),
        ("--model.max_new_classes=-1", "must not be negative"),
        ("--model.method.update_period=0", "must be positive"),
        ("--model.no_such_setting=1", "no_such_setting"),
        ("--data.order=sideways", "sideways"),
        ("--data.corruptions=[noise]", "need images"),
        ("--config=query/segassist", "segassist needs images"),
        ("--trainer.strategy=ddp_spawn", "Use ddp"),
        ("--run_name=../outside", "relative directory name"),
    ],
)
def test_a_bad_flag_is_refused(flag, message, prepare_method_case):
    assert message in run_failing_command("test", *prepare_method_case("daa").flags, flag)
    assert not Path("logs").exists()


def test_fit_continues_from_a_checkpoint_of_the_same_classes(prepare_method_case):
    checkpoint = f"--ckpt_path={prepare_method_case('daa').checkpoint}"
    assert torch.load(fit_checkpoint(checkpoint, "--trainer.max_steps=60"))["global_step"] == 60
    assert "cannot be trained further: names was" in run_failing_command("fit", checkpoint, "--data.num_known=4")


def test_features_of_another_encoder_are_refused():
    checkpoint = fit_checkpoint(f"--data.root={write_embeddings('one.npz', encoder='timm:one')}", "--data.num_known=5")
    assert "timm:two" in run_failing_command(
        "test", f"--ckpt_path={checkpoint}", f"--data.root={write_embeddings('two.npz', encoder='timm:two')}"
    )


def test_errors_name_the_missing_input(embeddings, tiny_vit):
    write_class_directories(Path("images"), range(2), 2)
    assert "needs a checkpoint" in run_failing_command("test", f"--data.root={embeddings}")
    assert "l2p needs images" in run_failing_command("fit", "--config=l2p", f"--data.root={embeddings}")
    assert "no text tower" in run_failing_command("test", "--config=tda", "--data.root=images", *tiny_vit)
    assert "Could not load the encoder" in run_failing_command(
        "fit", "--data.root=images", "--model.encoder=timm:no_such_model"
    )
    assert "holds the training images" in run_failing_command(
        "test", f"--ckpt_path={fit_checkpoint('--data.root=images', *tiny_vit)}"
    )


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_loading_a_file_runs_no_code(prepare_method_case):
    torch.save({"ittd": Payload()}, "payload.ckpt")
    Path("cifar").mkdir()
    for name in ("meta", "train"):
        Path("cifar", name).write_bytes(pickle.dumps(Payload()))
    content = storage.load_payload(prepare_method_case("daa").checkpoint, "checkpoint")
    content["settings"]["method"]["class_path"] = "this.Method"
    storage.save_payload(Path("importing.ckpt"), "checkpoint", content)

    assert "not an ittd checkpoint" in run_failing_command("test", "--ckpt_path=payload.ckpt")
    assert "not an ittd checkpoint" in run_failing_command("fit", "--ckpt_path=payload.ckpt")
    assert "is not allowed in a CIFAR file" in run_failing_command("fit", "--data.root=cifar")
    assert "needs the class this.Method" in run_failing_command("test", "--ckpt_path=importing.ckpt")
    assert not Path("ran").exists()
    assert "this" not in sys.modules
