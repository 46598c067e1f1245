"""A project's stream: restoring it, and asking for its present predictions. The stream never holds an answer."""

from collections.abc import Iterator, Sequence

import numpy as np
import yaml

from ittd.core.names import IGNORE, ClassNames, parse_cluster_id
from ittd.core.settings import CONFIGS
from ittd.core.threads import get_learner_context
from ittd.core.types import Array, Observation, State
from ittd.data.direct_inputs import InputImage
from ittd.engine.checkpoint import compute_model_fingerprint, get_stream_state, load_model, select_device
from ittd.engine.model import Model
from ittd.engine.stream import Stream
from ittd.project.answer_log import AnswerLog
from ittd.project.catalogue import Catalogue
from ittd.project.database import Database
from ittd.project.features import FeatureStore
from ittd.project.states import NOT_PREDICTED, StateStore, StateSummary, StreamRecord

FEATURE_BATCH_SIZE, IMAGE_BATCH_SIZE, DECODED_SIZE = 2048, 64, 512


def create_cold_model(has_images: bool) -> Model:
    """Return the default model of a project without a checkpoint: an encoder and no known class."""
    model = Model.from_settings(yaml.safe_load((CONFIGS / "own_images.yaml").read_bytes())["model"])
    model.device = select_device()
    if has_images:
        model.select_encoder(trained=True)
    return model


def get_space_id(database: Database, model: Model) -> int:
    """Return the id of the model's feature space. Encoders without a name are told apart by their dimension."""
    fingerprint = f"{model.feature_space} {model.spec is None and model.dim}"
    return database.get_or_create_id("spaces", "fingerprint", fingerprint)


def save_initial_state(states: StateStore, saved_model: State) -> None:
    """Save state 0 of a new project, which holds the model and no stream. The first run replaces it."""
    model = load_model(saved_model)
    summary = StateSummary(compute_model_fingerprint(model), get_space_id(states.database, model))
    states.store_model(summary.model_id, model.known.names, model.known.features, model.known.labels)
    states.save_state(get_stream_state(model, None), StreamRecord(summary), "created", number=0)


def remove_answers(stream: Stream, model: Model) -> None:
    """Turn the classes that a person named in a stream of format 1 or 2 back into candidate clusters."""
    stream.names, stream.answers = ClassNames(model.known.names), {}
    stream.method.protected.clear()


def iterate_observations(
    database: Database, model: Model, space: int, items: Sequence[int] | Array, with_images: bool
) -> Iterator[dict[int, Observation]]:
    """Yield batches of those `items` that have features and, if `with_images` is set, a readable file."""
    catalogue, batch_size = Catalogue(database), IMAGE_BATCH_SIZE if with_images else FEATURE_BATCH_SIZE
    for start in range(0, len(items), batch_size):
        found, features = FeatureStore(database).load_features(space, items[start : start + batch_size])
        rows = database.execute_with_ids("SELECT id, source, burst FROM items WHERE id IN IDS", found)
        origins = {item: {"source": source, "burst": burst} for item, source, burst in rows}
        batch = {item: Observation(row, **origins[item]) for item, row in zip(found, features, strict=True)}
        for item, location in catalogue.locate_items(found if with_images else ()).items():
            if (image := location.read_image(catalogue.root, DECODED_SIZE)) is None:
                del batch[item]
            else:
                batch[item].image = InputImage(image, model.load_encoder)
        if batch:
            yield batch


def renew_predictions(database: Database, model: Model, stream: Stream, record: StreamRecord, items: Array) -> None:
    """Store the stream's present predictions for `items` in `record`. Others follow their clusters' merges."""
    method = stream.method
    class_ids, rows = np.unique(record.classes, return_inverse=True)
    current_ids = [class_id if class_id < 0 else stream.resolve_class_id(class_id) for class_id in class_ids.tolist()]
    record.classes = np.array([NOT_PREDICTED if each is None else each for each in current_ids], np.int32)[rows]
    for batch in iterate_observations(database, model, record.summary.space, items, "images" in method.needs):
        with get_learner_context():
            logits = method.logits(list(batch.values()))
            best = logits.argmax(1)
            record.scores[list(batch)] = method.confidence(logits)[np.arange(len(best)), best]
        record.classes[list(batch)] = method.class_ids[best]


def apply_project_answers(database: Database, model: Model, stream: Stream) -> None:
    """Teach a copy of a project's stream the project's standing answers, as `Recognizer.load` does."""
    remove_answers(stream, model)
    (log := AnswerLog(database)).reload_state()
    state, space = log.state, StateStore(database).get_current_summary().space

    def get_shown_name(name: str) -> str:
        return IGNORE if state.get_attributes(name).is_ignored else name

    for class_id, name in enumerate(state.rename_trained(model.known.names)):
        if get_shown_name(name) != model.known.names[class_id]:
            stream.names.assign_name(class_id, get_shown_name(name))
    labels = {item: get_shown_name(state.get_name(label)) for item, label in (state.examples | state.labels).items()}
    for cluster in sorted(state.clusters.keys() & stream.method.class_ids[stream.num_known :].tolist()):
        if (cluster_name := state.get_cluster_name(cluster)) is None:
            stream.dismiss_class(cluster)
        elif parse_cluster_id(name := get_shown_name(cluster_name)) != cluster or name in labels.values():
            stream.name_class(cluster, name)
            for item in set(state.clusters[cluster].items) - state.labels.keys():
                if labels.get(item) == name:  # The cluster already holds it.
                    del labels[item]
    for batch in iterate_observations(database, model, space, sorted(labels), "images" in stream.method.needs):
        for item, x in batch.items():
            stream.label(x, labels[item])
