"""Any timm model as an encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import timm
from timm.data import resolve_model_data_config
from timm.models import parse_model_name
from timm.models._hub import load_model_config_from_hf, load_model_config_from_path
from torch import nn

from ittd.encoders.base import Encoder, Geometry


class TimmEncoder(Encoder):
    """The model's pooled features, under its own evaluation transform."""

    @classmethod
    def create(cls, model: str, weights: Path | None, image_size: int) -> Self:
        options: dict[str, Any] = {"pretrained": True, "num_classes": 0}
        if weights is not None:
            options["pretrained_cfg_overlay"] = {"file": str(weights), "source": ""}  # overrides a hub's weights
        if _has_fixed_input_size(model):
            options["img_size"] = image_size
        vision = timm.create_model(model, **options)
        data = resolve_model_data_config(vision)
        resize = int(image_size / data["crop_pct"])
        geometry = Geometry(resize, image_size, data["interpolation"], data["crop_mode"] == "squash")
        return cls(vision, geometry, data["mean"], data["std"])

    def blocks(self) -> Sequence[nn.Module]:
        for attribute in ("blocks", "stages", "layers"):
            if hasattr(self.vision, attribute):
                return list(getattr(self.vision, attribute))
        return [block for stage in self.vision.children() if isinstance(stage, nn.Sequential) for block in stage]


def _has_fixed_input_size(model: str) -> bool:
    source, name = parse_model_name(model)
    if source is None:
        return bool((config := timm.get_pretrained_cfg(name)) and config.fixed_input_size)
    load_config = load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path
    return bool(load_config(name)[0].get("fixed_input_size"))
