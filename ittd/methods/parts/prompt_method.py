"""The stream of L2P, DualPrompt and GMP: Threshold on prompted features, with prompts that keep training."""

import copy
import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ittd.core.state import Saves
from ittd.core.types import Array, Context, InputError, KnownClasses, Observation, Prediction, State, require_positive
from ittd.encoders import Encoder
from ittd.encoders.base import to_tensor
from ittd.encoders.prompting import PromptedEncoder
from ittd.methods.parts.contrastive import ContrastivePromptNetwork
from ittd.methods.parts.network import Network
from ittd.methods.parts.prompt_network import Prompter, PromptNetwork, normalize_queries
from ittd.methods.parts.reservoir import Reservoirs
from ittd.methods.threshold import Threshold
from ittd.vectors import sample_per_class

CHUNK_SIZE = 16  # images in the encoder at a time, which bounds the memory of an update
JPEG_QUALITY = 95
MOMENTUM, WEIGHT_DECAY = 0.9, 5e-5
REPLAYED_PER_CLASS = 2
PAIR_MARGIN = 0.5

Sample = tuple[Array, Tensor]  # the unprompted feature, and uint8 pixels
CompressedSample = tuple[Array, Array]  # the unprompted feature, and the bytes of a JPEG file


@dataclass
class PromptMethod(Threshold):
    """Every `update_period` samples, one SGD step trains the prompts on those samples and on replayed images.

    Departures from the authors' code: by default `fit` uses the cosine classifier and linear projection
    of the other methods. Prompts are chosen per image by the unprompted feature.
    At test time both loss terms and all images carry gradients, features have unit length, the backbone
    stays fixed, and known-class memory holds training images, not labelled test images.

    Args:
        contrastive: Pretrain with the authors' contrastive losses and schedule of 200 epochs instead.
        top_k: Prompts chosen for each image.
        test_time_training: Update the prompts during the stream.
        update_period: Samples between updates.
        learning_rate: Of the test-time SGD.
        pair_weight: Of the loss that pulls images of one class together and pushes others apart. The loss
            that keeps known images near their prototypes has weight 1.
        memory_size: Images stored per class; those of known classes are fixed.
        replay_count: Stored images in each update.
    """

    saves: ClassVar[Saves] = ("prompter", "optimizer", "memory", "recent", ("seen", "sample_count"))
    needs = frozenset({"training", "images"})
    calibration_settings = (*Threshold.calibration_settings, "top_k", "memory_size")
    contrastive: bool = False
    top_k: int = 5
    test_time_training: bool = True
    update_period: int = 50
    learning_rate: float = 0.01
    pair_weight: float = 0.8
    memory_size: int = 20
    replay_count: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "top_k", "update_period", "memory_size")
        require_positive(self, "learning_rate", "pair_weight", "replay_count", allow_zero=True)

    @abstractmethod
    def build_prompter(self, dim: int, num_known: int, depth: int) -> Prompter:
        """Create the method's prompts for a transformer with `depth` blocks."""

    def build_network(self, dim: int, num_known: int, encoder: Encoder | None) -> Network:
        prompted = PromptedEncoder(encoder)
        network = ContrastivePromptNetwork if self.contrastive else PromptNetwork
        return network(dim, num_known, prompted, self.build_prompter(dim, num_known, prompted.depth))

    def attach(self, network: Network) -> None:
        assert isinstance(network, PromptNetwork)
        super().attach(network)
        self._encoder = network.encoder
        # Prompts are small, so they and their optimiser stay on the CPU whatever device encodes.
        self._pretrained = copy.deepcopy(network.prompter).cpu()

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        if (image := known.image) is None:
            settings = ", ".join(self.calibration_settings)
            raise InputError(f"{self.name} calibrates on the training images. Run `ittd fit` to change {settings}.")
        features, labels = known.samples()
        samples = ((unprompted, image(row).load_pixels()) for row, unprompted in enumerate(features))
        memory = [
            (int(labels[row]), _compress_sample((features[row], image(row).load_pixels())))
            for row in sample_per_class(labels, self.memory_size, rng).tolist()
        ]
        return self.calibrate_prototypes(self._embed_samples(samples, self._pretrained), known) | {"memory": memory}

    def start(self, context: Context) -> None:
        super().start(context)
        self.prompter = copy.deepcopy(self._pretrained)
        self.optimizer = torch.optim.SGD(
            self.prompter.parameters(), self.learning_rate, MOMENTUM, weight_decay=WEIGHT_DECAY
        )
        self._known_memory: dict[int, list[CompressedSample]] = {}
        for label, stored in context.calibration["memory"]:
            self._known_memory.setdefault(label, []).append(stored)
        self.memory: Reservoirs[CompressedSample] = Reservoirs(self.memory_size)
        self.recent: list[tuple[int, Sample]] = []  # since the last update, with their predictions
        self.sample_count = 0

    def embed(self, batch: Sequence[Observation]) -> Array:
        return self._embed_samples(map(_extract_sample, batch), self.prompter)

    def step(self, x: Observation) -> Prediction:
        sample = _extract_sample(x)
        prediction = self.assign_sample(self._embed_samples([sample], self.prompter)[0])
        self.sample_count += 1
        if self.test_time_training:
            self._add_to_memory(sample, prediction.class_id)
            self.recent.append((prediction.class_id, sample))
            if self.sample_count % self.update_period == 0:
                self._update_prompts()
        return prediction

    def store_sample(self, x: Observation, class_id: int) -> None:
        self._add_to_memory(_extract_sample(x), class_id)

    def retire_id(self, class_id: int, successor: int | None = None) -> None:
        super().retire_id(class_id, successor)
        self.memory.remove_class(class_id)
        self.recent = [item for item in self.recent if item[0] != class_id]

    def _add_to_memory(self, sample: Sample, class_id: int) -> None:
        if class_id >= self._num_known:
            self.memory.add_item(class_id, _compress_sample(sample), self.rng)

    def _encode_samples(self, samples: Sequence[Sample], prompter: Prompter) -> Tensor:
        """Return `project_features` of the prompted features, with gradients."""
        features, pixels = zip(*samples, strict=True)
        prompts = prompter(normalize_queries(torch.from_numpy(np.array(features))))
        unit = functional.normalize(self._encoder(torch.stack(pixels), prompts).cpu())
        if not self.projection:
            return unit
        return functional.normalize((unit - torch.from_numpy(self._centre)) @ torch.from_numpy(self._weight).T)

    @torch.no_grad()
    def _embed_samples(self, samples: Iterable[Sample], prompter: Prompter) -> Array:
        return torch.cat([self._encode_samples(chunk, prompter) for chunk in _split_chunks(samples)]).numpy()

    def _update_prompts(self) -> None:
        class_ids, samples = zip(*self.recent, *self._sample_replay_memory(), strict=True)
        self.recent = []
        embedded = torch.from_numpy(self._embed_samples(samples, self.prompter)).requires_grad_()
        labels = torch.tensor(class_ids)
        known_loss, pair_loss = self._compute_known_loss(embedded, labels), _compute_pair_loss(embedded, labels)
        (gradient,) = torch.autograd.grad(known_loss + self.pair_weight * pair_loss, embedded)
        self.optimizer.zero_grad()
        for chunk, chunk_gradient in zip(_split_chunks(samples), gradient.split(CHUNK_SIZE), strict=True):
            # Naming the inputs keeps gradients out of blocks that `fit` tuned.
            self._encode_samples(chunk, self.prompter).backward(chunk_gradient, inputs=list(self.prompter.parameters()))
        self.optimizer.step()
        self.losses = {"known": known_loss.item(), "pair": pair_loss.item()}

    def _sample_replay_memory(self) -> list[tuple[int, Sample]]:
        candidates = [
            (class_id, items[index])
            for class_id, items in (self._known_memory | self.memory.items).items()
            for index in self.rng.permutation(len(items))[:REPLAYED_PER_CLASS]
        ]
        chosen = (candidates[index] for index in self.rng.permutation(len(candidates))[: self.replay_count])
        return [(class_id, _decompress_sample(stored)) for class_id, stored in chosen]

    def _compute_known_loss(self, embedded: Tensor, labels: Tensor) -> Tensor:
        is_known = labels < self._num_known
        offsets = embedded[is_known] - torch.from_numpy(self.prototypes)[labels[is_known]]
        return offsets.square().sum() / max(len(offsets), 1)


def _compute_pair_loss(embedded: Tensor, labels: Tensor) -> Tensor:
    cosines = embedded @ embedded.T
    return torch.where(labels[:, None] == labels, 1 - cosines, cosines - PAIR_MARGIN).relu().sum(1).mean()


def _split_chunks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    remaining = iter(samples)
    while chunk := list(islice(remaining, CHUNK_SIZE)):
        yield chunk


def _extract_sample(x: Observation) -> Sample:
    if x.image is None:
        raise InputError("Prompts need images, not precomputed features.")
    return x.features.copy(), x.image.load_pixels()


def _compress_sample(sample: Sample) -> CompressedSample:
    features, pixels = sample
    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return features, np.array(file.getbuffer())


def _decompress_sample(stored: CompressedSample) -> Sample:
    features, content = stored
    return features, to_tensor(Image.open(io.BytesIO(content.tobytes())))
