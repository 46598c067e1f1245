"""Any open_clip model as an encoder, with its text tower and its dense features."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import open_clip
import torch
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from ittd.core.types import Array, InputError
from ittd.encoders.base import Encoder, Geometry

TEXT_BATCH_SIZE = 256


class ClipEncoder(Encoder):
    """Image and text features in one space."""

    clip: Any
    tokenizer: Any

    @classmethod
    def create(cls, model: str, weights: Path | None, image_size: int) -> Self:
        architecture, _, tag = (model, "", "") if ":" in model else model.partition("/")
        config = open_clip.get_model_config(architecture) or {}
        if "trust_remote_code" in str(config):
            raise InputError("its config requires running downloaded code")
        if config.get("text_cfg", {}).get("hf_tokenizer_name") and not find_spec("transformers"):
            raise InputError("its tokenizer needs another package: pip install transformers")
        # With local weights open_clip does not see the tag, and would fall back on OpenAI's preprocessing.
        tagged = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
        preprocessing = {key: tagged[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in tagged}
        clip = open_clip.create_model(
            architecture,
            str(weights) if weights else tag or None,
            # OpenAI's weights need QuickGELU; open_clip would only warn and give slightly wrong features.
            force_quick_gelu=tagged.get("quick_gelu", False),
            force_preprocess_cfg=preprocessing,
            force_image_size=image_size,
            require_pretrained=True,
        )
        data = open_clip.get_model_preprocess_cfg(clip)
        geometry = Geometry(image_size, image_size, data["interpolation"], data["resize_mode"] == "squash")
        encoder = cls(clip.visual, geometry, data["mean"], data["std"])
        encoder.clip, encoder.tokenizer = clip, open_clip.get_tokenizer(architecture)
        return encoder

    def blocks(self) -> Sequence[nn.Module]:
        visual = self.clip.visual
        if isinstance(visual, VisionTransformer):
            return list(visual.transformer.resblocks)
        return list(getattr(getattr(visual, "trunk", None), "blocks", []))

    @torch.no_grad()
    def encode_patches(self, pixels: Tensor) -> Array:
        """Return the last block's value vectors after the final normalization and projection, as SegAssist does.

        The attention weights, the attention's output projection, the residual connection and the MLP are skipped.
        """
        visual = self.clip.visual
        if not isinstance(visual, VisionTransformer):
            return super().encode_patches(pixels)
        block = visual.transformer.resblocks[-1]
        with self.enable_autocast():
            outputs = visual.forward_intermediates(
                self.standardize_pixels(pixels),
                indices=[-2],
                stop_early=True,
                intermediates_only=True,
                output_fmt="NLC",
            )
            tokens = block.ln_1(outputs["image_intermediates"][0])
            value_part = slice(2 * tokens.shape[-1], None)
            values = functional.linear(
                tokens, block.attn.in_proj_weight[value_part], block.attn.in_proj_bias[value_part]
            )
            dense = visual.ln_post(values.float()) @ visual.proj
        return dense.unflatten(1, visual.grid_size).half().cpu().numpy()

    @torch.no_grad()
    def embed_text(self, prompts: Sequence[str]) -> Array:
        tokens = self.tokenizer(list(prompts)).to(self.device)
        with torch.autocast(self.device.type, enabled=False):
            return np.concatenate([self._embed_tokens(part).cpu().numpy() for part in tokens.split(TEXT_BATCH_SIZE)])

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        clip = self.clip
        if type(clip) is not open_clip.CLIP or clip.attn_mask is None or clip.text_pool_type != "argmax":
            return clip.encode_text(tokens, normalize=True)
        # Attention is causal, so the padding after the end token changes nothing and need not be computed.
        length = int(tokens.argmax(-1).max()) + 1
        shortened = {
            "positional_embedding": clip.positional_embedding[:length],
            "attn_mask": clip.attn_mask[:length, :length],
        }
        return torch.func.functional_call(clip, shortened, (None, tokens[:, :length]))[1]


def get_imagenet_templates() -> list[str]:
    """Return CLIP's 80 ImageNet prompts."""
    return [template("{}") for template in open_clip.OPENAI_IMAGENET_TEMPLATES]
