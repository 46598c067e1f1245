"""PHE: prototypical hash encoding for on-the-fly discovery."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ittd.core.types import Array, KnownClasses, Observation, State, require_positive
from ittd.encoders import Encoder
from ittd.methods.parts.hash_network import HashNetwork
from ittd.methods.parts.limits import check_class_limit
from ittd.methods.parts.network import Network
from ittd.methods.parts.prototypes import PrototypeMethod
from ittd.vectors import stack_features

TIE_BREAK = 1e-4  # far less than one bit


@dataclass
class PHE(PrototypeMethod):
    """Assigns a sample's hash code to the nearest centre, or makes it a new centre outside every Hamming ball.

    Nothing trains during the stream, and no centre moves. Departures from the authors' code: codes and
    centres both use {−1, +1}, and the centres come from evaluation mode. Their separation follows from the
    number of known classes, not the true total. The network is narrower and trains briefly on cached features,
    with prototypes that start at training samples and a temperature on the code loss. At the cap and in the
    post evaluation a code goes to the nearest centre, and a discovered centre wins a tie with a known one.

    Args:
        code_length: Bits per code. The paper's 12 leave few free codes for new classes on frozen features.
        radius: Of the Hamming balls. By default half the separation of the centres, and at least 1.
    """

    name = "phe"
    saves = ()
    temperature = 1.0  # a logit is the number of equal bits minus the number of different ones
    code_length: int = 32
    radius: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "code_length")
        require_positive(self, "radius", allow_zero=True)

    def build_network(self, dim: int, num_known: int, encoder: Encoder | None) -> Network:
        check_class_limit(self.name, num_known)
        return HashNetwork(dim, num_known, self.code_length)

    def attach(self, network: Network) -> None:
        assert isinstance(network, HashNetwork)
        self._hasher = copy.deepcopy(network).cpu().eval().requires_grad_(False)
        self._radius = network.separation // 2 if self.radius is None else self.radius

    def calibrate(self, known: KnownClasses, rng: np.random.Generator) -> State:
        return {"prototypes": _binarize_codes(self._hasher.compute_hash_centres())}

    def embed(self, batch: Sequence[Observation]) -> Array:
        return _binarize_codes(self._hasher(torch.from_numpy(stack_features(batch))))

    def compute_prototype_logits(self, embedded: Array) -> Array:
        logits = super().compute_prototype_logits(embedded)
        logits[..., : self._num_known] -= TIE_BREAK
        return logits

    def confidence(self, logits: Array) -> Array:
        """Return the cosine between a code and a centre."""
        return logits / self.code_length

    def is_novel(self, score: float) -> bool:
        return round(self.code_length * (1 - score) / 2) > self._radius


def _binarize_codes(values: torch.Tensor) -> Array:
    return np.copysign(np.float32(1), values.numpy())
