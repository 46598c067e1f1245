"""How the evidence method discovers classes."""

import numpy as np
import pytest
from gaussians import (
    CENTRES,
    DIM,
    KNOWN_IDS,
    NUM_KNOWN,
    draw_samples,
    make_stream,
    move_centre,
    parametrize_inputs,
    predict_majority_id,
    run_samples,
    run_stream_with_classes,
    shuffle_labels,
)

from ittd.core.types import Context, InputError, KnownClasses, Observation
from ittd.engine.stream import Stream
from ittd.methods.evidence import Evidence
from ittd.methods.evidence.calibration import Calibration, fit_calibration
from ittd.methods.evidence.feature_transform import estimate_shared_offset
from ittd.vectors import normalize, stack_features


@parametrize_inputs
def test_finds_each_new_class_once(trained, text):
    stream, _ = run_stream_with_classes(8, 9, 10, trained=trained, text=text)
    assert stream.method.num_discovered == 3
    assert {predict_majority_id(stream, label) for label in (8, 9, 10)} == set(stream.method.class_ids[NUM_KNOWN:])
    assert [predict_majority_id(stream, label) for label in KNOWN_IDS] == KNOWN_IDS


@pytest.mark.parametrize("switch", ["whiten", "adapt", "use_training", "use_counts", "revise"])
def test_each_component_can_be_disabled(switch):
    assert predict_majority_id(run_stream_with_classes(8, **{switch: False})[0], 8) >= NUM_KNOWN


def test_finds_a_rare_class_in_an_imbalanced_stream():
    stream = make_stream()
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 8, 9], [300, 150, 80, 40, 20, 10, 5, 0, 10, 200])))
    assert stream.method.num_discovered == 2
    assert NUM_KNOWN <= predict_majority_id(stream, 8) != predict_majority_id(stream, 9) >= NUM_KNOWN


@pytest.mark.parametrize("num_known", [1, 2, NUM_KNOWN])
def test_single_class_stream_is_novel_only_for_a_new_class(num_known):
    for label in (0, 9):
        stream = make_stream(num_known=num_known)
        run_samples(stream, draw_samples([label] * 100))
        assert (predict_majority_id(stream, label) >= num_known) == (label == 9)
        assert predict_majority_id(stream, 0) == 0


def test_known_classes_and_duplicated_outliers_open_no_class():
    stream = make_stream()
    run_samples(stream, (draw_samples(shuffle_labels(KNOWN_IDS, 30)) + draw_samples([8, 9, 10])) * 8)
    assert stream.method.next_id == NUM_KNOWN


@pytest.mark.parametrize(("burst", "opened"), [(7, 0), (None, 1)])
def test_burst_counts_as_one_sample_and_one_question(burst, opened):
    stream, subject = make_stream(), draw_samples([8])[0].features
    jitter = 0.55 * np.random.default_rng(0).standard_normal((12, DIM), np.float32)
    frames = [Observation(row, burst=burst) for row in subject + jitter]
    run_samples(
        stream,
        draw_samples(shuffle_labels(KNOWN_IDS, 10)) + frames + draw_samples(shuffle_labels(KNOWN_IDS, 4), seed=108),
    )
    assert stream.method.num_discovered == opened
    if burst:
        assert [80 <= question.position < 92 for question in stream.questions(5)] == [True, *[False] * 4]
        stream.label(frames[0], "eight")
        others = stream.predict([*frames, Observation(draw_samples([2], 109)[0].features, burst=burst)])
        assert [event.name for event in others] == ["eight"] * 12 + ["class 2"]


def test_run_of_a_new_class_triggers_an_early_update():
    stream = make_stream()
    run_samples(stream, draw_samples(shuffle_labels(KNOWN_IDS, 600)))
    run_samples(
        stream, draw_samples(np.resize(KNOWN_IDS, stream.method.next_update - stream.method.position), seed=108)
    )
    assert stream.method.next_update > stream.method.position + 200
    assert min(run_samples(stream, draw_samples([8] * 150, seed=109))[48:]) >= NUM_KNOWN


def test_runs_of_known_classes_trigger_no_early_update():
    stream = make_stream()
    for x in draw_samples(np.repeat(KNOWN_IDS, 100)):
        stream.step(x)
        assert not stream.method.novel_run_count


def test_caution_delays_discovery():
    samples = draw_samples(shuffle_labels([*KNOWN_IDS, 8, 9], 30))
    low_caution_count, high_caution_count = (
        np.sum(np.array(run_samples(make_stream(caution=c), samples)) >= NUM_KNOWN) for c in (-1.0, 4.0)
    )
    assert low_caution_count > high_caution_count


