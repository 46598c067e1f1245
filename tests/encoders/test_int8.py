"""The 8-bit transformer against the one that it is made from."""

import gc
import signal
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch

from ittd.encoders import int8
from ittd.encoders.merging import compute_merged_features
from ittd.vectors import normalize

pytestmark = pytest.mark.skipif(not int8.is_available(), reason="needs openvino on x86")


def create_transformer(**options):
    """Create a small transformer with the unequal channel ranges and outlier hidden units of a trained one."""
    torch.manual_seed(0)
    vision = timm.create_model("test_vit", img_size=32, patch_size=8, num_classes=0, depth=4, **options).eval()
    for name, parameter in vision.requires_grad_(False).named_parameters():
        parameter.normal_(float(parameter.ndim == 1 and "bias" not in name), 0.1)
    for block in vision.blocks:
        block.norm1.bias[3], block.norm2.weight[5] = 30, 20
        block.attn.qkv.weight[:, 3] /= 30
        block.mlp.fc1.weight[:, 5] /= 20
        block.mlp.fc1.weight[7] *= 300
        block.mlp.fc2.weight[:, 7] /= 300
    return vision


@pytest.mark.parametrize(
    "options",
    [{}, {"init_values": 1, "dynamic_img_size": False}, {"reg_tokens": 2, "no_embed_class": True, "qkv_bias": False}],
)
def test_features_agree_and_do_not_depend_on_the_batch(options):
    vision, pixels = create_transformer(**options), torch.randn(48, 3, 32, 32)
    assert int8.is_supported(vision)
    fast = int8.Int8Transformer(vision, 1, int8.measure_ranges(vision, lambda: vision(pixels[:32])))
    features, exact = fast(pixels[32:].numpy()), vision(pixels[32:]).numpy()
    assert np.vecdot(normalize(features - exact.mean(0)), normalize(exact - exact.mean(0))).min() > 0.98
    assert np.array_equal(fast(pixels[40:41].numpy())[0], features[8])


@pytest.mark.parametrize("options", [{}, {"reg_tokens": 2}])
def test_torch_merges_the_same_patches(options):
    vision, pixels = create_transformer(**options), torch.randn(48, 3, 32, 32)
    fast = int8.Int8Transformer(vision, 0.5, int8.measure_ranges(vision, lambda: vision(pixels)))(pixels.numpy())
    errors = [
        np.median(np.linalg.norm(fast - compute_merged_features(vision, pixels, patch_fraction).numpy(), axis=1))
        for patch_fraction in (0.5, 1)
    ]
    assert errors[0] < errors[1] / 3
    torch.testing.assert_close(compute_merged_features(vision, pixels, 0.999), vision(pixels), atol=1e-3, rtol=0)


def test_merging_identical_patches_is_lossless():
    vision = create_transformer()
    vision.pos_embed.zero_()
    pixels = torch.randn(6, 3, 8, 8).repeat(1, 1, 4, 4)
    torch.testing.assert_close(compute_merged_features(vision, pixels, 0.5), vision(pixels), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "options", [{"global_pool": "avg"}, {"qk_norm": True}, {"pre_norm": True}, {"act_layer": "silu"}]
)
def test_other_layers_are_not_supported(options):
    assert not int8.is_supported(create_transformer(**options))


def test_no_telemetry_is_loaded():
    """The converter sends the telemetry. The mock prevents any transmission if it is imported."""
    code = (
        "import sys, unittest.mock as mock; sys.modules['openvino_telemetry'] = mock.MagicMock();"
        "from ittd.encoders.int8 import _import_openvino; _import_openvino().Core();"
        "assert not [name for name in sys.modules if name.startswith('openvino.tools.')];"
        "assert not sys.modules['openvino_telemetry'].mock_calls"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def signal_after_two_encoders():
    vision, pixels = create_transformer(), torch.randn(4, 3, 32, 32)
    ranges = int8.measure_ranges(vision, lambda: vision(pixels))
    first, second = (int8.Int8Transformer(vision, 1, ranges) for _ in range(2))
    del first, second
    gc.collect()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(75))
    signal.raise_signal(signal.SIGTERM)


def test_signals_still_arrive_after_encoders_are_dropped():
    code = f"import runpy; runpy.run_path({__file__!r})['signal_after_two_encoders']()"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 75
