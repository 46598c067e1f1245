"""The values that cross the boundary between the data and a method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray[Any]
State = dict[str, Any]


class InputError(ValueError):
    """A problem in the user's files or settings. The command line prints it without a traceback."""


def require_positive(owner: object, *settings: str, allow_zero: bool = False) -> None:
    """Raise `InputError` if one of `owner`'s `settings` is not positive. None, which means automatic, is valid."""
    for setting in settings:
        value = getattr(owner, setting)
        if value is not None and not (value > 0 or (allow_zero and value == 0)):
            expected = "not be negative" if allow_zero else "be positive"
            raise InputError(f"`{setting}` must {expected}, but it is {value}.")


def require_fractions(owner: object, *settings: str) -> None:
    """Raise `InputError` if one of `owner`'s `settings` is outside [0, 1]. None is valid."""
    for setting in settings:
        value = getattr(owner, setting)
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"`{setting}` must lie between 0 and 1, but it is {value}.")


class ImageAccess(Protocol):
    """Lazy access to one sample's image."""

    def load_pixels(self) -> Tensor:
        """Return the encoder's input as uint8, shaped (3, size, size)."""

    def encode_patches(self) -> Array:
        """Return the patch features in the text embedding space, shaped (rows, columns, dim)."""


class TextEncoder(Protocol):
    """A text tower that shares the space of the image features."""

    def embed(self, prompts: Sequence[str]) -> Array:
        """Return one unit vector per prompt. Lists are cached on disk."""


@dataclass(slots=True)
class Observation:
    """One sample as a method sees it: no label, path or data set index."""

    features: Array  # (dim,) float32, as the encoder gives them
    views: Array | None = None  # (views, dim), the plain view first
    image: ImageAccess | None = None
    source: int | None = None  # equal for samples from one camera or site; the value is an arbitrary id
    burst: int | None = None  # equal for the frames of one burst, which count as one sample

    @classmethod
    def from_views(cls, views: Array, image: ImageAccess | None) -> Observation:
        return cls(views[0], views if len(views) > 1 else None, image)


class Prediction(NamedTuple):
    """A decision, and the logits behind it: `logits[i]` belongs to `class_ids[i]`."""

    class_id: int
    score: float
    logits: Array
    class_ids: Array


class Question(NamedTuple):
    """A sample that is selected for labelling."""

    position: int  # among the samples stepped so far
    reason: str
    gain: float = 0.0  # the expected number of samples in the memory that the label corrects


@dataclass
class KnownClasses:
    """The known classes: their names, with training samples, text embeddings or both."""

    names: list[str]
    features: Array | None = None  # (samples, dim) float32
    labels: Array | None = None
    held_out: Array | None = None  # True for the samples that pretraining did not see
    text: Array | None = None  # (classes, dim) unit rows
    image: Callable[[int], ImageAccess] | None = None  # of a training sample; during `fit` only

    def __len__(self) -> int:
        return len(self.names)

    def samples(self) -> tuple[Array, Array]:
        """Return the training features and labels, or raise `InputError` if there are none."""
        if self.features is None or self.labels is None:
            raise InputError("This method needs training samples: run `ittd fit`, then give --ckpt_path.")
        return self.features, self.labels

    def get_calibration_split(self) -> tuple[Array, Array]:
        """Return masks of the fitted and the held-out samples. If none is held out, both select all samples."""
        all_samples = np.ones(len(self.samples()[1]), bool)
        if self.held_out is None or not self.held_out.any():
            return all_samples, all_samples
        return ~self.held_out, self.held_out


@dataclass
class Context:
    """The inputs with which a method or a query strategy starts a stream."""

    known: KnownClasses
    rng: np.random.Generator
    calibration: State = field(default_factory=dict)
    max_new_classes: int | None = None
    text_encoder: TextEncoder | None = None