@pytest.mark.parametrize("start", [0, 300])
def test_removes_an_offset_that_all_classes_share(start):
    offset = np.random.default_rng(107).standard_normal(DIM) * 1.5
    stream, labels = make_stream(), shuffle_labels([*KNOWN_IDS, 8], 80)
    run_samples(stream, draw_samples(labels[:start]) + draw_samples(labels[start:], offset=offset))
    assert stream.method.num_discovered == 1
    assert [predict_majority_id(stream, label, offset=offset) for label in range(9)] == stream.method.class_ids.tolist()


def test_large_initial_shift_does_not_collapse_into_one_cluster():
    rng, labels = np.random.default_rng(0), shuffle_labels(range(4), 40)
    centres, noise = rng.standard_normal((5, 768), np.float32), rng.standard_normal((2, len(labels), 768), np.float32)
    known = KnownClasses(list("abcd"), centres[labels] + noise[0], labels)
    stream = Stream(Evidence(), Context(known, rng, {}, None))
    samples = [Observation(row) for row in 0.25 * centres[labels] + centres[4] + noise[1]]
    run_samples(stream, samples)
    assert np.mean([event.class_id for event in stream.predict(samples)] == labels) > 0.4


def test_run_of_a_class_near_several_others_is_not_drift():
    rng = np.random.default_rng(0)
    centres, new, noise = (normalize(rng.standard_normal((count, DIM), np.float32)) for count in (70, 1, 128))
    run = normalize(normalize(new + centres[:4].sum(0) / 2) / 2 + noise)
    drifted = normalize(centres[rng.integers(70, size=128)] / 2 + new / 2 + noise)
    assert estimate_shared_offset(run, centres, 0.2) is None
    assert normalize(estimate_shared_offset(drifted, centres, 0.2)) @ new[0] > 0.9


def test_large_class_keeps_its_id_during_eviction():
    centres, stream = move_centre(8, 0, 0.8), make_stream(memory_size=2000)
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 8, 9, 10], 180), centres=centres))
    before = predict_majority_id(stream, 8, centres=centres)
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 9, 10], 300), seed=108))
    assert predict_majority_id(stream, 8, centres=centres) == before >= NUM_KNOWN


def test_large_new_classes_are_not_split():
    rng, new = np.random.default_rng(0), np.arange(30, 44)
    modes = rng.standard_normal((44, 1, DIM)) * 0.8 + rng.standard_normal((44, 2, DIM)) * 0.4
    known = KnownClasses([f"class {i}" for i in range(30)], labels=np.arange(30).repeat(30))
    known.features = stack_features(draw_samples(np.arange(60).repeat(15), 103, centres=modes.reshape(-1, DIM)))
    stream = Stream(Evidence(), Context(known, rng, {}, None))
    run_samples(
        stream, draw_samples(shuffle_labels(np.arange(88), [25] * 60 + [50] * 28), centres=modes.reshape(-1, DIM))
    )
    assert stream.method.num_discovered == len(new)


def test_inactive_class_keeps_its_id_in_bounded_memory():
    stream, _ = run_stream_with_classes(8, memory_size=200)
    class_id = predict_majority_id(stream, 8)
    run_samples(stream, draw_samples(shuffle_labels(KNOWN_IDS, 150), seed=108))
    assert predict_majority_id(stream, 8) == class_id >= NUM_KNOWN
    assert len(stream.method.memory) <= 225


@pytest.mark.parametrize("cap", [0, 2])
def test_respects_the_cap(cap):
    stream = make_stream(cap)
    for x in draw_samples(shuffle_labels([*KNOWN_IDS, 8, 9, 10, 11], 30)):
        stream.step(x)
        assert stream.method.num_discovered <= cap
    assert stream.method.num_discovered == cap


@pytest.mark.parametrize("label", [0, 8])
@pytest.mark.parametrize("protect", [False, True])
def test_false_class_is_merged_unless_protected(label, protect):
    stream, _ = run_stream_with_classes(8)
    method, original, false_id = stream.method, predict_majority_id(stream, label), stream.method.issue_id()
    members = np.flatnonzero(method.components.class_ids[method.memory.assignments] == original)[:10]
    method.memory.assignments[members], method.memory.weights[members] = (
        method.components.add_component(false_id, false_id, 10),
        1,
    )
    method._rebuild_classifier()
    if protect:
        stream.name_class(false_id, "kept")
    run_samples(stream, draw_samples(shuffle_labels([*KNOWN_IDS, 8], 20), seed=108))
    if protect:
        assert false_id in method.class_ids
    else:
        assert (
            stream.resolve_class_id(false_id) == stream.resolve_class_id(original) == predict_majority_id(stream, label)
        )


