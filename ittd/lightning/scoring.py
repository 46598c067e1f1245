"""The part of `DiscoveryModule` that computes the metrics at the end of `test`."""

import time

from ittd.core.processes import gather_objects
from ittd.core.threads import get_learner_context
from ittd.core.types import InputError
from ittd.engine.evaluation import Outcome, collect_outcome, run_post_evaluation, score_outcome
from ittd.lightning.dashboard import Dashboard
from ittd.lightning.streaming import StreamingMixin

Results = dict[str, float | None]


class ScoringMixin(StreamingMixin):
    """Runs the post evaluation, and scores the stream.

    Attributes:
        published_entropies: Whether TE and CE drop the entries of known classes, as in the papers.
        outcome: The predictions that were scored, on rank 0.
        results: The content of `metrics.json`, on all ranks.
    """

    published_entropies = False
    outcome: Outcome | None = None
    results: Results

    def on_test_start(self) -> None:
        self._start_time = time.perf_counter()

    def on_test_epoch_end(self) -> None:
        records, dataset = self.records, self.data.dataset
        end, skipped_count = gather_objects((records.end, len(records.errors)))[0]
        if end == skipped_count:
            raise InputError("The stream is empty: none of its images could be read.")
        if self.post is not None:
            with get_learner_context():
                self.stream.method.finish()
        run_post_evaluation(self.data.reader, end, self.post, self._has_progress_bar)
        if self.post is not None:
            self.outcome = collect_outcome(records, self.post, self._labels, dataset.class_names)
            self.outcome.table = self._review.compute_table() if self._review else None
        results = score_outcome(
            self.outcome, dataset.num_known, self.has_oracle, self.published_entropies, self.model.device
        )
        if self.post is not None:
            results |= self._summarize_stream()
        self.results = gather_objects(results)[0]
        self._log_results()

    def _summarize_stream(self) -> Results:
        records = self.records
        summary: Results = {
            "classes_discovered": self.stream.method.num_discovered,
            "samples": records.end - len(records.errors),
            "samples_skipped": len(records.errors),
            "samples_per_second": (records.end - self.data.start) / (time.perf_counter() - self._start_time),
        }
        if self._review:
            summary["review/answers"] = len(self._review.asked)
        if self.has_oracle:
            summary["oracle/queries"] = int(records["queried"].sum())
            summary["oracle/classes_added"] = int(records["added_class"].sum())
        return summary

    def _log_results(self) -> None:
        """`Trainer.test` returns what is logged, unless `logger` is False. A `Dashboard` logs the results itself."""
        has_dashboard = any(isinstance(callback, Dashboard) for callback in self.trainer.callbacks)  # type: ignore[attr-defined]
        defined = {name: float(value) for name, value in self.results.items() if value is not None}
        self.log_dict(defined, logger=False if has_dashboard else None, sync_dist=True, reduce_fx="max")
