"""The Python interface to one stream, whose samples the caller supplies."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ittd.core import storage
from ittd.core.names import validate_class_name
from ittd.core.types import Array, InputError, KnownClasses, Observation, Question, State
from ittd.data.direct_inputs import ImageInput, iterate_observation_batches
from ittd.data.reader import get_default_batch_size
from ittd.engine.checkpoint import get_stream_state, load_model, resume_stream, select_device
from ittd.engine.model import Model
from ittd.engine.stream import Event
from ittd.methods.evidence import Evidence
from ittd.project.opening import find_current_state, open_database, open_unchanged
from ittd.project.states import STATE_KIND
from ittd.project.streams import apply_project_answers
from ittd.vectors import normalize

# A path, a PIL image, an array of pixels, or a one-dimensional array of precomputed features.
Sample = ImageInput


class Recognizer:
    """A classifier that learns from the images it is shown. Create one with `load` or `from_class_names`."""

    def __init__(self, model: Model, seed: int) -> None:
        self._model = model
        self._stream = model.start_stream(seed)

    @classmethod
    def load(cls, path: str | Path, *, seed: int = 0, device: str | None = None, **settings: Any) -> Self:
        """Open a checkpoint, a file written by `save`, or a project with all its answers.

        Args:
            path: The file, or the project's directory, which is never changed.
            seed: Of a new stream.
            device: For the encoder; by default a GPU if there is one.
            settings: Override the saved `--model` settings, such as `max_new_classes=30`.
        """
        path = Path(path)
        if not path.is_dir():
            return cls._from_content(storage.load_payload(path, "checkpoint", STATE_KIND), seed, device, settings)
        with open_unchanged(path) as directory:
            content = storage.load_payload(find_current_state(directory) or path, STATE_KIND)
            recognizer = cls._from_content(content, seed, device, settings)
            with open_database(directory) as database:
                apply_project_answers(database, recognizer._model, recognizer._stream)
        return recognizer

    @classmethod
    def _from_content(cls, content: State, seed: int, device: str | None, settings: State) -> Self:
        model = load_model(content.get("model", content), device, **settings)
        if not model.known.names:
            raise InputError("A project that started without known classes has no stream. Open it with `Project`.")
        recognizer = cls(model, seed)
        if "stream" in content:
            resume_stream(model, recognizer._stream, content)
        return recognizer

    @classmethod
    def from_class_names(
        cls,
        names: Sequence[str],
        *,
        text_features: Array | None = None,
        seed: int = 0,
        device: str | None = None,
        **settings: Any,
    ) -> Self:
        """Start from names alone, by default with the evidence method and CLIP.

        `text_features`, a row per name, replace the text tower for precomputed features. The rest is as for `load`.
        """
        model = Model.from_settings({"method": Evidence()} | copy.deepcopy(settings))
        model.device = select_device(device)
        model.select_encoder(trained=False, precomputed_dim=None if text_features is None else text_features.shape[1])
        model.set_known(KnownClasses(list(names)))
        if text_features is not None:
            model.ready_text = dict(zip(names, normalize(text_features.astype(np.float32)), strict=True))
        return cls(model, seed)

    @property
    def classes(self) -> dict[int, str | None]:
        """The classes that can be predicted, by id; None for a discovered class without a name."""
        names = self._stream.names
        return dict(
            names.resolve_class_id(class_id)
            for class_id in self._stream.method.class_ids.tolist()
            if class_id not in names.dismissed
        )

    def step(self, sample: Sample) -> Event:
        """Predict one sample and learn from it."""
        return self.step_many([sample])[0]

    def step_many(self, samples: Iterable[Sample]) -> list[Event]:
        """Call `step` on each sample in turn, but encode the images in batches."""
        events: list[Event] = []
        for batch in self._iterate_batches(samples):
            events += self._stream.step_many(enumerate(batch))
        return events

    def predict(self, samples: Iterable[Sample]) -> list[Event]:
        """Predict without learning."""
        events: list[Event] = []
        for batch in self._iterate_batches(samples):
            events += self._stream.predict(batch)
        return events

    def label(self, sample: Sample, name: str) -> int:
        """Learn that a sample belongs to this class, which may be a new one, and return the class's id."""
        name = validate_class_name(name)
        return self._stream.label_or_raise(next(self._iterate_batches([sample]))[0], name)

    def questions(self, count: int = 1) -> list[Question]:
        """Return the remembered samples that are most worth a `label` now, best first. Asking changes nothing."""
        if not self._stream.has_questions:
            raise InputError("Questions need the evidence method, or a query that remembers samples, such as herding.")
        return self._stream.questions(count)

    def name_class(self, class_id: int, name: str) -> None:
        """Name a discovered class. A name that is already in use merges the two; naming again corrects."""
        self._stream.name_class(self._resolve_class_id(class_id), validate_class_name(name))

    def dismiss_class(self, class_id: int) -> None:
        """Stop reporting a discovered class."""
        self._stream.dismiss_class(self._resolve_class_id(class_id))

    def save(self, path: str | Path) -> None:
        """Write the model and the stream so far to one file, for `load`."""
        storage.save_payload(Path(path), STATE_KIND, get_stream_state(self._model, self._stream))

    def _resolve_class_id(self, class_id: int) -> int:
        current = self._stream.resolve_class_id(class_id)
        return current if current is not None and self._stream.method.is_unnamed(current) else class_id

    def _iterate_batches(self, samples: Iterable[Sample]) -> Iterator[list[Observation]]:
        model = self._model
        size = max(get_default_batch_size(model.device) // model.views, 1)
        for batch in iterate_observation_batches(
            samples, model.load_encoder, model.views, size, "images" in model.needs
        ):
            for x in batch:
                self._stream.check_dimension(x)
            yield batch
