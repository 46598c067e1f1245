"""The published query strategies and their classifier."""

import numpy as np
import pytest
from helpers import NUM_KNOWN, create_embedding_arrays
from hypothesis import given
from hypothesis import strategies as st

from ittd.core.types import KnownClasses, Observation
from ittd.engine.model import Model
from ittd.methods.closed import Closed
from ittd.queries.coverage import Farthest, Herding, Medoids, QueryPool, UHerding, Uniform
from ittd.vectors import normalize

ARRAYS = create_embedding_arrays(noise=0.3)
SAMPLES, LABELS = [Observation(row) for row in ARRAYS["test_features"]], ARRAYS["test_labels"]


def run_stream(query=None, method=None, known=NUM_KNOWN, features=ARRAYS["train_features"]):
    model, kept = Model(method or Closed(), query), ARRAYS["train_labels"] < known
    model.calibrate(KnownClasses([f"class {n}" for n in range(known)], features[kept], ARRAYS["train_labels"][kept]), 0)
    stream = model.start_stream(0)
    for x in SAMPLES:
        stream.step(x)
    return stream


@given(st.integers(0, 2**32))
def test_herding_equals_plain_greedy_coverage(seed):
    samples, labelled = np.split(normalize(np.random.default_rng(seed).standard_normal((44, 6))), [40])
    chosen = []
    for row in Herding().rank_samples(QueryPool(samples, labelled, np.zeros(4), np.ones(40, bool)), 5):
        totals = [
            np.exp(-np.square(samples[:, None] - np.vstack([labelled, *chosen, x])).sum(2)).max(1).sum()
            for x in samples
        ]
        assert totals[row] == pytest.approx(max(totals))
        chosen.append(samples[row])
        if len(chosen) == 5:
            break


def test_uherding_prefers_the_uncertain_one_of_two_equally_uncovered_clusters():
    axes = np.eye(4, dtype=np.float32)
    one_sided = normalize(0.3 * axes[0] - 0.3 * axes[1] + axes[2])
    ambiguous = normalize(0.3 * axes[0] + 0.3 * axes[1] + axes[3])
    pool = QueryPool(np.array([one_sided] * 6 + [ambiguous] * 5), axes[:2], np.arange(2), np.ones(11, bool))
    assert next(Herding().rank_samples(pool, 1)) < 6 <= next(UHerding().rank_samples(pool, 1))


@pytest.mark.parametrize("query", [Herding, UHerding, Medoids, Farthest])
def test_questions_go_to_the_classes_without_a_label(query):
    stream = run_stream(query())
    for _ in range(3):
        position = stream.questions(1)[0].position
        stream.label(SAMPLES[position], f"class {LABELS[position]}")
    assert [event.name for event in stream.predict(SAMPLES)] == [f"class {label}" for label in LABELS]


@pytest.mark.parametrize("query", [Herding, UHerding, Medoids, Farthest, Uniform])
def test_questions_are_repeatable_remembered_and_never_answered_or_skipped(query):
    stream = run_stream(query(memory=100))
    first = [question.position for question in stream.questions(6)]
    assert first == [question.position for question in stream.questions(6)]
    assert len(set(first)) == 6 and min(first) >= len(SAMPLES) - 100
    stream.label(SAMPLES[first[0]], "anything")
    assert not {question.position for question in stream.questions(500, first[1:3])} & set(first[:3])


@pytest.mark.parametrize("known, logistic", [(5, False), (5, True), (1, True)])
def test_an_answer_holds_for_its_sample(known, logistic):
    stream = run_stream(method=Closed(logistic), known=known)
    new, old = SAMPLES[LABELS.argmax()], SAMPLES[LABELS.argmin()]
    stream.label(new, "class 7")
    stream.method.finish()
    names = np.array([event.name for event in stream.predict(SAMPLES)])
    assert (stream.method.probe is not None) == logistic
    assert set(names[LABELS == 7]) == {"class 7"} and set(names[LABELS == 0]) == {"class 0"}
    stream.label(old, "class 7")
    assert stream.predict([old])[0].name == "class 7"


def test_whitening_suppresses_a_direction_in_which_every_class_varies():
    noisy = ARRAYS["train_features"].copy()
    noisy[:, 0] += 5 * np.random.default_rng(0).standard_normal(len(noisy))
    whitener = run_stream(features=noisy).method._whitener
    assert np.linalg.norm(whitener[0]) < 0.4 * np.linalg.norm(whitener[1:], axis=1).mean()
