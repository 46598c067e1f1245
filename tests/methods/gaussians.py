"""Gaussian classes, and evidence streams over them."""

import numpy as np
import pytest

from ittd.core.types import Context, KnownClasses, Observation
from ittd.engine.stream import Stream
from ittd.methods.evidence import Evidence
from ittd.vectors import normalize, stack_features

DIM, NUM_KNOWN = 96, 8
CENTRES = np.random.default_rng(100).standard_normal((NUM_KNOWN + 8, DIM)) * 0.8
KNOWN_IDS = list(range(NUM_KNOWN))
parametrize_inputs = pytest.mark.parametrize(("trained", "text"), [(True, False), (False, True), (True, True)])


def draw_samples(labels, seed=101, offset=0.0, centres=CENTRES):
    noise = np.random.default_rng(seed).standard_normal((len(labels), DIM))
    return [Observation(row) for row in (centres[labels] + noise + offset).astype(np.float32)]


def move_centre(label, other, cosine):
    """Return the centres, with that of `label` moved to about this `cosine` with that of `other`."""
    centres = CENTRES.copy()
    centres[label] = cosine * centres[other] + (1 - cosine**2) ** 0.5 * centres[label]
    return centres


def shuffle_labels(classes, count_per_class):
    return np.random.default_rng(102).permutation(np.repeat(classes, count_per_class))


def make_stream(cap=None, trained=True, text=False, num_known=NUM_KNOWN, **settings):
    known, method, fitted = KnownClasses([f"class {i}" for i in range(num_known)]), Evidence(**settings), {}
    if text:
        known.text = normalize(CENTRES[:num_known]).astype(np.float32)
    if trained:
        known.labels = np.arange(num_known).repeat(30)
        known.features = stack_features(draw_samples(known.labels, seed=103))
        fitted = method.calibrate(known, np.random.default_rng(104))
    return Stream(method, Context(known, np.random.default_rng(105), fitted, cap))


def run_samples(stream, samples):
    return [event.class_id for event in stream.step_many(enumerate(samples))]


def predict_majority_id(stream, label, **options):
    """Return the id that at least 35 of 40 new samples of class `label` get."""
    votes = np.bincount([event.class_id for event in stream.predict(draw_samples([label] * 40, 106, **options))])
    assert votes.max() >= 35
    return int(votes.argmax())


def predict_majority_name(stream, label, **options):
    return stream.names.resolve_class_id(predict_majority_id(stream, label, **options))[1]


def run_stream_with_classes(*new, **settings):
    """Return a stream that has processed the known and the `new` classes, and its samples by class."""
    stream, labels = make_stream(**settings), shuffle_labels([*KNOWN_IDS, *new], 30)
    samples = draw_samples(labels)
    run_samples(stream, samples)
    return stream, {label: [x for x, own in zip(samples, labels, strict=True) if own == label] for label in set(labels)}


def sort_by_centrality(samples):
    features = stack_features(samples)
    return [samples[row] for row in np.argsort(-normalize(features) @ features.mean(0))]
