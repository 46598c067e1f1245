"""A timm vision transformer in 8-bit integers, on OpenVINO.

Naive quantisation destroys the features, because a few channels have far larger ranges than the rest. Therefore each
linear layer's inputs are centred and rescaled per channel, and the outlier hidden units stay in floating point.
The last block is computed for the class token only.
"""

import platform
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ittd.core.types import Array
from ittd.encoders.merging import compute_patch_counts

Node = Any
Ranges = Mapping[str, Array]  # by linear layer: the lowest and the highest input of each channel, (2, channels)
VERSION = 3  # part of the cache key: raise it when the arithmetic changes
MIGRATION_STRENGTH = 0.6  # the exponent of the per-channel input range that is folded into the weights
HEADROOM = 1.1  # a factor on the calibrated ranges; a larger one makes the quantisation coarser
OUTLIER_RATIO = 1.2  # a hidden unit whose maximum exceeds the 99th percentile by this factor stays in floating point
MAX_STREAMS = 8
EPSILON = 1e-7


@cache
def is_available() -> bool:
    """Return whether OpenVINO is installed on x86, the only architecture on which its integer kernels are tested."""
    return platform.machine().lower() in ("x86_64", "amd64") and find_spec("openvino") is not None


def is_supported(vision: Any) -> bool:
    """Return whether `vision` has only layers that `_GraphBuilder` implements."""
    from timm.layers import Mlp, PatchEmbed

    if not is_plain_transformer(vision) or vision.global_pool != "token":
        return False
    embed, norms, optional_layers = vision.patch_embed, [vision.norm], [vision.norm_pre, vision.fc_norm, vision.head]
    if type(embed) is not PatchEmbed or embed.proj.bias is None:
        return False
    for block in vision.blocks:
        if type(block.mlp) is not Mlp or getattr(block.mlp.act, "approximate", None) != "none":
            return False
        norms += [block.norm1, block.norm2]
        optional_layers += [block.attn.q_norm, block.attn.k_norm, block.attn.norm, block.mlp.norm]
    are_standard = (isinstance(norm, nn.LayerNorm) and norm.bias is not None for norm in norms)
    return all(are_standard) and all(isinstance(layer, nn.Identity) for layer in (*optional_layers, embed.norm))


def is_plain_transformer(vision: nn.Module) -> bool:
    from timm.layers import Attention
    from timm.models.vision_transformer import Block, VisionTransformer

    return type(vision) is VisionTransformer and all(
        type(block) is Block and type(block.attn) is Attention and getattr(block.attn, "gate", None) is None
        for block in vision.blocks
    )


def measure_ranges(vision: Any, run_forward: Callable[[], object]) -> dict[str, Array]:
    """Return the per-channel input range of each linear layer of `vision` during `run_forward`."""
    extrema: dict[str, list[Tensor]] = {}

    def register_hook(name: str, layer: nn.Module) -> Any:
        def record_range(_: nn.Module, inputs: tuple[Tensor]) -> None:
            extrema.setdefault(name, []).extend(inputs[0].flatten(0, 1).float().aminmax(dim=0))

        return layer.register_forward_pre_hook(record_range)

    hooks = [
        register_hook(name, layer) for name, layer in vision.blocks.named_modules() if isinstance(layer, nn.Linear)
    ]
    try:
        run_forward()
    finally:
        for hook in hooks:
            hook.remove()
    return {name: torch.stack(torch.stack(bounds).aminmax(dim=0)).cpu().numpy() for name, bounds in extrema.items()}


class Int8Transformer:
    """Standardised pixels to features. Each image is computed alone, so batches and threads change nothing."""

    def __init__(self, vision: Any, patch_fraction: float, ranges: Ranges) -> None:
        openvino, threads = _import_openvino(), torch.get_num_threads()
        options = {
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": min(threads, MAX_STREAMS),
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "bf16" if vision.patch_embed.proj.weight.dtype == torch.bfloat16 else "f32",
        }
        graph = _GraphBuilder(vision, patch_fraction, ranges).build_model()
        compiled = _get_core().compile_model(graph, "CPU", options)
        self._queue = openvino.AsyncInferQueue(compiled, min(threads, MAX_STREAMS))
        self._queue.set_callback(lambda request, row: np.copyto(row, request.get_output_tensor().data[0]))
        self._dim, self._lock = vision.num_features, threading.Lock()

    def __call__(self, pixels: Array) -> Array:
        features = np.full((len(pixels), self._dim), np.nan, np.float32)
        with self._lock:
            for image, row in zip(pixels, features, strict=True):
                self._queue.start_async(image[None], row)
            self._queue.wait_all()
        return features


@cache
def _import_openvino() -> Any:
    """Import OpenVINO without its model converter, which sends telemetry when it is imported."""
    converter = "openvino.tools.ovc"
    is_blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_blocked:
            del sys.modules[converter]
    return openvino


