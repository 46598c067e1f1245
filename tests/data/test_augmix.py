import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

from ittd.data.augmix import apply_augmix


@given(st.integers(0, 2**31), st.sampled_from([0, 3, 40, 200]))
def test_lookup_tables_give_the_pixels_of_torchvision(seed, contrast):
    rng = np.random.default_rng(seed)
    pixels = rng.uniform(0, 255, 3) + contrast * rng.standard_normal((40, 48, 3))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    views = []
    for transform in (v2.AugMix(severity=1, all_ops=False), apply_augmix):
        torch.manual_seed(seed)
        views.append([np.asarray(transform(image)) for _ in range(3)])
    np.testing.assert_array_equal(*views)
