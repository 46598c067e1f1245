"""The evidence method's questions, and its updates from labels."""

import copy

import numpy as np
import pytest
from gaussians import (
    CENTRES,
    KNOWN_IDS,
    NUM_KNOWN,
    draw_samples,
    make_stream,
    parametrize_inputs,
    predict_majority_id,
    predict_majority_name,
    run_samples,
    run_stream_with_classes,
    shuffle_labels,
    sort_by_centrality,
)
from helpers import assert_same
from hypothesis import Phase, given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize("at_once", [False, True])
def test_questions_cover_large_small_and_singleton_classes(at_once):
    stream, labels = make_stream(), shuffle_labels([*KNOWN_IDS, 8, 9, 10, 11], [30] * NUM_KNOWN + [40, 12, 3, 1])
    samples = draw_samples(labels)
    run_samples(stream, samples)
    for _ in range(1 if at_once else 5):
        for question in stream.questions(5 if at_once else 1):
            assert question.reason.endswith(".") and question.gain > 0
            stream.label(samples[question.position], f"class {labels[question.position]}")
    assert {f"class {label}" for label in (8, 9, 10, 11)} <= set(stream.names.by_id.values())
    assert [predict_majority_name(stream, label) for label in (0, 8, 9)] == ["class 0", "class 8", "class 9"]


def test_questions_include_all_but_labelled_and_skipped_samples():
    stream, samples = make_stream(), draw_samples(shuffle_labels([0, 1, 8], 10))
    assert stream.questions(3) == []
    run_samples(stream, samples)
    stream.label(samples[4], "class 0")
    assert sorted(q.position for q in stream.questions(100, skipped={7})) == sorted(set(range(30)) - {4, 7})


def test_new_name_labels_a_cluster_or_replaces_one_at_the_cap():
    stream, samples = run_stream_with_classes(8, 9, cap=2)
    adopted, replaced = predict_majority_id(stream, 8), predict_majority_id(stream, 9)
    assert stream.label(sort_by_centrality(samples[8])[0], "eight")
    assert stream.names.get_class_id("eight") == adopted
    assert stream.label(draw_samples([0])[0], "like a known class")
    assert replaced not in stream.method.class_ids
    assert not stream.label(draw_samples([1])[0], "one too many")


def test_one_labelled_sample_initializes_its_class():
    stream = make_stream()
    stream.label(draw_samples([8], seed=108)[0], "eight")
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 8], 30)))
    assert (stream.method.num_discovered, predict_majority_name(stream, 8)) == (1, "eight")


@pytest.mark.parametrize("wrong", ["class 3", "label error"])
@pytest.mark.parametrize("label", [0, 8])
def test_single_label_error_affects_only_its_sample(label, wrong):
    stream, samples = run_stream_with_classes(8)
    first, mislabelled, *_ = sort_by_centrality(samples[label])
    stream.label(first, f"class {label}")
    stream.label(mislabelled, wrong)
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 8], 30), seed=108))
    assert stream.method.class_ids[stream.method.logits([mislabelled]).argmax()] == stream.names.get_class_id(wrong)
    assert predict_majority_name(stream, label) == f"class {label}"


@pytest.mark.parametrize("wrong", ["label error", "class 3", "ignore"])
def test_further_questions_correct_a_mislabelled_cluster(wrong):
    stream, labels = make_stream(), shuffle_labels([*KNOWN_IDS, 8], [30] * NUM_KNOWN + [90])
    samples = draw_samples(labels)
    run_samples(stream, samples)
    mislabelled = samples[stream.questions(1)[0].position]
    stream.label(mislabelled, wrong)
    for _ in range(4):
        position = stream.questions(1)[0].position
        stream.label(samples[position], f"class {labels[position]}")
    assert predict_majority_name(stream, 8) == "class 8"
    assert stream.predict([mislabelled])[0].name == wrong


def test_two_consistent_labels_end_the_confirmation_questions():
    stream, samples = run_stream_with_classes(8)
    for x, is_asked in zip(sort_by_centrality(samples[8]), (True, False), strict=False):
        stream.label(x, "class 8")
        assert any("one answer" in question.reason for question in stream.questions(20)) == is_asked


def test_implausible_label_needs_a_second_label():
    stream, samples = run_stream_with_classes(8)
    centres = stream.method.components.centers
    far = f"class {(centres[:NUM_KNOWN] @ centres[NUM_KNOWN]).argmin()}"
    for x, expected in zip(sort_by_centrality(samples[8]), (None, far), strict=False):
        stream.label(x, far)
        assert predict_majority_name(stream, 8) == expected


