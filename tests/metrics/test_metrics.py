import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import create_rank_environments, start_process, wait_for_exit_codes
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn import metrics as reference

from ittd import metrics
from ittd.metrics.functional import SCORES, compute_discovery_scores

samples = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 5)), min_size=1, max_size=60).map(
    lambda pairs: np.array(pairs).T
)


def compute_metric(metric, *columns):
    metric.update(*map(torch.tensor, columns))
    return metric.compute().item()


@given(samples)
def test_clustering_scores_equal_scikit_learns(columns):
    predictions, labels = columns
    counts = reference.cluster.contingency_matrix(labels, predictions)
    expected = {
        metrics.AdjustedRandIndex: reference.adjusted_rand_score(labels, predictions),
        metrics.NormalizedMutualInformation: reference.normalized_mutual_info_score(labels, predictions),
        metrics.VMeasure: reference.v_measure_score(labels, predictions),
        metrics.HungarianAccuracy: 100 * counts[linear_sum_assignment(-counts)].sum() / len(labels),
    }
    for metric, value in expected.items():
        assert compute_metric(metric(), predictions, labels) == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("predictions", "labels"),
    [([0], [0]), ([4, 4], [1, 1]), ([0, 1, 2], [5, 5, 5]), ([1, 1], [0, 1]), ([2, 1, 0], [0, 1, 2])],
)
def test_degenerate_inputs_equal_scikit_learns(predictions, labels):
    scores = compute_discovery_scores(np.array(predictions), np.array(labels), 3)
    assert scores["ARI"] == pytest.approx(reference.adjusted_rand_score(labels, predictions))
    assert scores["NMI"] == pytest.approx(reference.normalized_mutual_info_score(labels, predictions))
    assert scores["VM"] == pytest.approx(reference.v_measure_score(labels, predictions))


@given(samples, st.integers(1, 1000))
def test_renumbering_discovered_classes_changes_nothing(columns, factor):
    predictions, labels = columns
    renumbered = np.where(predictions >= 3, 3 + (7 - predictions) * factor, predictions)
    keys = SCORES.keys() - {"Old", "New"}  # these depend on the choice between equal matchings
    expected = compute_discovery_scores(predictions, labels, 3, keys)
    assert compute_discovery_scores(renumbered, labels, 3, keys) == pytest.approx(expected)


def test_old_and_new_share_one_matching():
    """Matched apart, cluster 0 would serve both class 0 and the new class 2, and `New` would be 80."""
    labels, predictions = [0, 0, 0, 0, 1, 1, 2, 2, 2, 3, 3], [0, 0, 0, 0, 9, 9, 0, 0, 7, 1, 1]
    metric = metrics.OnTheFlyAccuracy(2)
    metric.update(torch.tensor(predictions), torch.tensor(labels))
    actual = {key: value.item() for key, value in metric.compute().items()}
    assert actual == pytest.approx({"All": 900 / 11, "Old": 100, "New": 60})


def test_agreements_of_a_table_worked_by_hand():
    labels = [0, 0, 0, 0, 1, 2, 2, 2, 2, 3, 3]
    predictions = [0, 0, 0, 7, 1, 7, 7, 7, 0, 7, 9]
    expected = {
        metrics.KnownAccuracy: (75 + 100) / 2,
        metrics.TrueLabelAgreement: (75 + 50) / 2,
        metrics.ClusterAgreement: (60 + 100) / 2,
        metrics.NovelAccuracy: 100 * 4 / 6,
        metrics.TrueLabelEntropy: (0.811278 + 1) / 2,
        metrics.ClusterEntropy: (1.370951 + 0) / 2,
    }
    for metric, value in expected.items():
        assert compute_metric(metric(2), predictions, labels) == pytest.approx(value, abs=1e-5)
    published = (-0.75 * math.log2(0.75) + 1) / 2
    assert compute_metric(metrics.TrueLabelEntropy(2, drop_known=True), predictions, labels) == pytest.approx(published)
    assert compute_metric(metrics.KnownForgetting(2), labels, predictions, labels) == 12.5