@cache
def _get_core() -> Any:
    """Return the only Core. Each replaces the signal stack, so destroying two out of order leaves a freed stack."""
    return _import_openvino().Core()


class _GraphBuilder:
    def __init__(self, vision: Any, patch_fraction: float, ranges: Ranges) -> None:
        self.vision, self.ranges, self.ops = vision, ranges, _import_openvino().opset13
        self.patch_counts = compute_patch_counts(vision, patch_fraction)
        self.sizes: Node = None  # the number of patches in each token, after the first merge

    def build_model(self) -> Any:
        ops, vision = self.ops, self.vision
        pixels = ops.parameter([1, 3, *vision.patch_embed.img_size], np.float32)
        embed, width = vision.patch_embed.proj, vision.embed_dim
        patches = ops.convolution(pixels, _get_rounded_weight(embed), embed.stride, [0, 0], [0, 0], [1, 1])
        patches = ops.transpose(ops.reshape(patches, [1, width, -1], False), [0, 2, 1])
        # `_pos_embed` of zero patches gives the position embeddings and the prefix tokens.
        zero_patches = embed.bias.expand(1, *vision.patch_embed.grid_size, width)
        offsets = _to_numpy(vision._pos_embed(zero_patches if vision.dynamic_img_size else zero_patches.flatten(1, 2)))
        prefix = np.zeros((1, vision.num_prefix_tokens, width), np.float32)
        tokens = ops.add(ops.concat([ops.constant(prefix), patches], 1), offsets)
        for index, block in enumerate(vision.blocks):
            tokens = self._build_block(tokens, block, index, is_last=block is vision.blocks[-1])
        features = ops.reshape(self._build_layer_norm(tokens, vision.norm), [1, width], False)
        return _import_openvino().Model([features], [pixels])

    def _build_block(self, tokens: Node, block: Any, index: int, is_last: bool) -> Node:
        ops = self.ops
        normed = self._build_layer_norm(tokens, block.norm1)
        attended, importance = self._build_attention(normed, block, str(index), is_last)
        tokens = ops.add(self._slice_class_token(tokens) if is_last else tokens, attended)
        if index in self.patch_counts:
            tokens = self._build_patch_merge(tokens, normed, importance, self.patch_counts[index])
        return ops.add(tokens, self._build_mlp(self._build_layer_norm(tokens, block.norm2), block, str(index)))

    def _build_patch_merge(self, tokens: Node, normed: Node, importance: Node, count: int) -> Node:
        ops, prefix_count, total = self.ops, self.vision.num_prefix_tokens, importance.shape[0]
        patch_importance = ops.slice(importance, [prefix_count], [total], [1])
        order = ops.topk(patch_importance, total - prefix_count, 0, "max", "value").output(1)
        chosen, merged = ops.variadic_split(ops.add(order, np.int32(prefix_count)), 0, [count, -1]).outputs()
        kept_tokens = ops.normalize_l2(ops.gather(normed, chosen, 1), [2], EPSILON, "add")
        nearest = ops.topk(ops.matmul(ops.gather(normed, merged, 1), kept_tokens, False, True), 1, 2, "max", "value")
        targets = ops.add(ops.reshape(nearest.output(1), [1, -1], False), np.int32(prefix_count))
        kept = ops.concat([ops.constant(np.arange(prefix_count, dtype=np.int32)), chosen], 0)
        sizes = ops.constant(np.ones((1, total, 1), np.float32)) if self.sizes is None else self.sizes
        own = ops.gather(sizes, kept, 1)
        merge_weights = ops.one_hot(targets, np.int32(prefix_count + count), np.float32(1), np.float32(0), 2)
        merge_weights = ops.transpose(ops.multiply(merge_weights, ops.gather(sizes, merged, 1)), [0, 2, 1])
        self.sizes = ops.add(own, ops.reduce_sum(merge_weights, [2], True))
        merged_sums = ops.matmul(merge_weights, ops.gather(tokens, merged, 1), False, False)
        return ops.divide(ops.add(ops.multiply(ops.gather(tokens, kept, 1), own), merged_sums), self.sizes)

    def _build_attention(self, tokens: Node, block: Any, name: str, is_last: bool) -> tuple[Node, Node]:
        """Return the attention's output, and the class token's attention weight for each token."""
        ops, attention = self.ops, block.attn
        projected = self._build_linear(tokens, *_get_affine_parameters(attention.qkv), self.ranges[f"{name}.attn.qkv"])
        parts = ops.split(projected, 2, 3).outputs()
        if is_last:
            parts[0] = self._slice_class_token(parts[0])
        shape = [1, -1, attention.num_heads, attention.head_dim]
        queries, keys, values = (ops.transpose(ops.reshape(part, shape, False), [0, 2, 1, 3]) for part in parts)

        def compute_weights(query_tokens: Node) -> Node:
            logits = ops.multiply(ops.matmul(query_tokens, keys, False, True), np.float32(attention.scale))
            if self.sizes is not None:
                logits = ops.add(logits, ops.reshape(ops.log(self.sizes), [1, 1, 1, -1], False))
            return ops.softmax(logits, 3)

        class_attention = compute_weights(ops.slice(queries, [0], [1], [1], [2]))
        mixed = ops.transpose(ops.matmul(compute_weights(queries), values, False, False), [0, 2, 1, 3])
        mixed = ops.reshape(mixed, [1, -1, attention.num_heads * attention.head_dim], False)
        output = self._build_linear(
            mixed, *_get_affine_parameters(attention.proj, block.ls1), self.ranges[f"{name}.attn.proj"]
        )
        return output, ops.reduce_sum(class_attention, [0, 1, 2])

    def _build_mlp(self, tokens: Node, block: Any, name: str) -> Node:
        ops, ranges = self.ops, self.ranges[f"{name}.mlp.fc2"]
        first, first_bias = _get_affine_parameters(block.mlp.fc1)
        second, second_bias = _get_affine_parameters(block.mlp.fc2, block.ls2)
        is_outlier = ranges[1] > OUTLIER_RATIO * np.quantile(ranges[1], 0.99)
        hidden = self._build_linear(
            tokens, first * ~is_outlier[:, None], first_bias * ~is_outlier, self.ranges[f"{name}.mlp.fc1"]
        )
        result = self._build_linear(
            ops.gelu(hidden, "erf"), second * ~is_outlier, second_bias, ranges * ~is_outlier, by_channel=False
        )
        if not is_outlier.any():
            return result
        hidden = ops.gelu(ops.add(ops.matmul(tokens, first[is_outlier], False, True), first_bias[is_outlier]), "erf")
        return ops.add(result, ops.matmul(hidden, second[:, is_outlier].copy(), False, True))

    def _build_linear(self, inputs: Node, matrix: Array, bias: Array, ranges: Array, by_channel: bool = True) -> Node:
        """`by_channel` rescales each channel. An activation's outputs share a lower bound, so they do not need it."""
        ops, (low, high) = self.ops, ranges
        if by_channel:
            centre, half_range, weight = (low + high) / 2, (high - low) / 2 + EPSILON, np.abs(matrix).max(0) + EPSILON
            half_range, weight = (np.maximum(values, np.median(values)) for values in (half_range, weight))
            step = half_range**MIGRATION_STRENGTH / weight ** (1 - MIGRATION_STRENGTH)
            step *= HEADROOM * (half_range / step).max() / 127
            lowest = centre - 128 * step
        else:
            centre, step = np.zeros_like(low), HEADROOM * (high.max() - low.min() + EPSILON) / 255
            lowest = np.floor(low.min() / step) * step
        bounds = np.float32(0), np.float32(255)
        rounded = ops.fake_quantize(ops.add(ops.multiply(inputs, 1 / step), -lowest / step), *bounds, *bounds, 256)
        scaled = matrix * step
        row_steps = np.abs(scaled).max(1, keepdims=True) / _get_weight_limit() + EPSILON**2
        integers = np.rint(scaled / row_steps)
        weights = ops.multiply(ops.convert(ops.constant(integers.astype(np.int8)), np.float32), row_steps)
        # The exact weights multiply the centre, so quantisation errors scale only with the distance from it.
        bias = bias + matrix @ centre + row_steps[:, 0] * (integers @ ((lowest - centre) / step))
        return ops.add(ops.matmul(rounded, weights, False, True), bias)

    def _build_layer_norm(self, tokens: Node, norm: Any) -> Node:
        ops = self.ops
        standard = ops.mvn(tokens, [2], True, norm.eps, "inside_sqrt")
        return ops.add(ops.multiply(standard, _to_numpy(norm.weight)), _to_numpy(norm.bias))

    def _slice_class_token(self, tokens: Node) -> Node:
        return self.ops.slice(tokens, [0], [1], [1], [1])


@cache
def _get_weight_limit() -> int:
    """Return the largest quantised weight. Without VNNI, pairs of products are summed in 16 bits and would saturate."""
    capabilities = torch.cpu.get_capabilities()
    return 127 if capabilities.get("avx512_vnni") or capabilities.get("avx_vnni") else 63


def _to_numpy(tensor: Tensor) -> Array:
    return tensor.float().numpy(force=True)


def _get_rounded_weight(layer: Any) -> Array:
    """Round to bfloat16, so that the result does not depend on the precision in which the model was loaded."""
    return _to_numpy(layer.weight.bfloat16())


def _get_affine_parameters(layer: nn.Linear, layer_scale: nn.Module | None = None) -> tuple[Array, Array]:
    gain = _to_numpy(getattr(layer_scale, "gamma", torch.ones(layer.out_features)))
    return _get_rounded_weight(layer) * gain[:, None], gain * (0 if layer.bias is None else _to_numpy(layer.bias))
