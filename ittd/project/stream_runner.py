"""The part of a run that needs the model: encoding images, and advancing the stream."""

import dataclasses
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ittd.core import storage
from ittd.core.processes import gather_objects
from ittd.core.types import Array, InputError, State
from ittd.data.dataset import Split
from ittd.data.direct_inputs import encode_images
from ittd.data.reader import Chunk, Reader
from ittd.engine.checkpoint import compute_model_fingerprint, get_stream_state, load_model, resume_stream
from ittd.engine.model import Model
from ittd.engine.records import RecordedPrediction
from ittd.engine.stream import Stream
from ittd.labeler import select_pool
from ittd.project.classifier import ProjectClassifier, SampleSource
from ittd.project.prediction_plan import PredictionPlan, Reading
from ittd.project.predictions_file import NO_CLASS, PredictionNamer
from ittd.project.run_options import RunOptions
from ittd.project.states import MIGRATED_CAUSE, NOT_PREDICTED, STATE_KIND, StreamRecord, list_state_files
from ittd.project.streams import (
    create_cold_model,
    get_space_id,
    iterate_observations,
    remove_answers,
    renew_predictions,
)
from ittd.project.table import FULL_REFRESH_LIMIT, Table

ITEMS_PER_COMMIT = 4096
REPLAYED_ITEM_COUNT = 20_000  # A rebuilt stream steps through this many of the latest items; methods remember fewer.
RENEWED_ITEM_COUNT = 4096  # In a large project, each run also renews the stream's predictions for this many items.