def test_windows_are_averaged_and_a_short_stream_is_one():
    predictions, labels = [0, 0, 1, 1, 1, 0], [0] * 6
    assert compute_metric(metrics.KnownAccuracy(1, window=4, stride=2), predictions, labels) == (50 + 25) / 2
    assert compute_metric(metrics.KnownAccuracy(1, window=500), predictions, labels) == 50


@pytest.mark.parametrize("options", [{"window": 1, "stride": 1}, {"window": 7, "stride": 4}, {"window": 60}])
def test_windowed_scores_are_the_mean_over_complete_windows(options):
    predictions, labels = np.random.default_rng(0).integers(4, size=(2, 170))
    window = options["window"]
    parts = [slice(start, start + window) for start in range(0, 171 - window, options.get("stride", 50))]
    expected = np.mean([reference.adjusted_rand_score(labels[part], predictions[part]) for part in parts])
    assert compute_metric(metrics.AdjustedRandIndex(**options), predictions, labels) == pytest.approx(expected)
    assert compute_discovery_scores(predictions, labels, 2, ["ARI"], **options)["ARI"] == pytest.approx(expected)
    metric = metrics.DiscoveryMetrics(2, **options)
    assert metric(torch.tensor(predictions), torch.tensor(labels))["ARI"].item() == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"window": 0}, {"stride": 0}])
def test_an_empty_window_or_stride_is_refused(options):
    with pytest.raises(ValueError, match="must be at least 1"):
        metrics.KnownAccuracy(2, **options)


def test_torchmetrics_options_reach_the_base_class():
    assert not metrics.VMeasure(sync_on_compute=False).sync_on_compute


def test_published_cluster_entropy_drops_known_samples():
    predictions, labels = [7, 7, 7, 7, 8], [0, 0, 2, 3, 0]
    assert compute_metric(metrics.ClusterEntropy(2, drop_known=True), predictions, labels) == pytest.approx(1)
    assert compute_discovery_scores(np.array(predictions), np.array(labels), 2)["CE"] == pytest.approx(1.5 / 2)


def test_positions_restore_the_stream_order():
    is_added, labels, positions = [True, False, False, False], [1, 0, 1, 0], [3, 0, 1, 2]
    assert compute_metric(metrics.IncrementalClassDetectionDelay(1), is_added, labels, positions) == 50
    metric = metrics.KnownAccuracy(1, window=2, stride=5)
    assert compute_metric(metric, [1, 0, 0], [0, 0, 0], [2, 0, 1]) == 100


def test_a_mean_over_no_classes_is_nan():
    assert math.isnan(compute_metric(metrics.ClusterAgreement(2), [0, 1], [0, 3]))
    assert math.isnan(compute_metric(metrics.KnownAccuracy(2), [0], [3]))
    assert math.isnan(compute_metric(metrics.KnownForgetting(2), [0], [0], [3]))
    assert all(math.isnan(compute_metric(metrics.HarmonicMean(2), [label], [label])) for label in (0, 3))
    assert compute_metric(metrics.HarmonicMean(2), [1, 1], [0, 3]) == 0


def test_accuracy_by_name():
    named, labels = [0, 1, 1, 1, -1, 2, -1, 0], [0, 0, 1, 1, 2, 2, 3, 3]
    actual = [
        compute_metric(metric(2), named, labels)
        for metric in (metrics.SeenAccuracy, metrics.UnseenAccuracy, metrics.HarmonicMean)
    ]
    assert actual == [75, 25, 37.5]


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ([0, 0, 1, 0, 0, 0, 1, 0, 0, 0], 0),
        ([0, 0, 0, 0, 1, 0, 0, 0, 0, 1], (20 + 30) / 2),
        ([0, 0, 0, 0, 1, 0, 0, 0, 0, 0], (20 + 40) / 2),
        ([0] * 10, (80 + 40) / 2),
    ],
)
def test_detection_delay_against_curves_worked_by_hand(added, expected):
    labels = [0, 0, 1, 0, 1, 0, 2, 1, 0, 2]
    assert compute_metric(metrics.IncrementalClassDetectionDelay(1), np.array(added, bool), labels) == expected


