"""The evidence query on synthetic clusters."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from ittd.core.types import Array, Context, InputError, KnownClasses, Observation, Prediction
from ittd.engine.oracle import Budget
from ittd.engine.stream import Event, Stream
from ittd.methods.base import Method
from ittd.methods.zero_shot import ZeroShot
from ittd.queries.evidence import EvidenceQuery, compute_recency_evidence
from ittd.queries.vocabulary import Vocabulary, load_general_nouns
from ittd.vectors import normalize, stack_features

DIM, NUM_KNOWN, NUM_CLASSES = 48, 8, 11
CENTRES = normalize(np.random.default_rng(0).normal(size=(NUM_CLASSES, DIM))).astype(np.float32)
TERMS = ["misfit", "density", "burst", "crowding", "discovery"]


class RandomTextEncoder:
    """Nouns point in random directions, except for one at each class's centre."""

    def embed(self, prompts: Sequence[str]) -> Array:
        rows = normalize(np.random.default_rng(1).normal(size=(len(prompts), DIM)))
        rows[:NUM_CLASSES] = CENTRES
        return rows


@dataclass
class NearestCentre(Method):
    """Needs no text. It opens a class on an outlier and keeps at most one that has no name."""

    name = "nearest_centre"
    discovers: bool = False

    def start(self, context: Context) -> None:
        super().start(context)
        self.centres: Array = CENTRES[:NUM_KNOWN]

    def step(self, x: Observation) -> Prediction:
        if self.discovers and self.logits([x]).max() < 4:
            for class_id in set(self.class_ids[NUM_KNOWN:].tolist()) - self.protected:
                self.remove_class(class_id)
            self.add_class(x, None)
        return self.decide(self.logits([x])[0])

    def remove_class(self, class_id: int) -> None:
        self.centres = np.delete(self.centres, self.row_of(class_id), axis=0)
        self.retire_id(class_id)

    def logits(self, batch: Sequence[Observation]) -> Array:
        return 10 * normalize(stack_features(batch)) @ self.centres.T

    def add_class(self, x: Observation, text: Array | None) -> int:
        self.centres = np.vstack([self.centres, normalize(x.features)])
        return self.issue_id()


def make_labels(length: int, arrivals: Sequence[int] = ()) -> Array:
    """Known classes, with a new class making up 5% of the samples from each arrival on."""
    rng = np.random.default_rng(2)
    labels = rng.integers(NUM_KNOWN, size=length)
    for label, arrival in enumerate(arrivals, NUM_KNOWN):
        labels[(rng.random(length) < 0.05) & (np.arange(length) >= arrival)] = label
    return labels


def draw_observations(labels: Array) -> list[Observation]:
    noise = np.random.default_rng(3).normal(scale=0.08, size=(len(labels), DIM))
    return [Observation(features) for features in (CENTRES[labels] + noise).astype(np.float32)]


def make_stream(mode: str = "names", answers: bool = True, budget: Budget | None = None, **settings: Any) -> Stream:
    """`mode` is "vocabulary", "names", "no text" or "discovery" (also without text)."""
    has_text = mode in ("vocabulary", "names")
    known = KnownClasses([str(label) for label in range(NUM_KNOWN)])
    if has_text:
        known.text = CENTRES[:NUM_KNOWN]
    else:
        known.features, known.labels = CENTRES[:NUM_KNOWN], np.arange(NUM_KNOWN)
    encoder = RandomTextEncoder() if mode == "vocabulary" else None
    return Stream(
        ZeroShot() if has_text else NearestCentre(discovers=mode == "discovery"),
        Context(known, np.random.default_rng(4), text_encoder=encoder),
        EvidenceQuery(**settings),
        str if answers else None,
        budget or Budget(0.01, 300),
        (lambda name: CENTRES[int(name)]) if has_text else None,
    )


def run_labels(stream: Stream, labels: Array, start: int = 0, stop: int | None = None) -> list[Event]:
    samples = list(zip(draw_observations(labels), labels, strict=True))
    return [stream.step(x, label) for x, label in samples[start:stop]]


def get_query_mask(events: list[Event]) -> Array:
    return np.array([event.queried for event in events])


def get_scores(events: list[Event]) -> Array:
    return np.array([event.verdict.score for event in events if event.verdict])


parametrize_modes = pytest.mark.parametrize("mode", ["vocabulary", "names", "no text", "discovery"])


@parametrize_modes
def test_names_each_new_class_within_a_few_samples(mode: str) -> None:
    labels = make_labels(1200, arrivals=[300, 600, 900])
    added = np.flatnonzero([event.added_class for event in run_labels(make_stream(mode), labels)])
    assert sorted(labels[added]) == [8, 9, 10]
    assert all((labels[:position] == labels[position]).sum() <= 5 for position in added)


@parametrize_modes
def test_finds_a_class_that_is_there_from_the_start_of_a_short_stream(mode: str) -> None:
    events = run_labels(make_stream(mode, budget=Budget()), make_labels(300, arrivals=[0]))
    assert any(event.added_class for event in events)


@parametrize_modes
def test_a_restored_stream_continues_identically(mode: str) -> None:
    labels = make_labels(900, arrivals=[100, 400, 700])
    settings: dict[str, Any] = {"memory": 600, "window": 250}
    uninterrupted, expected, states = make_stream(mode, **settings), [], {}
    for start, stop in [(0, 7), (7, 555), (555, 900)]:
        states[start] = copy.deepcopy(uninterrupted.state_dict())
        expected += run_labels(uninterrupted, labels, start, stop)
    for start, state in states.items():
        restored = make_stream(mode, **settings)
        restored.load_state_dict(state)
        assert run_labels(restored, labels, start) == expected[start:]