class StreamRunner:
    """Continues the project's stream, or builds it again if the model has changed or its state is damaged.

    Attributes:
        predictions: The prediction for each readable item of the run, if `predictions.csv` is to be written.
        has_new_space: The model's features cannot be mixed with those that the project has used so far.
    """

    def __init__(self, table: Table, split: Split | None, options: RunOptions, is_frozen: bool) -> None:
        self._table, self._database, self._options, self._is_frozen = table, table.database, options, is_frozen
        self._split, self._record = split, table.states.load_record()
        self._saved = self._load_saved_state()
        self.model = model = options.model or self._load_own_model()
        self._validate_input()
        summary, model_id, space = (
            self._record.summary,
            compute_model_fingerprint(model),
            get_space_id(self._database, model),
        )
        self.has_new_space = summary.space != space
        self._has_new_model = bool(summary.model_id) and (self.has_new_space or summary.model_id != model_id)
        if self._has_new_model and is_frozen:
            raise InputError(f"{self._database.directory} has another checkpoint. A run without --frozen adopts it.")
        if self._has_new_model:
            options.report(
                f"The project takes this checkpoint, and keeps its {summary.image_count:,} images and answers."
            )
            self._saved, self._record = None, StreamRecord(summary, self._record.stepped)
            self._record.mark_encoded(table.features.list_encoded(space))
        elif self._saved is not None and summary.image_count:
            name, number = self._database.directory.name, table.states.current_number
            options.report(f"Continuing from state {number} of {name}, after {summary.image_count:,} images.")
        summary.model_id, summary.space = model_id, space
        self.predictions: dict[int, RecordedPrediction] = {}
        self._features: dict[int, Array] = {}
        self._errors: dict[int, str] = {}
        self._stepped: list[int] = []

    def prepare_run(self, plan: PredictionPlan, own_plan: PredictionPlan | None) -> None:
        """Take the `plan` to predict, and the plan on the project's own catalogue if that has been scanned."""
        self._plan, record = plan, self._record
        self._backlog = own_plan.find_backlog(record) if own_plan else np.zeros(0, int)
        backlog_reading = (own_plan or plan).make_reading(self._backlog)
        self.readings: list[Reading] = [backlog_reading, plan.make_reading(plan.items)]
        record.pad_arrays(self._table.catalogue.item_end)

    def run_stream(self, reader: Reader | None = None, show_progress: bool | None = None) -> None:
        """Encode and predict the plan's items. Any other process calls `assist_encoding` at the same time."""
        if reader is None:
            split = self._split or Split(np.zeros(0, np.int64), images=[])
            reader = Reader(split, np.zeros(0, int), self.model.load_encoder, self.model.views)
        is_shown = self._split is None if show_progress is None else show_progress
        backlog_chunks, stream_chunks = _open_readings(reader, self.readings, is_shown)
        for chunk in backlog_chunks:
            self._store_features(self._backlog, chunk)
        self._encode_thumbnails()
        self._commit_features()
        self._stream = self._start_stream()
        namer = self._create_namer()
        for chunk in stream_chunks:
            self._store_features(self._plan.items, chunk, is_temporary=self._is_frozen)
            self._predict_chunk(chunk, namer)
        self._commit_features()
        if namer is not None:
            empty_items = self._plan.table.catalogue.get_empty_items()
            self.predictions |= dict.fromkeys(empty_items, namer.name_empty_frame())

    def save_state(self) -> bool:
        """Save the stream if the run has changed it, and return whether it did."""
        record, summary, stream, database = self._record, self._record.summary, self._stream, self._database
        has_changed = self._stepped or len(self._backlog) or summary.item_end != self._plan.item_end
        is_migrated = summary.cause == MIGRATED_CAUSE  # Its record has only approximate predictions.
        if not (has_changed or is_migrated or self._saved is None):
            return False
        # An unreadable image is not marked as stepped, because it may have been in the middle of a copy.
        record.stepped = np.concatenate([record.stepped, np.array(self._stepped, np.int32)])
        summary.written_row_count += len(self._plan.indices)
        summary.item_end = self._plan.item_end
        if stream is not None:
            renew_predictions(database, self.model, stream, record, self._select_renewed_items(stream))
            summary.cluster_count = stream.method.num_discovered
            database.set_setting("next_cluster", int(stream.method.next_id))
        database.set_setting("notes", self.model.query.notes() if stream and self.model.query else [])
        self._store_model()
        cause = "new checkpoint" if self._has_new_model else "predict"
        self._table.states.save_state(get_stream_state(self.model, stream), record, cause)
        rotated_items = np.setdiff1d(database.get_setting("rotated_items", []), self._backlog)
        database.set_setting("rotated_items", rotated_items.astype(int).tolist())
        return True

    def _load_saved_state(self) -> State | None:
        if (number := self._table.states.current_number) is None:
            return None
        try:
            return storage.load_payload(self._table.states.get_path(number), STATE_KIND)
        except InputError as error:
            self._options.report(f"{error} The stream is built again from the project's images.")
            return None

    def _load_own_model(self) -> Model:
        paths = list(list_state_files(self._database.directory).values())
        if self._saved is None and not paths and not self._record.summary.model_id:
            return create_cold_model(has_images=self._split is None)
        try:
            return load_model(
                (self._saved or storage.load_payload(paths[-1] if paths else self._database.path, STATE_KIND))["model"]
            )
        except InputError as error:
            raise InputError(f"{error} No answer is lost: `ittd predict` with --ckpt_path continues.") from error

    def _validate_input(self) -> None:
        model, features = self.model, None if self._split is None else self._split.features
        if features is None:
            if model.spec is None:
                raise InputError("The project's model has no encoder, so it takes only precomputed features.")
            return
        if "images" in model.needs or model.views > 1:
            raise InputError(f"{model.method.name} with these settings needs images, not precomputed features.")
        is_own_model = self._options.model is None or not model.known.names
        stored_dimension = self._table.features.get_dimension(self._record.summary.space) if is_own_model else None
        expected = stored_dimension or model.dim or features.shape[1]
        if expected != features.shape[1]:
            raise InputError(f"The project's features have {expected} dimensions, and these {features.shape[1]}.")
        model.dim = expected

    def _store_model(self) -> None:
        known = self.model.known
        self._table.states.store_model(self._record.summary.model_id, known.names, known.features, known.labels)

    def _store_features(self, items: Array, chunk: Chunk, is_temporary: bool = False) -> None:
        errors = {int(items[position]): error for position, error in chunk.errors.items()}
        if is_temporary:
            return self._plan.table.features.store_features(0, {}, errors) if errors else None
        self._features |= {int(items[position]): x.features for position, x in chunk.observations.items()}
        self._errors |= errors
        if len(self._features) >= ITEMS_PER_COMMIT:
            self._commit_features()

    def _commit_features(self) -> None:
        if self._features or self._errors:
            self._table.features.store_features(self._record.summary.space, self._features, self._errors)
            self._record.mark_encoded(np.array(list(self._features), int))
        self._features, self._errors = {}, {}

    def _encode_thumbnails(self) -> None:
        """Encode the stored thumbnails of labelled images whose files have gone."""
        items = np.array(list(self._table.log.state.get_labelled_items() - self._features.keys()), int)
        for item in np.setdiff1d(items, self._record.select_encoded(items)).tolist() if self.model.spec else ():
            if thumbnail := self._table.thumbnails.get_thumbnail(item):
                image = Image.open(io.BytesIO(thumbnail), formats=["JPEG"])
                self._features[item] = encode_images([image], self.model.load_encoder, 1)[0].features

    def _start_stream(self) -> Stream | None:
        """Return the stream to continue. A project without known classes has none."""
        model, record = self.model, self._record
        if not model.known.names:
            return None
        stream = model.start_stream(self._options.seed)
        is_resumed = self._saved is not None and "stream" in self._saved
        if self._saved is not None and is_resumed:
            resume_stream(model, stream, self._saved)
            remove_answers(stream, model)
        # A cluster keeps its number permanently, so a stream that was rolled back or rebuilt must not issue it again.
        stream.method.next_id = max(stream.method.next_id, self._database.get_setting("next_cluster", 0))
        if not is_resumed and len(items := record.stepped[-REPLAYED_ITEM_COUNT:]):
            space, with_images = record.summary.space, "images" in model.needs
            for batch in iterate_observations(self._database, model, space, items, with_images):
                stream.step_many(batch.items())
            record.classes = np.minimum(record.classes, NOT_PREDICTED)
            renew_predictions(self._database, model, stream, record, self._select_renewed_items(stream))
        return stream

    def _create_namer(self) -> PredictionNamer | None:
        if self._options.get_predictions_path is None:
            return None
        self._table.reload_state()
        state, classifier = self._table.log.state, None
        if (state.labels or state.examples or state.clusters) and len(self._plan.items):
            self._store_model()
            record = dataclasses.replace(self._record, classes=self._record.classes.copy())
            if len(record.select_encoded(np.arange(len(record.classes)))):
                classifier = ProjectClassifier(SampleSource(self._database, record), state)
        return PredictionNamer(self.model.known.names, state, classifier)

    def _predict_chunk(self, chunk: Chunk, namer: PredictionNamer | None) -> None:
        items, observations = self._plan.items[list(chunk.observations)], list(chunk.observations.values())
        if not observations:
            return
        classes, scores, is_queried = np.full(len(items), NO_CLASS), np.ones(len(items)), np.zeros(len(items), bool)
        if (stream := self._stream) is not None:
            stream.check_dimension(observations[0])
            events = stream.predict(observations) if self._is_frozen else stream.step_many(enumerate(observations))
            classes[:], scores[:], is_queried[:] = zip(*((e.class_id, e.score, e.queried) for e in events), strict=True)
        if namer is not None:
            ids = self._find_project_ids(items) if self._is_frozen else items
            named = namer.name_predictions(ids, observations, classes, scores, is_queried)
            self.predictions.update(zip(items.tolist(), named, strict=True))
        if not self._is_frozen:
            self._stepped += items.tolist()
            self._record.classes[items], self._record.scores[items] = classes, scores

    def _find_project_ids(self, items: Array) -> Array:
        """Map items of a frozen run's temporary catalogue to the project's items, or else to unused ids."""
        query = (
            "SELECT items.id, digest, region FROM items JOIN contents ON contents.id = content WHERE items.id IN IDS"
        )
        keys = {item: key for item, *key in self._plan.table.database.execute_with_ids(query, items)}
        query = "SELECT items.id FROM contents JOIN items ON content = contents.id WHERE digest = ? AND region = ?"
        unused_start = self._table.catalogue.item_end
        return np.array(
            [self._database.fetch_value(query, *keys[item]) or unused_start + item for item in items.tolist()]
        )

    def _select_renewed_items(self, stream: Stream) -> Array:
        """Return the items whose prediction the stream renews: all, unless that would dominate the run's time."""
        record = self._record
        encoded = record.select_encoded(np.arange(len(record.classes)))
        unpredicted = encoded[record.classes[encoded] == NOT_PREDICTED]
        if "images" in stream.method.needs:  # Renewing a prediction would cost as much as encoding the image.
            return unpredicted
        if len(encoded) <= FULL_REFRESH_LIMIT:
            return encoded
        start = self._table.generation * RENEWED_ITEM_COUNT
        rotating = encoded.take(np.arange(start, start + RENEWED_ITEM_COUNT) % len(encoded))
        return np.unique(np.concatenate([select_pool(encoded), rotating, unpredicted, self._stepped]).astype(int))


def assist_encoding(reader: Reader) -> None:
    """Encode this process's share of the images, while the first process is in `StreamRunner.run_stream`."""
    for chunks in _open_readings(reader, [], show_progress=False):
        for _ in chunks:
            pass


def _open_readings(reader: Reader, readings: list[Reading], show_progress: bool) -> list[Iterator[Chunk]]:
    def iterate_chunks(description: str, split: Split | None, rows: Array) -> Iterator[Chunk]:
        if len(rows):
            reader.split, reader.rows = reader.split if split is None else split, rows
            for chunk in reader.iterate_chunks(description, show_progress=show_progress):
                reader.report_errors(chunk)
                yield chunk

    # Files may arrive while the processes start, so all of them use the first one's listing.
    backlog, new_items = gather_objects(readings)[0]
    return [iterate_chunks("Earlier images", *backlog), iterate_chunks("Streaming", *new_items)]
