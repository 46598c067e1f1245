"""Patch merging: the patches with the least class-token attention are merged into the most similar remaining ones.

Unlike a smaller input size, this keeps the resolution of a small subject. A merged token's attention weight is
multiplied by its patch count. `int8.py` implements the same operation in its graph.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

STAGES = (4, 5)  # in sixths of the depth; earlier merging loses several times as much accuracy per second saved


def compute_patch_counts(vision: Any, patch_fraction: float) -> dict[int, int]:
    """Return the patch count after each merging block, by block index. Each stage keeps `patch_fraction`."""
    depth, counts, count = len(vision.blocks), {}, vision.patch_embed.num_patches
    for index in sorted({depth * stage // 6 - 1 for stage in STAGES} - {-1}):
        if 0 < (kept := round(patch_fraction * count)) < count:
            count = counts[index] = kept
    return counts


def compute_merged_features(vision: Any, pixels: Tensor, patch_fraction: float) -> Tensor:
    kept, prefix_count = compute_patch_counts(vision, patch_fraction), vision.num_prefix_tokens
    tokens = vision._pos_embed(vision.patch_embed(pixels))
    sizes, bias = torch.ones_like(tokens[..., :1], dtype=torch.float32), None
    for index, block in enumerate(vision.blocks):
        normed, attention = block.norm1(tokens), block.attn
        tokens = tokens + block.ls1(attention(normed, attn_mask=bias))
        if index in kept:
            queries, keys, _ = attention.qkv(normed).unflatten(2, (3, attention.num_heads, -1)).float().unbind(2)
            weights = ((queries[:, :1] * keys).sum(3) * attention.scale + sizes.log()).softmax(1)
            order = prefix_count + weights.sum(2)[:, prefix_count:].argsort(descending=True)
            with torch.autocast(tokens.device.type, enabled=False):
                merge_matrix = _build_merge_matrix(normed.float(), order, kept[index], prefix_count)
                sums, sizes = merge_matrix @ (tokens * sizes), merge_matrix @ sizes
            tokens, bias = sums / sizes, sizes.log().mT[:, None].to(normed.dtype)
        tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
    return vision.norm(tokens[:, 0])


def _build_merge_matrix(normed: Tensor, order: Tensor, count: int, prefix_count: int) -> Tensor:
    """Return a (batch, output tokens, input tokens) matrix with a 1 where an input is merged into an output."""
    kept = order[:, :count]
    # `take_along_dim` would fix the batch size under torch.export.
    kept_tokens = normed.gather(1, kept[..., None].expand(-1, -1, normed.shape[2]))
    targets = prefix_count + (normed @ functional.normalize(kept_tokens, dim=2).mT).argmax(2)
    targets.scatter_(1, kept, torch.arange(prefix_count, prefix_count + count, device=kept.device).expand_as(kept))
    targets[:, :prefix_count] = torch.arange(prefix_count, device=kept.device)
    return torch.zeros_like(normed[:, :, :1]).repeat(1, 1, prefix_count + count).scatter_(2, targets[..., None], 1).mT
