"""Coverage of the accuracy's intervals on real streams, under a classifier that learns from the checks.

The intervals must hold for any classifier. A nearest-neighbour rule is fast, and memorises each check, which is the
hardest case for a held-out estimate. `pytest -s` prints the coverage of each stream.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from ittd.project.accuracy import LabelState, SpotCheck, estimate_accuracy
from ittd.vectors import normalize

pytestmark = pytest.mark.real_data
EMBEDDING_PATHS = sorted(Path(os.environ.get("ITTD_REAL_DATA", "missing"), "embeddings").glob("*.npz"))
MAX_STREAM_LENGTH, DRAW_COUNT = 1500, 100
STAGES = ("20 checks", "20 questions", "a new day", "40 more checks")


class ReviewSimulation:
    """A table that gives each image the label of its nearest labelled image, or `unmatched` if that is far."""

    def __init__(self, similarities, truth, known_similarities, known_codes, class_count):
        self.similarities, self.truth = similarities, truth
        self.known_similarities, self.known_codes = known_similarities, known_codes
        self.names = [*(f"class {code}" for code in range(class_count)), "unmatched"]
        self.threshold = np.quantile(np.sort(similarities, axis=1)[:, -2], 0.02)
        self.label_answers, self.checks, self.end = np.zeros(len(truth), int), [], 2 * len(truth) // 3

    def predict(self, ids, held_out=()):
        labelled = np.setdiff1d(np.flatnonzero(self.label_answers), held_out)
        similarities = np.column_stack([self.known_similarities[ids], self.similarities[np.ix_(ids, labelled)]])
        nearest, best = similarities.argmax(1), similarities.max(1)
        codes = np.where(nearest == 0, self.known_codes[ids], np.append(0, self.truth[labelled])[nearest])
        return np.where(best < self.threshold, len(self.names) - 1, codes), best

    def label_image(self, image):
        self.label_answers[image] = self.label_answers.max() + 1

    def answer_questions(self, count):
        for _ in range(count):
            self.label_image(self.predict(np.arange(self.end))[1].argmin())

    def check_images(self, rng, count):
        for image in rng.choice(np.flatnonzero(self.label_answers[: self.end] == 0), count, replace=False).tolist():
            self.label_image(image)
            self.checks.append(SpotCheck(image, self.label_answers[image], self.end, False))

    def measure_coverage(self):
        """Return whether the accuracy is covered, the share of class counts that are, and the interval's width."""
        ids, truth = np.arange(self.end), self.truth[: self.end]
        rows = LabelState(ids, self.predict(ids)[0], self.names, self.label_answers[ids])
        accuracy = estimate_accuracy(
            rows, self.checks, lambda held: [self.names[c] for c in self.predict(held, held)[0]]
        )
        _, lows, highs = np.array(list(accuracy.class_counts.values())).T
        counts = np.bincount(truth, minlength=len(lows))
        is_covered = accuracy.low <= np.mean(rows.codes == truth) <= accuracy.high
        return is_covered, np.mean((lows - 1e-6 <= counts) & (counts <= highs + 1e-6)), accuracy.high - accuracy.low


def load_stream(path):
    """Return the arguments of `ReviewSimulation`. A file without training rows is a cold start."""
    arrays = np.load(path)
    step = -(-len(arrays["test_labels"]) // MAX_STREAM_LENGTH)
    features, truth = normalize(arrays["test_features"][::step].astype(np.float32)), arrays["test_labels"][::step]
    known_similarities, known_codes = np.full(len(truth), -1.0), np.zeros(len(truth), int)
    if "train_features" in arrays:
        similarities = features @ normalize(arrays["train_features"].astype(np.float32)).T
        known_similarities, known_codes = similarities.max(1), arrays["train_labels"][similarities.argmax(1)]
    return features @ features.T, truth, known_similarities, known_codes, len(arrays["class_names"])


@pytest.mark.parametrize("path", EMBEDDING_PATHS, ids=lambda path: path.stem)
def test_the_intervals_cover_the_truth_after_further_answers_and_days(path):
    simulation, results = ReviewSimulation(*load_stream(path)), []
    for seed in range(DRAW_COUNT):
        rng, length = np.random.default_rng(seed), len(simulation.truth)
        simulation.label_answers, simulation.checks, simulation.end = np.zeros(length, int), [], 2 * length // 3
        simulation.check_images(rng, 20)
        results.append(stages := [simulation.measure_coverage()])
        simulation.answer_questions(20)
        stages.append(simulation.measure_coverage())
        simulation.end = length
        stages.append(simulation.measure_coverage())
        simulation.check_images(rng, 40)
        stages.append(simulation.measure_coverage())
    means = np.mean(results, axis=0)
    print(path.stem, dict(zip(STAGES, means.round(2).tolist(), strict=True)))
    assert means[:, :2].min() >= 0.92
