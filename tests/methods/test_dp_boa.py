"""DP-BOA against the textbook formulas, and the protocol of on-the-fly category discovery."""

import numpy as np
import pytest
from helpers import (
    create_embedding_arrays,
    fit_checkpoint,
    read_column,
    read_metrics,
    run_command,
    run_failing_command,
    write_embeddings,
)
from scipy.stats import multivariate_t

from ittd.core import storage
from ittd.core.types import Context, KnownClasses, Observation
from ittd.methods.dp_boa import DPBOA


@pytest.mark.parametrize("dim", [4, 12])  # both have more than twice as many samples in a class, in the end
def test_every_decision_is_that_of_the_normal_inverse_wishart_model(dim):
    arrays = create_embedding_arrays(per_class=15, dim=dim, noise=0.3)
    features, labels = (arrays[f"train_{name}"][:150:3] for name in ("features", "labels"))
    known, method = KnownClasses(list("abcde"), features, labels), DPBOA(alpha=50)
    method.start(Context(known, np.random.default_rng(0), method.calibrate(known, None)))

    classes = [features[labels == label].astype(float) for label in range(5)]
    origin, within = features.mean(0), np.mean([np.cov(members.T) for members in classes], 0)
    between = 10 * np.cov([members.mean(0) for members in classes], rowvar=False).trace()
    kappa = within.trace() / (between - within.trace() / 10)

    def compute_log_density(members, point):
        count, mean = len(members), members.sum(0) / max(len(members), 1)
        shift = kappa * count / (kappa + count) * np.outer(mean - origin, mean - origin)
        scale, freedom = 5 * within + (members - mean).T @ (members - mean) + shift, 5 + 2 + count
        centre = (kappa * origin + count * mean) / (kappa + count)
        return multivariate_t(centre, scale * (kappa + count + 1) / (kappa + count) / freedom, freedom).logpdf(point)

    for point in arrays["test_features"]:
        scores = np.array([np.log(len(members)) + compute_log_density(members, point) for members in classes])
        expected = np.argmax([*scores, np.log(50) + compute_log_density(np.zeros((0, dim)), point)])
        prediction = method.step(Observation(point))
        assert prediction.logits - prediction.logits[0] == pytest.approx(scores - scores[0], abs=0.05)
        assert prediction.class_id == expected
        classes += [np.zeros((0, dim))] * int(expected == len(classes))
        classes[expected] = np.vstack([classes[expected], point])
    assert method.num_discovered >= 2


def test_stream_consists_of_the_unlabelled_training_samples(embeddings):
    data = f"--data.root={embeddings}", "--data.num_known=5", "--trainer.logger=false"
    checkpoint = fit_checkpoint("--config=dp_boa", *data, "--data.labelled_share=0.5", "--seed_everything=1")
    test = "test", f"--ckpt_path={checkpoint}", "--trainer.logger=false"
    run = run_command(*test, "--data.order=sorted", "--model.method.alpha=1")
    streamed, labels = (np.array(read_column(run, name), int) for name in ("index", "label"))
    labelled = np.delete(create_embedding_arrays()["train_features"], streamed, 0)

    assert np.array_equal(labelled, storage.load_payload(checkpoint, "checkpoint")["trained"]["features"])
    assert (len(labelled), len(streamed), (labels >= 5).sum()) == (75, 165, 90)
    assert (np.diff(labels) >= 0).all() and (np.diff(streamed) < 0).any()
    assert read_metrics(run)["realtime/Old"] > 80 and read_metrics(run)["realtime/New"] > 50
    assert "may have seen the stream" in run_failing_command(*test, "--data.labelled_share=0.4")
    only_known = write_embeddings("known.npz", train_labels=np.arange(240) % 5)
    assert "none of them is of a new class" in run_failing_command(*test, f"--data.root={only_known}")
