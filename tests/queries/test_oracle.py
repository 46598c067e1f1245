"""The budget, the oracle and the papers' queries."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    NAME_METHODS,
    create_embedding_arrays,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    run_failing_command,
    write_class_directories,
    write_embeddings,
)
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ittd.core.types import Context, KnownClasses, Observation, Prediction
from ittd.encoders import EncoderSpec
from ittd.engine.oracle import Budget
from ittd.engine.stream import Stream
from ittd.methods.tda import TDA
from ittd.queries.base import BudgetState
from ittd.queries.segassist import SegAssist
from ittd.queries.uncertainty import MaxSoftmaxProbability
from ittd.vectors import normalize

ARRAYS = create_embedding_arrays(per_class=15)
LARGE_BUDGET = ("--model.budget_rate=0.2", "--model.budget_period=20")


def run_stream(query, oracle, budget):
    known = KnownClasses(list("abcde"), text=normalize(ARRAYS["text_features"][:5]))
    stream = Stream(TDA(), Context(known, np.random.default_rng(0)), query, oracle, budget)
    return [stream.step(Observation(features)) for features in ARRAYS["test_features"]]


@given(st.integers(0, 10), st.integers(10, 50))
def test_an_eager_query_gets_exactly_its_budget_in_each_period(count, period):
    events = run_stream(MaxSoftmaxProbability(2), None, Budget(count / period, period))
    assert [event.queried for event in events] == [position % period < count for position in range(len(events))]


def test_a_declined_query_is_spent_and_changes_nothing_else():
    declined = run_stream(MaxSoftmaxProbability(2), lambda key: None, Budget(0.1, 50))
    assert sum(event.queried for event in declined) == 15
    assert [event[:3] for event in declined] == [event[:3] for event in run_stream(None, None, None)]


@pytest.mark.parametrize("query", ["random", "msp", "entropy", "segassist", "evidence"])
@pytest.mark.parametrize("method", [*NAME_METHODS, "evidence"])
def test_any_query_works_with_any_method_on_images(method, query, tiny_clip):
    write_class_directories(Path("data"), range(6), 10)
    eager = {"msp": ["--model.query.threshold=1.1"], "entropy": ["--model.query.threshold=-1"]}
    eager["segassist"] = [*eager["msp"], "--model.query.background_quantile=0.5"]
    flags = (f"--config=method/{method}", f"--config=query/{query}", *eager.get(query, []), *LARGE_BUDGET, *tiny_clip)
    run = run_command("test", *flags, "--data.root=data", "--data.num_known=4", "--trainer.logger=false")
    assert 0 < read_metrics(run)["oracle/queries"] <= 12
    assert read_metrics(run)["oracle/classes_added"] > 0


@pytest.mark.parametrize("method", [*NAME_METHODS, "daa", "threshold", "hashing_memory"])
def test_a_name_is_used_only_after_the_oracle_has_given_it(method, prepare_method_case):
    run = run_command(
        "test", *prepare_method_case(method).flags, "--config=query/random", *LARGE_BUDGET, "--data.order=staggered"
    )
    given_names = {f"class {label}" for label in range(5)}
    for row in read_rows(run):
        assert row["prediction_name"] in given_names or row["prediction_name"] == f"new_{row['prediction']}"
        if row["queried"] == "1":
            given_names.add(f"class {row['label']}")
    assert read_metrics(run)["oracle/unseen_accuracy"] > 40


def test_text_rows_of_new_classes_stay_hidden_without_an_oracle(prepare_method_case):
    text = create_embedding_arrays()["text_features"]
    text[5:] *= -1
    flags = prepare_method_case("tda").flags
    assert read_rows(
        run_command("test", *flags, f"--data.root={write_embeddings('other.npz', text_features=text)}")
    ) == read_rows(run_command("test", *flags))


def test_random_queries_the_same_samples_under_every_method(prepare_method_case):
    queried = [
        read_column(
            run_command("test", *prepare_method_case(name).flags, "--config=query/random", *LARGE_BUDGET), "queried"
        )
        for name in ("tda", "daa")
    ]
    assert queried[0] == queried[1]


class PatchStub:
    """A stub that serves as both a text encoder and an image."""

    def __init__(self, patches):
        self.encode_patches = lambda: patches

    def embed(self, prompts):
        return np.eye(4, dtype="f4")[3:]


@pytest.mark.parametrize(("object_class", "top_k", "ratio"), [(0, 1, 0.75), (2, 3, 0.75), (2, 2, 1)])
def test_segassist_measures_background_against_the_top_classes(object_class, top_k, ratio):
    basis = np.eye(4, dtype="f4")
    patches = np.tile(basis[3], (4, 4, 1))
    patches[0] = basis[object_class] + 0.001 * basis[3]
    query = SegAssist(threshold=0.9, top_k=top_k)
    query.start(
        Context(KnownClasses(list("abc"), text=basis[:3]), np.random.default_rng(0), text_encoder=PatchStub(None))
    )
    x, ids = Observation(basis[0], image=PatchStub(patches)), np.arange(3)

    verdict = query.judge(x, Prediction(0, 0, np.array([0.2, 0.1, 0]), ids), BudgetState(1, 10, 0.1))
    assert (verdict.background_ratio, verdict.ask) == (ratio, ratio > 0.95)
    assert not query.judge(x, Prediction(0, 0, np.array([9.0, 0, 0]), ids), BudgetState(1, 10, 0.1)).ask


def test_the_median_quantile_queries_the_uncertain_images_with_more_background():
    basis, query = np.eye(4, dtype="f4"), SegAssist(threshold=0.9, background_quantile=0.5)
    query.start(
        Context(KnownClasses(list("abc"), text=basis[:3]), np.random.default_rng(0), text_encoder=PatchStub(None))
    )
    prediction, asked = Prediction(0, 0, np.zeros(3), np.arange(3)), []
    for empty in [2, 1, 3, 0, 3, 1]:
        image = PatchStub(np.tile(basis[[3] * empty + [0] * (4 - empty), None], (1, 4, 1)))
        asked.append(query.judge(Observation(basis[0], image=image), prediction, BudgetState(1, 10, 0.1)).ask)
    assert asked == [True, False, True, False, True, False]


def test_patch_features_are_the_projected_value_vectors(tiny_clip):
    encoder = EncoderSpec(tiny_clip[0].partition("=")[2], None, 32).load()
    visual, pixels, inputs = encoder.clip.visual, torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8), []
    block = visual.transformer.resblocks[-1]
    block.ln_1.register_forward_hook(lambda module, arguments, output: inputs.append(output))
    encoder(pixels)
    values = (inputs[0][:, 1:] @ block.attn.in_proj_weight.T + block.attn.in_proj_bias).chunk(3, -1)[2]
    expected = (visual.ln_post(values) @ visual.proj).reshape(2, 4, 4, -1)
    np.testing.assert_allclose(encoder.encode_patches(pixels), expected, atol=5e-3)


def test_views_prompts_and_corruptions_change_the_scores_reproducibly(tiny_clip, monkeypatch):
    write_class_directories(Path("data"), range(3), 2)
    Path("more.json").write_text(json.dumps({"Class_1": ["a striped thing"]}))
    command = ("test", "--config=zero_shot", "--data.root=data", *tiny_clip, "--trainer.logger=false")
    plain = read_column(run_command(*command), "score")
    for flag in (
        "--model.views=64",
        "--model.templates=[imagenet]",
        "--model.descriptions=more.json",
        "--data.corruptions=[none,noise:5]",
    ):
        changed = read_column(run_command(*command, flag), "score")
        monkeypatch.setenv("ITTD_CACHE_DIR", str(Path(f"cache{len(flag)}").resolve()))
        assert plain != changed == read_column(run_command(*command, flag), "score")
    assert changed[:3] == plain[:3]
    assert "has no {}" in run_failing_command(*command, "--model.templates=[a photo]")


def test_the_oracle_figures_reach_tensorboard(tiny_clip):
    write_class_directories(Path("data"), range(4), 5)
    eager = ("--model.query.threshold=1.1", "--model.query.background_quantile=0", *LARGE_BUDGET)
    run = run_command(
        "test", "--config=tda", "--config=segassist", *eager, "--data.root=data", "--data.num_known=3", *tiny_clip
    )
    tags = EventAccumulator(str(run)).Reload().Tags()
    assert {
        "figures/detection_delay",
        "figures/query_score",
        "figures/background_ratio",
        "figures/segmentation_maps",
        "queried/0000000",
    } <= set(tags["images"])
    assert {"oracle/queries_in_period", "oracle/classes_added"} <= set(tags["scalars"])