def test_two_different_labels_split_a_cluster():
    centres = CENTRES.copy()
    centres[9] = 0.55 * centres[8] + 0.85 * centres[9]
    stream, labels = make_stream(cap=1), shuffle_labels([*KNOWN_IDS, 8, 9], 30)
    run_samples(stream, draw_samples(labels, centres=centres))
    assert (
        predict_majority_id(stream, 8, centres=centres) == predict_majority_id(stream, 9, centres=centres) >= NUM_KNOWN
    )
    stream._context.max_new_classes = stream.method._max_new_classes = None
    for label in (8, 9):
        stream.label(sort_by_centrality(draw_samples([label] * 3, 110, centres=centres))[0], f"class {label}")
    assert [predict_majority_name(stream, label, centres=centres) for label in (8, 9)] == ["class 8", "class 9"]


def test_labels_add_a_component_to_a_known_class():
    stream, samples = run_stream_with_classes(8)
    for x in sort_by_centrality(samples[8])[:2]:
        stream.label(x, "class 2")
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 8], 20), seed=108))
    assert (predict_majority_id(stream, 8), predict_majority_id(stream, 2), stream.method.num_discovered) == (2, 2, 0)


def test_ignored_class_accepts_dissimilar_clusters():
    stream, samples = run_stream_with_classes(8, 9, 10, 11)
    for label in (8, 9, 10):
        stream.label(sort_by_centrality(samples[label])[0], "Ignore")
    assert [predict_majority_name(stream, label) for label in (0, 8, 9, 10, 11)] == ["class 0", *["Ignore"] * 3, None]


def test_a_later_label_replaces_the_earlier_one():
    stream, samples = make_stream(memory_size=100), draw_samples([8])
    stream.label(samples[0], "mistake")
    stream.label(samples[0], "eight")
    run_samples(stream, draw_samples(shuffle_labels(KNOWN_IDS, 30)))
    assert [event.name for event in stream.predict(samples + draw_samples([8] * 5, 108))].count("eight") >= 4


def test_delayed_label_does_not_enable_the_unnamed_penalty():
    stream, _ = run_stream_with_classes(8, trained=False, text=True)
    stream.label(draw_samples([0], 108)[0], "class 0")
    assert not stream.method.has_oracle
    stream.step(x := draw_samples([0], 109)[0])
    stream.label(x, "class 0")
    assert stream.method.has_oracle


@parametrize_inputs
@settings(max_examples=12, phases=[Phase.generate])
@given(
    st.sampled_from([None, 2]),
    st.lists(st.tuples(st.sampled_from("ddllllnq"), st.integers(0, 10**6), st.integers(5, 11)), max_size=25),
)
def test_labels_persist_and_state_resumes_after_any_action_sequence(trained, text, cap, actions):
    stream, resumed = (make_stream(cap, trained, text, memory_size=100) for _ in range(2))
    method, seen, expected_names = stream.method, draw_samples(shuffle_labels(list(range(11)), 3)), {}
    run_samples(stream, seen)
    for action, number, label in actions:
        row, discovered = number % len(seen), method.class_ids[NUM_KNOWN:].tolist()
        if action == "d":
            seen += draw_samples(shuffle_labels([0, 1, 8, 9, label], 8), seed=len(seen))
            run_samples(stream, seen[-40:])
        elif action == "l":
            stream.label(seen[row], f"class {label}")
            if stream.names.get_class_id(f"class {label}") is not None:
                expected_names[row] = f"class {label}"
        elif action == "n" and (unnamed := list(filter(method.is_unnamed, discovered))):
            stream.name_class(unnamed[number % len(unnamed)], f"class {label}")
        elif action == "q":
            before = copy.deepcopy(stream.state_dict())
            assert not {question.position for question in stream.questions(label)} & expected_names.keys()
            assert_same(stream.state_dict(), before)
        assert method.protected <= set(method.class_ids.tolist()) >= set(method.components.class_ids.tolist())
        assert method.num_discovered <= (cap or np.inf)
        ids = method.class_ids[method.logits(seen).argmax(1)]
        assert {row: stream.names.resolve_class_id(int(ids[row]))[1] for row in expected_names} == expected_names
    resumed.load_state_dict(copy.deepcopy(stream.state_dict()))
    more = list(enumerate(draw_samples(shuffle_labels([0, 8, 9], 15), seed=7)))
    assert resumed.step_many(more) == stream.step_many(more)
    assert method.logits(seen).dtype == np.float32
