"""The part of `DiscoveryModule` that runs the stream in `test` and `predict`."""

from itertools import islice

import numpy as np

from ittd.core.processes import gather_objects
from ittd.core.types import Observation, State
from ittd.data.reader import Chunk, RankBatch
from ittd.engine.evaluation import PostEvaluation
from ittd.engine.records import Records
from ittd.engine.review import SimulatedReview
from ittd.engine.stream import Event, Stream
from ittd.lightning.base import ModuleBase
from ittd.lightning.precision import use_float32_default


class StreamingMixin(ModuleBase):
    """Encodes each chunk of the stream on all ranks, and passes its samples to the method on rank 0.

    Attributes:
        stream: The latest stream, on rank 0.
        records: The predictions of that stream, on rank 0.
        chunk: The samples of the latest step, for callbacks.
        post: The post evaluation of a labelled stream, on rank 0.
    """

    stream: Stream
    records: Records
    chunk: Chunk
    post: PostEvaluation | None = None
    _review: SimulatedReview | None = None
    _stream_snapshot: State | None = None
    _is_frozen = False

    @property
    def is_frozen(self) -> bool:
        return self._is_frozen

    @property
    def has_oracle(self) -> bool:
        return self.model.query is not None and self.data.review is None

    def _set_up_stream(self, with_labels: bool) -> None:
        data, reader = self.data, self.data.reader
        self._labels = reader.get_labels()
        self.records = Records(len(reader))
        snapshot, self._stream_snapshot = self._stream_snapshot, None
        review_plan, self._review = data.review if with_labels else None, None
        if self.trainer.is_global_zero:
            names = data.dataset.class_names
            oracle = (lambda position: names[self._labels[position]]) if with_labels and not review_plan else None
            self.stream = self.model.start_stream(self.seed, oracle)
            self.post = PostEvaluation(self.stream) if with_labels else None
            if snapshot is not None:
                self.stream.load_state_dict(snapshot["stream"])
                self.records.load_state_dict(snapshot["records"])
            if review_plan:
                self._review = SimulatedReview(review_plan, self.stream, self._labels, names, self.seed)
                self._review.asked.update(np.flatnonzero(self.records["queried"]).tolist())
        data.start = gather_objects(self.records.end)[0]
        if review_plan and data.start:
            for chunk in reader.iterate_chunks("Reloading earlier samples", data.start, self._has_progress_bar):
                if self._review:
                    self._review.store_samples(chunk.observations)

    def test_step(self, batch: RankBatch) -> State:
        return {"events": self.predict_step(batch)}

    @use_float32_default()
    def predict_step(self, batch: RankBatch) -> dict[int, Event]:
        """Return the events of the chunk's readable samples by position. Ranks other than 0 return no events."""
        chunk = self.chunk = self.data.reader.assemble_chunk(batch)
        self.data.reader.report_errors(chunk)
        events: dict[int, Event] = {}
        if self.trainer.is_global_zero:
            for observation in islice(chunk.observations.values(), 1):
                self.stream.check_dimension(observation)
            events = (
                self._review.process_chunk(chunk) if self._review else self._process_observations(chunk.observations)
            )
            self.records.add_events(events, chunk.errors, chunk.end)
            if self._review:
                self.records["queried"][list(self._review.asked)] = True
        return events

    def _process_observations(self, observations: dict[int, Observation]) -> dict[int, Event]:
        if self._is_frozen and observations:
            events = self.stream.predict(list(observations.values()))
        else:
            events = self.stream.step_many(observations.items())
        return dict(zip(observations, events, strict=True))

    def on_predict_end(self) -> None:
        self.data.reader.flush_caches()
        gather_objects(None)  # wait for rank 0 here, because the next stage begins with a barrier that has a timeout
