"""Loading and placing encoders."""

import json
from pathlib import Path

import open_clip
import pytest
import timm
import torch
from PIL import Image

from ittd.core.types import InputError
from ittd.data.augment import crop_centre
from ittd.encoders import EncoderSpec

CPU = torch.device("cpu")


@pytest.fixture
def weights(tiny_vit):
    return Path(tiny_vit[1].partition("=")[2])


@pytest.mark.parametrize("size", [(480, 100), (100, 480)])
def test_whole_framing_keeps_every_corner(weights, size):
    frame = Image.new("RGB", size, "white")
    frame.paste("black", (size[0] // 25, size[1] // 25, size[0] * 24 // 25, size[1] * 24 // 25))
    whole, centre = (EncoderSpec("timm:test_vit", weights, 64, kind).load().geometry for kind in ("whole", "centre"))
    edges = [(0, 32), (63, 32), (32, 0), (32, 63)]
    assert all(crop_centre(frame, whole).getpixel(edge)[0] > 200 for edge in edges)
    assert not all(crop_centre(frame, centre).getpixel(edge)[0] > 200 for edge in edges)


@pytest.mark.parametrize("later", ["float32", "float16"])
def test_earlier_precision_does_not_affect_the_weights(weights, later):
    spec = EncoderSpec("timm:test_vit", weights, 32)
    assert (
        spec.load().move_to_device(CPU, "bfloat16").move_to_device(CPU, later).compute_fingerprint()
        == spec.load().move_to_device(CPU, later).compute_fingerprint()
    )


def test_only_cuda_gets_pixels_without_blocking(weights, monkeypatch):
    encoder, calls, to = EncoderSpec("timm:test_vit", weights, 32).load(), [], torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda *args, **options: calls.append(options) or to(*args, **options))
    encoder.standardize_pixels(torch.zeros(1, 3, 32, 32, dtype=torch.uint8))
    assert calls == [{"non_blocking": False}, {"memory_format": torch.contiguous_format}]


@pytest.mark.parametrize("source", ["hf-hub:someone/model", "local-dir:folder"])
def test_hub_or_directory_model_accepts_image_size_and_local_weights(source, weights, monkeypatch):
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), "folder", safe_serialization=True)
    monkeypatch.setattr("timm.models._hub.download_from_hf", lambda _, name, **__: f"folder/{name}")
    encoder = EncoderSpec(f"timm:{source}", weights, 48).load()
    assert encoder.encode(torch.zeros(1, 3, 48, 48, dtype=torch.uint8)).shape == (1, 64)
    assert torch.equal(encoder.vision.cls_token, torch.load(weights)["cls_token"])


def test_local_weights_keep_the_tags_preprocessing(tiny_clip, monkeypatch):
    directory = Path(tiny_clip[0].partition("local-dir:")[2])
    config = json.loads((directory / "open_clip_config.json").read_text())["model_cfg"]
    Path("Tiny.json").write_text(json.dumps(config))
    open_clip.add_model_config(Path("Tiny.json").resolve())
    tag = {"mean": (0.5,) * 3, "std": (0.2,) * 3, "interpolation": "bilinear", "resize_mode": "squash"}
    monkeypatch.setattr(open_clip, "get_pretrained_cfg", lambda *_: tag)
    encoder = EncoderSpec("open_clip:Tiny/tag", directory / "open_clip_pytorch_model.bin", 32).load()
    assert encoder.geometry == (32, 32, "bilinear", True)
    assert (encoder.mean.mean().item(), encoder.std.mean().item()) == pytest.approx((127.5, 51))


def test_siglip_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setattr("ittd.encoders.clip_encoder.find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install transformers"):
        EncoderSpec("open_clip:ViT-B-16-SigLIP/webli").load()
