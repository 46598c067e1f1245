"""The interface of a test-time method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ittd.core.state import Saves, Stateful
from ittd.core.types import Array, Context, KnownClasses, Observation, Prediction, Question, State
from ittd.vectors import normalize, softmax, stack_features

if TYPE_CHECKING:
    from ittd.encoders import Encoder
    from ittd.methods.parts.network import Network


class Method(Stateful, ABC):
    """Classifies a stream sample by sample and may add classes to it.

    Subclasses are dataclasses whose fields are the settings. `fit` trains the network from
    `build_network` and calls `calibrate`; a stream calls `start`, then `step` for each sample.

    Attributes:
        class_ids: The active classes, known classes first, in the order of the logits. The array is
            replaced and never changed in place, since predictions refer to it.
        protected: Discovered classes that a person has named or dismissed. They are never dropped or merged.
        successors: For each class that was merged away, the class that took its samples.
        losses: The latest test-time losses, for TensorBoard.
    """

    saves: ClassVar[Saves] = ("rng", "class_ids", "next_id", "protected", "successors", "losses")
    name: ClassVar[str]  # the name of its run directories
    # "training" (a checkpoint), "text" (class names embedded by a text tower), "images"
    needs: ClassVar[frozenset[str]] = frozenset({"training"})
    default_encoder: ClassVar[str | None] = None  # for training images, if not DINO ViT-B/16
    # Settings that `calibrate` reads: changing one after `fit` calibrates again.
    calibration_settings: ClassVar[tuple[str, ...]] = ()

    def build_network(self, dim: int, num_known: int, encoder: Encoder | None) -> Network | None:
        """Return the module that `fit` trains, if any; by default a linear projection under a cosine classifier.

        It is also called when a checkpoint is restored. `encoder` is None unless `needs` contains "images"; keep it
        in a private attribute to build an `AdaptedEncoder` in `start`.
        """
        from ittd.methods.parts.network import Projection

        return Projection(dim, num_known)

    def attach(self, network: Network) -> None:
        """Receive the pretrained network before `calibrate` and `start`. Copy whatever the stream trains."""
        self._network = network

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        """Derive plain data from the training samples; it comes back as `Context.calibration`.

        Lists under `losses` in the result are plotted in TensorBoard, and `fit` prints the lines under `notes`.
        """
        return {}

    def start(self, context: Context) -> None:
        """Reset all stream state."""
        self._num_known = len(context.known)
        self._max_new_classes = context.max_new_classes
        self.rng = context.rng
        self.class_ids: Array = np.arange(self._num_known)
        self.next_id = self._num_known
        self.protected: set[int] = set()
        self.successors: dict[int, int] = {}
        self.losses: dict[str, float] = {}

    @abstractmethod
    def step(self, x: Observation) -> Prediction:
        """Predict one sample and adapt to it."""

    @abstractmethod
    def logits(self, batch: Sequence[Observation]) -> Array:
        """Return a row of scores of `class_ids` for each sample.

        It must not modify any state or draw random numbers, and a row must not depend on the other samples.
        """

    @abstractmethod
    def add_class(self, x: Observation, text: Array | None) -> int | None:
        """Add a class for a labelled sample whose class name is not listed yet.

        Returns:
            The id that receives the name: a new class or an unprotected discovered class.
            None if `max_new_classes` is reached.
        """

    def learn(self, x: Observation, class_id: int) -> None:
        """Learn from a labelled sample of an active class. The default does nothing."""

    def learn_ignored(self, x: Observation, class_id: int) -> None:
        """Learn a sample of the class of ignored images, whose members need not resemble each other."""
        self.learn(x, class_id)

    def questions(self, count: int, skipped: Collection[int] = ()) -> list[Question]:
        """Return the stored samples that are most useful to label, if any. It must not modify any state."""
        return []

    def finish(self) -> None:
        """Update the state after a labelled test stream, before the post evaluation. Offline methods use this."""

    def embed(self, batch: Sequence[Observation]) -> Array:
        """Return the samples in the space where the method compares them, for plots and reports."""
        return normalize(stack_features(batch))

    def confidence(self, logits: Array) -> Array:
        """Return the score to report for each logit; by default its probability."""
        return softmax(logits)

    @property
    def num_discovered(self) -> int:
        return len(self.class_ids) - self._num_known

    @property
    def has_room(self) -> bool:
        """Whether `max_new_classes` allows another class."""
        return self._max_new_classes is None or self.num_discovered < self._max_new_classes

    def is_unnamed(self, class_id: int) -> bool:
        """Whether this is a discovered class that is not protected."""
        return class_id >= self._num_known and class_id not in self.protected

    def decide(self, logits: Array) -> Prediction:
        """Return the prediction for one row of logits."""
        row = logits.argmax()
        return Prediction(int(self.class_ids[row]), float(self.confidence(logits)[row]), logits, self.class_ids)

    def row_of(self, class_id: int) -> int:
        """Return the index of an active class in `class_ids`."""
        return int(self.class_ids.searchsorted(class_id))

    def issue_id(self) -> int:
        """Append a class with an unused id, and return the id.

        Check `has_room` first: the stream raises an error if a call of `step` or `add_class` exceeds the cap.
        """
        self.class_ids = np.append(self.class_ids, self.next_id)
        self.next_id += 1
        return self.next_id - 1

    def retire_id(self, class_id: int, successor: int | None = None) -> None:
        """Remove a discovered class permanently, and record the class that it was merged into, if any."""
        self.class_ids = self.class_ids[self.class_ids != class_id]
        if successor is not None:
            self.successors[class_id] = successor