def test_new_class_does_not_capture_a_class_with_one_training_sample():
    rng, centres = np.random.default_rng(107), CENTRES[:6].copy()
    centres[5] = 0.6 * centres[4] + 0.8 * centres[5]  # the new class resembles the absent one

    def draw_compact_samples(labels):
        return (centres[labels] + 0.15 * rng.standard_normal((len(labels), DIM))).astype(np.float32)

    labels = np.repeat(range(5), [20, 20, 20, 20, 1])
    stream = Stream(Evidence(), Context(KnownClasses(list("abcde"), draw_compact_samples(labels), labels), rng))
    run_samples(stream, [Observation(row) for row in draw_compact_samples(shuffle_labels([0, 1, 2, 3, 5], 50))])
    assert [event.is_new for event in stream.predict(list(map(Observation, draw_compact_samples([4, 5]))))] == [
        False,
        True,
    ]


@pytest.mark.parametrize("num_known", [1, 4])
def test_finds_classes_under_a_large_common_offset(num_known):
    """As on an inspection line, the classes differ in few directions, by far less than their common offset."""
    rng = np.random.default_rng(107)
    axes, centres = rng.standard_normal((5, DIM)), 10 * np.eye(6, 5, -1)

    def draw_part_features(labels):
        varied = (centres[labels] + rng.standard_normal((len(labels), 5))) @ axes
        return (300 * CENTRES[0] + varied + 0.05 * rng.standard_normal(varied.shape)).astype(np.float32)

    trained, labels = np.arange(num_known).repeat(20), shuffle_labels(list(range(num_known + 2)), 60)
    stream = Stream(
        Evidence(), Context(KnownClasses(list("abcd")[:num_known], draw_part_features(trained), trained), rng)
    )
    run_samples(stream, samples := list(map(Observation, draw_part_features(labels))))
    predicted = np.array([event.class_id for event in stream.predict(samples)])
    majority_ids = [np.bincount(predicted[labels == label]).argmax() for label in range(num_known + 2)]
    assert majority_ids[:num_known] == list(range(num_known)) and len(set(majority_ids)) == num_known + 2
    assert np.mean(predicted == np.array(majority_ids)[labels]) > 0.85


# Scores


@pytest.mark.parametrize("num_known", [1, NUM_KNOWN])
def test_outlier_has_a_low_score(num_known):
    stream = make_stream(num_known=num_known)
    known, outliers = ([e.score for e in stream.predict(draw_samples(labels))] for labels in ([0] * 20, range(8, 16)))
    assert np.median(known) > 0.9
    assert np.median(outliers) < 0.1 and max(outliers) < 0.7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[0], [0, 1], [0, 0, 0, 1], [0, 0, 2, 2]])
def test_runs_on_degenerate_data(labels):
    known = KnownClasses(
        [str(i) for i in range(max(labels) + 1)], stack_features(draw_samples(labels)), np.array(labels)
    )
    stream = Stream(Evidence(), Context(known, np.random.default_rng(100)))
    samples = [Observation(np.zeros(DIM, np.float32))] * 40 + draw_samples(shuffle_labels([0, 1, 8], 40))
    run_samples(stream, samples)
    stream.label(samples[0], "blank")
    assert len(stream.questions(3)) == 3
    assert np.isfinite(stream.method.logits(samples)).all()


def test_calibrated_similarity_matches_unseen_samples():
    labels = np.repeat(KNOWN_IDS, 12)
    training, unseen = (stack_features(draw_samples(labels, seed)) for seed in (103, 104))
    fitted = fit_calibration(KnownClasses(list("abcdefgh"), training, labels), True, np.random.default_rng(0))
    calibration = Calibration.from_state(fitted)
    points = normalize(normalize(unseen) @ calibration.whitening_matrix - calibration.origin)
    expected = np.vecdot(points, calibration.sums[labels]).mean() / 12
    assert calibration.intra_class_similarity == pytest.approx(expected, rel=0.1)


def test_calibration_reports_label_errors_and_held_out_accuracy():
    labels = np.repeat(KNOWN_IDS, 30)
    features, held_out = stack_features(draw_samples(labels)), np.arange(len(labels)) % 10 == 1
    features[[5, 100]] = 0.9 * CENTRES[[7, 2]] + 0.1 * features[[5, 100]]
    known = KnownClasses(list("abcdefgh"), features, labels, held_out)
    fitted = fit_calibration(known, True, np.random.default_rng(0))
    assert sorted(fitted["misfiled"]) == [(5, 7), (100, 2)]
    assert "24 of 24 held-out" in fitted["notes"][0]


def test_rejects_invalid_input():
    with pytest.raises(InputError, match="training samples"):
        make_stream(trained=False)
    with pytest.raises(InputError, match="caution"):
        Evidence(caution=float("nan"))
    with pytest.raises(InputError, match="memory_size"):
        Evidence(memory_size=10)
