"""Scoring a labelled stream: the post evaluation and the metrics."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torchmetrics import Metric

from ittd import metrics
from ittd.core.processes import gather_objects, get_rank_and_size
from ittd.core.threads import get_learner_context
from ittd.core.types import Array, Observation
from ittd.data.reader import Reader
from ittd.engine.contract import compute_logits
from ittd.engine.records import SKIPPED, Records
from ittd.engine.review import ReviewTable
from ittd.engine.stream import Stream

WINDOW = 500
POST_BLOCK_SIZE = 256  # fixed, since the last bits of a matrix product depend on its shape
PLOTTED_SAMPLE_COUNT = 500
NamedMetric = tuple[str, Metric, tuple[Array, ...]]  # its name or prefix, and its input


@dataclass
class Outcome:
    """The readable samples of a stream, with their predictions before, during and after it."""

    positions: Array
    labels: Array
    realtime: Array
    by_name: Array  # the true class whose name was predicted, or -1
    added: Array
    before: Array | None = None
    post: Array | None = None
    table: ReviewTable | None = None  # after a simulated review


class PostEvaluation:
    """Predicts the stream again with the method's initial state and its final state, both frozen."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.final = stream.method
        with get_learner_context():
            self.initial = copy.deepcopy(stream.method)
        self.plotted: list[Observation] = []
        self.plotted_positions: list[int] = []
        self.predictions: dict[str, list[Array]] = {"before": [], "post": []}

    def add_block(self, observations: dict[int, Observation], length: int) -> None:
        """Predict a block of samples, and keep an evenly spaced subset for the t-SNE plot."""
        batch = list(observations.values())
        if not self.predictions["post"]:
            self._stream.check_cap()  # `Method.finish` may have added classes
            self._stream.check_reproducibility(batch)
        with get_learner_context():
            for name, method in (("before", self.initial), ("post", self.final)):
                self.predictions[name].append(method.class_ids[compute_logits(method, batch).argmax(1)])
        for position, x in observations.items():
            if position % math.ceil(length / PLOTTED_SAMPLE_COUNT) == 0:
                self.plotted.append(Observation(x.features.copy(), image=x.image))
                self.plotted_positions.append(position)


def run_post_evaluation(reader: Reader, end: int, post: PostEvaluation | None, show_progress: bool) -> None:
    """Feed the stream to `post` in fixed blocks. All ranks call this; `post` is None except on rank 0."""
    block: dict[int, Observation] = {}
    for chunk in reader.iterate_chunks("Post evaluation", end, show_progress):
        for position, x in chunk.observations.items() if post else ():
            block[position] = x
            if post and len(block) == POST_BLOCK_SIZE:
                post.add_block(block, end)
                block = {}
    if post and block:
        post.add_block(block, end)


def collect_outcome(
    records: Records, post: PostEvaluation | None, labels: Array, class_names: list[str], end: int | None = None
) -> Outcome:
    """Collect the predictions up to position `end`. `post` is None while the stream is running."""
    positions = np.flatnonzero(records["prediction"][:end] != SKIPPED)
    realtime = records["prediction"][positions]
    labels_by_name = {name: label for label, name in enumerate(class_names)}
    labels_by_id = np.full(records["prediction"].max() + 1, -1)
    labels_by_id[list(records.names)] = [labels_by_name[name] for name in records.names.values()]
    by_name = np.where(records["is_named"][positions], labels_by_id[realtime], -1)
    outcome = Outcome(positions, labels[positions], realtime, by_name, records["added_class"][positions])
    if post is not None:
        outcome.before, outcome.post = (np.concatenate(post.predictions[name]) for name in ("before", "post"))
    return outcome


def score_outcome(
    outcome: Outcome | None, num_known: int, with_oracle: bool, drop_known: bool, device: torch.device
) -> dict[str, float | None]:
    """Compute all metrics. Every rank calls this, and updates the metrics with its shard of rank 0's outcome."""
    rank, world_size = get_rank_and_size()
    full_outcome = gather_objects(outcome)[0]
    assert full_outcome is not None
    return _compute_metrics(
        _create_metrics(full_outcome, num_known, with_oracle, drop_known), slice(rank, None, world_size), device
    )


def score_partial_stream(
    outcome: Outcome, num_known: int, with_oracle: bool, drop_known: bool
) -> dict[str, float | None]:
    """Compute the metrics of a running stream on one rank. The `recent/` keys score the latest window."""
    last = outcome.realtime[-WINDOW:], outcome.labels[-WINDOW:]
    recent = [("recent", metrics.DiscoveryMetrics(num_known, drop_known=drop_known), last)]
    return _compute_metrics(
        chain(_create_metrics(outcome, num_known, with_oracle, drop_known), recent), None, torch.device("cpu")
    )


def _compute_metrics(
    named: Iterable[NamedMetric], shard: slice | None, device: torch.device
) -> dict[str, float | None]:
    results: dict[str, torch.Tensor] = {}
    for name, metric, columns in named:
        if shard is None:
            metric.distributed_available_fn = lambda: False
        metric.to(device).update(*(torch.tensor(column[shard or slice(None)]) for column in columns))
        value = metric.compute()
        results |= {f"{name}/{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return {name: None if value.isnan() else value.item() for name, value in results.items()}


def _create_metrics(outcome: Outcome, num_known: int, with_oracle: bool, drop_known: bool) -> Iterator[NamedMetric]:
    """Yield the metrics one at a time, because each stores a copy of the predictions."""
    labels, positions = outcome.labels, outcome.positions
    discovery = partial(metrics.DiscoveryMetrics, num_known, drop_known=drop_known)
    yield "realtime", discovery(), (outcome.realtime, labels, positions)
    if outcome.before is not None and outcome.post is not None:
        yield "window", discovery(WINDOW), (outcome.realtime, labels, positions)
        yield "post", discovery(), (outcome.post, labels, positions)
        yield "post", metrics.ClassF1(num_known, match_groups=True), (outcome.post, labels)
        yield "post/KF", metrics.KnownForgetting(num_known), (outcome.before, outcome.post, labels)
        yield "pre/KA", metrics.KnownAccuracy(num_known), (outcome.before, labels)
    if with_oracle:
        for by_name in (metrics.SeenAccuracy, metrics.UnseenAccuracy, metrics.HarmonicMean):
            yield f"oracle/{by_name.key}", by_name(num_known), (outcome.by_name, labels)
        yield "oracle/ICDD", metrics.IncrementalClassDetectionDelay(num_known), (outcome.added, labels, positions)
    if (table := outcome.table) is not None:
        yield "review", metrics.ClassF1(num_known, match_groups=not table.has_answers), (table.classes, labels)
        yield "review", metrics.SureRows(num_known), (table.classes, labels, table.is_confident)