@pytest.mark.parametrize("term", ["misfit", "burst", "discovery"])
def test_single_term_detects_an_arriving_class(term: str) -> None:
    weights: dict[str, Any] = {f"{other}_weight": float(other == term) for other in TERMS}
    labels = make_labels(900, arrivals=[700])
    values = get_scores(run_labels(make_stream("discovery", budget=Budget(0), **weights), labels))
    assert values[labels == NUM_KNOWN].mean() > values[labels < NUM_KNOWN].mean() + 0.9


def test_unanswered_queries_move_on_to_other_classes() -> None:
    labels = make_labels(1500, arrivals=[0])

    def measure_new_class_fraction(**settings: Any) -> float:
        events = run_labels(make_stream(answers=False, **settings), labels)
        return float((labels[get_query_mask(events)] == NUM_KNOWN).mean())

    assert measure_new_class_fraction() < 0.5
    assert measure_new_class_fraction(repeat_weight=0) > 0.8


def test_unqueried_label_lowers_the_score_of_similar_samples() -> None:
    labels = make_labels(200)
    unlabelled, labelled = make_stream(budget=Budget(0)), make_stream(budget=Budget(0))
    labelled.label(Observation(CENTRES[0]), "0")  # before any sample
    drop = (get_scores(run_labels(unlabelled, labels)) - get_scores(run_labels(labelled, labels)))[100:]
    assert drop[labels[100:] == 0].min() > 1
    assert drop[labels[100:] != 0].max() < 0.5


def test_tolerates_a_named_class_that_the_method_removes() -> None:
    stream = make_stream("no text")
    stream.label(Observation(CENTRES[8]), "8")
    stream.dismiss_class(NUM_KNOWN)
    stream.method.protected.clear()
    assert isinstance(stream.method, NearestCentre)
    stream.method.remove_class(NUM_KNOWN)
    assert np.isfinite(get_scores(run_labels(stream, make_labels(50)))).all()


def test_renaming_a_class_replaces_its_text() -> None:
    stream = make_stream()
    stream.label(Observation(CENTRES[8]), "8")
    stream.name_class(NUM_KNOWN, "9")
    assert isinstance(stream.query, EvidenceQuery)
    np.testing.assert_array_equal(stream.query.text, CENTRES[[*range(NUM_KNOWN), 9]])


@pytest.mark.parametrize(("rate", "period"), [(0, 100), (0.01, 100), (0.3, 10), (0.005, 400), (1, 1)])
def test_spends_any_budget(rate: float, period: int) -> None:
    events = run_labels(make_stream(budget=Budget(rate, period)), make_labels(400, arrivals=[100]))
    assert get_query_mask(events).sum() == round(rate * 400)


def test_state_stops_growing() -> None:
    def count_elements(state: Any) -> int:
        return sum(map(count_elements, state.values())) if isinstance(state, dict) else np.size(state)

    stream = make_stream(budget=Budget(1, 1), memory=100, window=50)
    assert stream.query is not None
    sizes = []
    for _ in range(2):
        run_labels(stream, make_labels(300))
        sizes.append(count_elements(stream.query.state_dict()))
    assert sizes[0] == sizes[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_samples_give_finite_scores(value: float) -> None:
    stream = make_stream()
    events = [stream.step(Observation(np.full(DIM, value, np.float32)), 0) for _ in range(600)]
    assert np.isfinite(get_scores(events)).all()


@pytest.mark.parametrize(
    ("mode", "vocabulary", "is_used"),
    [("vocabulary", True, True), ("vocabulary", False, False), ("names", True, False)],
)
def test_notes_name_the_vocabulary_only_when_it_is_used(mode: str, vocabulary: bool, is_used: bool) -> None:
    query = make_stream(mode, vocabulary=vocabulary).query
    assert query is not None
    assert any("WordNet" in note for note in query.notes()) == is_used


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("burst_weight", -1),
        ("repeat_weight", float("nan")),
        ("smoothing", 1.5),
        ("eagerness", 0),
        ("window", 1),
        ("memory", 500),
    ],
)
def test_rejects_invalid_settings(setting: str, value: Any) -> None:
    with pytest.raises(InputError, match=setting):
        EvidenceQuery(**{setting: value})


def test_recency_evidence_favours_recent_neighbours() -> None:
    assert compute_recency_evidence(np.full(8, 0.03)) > 5
    assert compute_recency_evidence(np.random.default_rng(0).permutation(np.linspace(0.1, 1, 8))) < 0
    assert compute_recency_evidence(np.empty(0)) == 0


def test_vocabulary_holds_some_thousands_of_distinct_words() -> None:
    nouns = load_general_nouns()
    assert 3000 < len(set(nouns)) == len(nouns) < 8000
    assert {"dog", "chair"} <= set(nouns)


def test_vocabulary_finds_the_best_noun() -> None:
    vocabulary = Vocabulary(RandomTextEncoder())
    for x in draw_observations(np.arange(NUM_CLASSES)):
        assert vocabulary.compute_best_similarity(x.features) == pytest.approx((vocabulary.text @ x.features).max())
