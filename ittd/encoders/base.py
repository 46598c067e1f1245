"""The base class of the timm and open_clip encoders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ittd.core.storage import compute_digest
from ittd.core.types import Array, InputError
from ittd.encoders import int8
from ittd.encoders.merging import compute_merged_features

Precision = Literal["auto", "float32", "float16", "bfloat16"]
Framing = Literal["whole", "centre"]


class Geometry(NamedTuple):
    """The evaluation transform: resize the shorter side (both, if `squash`), then crop the centre."""

    resize: int
    crop: int
    interpolation: str
    squash: bool = False

    def to_whole_frame(self) -> "Geometry":
        """Return the transform that resizes the whole frame to the encoder's square input."""
        return self._replace(resize=self.crop, squash=True)


class AccelerationConfig(NamedTuple):
    """The settings of the fast runtime. Every device merges patches, so that all give nearly equal features."""

    patch_share: float  # the fraction of the patches that each merging stage keeps
    ranges: dict[str, Array] | None  # activation ranges, with which an x86 CPU computes in 8 bits


def to_tensor(image: Image.Image) -> Tensor:
    """Convert an RGB image to a uint8 tensor shaped (3, height, width)."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


class Encoder(nn.Module, ABC):
    """Turns uint8 pixels into features. It stays in evaluation mode, also while blocks are tuned."""

    mean: Tensor
    std: Tensor

    def __init__(self, vision: nn.Module, geometry: Geometry, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.vision = vision
        self.geometry = geometry
        self.dtype = torch.float32
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))
        self.reload: Callable[[], Encoder] | None = None  # returns a new encoder with unrounded weights
        self.acceleration = AccelerationConfig(1, None)
        self._int8: int8.Int8Transformer | None = None
        self._tuned_ids: set[int] = set()  # these parameters stay float32, also while they are frozen
        self._graph_forward: Callable[[Tensor], Tensor] | None = None

    @classmethod
    @abstractmethod
    def create(cls, model: str, weights: Path | None, image_size: int) -> Self: ...

    @abstractmethod
    def blocks(self) -> Sequence[nn.Module]:
        """Return the repeated stages of the image tower, in order."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # frozen while streaming, so copies of a method share it

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def unfreeze_blocks(self, num_blocks: int) -> list[nn.Parameter]:
        """Unfreeze the last blocks, or the whole image tower for -1, and return their parameters."""
        if num_blocks == 0:
            return []
        if not -1 <= num_blocks <= len(self.blocks()):
            raise InputError(f"Cannot tune {num_blocks} blocks of an encoder with {len(self.blocks())}; -1 tunes all.")
        tuned = self.vision if num_blocks == -1 else nn.ModuleList(self.blocks()[-num_blocks:])
        self._tuned_ids = {id(parameter) for parameter in tuned.parameters()}
        return list(tuned.requires_grad_(True).parameters())

    def move_to_device(self, device: torch.device, precision: Precision) -> Self:
        """Move to a device, and round the frozen matrices once instead of on every call."""
        dtype = _select_fastest_dtype(device) if precision == "auto" else getattr(torch, precision)
        with torch.inference_mode(False):
            unrounded = self.vision
            if self.dtype not in (torch.float32, dtype) and self.reload:  # rounded for another device
                unrounded = self.reload().vision
            parameters = dict(self.vision.named_parameters())
            for name, parameter in parameters.items():
                matrix = parameters.get(name.removesuffix("bias").removesuffix("weight") + "weight")
                if matrix is not None and matrix.ndim > 1 and id(parameter) not in self._tuned_ids:
                    # Autocast rounds a layer's bias too, which on CUDA costs a kernel launch in each call.
                    is_rounded = parameter is matrix or device.type == "cuda"
                    parameter.data = unrounded.get_parameter(name).data.to(dtype if is_rounded else torch.float32)
            self.dtype, self._graph_forward, self._int8 = dtype, None, None
            return self.to(device)

    def compute_fingerprint(self) -> str:
        """Return a digest of the weights, the precision and the transform."""
        tensors = (self.mean, self.std, *self.vision.state_dict().values())
        weights = (tensor.cpu().flatten().view(torch.uint8).numpy() for tensor in tensors)
        ranges = [int8.VERSION, *self._ranges.values()] if self._ranges else []
        patch_fraction = [self.acceleration.patch_share] if self.acceleration.patch_share < 1 else []
        return compute_digest(
            repr(self.vision), self.geometry, self.dtype, *map(compute_digest, weights), *patch_fraction, *ranges
        )

    def set_acceleration(self, acceleration: AccelerationConfig | None) -> None:
        self.acceleration, self._int8, self._graph_forward = acceleration or AccelerationConfig(1, None), None, None

    @property
    def _ranges(self) -> dict[str, Array] | None:
        return self.acceleration.ranges if self.device.type == "cpu" and int8.is_available() else None

    def enable_autocast(self) -> torch.autocast:
        # Cached casts would become stale between optimiser steps.
        return torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32, cache_enabled=False)

    def standardize_pixels(self, pixels: Tensor) -> Tensor:
        # On MPS, a non-blocking copy may read pixels that have been freed.
        pixels = pixels.to(self.device, non_blocking=self.device.type == "cuda")
        return (pixels.to(torch.float32, memory_format=torch.contiguous_format) - self.mean) / self.std

    def forward(self, pixels: Tensor) -> Tensor:
        with self.enable_autocast():
            pixels, fraction = self.standardize_pixels(pixels), self.acceleration.patch_share
            return (
                compute_merged_features(self.vision, pixels, fraction) if fraction < 1 else self.vision(pixels)
            ).float()

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Array:
        """Return the features in float16, the dtype in which they are cached."""
        if self._ranges:
            self._int8 = self._int8 or int8.Int8Transformer(self.vision, self.acceleration.patch_share, self._ranges)
            return self._int8(self.standardize_pixels(pixels).numpy()).astype(np.float16)
        features = self._graph_forward(pixels) if self._graph_forward and len(pixels) == 1 else self(pixels)
        return features.half().cpu().numpy()

    @torch.no_grad()
    def encode_async(self, pixels: Tensor) -> Callable[[], Array]:
        """Start `encode`, and return a function that waits for its result. Only CUDA computes in the meantime."""
        if self.device.type != "cuda":
            features = self.encode(pixels)
            return lambda: features
        host_features = self(pixels).half().to("cpu", non_blocking=True)  # into pinned memory
        copy_event = torch.cuda.current_stream(self.device).record_event()

        def wait_for_features() -> Array:
            copy_event.synchronize()
            return host_features.numpy()

        return wait_for_features

    @torch.no_grad()
    def capture_cuda_graph(self) -> None:
        """On CUDA, capture a transformer's kernels as a graph, because launching them takes longer than their work."""
        if self._graph_forward or self.device.type != "cuda" or type(self.vision).__name__ != "VisionTransformer":
            return
        pixels = torch.zeros(1, 3, self.geometry.crop, self.geometry.crop, dtype=torch.uint8, device=self.device)
        graph, capture_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self.device)
        capture_stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(capture_stream):
            for _ in range(3):
                self(pixels)
        with torch.cuda.graph(graph, stream=capture_stream):
            features = self(pixels)

        def replay_graph(image: Tensor) -> Tensor:
            pixels.copy_(image)
            graph.replay()
            return features

        self._graph_forward = replay_graph

    def encode_patches(self, pixels: Tensor) -> Array:
        """Return patch features in the text space, shaped (images, rows, columns, dim)."""
        raise InputError("Segmentation needs an open_clip encoder with a vision transformer.")

    def embed_text(self, prompts: Sequence[str]) -> Array:
        raise InputError("This encoder has no text tower.")


def _select_fastest_dtype(device: torch.device) -> torch.dtype:
    # bfloat16 keeps float32's range, so tuning needs no loss scaling.
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32
