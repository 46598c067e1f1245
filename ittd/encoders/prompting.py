"""Running a timm vision transformer with prompts inside it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ittd.core.types import InputError
from ittd.encoders.base import Encoder
from ittd.encoders.int8 import is_plain_transformer
from ittd.encoders.names import DINO


@dataclass
class Prompts:
    """The prompts of each image in a batch, on any device.

    Args:
        tokens: (images, length, width), inserted in front of the patches.
        prefixes: By block, (images, length, 2, width), put in front of its attention's keys and values.
    """

    tokens: Tensor | None = None
    prefixes: Mapping[int, Tensor] = field(default_factory=dict)


class PromptedEncoder:
    """Runs an encoder with prompts. It is not an `nn.Module`, so its owner neither saves nor copies the weights."""

    def __init__(self, encoder: Encoder | None) -> None:
        if encoder is None or not is_plain_transformer(encoder.vision):
            raise InputError(f"Prompts need images and a timm VisionTransformer with standard blocks, such as {DINO}.")
        self._encoder = encoder
        self.depth = len(encoder.blocks())

    def __call__(self, pixels: Tensor, prompts: Prompts) -> Tensor:
        """Return the features of uint8 images, on the encoder's device."""
        vision: Any = self._encoder.vision
        first_patch = vision.num_prefix_tokens
        with self._encoder.enable_autocast():
            tokens = vision.norm_pre(vision._pos_embed(vision.patch_embed(self._encoder.standardize_pixels(pixels))))
            num_patches = tokens.shape[1] - first_patch
            if prompts.tokens is not None:
                tokens = torch.cat([tokens[:, :first_patch], prompts.tokens.to(tokens), tokens[:, first_patch:]], 1)
            for index, block in enumerate(vision.blocks):
                prefix = prompts.prefixes.get(index)
                tokens = block(tokens) if prefix is None else _run_with_prefix(block, tokens, prefix)
            # Remove the prompt tokens, which a model that pools its patches would otherwise average in.
            tokens = torch.cat([tokens[:, :first_patch], tokens[:, -num_patches:]], 1)
            return vision.forward_head(vision.norm(tokens)).float()


def _run_with_prefix(block: Any, tokens: Tensor, prefix: Tensor) -> Tensor:
    attention = block.attn

    def split_heads(values: Tensor) -> Tensor:
        """Reshape (images, length, parts, width) to (parts, images, heads, length, width / heads)."""
        return values.unflatten(3, (attention.num_heads, -1)).permute(2, 0, 3, 1, 4)

    queries, keys, values = split_heads(attention.qkv(block.norm1(tokens)).unflatten(2, (3, -1)))
    prefix_keys, prefix_values = split_heads(prefix.to(values))
    attended = functional.scaled_dot_product_attention(
        attention.q_norm(queries),
        torch.cat([prefix_keys, attention.k_norm(keys)], 2),
        torch.cat([prefix_values, values], 2),
    )
    tokens = tokens + block.ls1(attention.proj(attention.norm(attended.transpose(1, 2).flatten(2))))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))
