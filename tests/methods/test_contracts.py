"""The contract that every method in configs/method satisfies."""

import numpy as np
import pytest
import yaml
from helpers import (
    IMAGE_METHODS,
    METHODS,
    NUM_KNOWN,
    find_newest_run,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    start_ranks,
    wait_for_exit_codes,
)
from lightning import Trainer

from ittd import Recognizer, check_method
from ittd.cli.trainer import Commands
from ittd.core.settings import convert_to_config, resolve_stored_class
from ittd.lightning.datamodule import StreamData
from ittd.lightning.module import DiscoveryModule
from ittd.methods.base import Method

pytestmark = pytest.mark.parametrize("method", METHODS)
ORACLE = ("--config=query/random", "--model.budget_rate=0.1", "--model.budget_period=50")


def read_decisions(run):
    return [(row["prediction"], row["score"]) for row in read_rows(run)]


def test_labels_future_and_batch_size_change_no_prediction(method, prepare_method_case):
    case = prepare_method_case(method)
    test = ("test", *case.flags, "--data.order=given")
    reference = run_command(*test)
    truncated = read_decisions(run_command(*test, f"--data.root={case.truncated}"))
    scrambled = run_command(*test, f"--data.root={case.scrambled}")

    assert read_column(scrambled, "label") != read_column(reference, "label")
    assert read_decisions(scrambled) == read_decisions(reference)
    assert read_column(scrambled, "post_prediction") == read_column(reference, "post_prediction")
    assert truncated == read_decisions(reference)[: len(truncated)]
    assert read_rows(run_command(*test, "--data.batch_size=7")) == read_rows(reference)


def test_ids_and_the_cap_hold_with_an_oracle(method, prepare_method_case):
    run = run_command("test", *prepare_method_case(method).flags, *ORACLE, "--model.max_new_classes=2")
    alive = {int(value) for value in read_column(run, "post_prediction")} - set(range(NUM_KNOWN))
    assert len(alive) <= read_metrics(run)["classes_discovered"] <= 2
    assert read_metrics(run)["oracle/queries"] > 0


def test_two_processes_give_the_same_files(method, prepare_method_case):
    command = ("test", *prepare_method_case(method).flags, *ORACLE)
    single = run_command(*command)
    assert wait_for_exit_codes(start_ranks(2, *command)) == [0, 0]
    assert find_newest_run() != single
    assert (read_rows(find_newest_run()), read_metrics(find_newest_run())) == (read_rows(single), read_metrics(single))


def test_an_interrupted_run_continues_exactly(method, prepare_method_case, monkeypatch):
    command = ("test", *prepare_method_case(method).flags, *ORACLE, "--data.batch_size=13")
    uninterrupted = run_command(*command)
    chunks = iter(range(10**6))
    monkeypatch.setattr("ittd.data.reader.is_stop_requested", lambda: next(chunks) in (4, 6, 19, 34))
    interruptions = 0
    while True:
        try:
            continued = run_command(*command, "--run_name=stopped")
            break
        except SystemExit as stop:
            assert stop.code == 75
            interruptions += 1
    assert interruptions >= 2
    assert continued.name == "version_0"
    assert (read_rows(continued), read_metrics(continued)) == (read_rows(uninterrupted), read_metrics(uninterrupted))


def test_a_default_trainer_gives_the_command_lines_result(method, prepare_method_case):
    """Its inference mode would silently stop test-time training."""
    case = prepare_method_case(method)
    command = Commands("test", case.flags)
    if case.checkpoint:
        module = DiscoveryModule.load_from_checkpoint(case.checkpoint, max_new_classes=3)
    else:
        module = DiscoveryModule(command.model.model.method, max_new_classes=3)
    Trainer(devices=1).test(module, StreamData(case.root, NUM_KNOWN))
    for name in ("prediction", "score"):
        assert np.array_equal(module.records[name], command.model.records[name])


def test_the_public_checks_pass(method, tiny_vit):
    settings = convert_to_config({"method": {"name": method}})["method"]
    encoder = dict(flag.removeprefix("--model.").split("=") for flag in tiny_vit) | {"image_size": 32}
    built = resolve_stored_class(settings["class_path"], Method)()
    check_method(built, **encoder | {"precision": "float32"} if method in IMAGE_METHODS else {})


def test_predict_and_the_python_api_agree_with_test(method, prepare_method_case, tmp_path):
    case = prepare_method_case(method)
    expected = run_command("test", *case.flags, "--data.order=given")
    if method in IMAGE_METHODS:
        root, samples = tmp_path / "images", [case.root / path for path in read_column(expected, "path")]
        root.mkdir()
        for number, sample in enumerate(samples):
            (root / f"{number:03d}.png").write_bytes(sample.read_bytes())
    else:
        root, samples = case.root, list(np.load(case.root)["test_features"])
    if case.checkpoint is None:
        arrays, settings = np.load(root), yaml.safe_load((expected / "config.yaml").read_text())["model"]
        names, text = arrays["class_names"][:NUM_KNOWN].tolist(), arrays["text_features"][:NUM_KNOWN]
        recognizer = Recognizer.from_class_names(names, text_features=text, **settings)
    else:
        recognizer = Recognizer.load(case.checkpoint, max_new_classes=3)

    assert read_decisions(run_command("predict", *case.flags, f"--data.root={root}")) == read_decisions(expected)
    assert [str(recognizer.step(sample).class_id) for sample in samples] == read_column(expected, "prediction")