@pytest.mark.parametrize("preds", [[1, 1, 1, 1], [0, 1, 0, 0], [0.0, 1.0, 0.0, 0.0]])
def test_detection_delay_refuses_flags_that_are_not_boolean(preds):
    with pytest.raises(ValueError, match="`preds` must be a boolean tensor"):
        metrics.IncrementalClassDetectionDelay(2)(torch.tensor(preds), torch.tensor([0, 2, 2, 2]))


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        ([True, False], [0, 1], "not boolean"),
        ([0, 1], [True, False], "not boolean"),
        ([0.5, 1.0], [0, 1], "not floats"),
        ([0, 1, 1], [0, 1], "1-D tensors of one length"),
        ([[0], [1]], [0, 1], "1-D tensors of one length"),
    ],
)
def test_invalid_class_ids_are_refused(preds, target, message):
    with pytest.raises(ValueError, match=message):
        compute_metric(metrics.KnownAccuracy(2), preds, target)


def test_metrics_plot_one_value_or_a_history():
    from matplotlib.figure import Figure

    metric = metrics.HungarianAccuracy()
    history = [metric(torch.tensor(preds), torch.tensor([0, 1])) for preds in ([4, 4], [4, 5])]
    assert metric.plot(history, Figure().subplots())[1].lines[0].get_ydata().tolist() == [50, 100]
    metric.plot(ax=(axes := Figure().subplots()))
    assert axes.lines[0].get_ydata().tolist() == [75]
    collection = metrics.OnTheFlyAccuracy(1)
    collection.update(torch.tensor([0, 4]), torch.tensor([0, 1]))
    assert [line.get_label() for line in collection.plot(ax=Figure().subplots())[1].lines] == ["All", "Old", "New"]


def compute_all_metrics(shard):
    """Every metric class over a shard of one stream, twice, to cover `reset`."""
    labels, predictions, before = torch.randint(6, (3, 101), generator=torch.Generator().manual_seed(0))[:, shard]
    positions = torch.arange(101)[shard]
    values = {}
    for name in metrics.__all__:
        metric_class = getattr(metrics, name)
        metric = (
            metric_class(3, window=20, stride=7)
            if issubclass(metric_class, metrics.DiscoveryMetrics)
            else metric_class(3)
        )
        columns = {
            "KnownForgetting": (before, predictions, labels),
            "SureRows": (predictions, labels, before > 2),
            "IncrementalClassDetectionDelay": (predictions == 0, labels, positions),
        }
        for _ in range(2):
            metric.reset()
            if len(labels):
                metric.update(*columns.get(name, (predictions, labels, positions)))
            value = metric.compute()
        values[name] = [item.item() for item in value.values()] if isinstance(value, dict) else value.item()
    return values


def sync_on_rank(shards):
    torch.distributed.init_process_group("gloo")
    rank = int(os.environ["RANK"])
    Path(f"{rank}.json").write_text(json.dumps(compute_all_metrics(shards[rank])))


@pytest.mark.parametrize(
    "shards",
    [(slice(1, None, 2), slice(0, None, 2)), (slice(90, None), slice(90)), (slice(0), slice(None))],
    ids=["interleaved", "uneven", "empty"],
)
def test_every_metric_syncs_across_two_processes(shards):
    assert wait_for_exit_codes(
        [start_process(sync_on_rank, shards, **environment) for environment in create_rank_environments(2)]
    ) == [0, 0]
    for rank in (0, 1):
        assert json.loads(Path(f"{rank}.json").read_text()) == compute_all_metrics(slice(None))
