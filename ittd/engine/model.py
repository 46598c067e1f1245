"""A method with its encoder and its state before the stream. The commands and the Python API share it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch

from ittd.core.names import validate_unique_names
from ittd.core.settings import convert_to_config, resolve_stored_class, serialize_setting
from ittd.core.storage import compute_digest
from ittd.core.threads import get_learner_context
from ittd.core.types import Array, Context, InputError, KnownClasses, State, require_positive
from ittd.encoders import CLIP, DINO, Encoder, EncoderSpec
from ittd.encoders.base import AccelerationConfig, Framing, Precision
from ittd.encoders.text import ClassPrompts, TextTower
from ittd.engine.oracle import Budget, Oracle
from ittd.engine.stream import Stream
from ittd.methods.base import Method
from ittd.methods.parts.network import Network
from ittd.queries.base import QueryStrategy
from ittd.vectors import sample_per_class

MAX_KEPT_SAMPLES = 50_000  # training samples that calibration sees and the checkpoint keeps
MAX_KNOWN_CLASSES = 10_000


@dataclass
class Model:
    """The settings under `--model`.

    Args:
        method: The test-time method.
        query: The query strategy. Without one there is no oracle.
        max_new_classes: The maximum number of discovered classes at one time. By default there is no cap.
        budget_rate: Queries per sample.
        budget_period: The budget is reset after this many samples.
        encoder: `timm:NAME` or `open_clip:ARCHITECTURE/TAG`. By default the one that the embeddings file
            names; else CLIP ViT-B/16 for class names alone, DINOv2 for the evidence method, DINO for others.
        encoder_weights: A local weights file to use instead of a download.
        image_size: The encoder's input size.
        framing: `whole` resizes the whole frame to that size; `centre` crops it, as the papers do.
            By default `centre` for benchmarks and `whole` for other images.
        runtime: With `fast`, `fit` tries 8 bits and merged patches on a CPU.
        precision: The encoder's precision. `auto` is bfloat16 where the hardware has it, and float32 elsewhere.
        tune_blocks: Fine-tune this many of the encoder's last blocks in `fit`; -1 tunes all of it.
        tune_learning_rate: The learning rate of those blocks.
        views: The number of views of each stream image; TDA and DPE use 64 in their papers.
        templates: Prompts with `{}` for the class name; `imagenet` stands for CLIP's 80.
        descriptions: A JSON file that maps class names to lists of further prompts.
    """

    method: Method
    query: QueryStrategy | None = None
    max_new_classes: int | None = None
    budget_rate: float = 0.01
    budget_period: int = 1000
    encoder: str | None = None
    encoder_weights: Path | None = None
    image_size: int = 224
    precision: Precision = "auto"
    tune_blocks: int = 0
    tune_learning_rate: float = 1e-4
    views: int = 1
    templates: list[str] | None = None
    descriptions: Path | None = None
    framing: Framing | None = None
    runtime: Literal["exact", "fast"] = "exact"

    def __post_init__(self) -> None:
        require_positive(self, "image_size", "views", "tune_learning_rate")
        require_positive(self, "max_new_classes", allow_zero=True)
        if self.framing not in (None, "whole", "centre") or self.runtime not in ("exact", "fast"):
            raise InputError("`framing` must be whole or centre, and `runtime` exact or fast.")
        Budget(self.budget_rate, self.budget_period)
        self.encoder_weights = Path(self.encoder_weights) if self.encoder_weights else None
        self.descriptions = Path(self.descriptions) if self.descriptions else None
        self.device = torch.device("cpu")
        self.spec: EncoderSpec | None = None
        self.acceleration: AccelerationConfig | None = None
        self.ready_size: int | None = None  # the image size of precomputed features, if their file states it
        self.known = KnownClasses([])
        self.dim: int | None = None
        self.network: Network | None = None
        self.unused_weights: State = {}  # of a checkpoint's network, if the method has none
        self.calibration: State = {}
        self.calibration_seed, self.is_calibrated = 0, False
        self.tuned: list[torch.Tensor] = []  # the encoder's tuned parameters, or their saved values until it is loaded
        self.ready_text: dict[str, Array] = {}  # a method gets a row only after the oracle has given its name
        self._encoder: Encoder | None = None
        self._encoder_device: torch.device | None = None

    @classmethod
    def from_settings(cls, settings: State) -> Self:
        """Invert `settings`. It imports only ittd's own classes, so the input may come from a user's file."""
        arguments = convert_to_config(settings)
        for key, base in (("method", Method), ("query", QueryStrategy)):
            if isinstance(class_config := arguments.get(key), dict):
                arguments[key] = resolve_stored_class(class_config["class_path"], base)(
                    **class_config.get("init_args", {})
                )
        return cls(**arguments)

    def get_settings(self) -> State:
        return serialize_setting({field.name: getattr(self, field.name) for field in dataclasses.fields(self)})

    @property
    def needs(self) -> frozenset[str]:
        return self.method.needs | (self.query.needs if self.query else frozenset())

    def select_encoder(
        self, trained: bool, precomputed_dim: int | None = None, file_encoder: str | None = None
    ) -> None:
        """Select the encoder. `precomputed_dim` and `file_encoder` describe the features if they are precomputed."""
        if file_encoder and self.encoder not in (None, file_encoder):
            raise InputError(f"The features come from the encoder {file_encoder}, but the model is for {self.encoder}.")
        if precomputed_dim is not None and (self.tune_blocks or self.views > 1):
            raise InputError("A tuned encoder and augmented views need images, not an embeddings file.")
        self.encoder = self.encoder or file_encoder
        if self.encoder is None and precomputed_dim is None:
            self.encoder = (self.method.default_encoder or DINO) if trained else CLIP
        self.framing = self.framing or "whole"
        if self.ready_size not in (None, self.image_size):
            raise InputError(
                f"The features were made at {self.ready_size} pixels, but --model.image_size is {self.image_size}."
            )
        self.spec = (
            EncoderSpec(self.encoder, self.encoder_weights, self.image_size, self.framing) if self.encoder else None
        )
        self.dim = precomputed_dim

    def set_acceleration(self, acceleration: AccelerationConfig | None) -> None:
        """Apply a checkpoint's acceleration. The exact runtime still merges patches, to keep the feature space."""
        self.acceleration = acceleration
        if self._encoder is not None:
            self._encoder.set_acceleration(
                acceleration._replace(ranges=None) if acceleration and self.runtime == "exact" else acceleration
            )

    @property
    def feature_space(self) -> str:
        """A digest that is equal for models whose features can be mixed. It ignores the precision."""
        tuned = (tensor.numpy(force=True) for tensor in self.tuned)
        patch_fraction = float(self.acceleration.patch_share if self.acceleration else 1)
        return compute_digest(self.spec and self.spec.identity, self.image_size, self.framing, patch_fraction, *tuned)

    def load_encoder(self) -> Encoder:
        """Return the encoder on `self.device`, loading it on first use."""
        if self._encoder is None:
            if self.spec is None:
                raise InputError("The embeddings file names no encoder, so give --model.encoder.")
            with torch.inference_mode(False):  # the first use may be in a test step, under inference mode
                self._encoder = self.spec.load()
            self.set_acceleration(self.acceleration)
            saved, self.tuned = self.tuned, list(self._encoder.unfreeze_blocks(self.tune_blocks))
            self.set_tuned(saved)
        if self._encoder_device != self.device:
            self._encoder.move_to_device(self.device, self.precision)
            self._encoder_device = self.device
        return self._encoder

    def set_tuned(self, saved: list[torch.Tensor]) -> None:
        if self._encoder is None:
            self.tuned = saved
        else:
            for parameter, values in zip(self.tuned, saved, strict=False):
                parameter.data.copy_(values)

    def build_network(self, dim: int, num_known: int) -> Network | None:
        encoder = self.load_encoder() if "images" in self.method.needs else None
        self.dim, self.network = dim, self.method.build_network(dim, num_known, encoder)
        return self.network

    def get_network_weights(self) -> State:
        """Return the network's weights, or the checkpoint's if the method has no network."""
        return self.unused_weights if self.network is None else dict(self.network.state_dict())

    def set_known(self, known: KnownClasses) -> None:
        if not 1 <= len(known) <= MAX_KNOWN_CLASSES:
            raise InputError(f"There must be 1 to {MAX_KNOWN_CLASSES:,} known classes, but there are {len(known)}.")
        validate_unique_names(known.names)
        self.known = known

    def store_samples(self, known: KnownClasses, seed: int) -> None:
        """Store the training samples for calibration, at most `MAX_KEPT_SAMPLES`."""
        self.set_known(_limit_samples(known, np.random.default_rng(seed)))
        self.calibration_seed, self.is_calibrated = seed, False

    def calibrate(self, known: KnownClasses, seed: int, saved: State | None = None) -> None:
        """Attach the trained network to the method, and compute its calibration unless it was saved."""
        self.store_samples(known, seed)
        if self.network is not None:
            self.method.attach(self.network.eval())
        with get_learner_context():
            self.calibration = (
                self.method.calibrate(self.known, np.random.default_rng(seed)) if saved is None else saved
            )
        self.is_calibrated = True

    def start_stream(self, seed: int, oracle: Oracle | None = None) -> Stream:
        if "training" in self.method.needs:
            self.known.samples()
        tower = None
        if self.spec and self.spec.has_text and not self.tune_blocks:  # tuned image features no longer match the text
            tower = TextTower(self.spec.identity, self.load_encoder, self.dim)
        prompts = ClassPrompts(tower, self.templates, self.descriptions, self.ready_text)
        has_text = prompts.can_embed(self.known.names)
        if not has_text and ("text" in self.needs or self.known.features is None):
            source = f"The encoder {self.encoder}" if self.encoder else "The embeddings file lacks `text_features` and"
            advice = "" if "text" in self.needs else ", or run `ittd fit` and give --ckpt_path"
            raise InputError(f"{source} has no text tower. Use an encoder such as {CLIP}{advice}.")
        known = dataclasses.replace(
            self.known, text=prompts.embed_names(self.known.names) if has_text else None, image=None
        )
        # A separate seed sequence keeps these draws independent of the stream order.
        context = Context(known, np.random.default_rng([seed, 1]), self.calibration, self.max_new_classes, tower)
        budget = Budget(self.budget_rate, self.budget_period)
        with get_learner_context():
            return Stream(self.method, context, self.query, oracle, budget, prompts.embed_name if has_text else None)


def _limit_samples(known: KnownClasses, rng: np.random.Generator) -> KnownClasses:
    features, labels = known.samples()
    if len(labels) <= MAX_KEPT_SAMPLES:
        return known
    rows, image = sample_per_class(labels, MAX_KEPT_SAMPLES // len(known), rng), known.image
    held_out = None if known.held_out is None else known.held_out[rows]
    return KnownClasses(
        known.names, features[rows], labels[rows], held_out, image=image and (lambda row: image(rows[row]))
    )
