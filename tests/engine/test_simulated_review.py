"""The field protocol through `ittd test`."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    NUM_KNOWN,
    find_newest_run,
    fit_checkpoint,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    run_failing_command,
    start_ranks,
    wait_for_exit_codes,
    write_class_directories,
)
from hypothesis import given
from hypothesis import strategies as st

from ittd.data.orders import subsample_classes
from ittd.engine.stream import Stream


@pytest.fixture
def review(prepare_method_case):
    return "test", *prepare_method_case("closed").flags, "--config=query/herding", "--data.review_answers=2"


@pytest.fixture
def answers(monkeypatch):
    """For each answer, the samples streamed by then and the name."""
    given, label = [], Stream.label
    monkeypatch.setattr(
        Stream, "label", lambda self, x, name: (given.append((self.position, name)), label(self, x, name))
    )
    return given


@given(st.integers(0, 2**32), st.integers(2, 12))
def test_shapes_give_the_stated_class_sizes(seed, count):
    labels = np.arange(count).repeat(100)
    tail, rare = (subsample_classes(labels, 1, shape, seed) for shape in ("long-tail", "rare"))
    assert sorted(np.bincount(labels[tail])) == [round(size) for size in 100 * 20 ** -np.linspace(1, 0, count)]
    assert np.bincount(labels[rare]).tolist() == [100] + [20] * (count - 1)
    assert len(set(tail)) == len(tail) and (np.diff(labels[rare]) < 0).any()


def test_a_shape_thins_the_stream(prepare_method_case):
    labels = Counter(
        read_column(run_command("test", *prepare_method_case("closed").flags, "--data.shape=rare"), "label")
    )
    assert (labels["0"], labels["7"]) == (40, 8)


@pytest.mark.parametrize("at_once", [False, True])
def test_answers_come_at_the_end_of_each_day_and_name_the_new_classes(at_once, review, answers):
    run = run_command(*review, f"--data.review_at_once={at_once}")
    asked = [row for row in read_rows(run) if row["queried"] == "1"]
    assert [position for position, _ in answers] == [64, 128, 192, 256, 320, 320]
    assert sorted(name for _, name in answers) == sorted(f"class {row['label']}" for row in asked)
    found = read_metrics(run)
    assert found["review/answers"] == 6 and "oracle/ICDD" not in found
    assert min(found["review/new_F1"], found["review/known_F1"], found["review/sure_accuracy"]) > 90


def test_without_answers_groups_are_matched_and_no_group_is_sure(prepare_method_case):
    flags = ("--data.review_answers=0", "--model.max_new_classes=null")
    closed, open_ended = (
        read_metrics(run_command("test", *prepare_method_case(name).flags, *flags)) for name in ("closed", "threshold")
    )
    assert closed["review/new_F1"] == 0 < 30 < open_ended["review/new_F1"] == open_ended["post/new_F1"]
    assert open_ended["review/sure_share"] <= 100 * NUM_KNOWN / 8


def test_the_stated_share_of_answers_is_wrong(review, embeddings, monkeypatch):
    arrays, wrong = np.load(embeddings), []
    names = dict(zip(map(bytes, arrays["test_features"]), arrays["class_names"][arrays["test_labels"]], strict=True))
    monkeypatch.setattr(Stream, "label", lambda self, x, name: wrong.append(name != names[bytes(x.features)]))
    run_command(*review, "--data.review_answers=100", "--data.review_at_once=true", "--data.wrong_answers=0.2")
    assert len(wrong) == 300 and 0.13 < np.mean(wrong) < 0.27


def test_interruptions_batches_and_processes_change_no_review(review, monkeypatch):
    command = (*review, "--data.wrong_answers=0.3")
    whole = run_command(*command)
    assert wait_for_exit_codes(start_ranks(2, *command)) == [0, 0]
    assert (read_rows(find_newest_run()), read_metrics(find_newest_run())) == (read_rows(whole), read_metrics(whole))
    chunks = iter(range(10**6))
    monkeypatch.setattr("ittd.data.reader.is_stop_requested", lambda: next(chunks) in (11, 15))  # then while recalling
    for _ in range(2):
        with pytest.raises(SystemExit, match="75"):
            run_command(*command, "--data.batch_size=13", "--run_name=stopped")
    continued = run_command(*command, "--run_name=stopped")
    assert (read_rows(continued), read_metrics(continued)) == (read_rows(whole), read_metrics(whole))


def test_unreadable_images_shift_no_answer(tiny_vit, answers):
    write_class_directories(Path("data/train"), range(2), 5, first_seed=100)
    write_class_directories(Path("data/test"), range(4), 5)
    for number in range(6):
        Path(f"data/test/class 0/broken {number}.png").write_bytes(b"not an image")
    checkpoint = fit_checkpoint("--config=closed", "--data.root=data", *tiny_vit)
    run = run_command("test", f"--ckpt_path={checkpoint}", "--config=herding", "--data.review_answers=100")
    assert [row["queried"] == "1" for row in read_rows(run)] == [row["prediction"] != "" for row in read_rows(run)]
    assert read_metrics(run)["review/new_F1"] == read_metrics(run)["review/known_F1"] == 100


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--config=query/msp", "remembers samples"),
        ("--data.review_answers=-1", "must not be negative"),
        ("--data.review_days=0", "must be positive"),
        ("--data.wrong_answers=10", "between 0 and 1"),
    ],
)
def test_a_review_that_cannot_run_is_refused(flag, message, review):
    assert message in run_failing_command(*review, flag)


def test_the_labeler_holds_the_answers_instead_of_the_method(prepare_method_case, answers):
    flags = (*prepare_method_case("closed").flags, "--data.review_with_labeler=true")
    unanswered, answered = (read_metrics(run_command("test", *flags, f"--data.review_answers={n}")) for n in (0, 2))
    assert not answers and answered["review/answers"] == 6
    assert unanswered["review/new_F1"] == 0
    assert min(answered["review/new_F1"], answered["review/known_F1"], answered["review/sure_accuracy"]) > 90
