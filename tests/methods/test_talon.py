"""TALON's updates and pretraining loss, and the adapted encoder that it trains."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, create_image

from ittd.core.types import Context, InputError, KnownClasses, Observation
from ittd.data.direct_inputs import encode_images
from ittd.encoders import EncoderSpec
from ittd.encoders.adaptation import AdaptedEncoder, get_normalization_parameters
from ittd.methods.parts.network import TrainingBatch
from ittd.methods.talon import TALON, MarginNetwork
from ittd.vectors import normalize, stack_features


@pytest.fixture
def encoder(tiny_vit):
    return EncoderSpec("timm:test_vit", Path(tiny_vit[1].partition("=")[2]), 32).load()


def start_method(method, features, encoder=None):
    known, rng = KnownClasses(list("ab"), features, np.arange(2)), np.random.default_rng(0)
    method.build_network(features.shape[1], 2, encoder)
    method.start(Context(known, rng, method.calibrate(known, rng)))
    return method


def test_prototypes_move_by_rate_similarity_and_count():
    method = start_method(TALON(threshold=0.5, adapt_encoder=False, update_period=5), np.eye(4, dtype="f4")[:2])
    samples = np.array([[0.8, 0.6, 0, 0]] * 2 + [[0, 0.8, 0, 0.6], [0, 0, 1, 0], [0, 0, 0.6, 0.8]], "f4")
    assert [method.step(Observation(sample)).class_id for sample in samples] == [0, 0, 1, 2, 2]
    known_weight, discovered_weight = 0.06 * 0.8 * 2 / 34, 0.3 * 0.8 * 2 / 10
    expected = [
        [1 - 0.2 * known_weight, 0.6 * known_weight, 0, 0],
        [0, 1, 0, 0],  # one sample moves no prototype
        [0, 0, 1 - 0.2 * discovered_weight, 0.4 * discovered_weight],
    ]
    np.testing.assert_allclose(method.prototypes, normalize(np.array(expected)), atol=1e-6)


def test_an_update_is_a_clipped_gradient_step_on_the_last_normalization_layers(encoder):
    labels = [0, 1, 0, 0, 1, 1, 0, 1]
    samples = encode_images([create_image(label, seed) for seed, label in enumerate(labels)], lambda: encoder, 1)
    method = start_method(TALON(threshold=0, update_period=6), stack_features(samples[:2]), encoder)
    prototypes, original = torch.tensor(method.prototypes), copy.deepcopy(encoder.state_dict())
    predictions = torch.tensor([method.step(x).class_id for x in samples[2:]])
    assert predictions.tolist() == labels[2:]
    assert_same(encoder.state_dict(), original)

    block = encoder.blocks()[-1]
    parameters = [
        parameter.requires_grad_() for layer in (block.norm1, block.norm2) for parameter in layer.parameters()
    ]
    features = torch.nn.functional.normalize(encoder(torch.stack([x.image.load_pixels() for x in samples[2:]])))
    means = [features[predictions == label].mean(0) for label in range(2)]
    loss = torch.distributions.Categorical(logits=30 * features @ prototypes.T).entropy().mean()
    loss = loss - torch.cosine_similarity(torch.stack(means), prototypes).mean() + torch.cosine_similarity(*means, 0)
    gradient = torch.cat(torch.autograd.grad(loss, parameters))
    step = torch.cat(list(method.encoder.parameters())) - torch.cat(parameters)
    assert step.abs().max() > 1e-5
    torch.testing.assert_close(step, -0.01 * gradient / gradient.norm().clamp(min=1), atol=2e-7, rtol=1e-3)


def test_an_adapted_encoder_holds_and_trains_only_its_copies(encoder):
    tuned, pixels = encoder.unfreeze_blocks(1), torch.randint(256, (17, 3, 32, 32), dtype=torch.uint8)
    adapted = AdaptedEncoder(encoder, get_normalization_parameters(encoder.blocks()[-1]))
    snapshot, expected = copy.deepcopy(adapted), encoder(pixels)
    adapted(pixels)[:, 0].sum().backward()
    torch.optim.SGD(adapted.parameters(), 1).step()
    assert len(adapted.state_dict()) == 4 and all(parameter.grad is None for parameter in tuned)
    assert not torch.allclose(adapted(pixels), expected, atol=1e-3)
    torch.testing.assert_close(snapshot(pixels), expected)
    with pytest.raises(InputError, match="only parameters of `encoder`"):
        AdaptedEncoder(encoder, adapted.parameters())


def test_the_pretraining_loss_adds_an_angular_margin_and_a_contrastive_term():
    views = torch.tensor([[1.0, 1.0], [0.0, 1.0]])  # at 45° and 0° from their prototypes
    network = MarginNetwork(2, 2, torch.nn.Identity())
    network.initialize_parameters(torch.eye(2), torch.arange(2))
    batch = TrainingBatch(views, torch.arange(2), torch.stack([views, views], 1))
    margins = [math.cos(math.pi / 4 + 0.2) - math.cos(math.pi / 4), math.cos(0.2)]
    margin_loss = sum(math.log1p(math.exp(-30 * margin)) for margin in margins) / 2
    contrast = math.log1p(2 * math.exp((math.cos(math.pi / 4) - 1) / 0.08))
    assert network.compute_loss(batch, 0).item() == pytest.approx(margin_loss + 8 / 7 * contrast, rel=1e-4)
