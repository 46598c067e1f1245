"""Prompt injection, and what L2P, DualPrompt and GMP train."""

import copy
import dataclasses

import numpy as np
import pytest
import timm
import torch

from ittd.core import storage
from ittd.core.types import Context, InputError, KnownClasses, Observation
from ittd.encoders import Geometry
from ittd.encoders.prompting import PromptedEncoder, Prompts
from ittd.encoders.timm_encoder import TimmEncoder
from ittd.methods.dualprompt import DualPrompt
from ittd.methods.gmp import GMP, MixturePrompter
from ittd.methods.l2p import L2P
from ittd.methods.parts import prompt_method
from ittd.methods.parts.contrastive import compute_contrastive_loss
from ittd.methods.parts.network import TrainingBatch

SIZE, DIM = 32, 64
PIXELS = torch.randint(256, (20, 3, SIZE, SIZE), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(6) % 2  # of the first images, which are the training set
parametrize_methods = pytest.mark.parametrize("method_class", [L2P, DualPrompt, GMP])


class IndexedImage:
    def __init__(self, row):
        self.load_pixels = lambda: PIXELS[row]


def wrap_encoder(vision):
    return TimmEncoder(vision, Geometry(SIZE, SIZE, "bicubic"), [0.5] * 3, [0.5] * 3).eval().requires_grad_(False)


def create_tiny_encoder(**options):
    torch.manual_seed(0)
    return wrap_encoder(timm.create_model("test_vit", img_size=SIZE, num_classes=0, **options))


def prepare_method(method, encoder):
    """Return the initialised network, the stream, and a context that `method` can start from."""
    with torch.no_grad():
        features = encoder(PIXELS)
    network = method.build_network(DIM, 2, encoder)
    network.initialize_parameters(features[:6], LABELS)
    known, rng = (
        KnownClasses(["a", "b"], features[:6].numpy(), LABELS.numpy(), image=IndexedImage),
        np.random.default_rng(0),
    )
    method.attach(network)
    context = Context(dataclasses.replace(known, image=None), rng, method.calibrate(known, rng), 2)
    return network, [Observation(features[row].numpy(), image=IndexedImage(row)) for row in range(6, 20)], context


def flatten_parameters(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.parametrize("options", [{}, {"global_pool": "avg", "reg_tokens": 2, "qk_norm": True, "init_values": 0.5}])
def test_empty_prompts_give_the_encoders_own_features(options):
    encoder = create_tiny_encoder(**options)
    empty = Prompts(torch.zeros(20, 0, DIM), dict.fromkeys(range(6), torch.zeros(20, 0, 2, DIM)))
    torch.testing.assert_close(PromptedEncoder(encoder)(PIXELS, empty), encoder(PIXELS))


def test_a_prefix_acts_like_a_token_that_is_only_attended_to():
    encoder = create_tiny_encoder(depth=1)
    block, tokens = encoder.vision.blocks[0], torch.randn(20, 3, DIM)
    prefix = block.attn.qkv(block.norm1(tokens)).unflatten(2, (3, DIM))[:, :, 1:]
    prompted = PromptedEncoder(encoder)
    with_tokens = prompted(PIXELS, Prompts(tokens))
    torch.testing.assert_close(prompted(PIXELS, Prompts(prefixes={0: prefix})), with_tokens)
    assert not torch.allclose(with_tokens, encoder(PIXELS), atol=1e-3)


@parametrize_methods
def test_pretraining_reaches_every_parameter_and_the_tuned_block(method_class):
    encoder = create_tiny_encoder()
    tuned = encoder.unfreeze_blocks(1)
    network, _, _ = prepare_method(method_class(), encoder)
    network.compute_loss(TrainingBatch(encoder(PIXELS[:6]), LABELS, PIXELS[:6, None]), 0).backward()
    assert all(parameter.grad.any() for parameter in (*network.parameters(), *tuned))
    assert not set(network.parameters()) & set(encoder.parameters())


def test_the_contrastive_loss_of_two_orthogonal_pairs():
    loss = compute_contrastive_loss(torch.eye(2).repeat(2, 1), torch.tensor([0, 1, 0, 1]), temperature=0.5)
    assert loss.item() == pytest.approx(np.log(1 + 2 * np.exp(-2)))


@parametrize_methods
def test_contrastive_pretraining_reaches_the_prompts(method_class):
    encoder = create_tiny_encoder()
    network, _, _ = prepare_method(method_class(contrastive=True), encoder)
    batch = TrainingBatch(encoder(PIXELS[:6]), LABELS, torch.stack([PIXELS[:6], PIXELS[:6].flip(-1)], 1))
    network.compute_loss(batch, 0).backward()
    assert all(parameter.grad.any() for parameter in network.parameters() if parameter.requires_grad)


@parametrize_methods
@pytest.mark.parametrize("training", [True, False])
def test_stream_updates_only_the_prompts(method_class, training):
    encoder, method = (
        create_tiny_encoder(),
        method_class(update_period=5, learning_rate=1.0, test_time_training=training),
    )
    encoder.unfreeze_blocks(1)
    network, stream, context = prepare_method(method, encoder)
    backbone, pretrained = flatten_parameters(encoder), flatten_parameters(network)
    method.start(context)
    before = method.embed(stream)
    for x in stream:
        method.step(x)
    assert (np.abs(method.embed(stream) - before).max() > 1e-3) == training
    assert torch.equal(flatten_parameters(encoder), backbone) and torch.equal(flatten_parameters(network), pretrained)
    assert all(parameter.grad is None for parameter in encoder.parameters())


def test_an_update_does_not_depend_on_how_its_images_are_chunked(monkeypatch):
    gradients = []
    for size in (3, 100):
        monkeypatch.setattr(prompt_method, "CHUNK_SIZE", size)
        method = L2P(update_period=14)
        _, stream, context = prepare_method(method, create_tiny_encoder())
        method.start(context)
        for x in stream:
            method.step(x)
        gradients.append(method.prompter.entries.grad)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@parametrize_methods
def test_a_stream_continues_exactly_from_its_stored_state(method_class, tmp_path):
    method = method_class(update_period=3, gamma=0.9)
    _, stream, context = prepare_method(method, create_tiny_encoder())
    method.start(context)
    resumed = copy.deepcopy(method)
    for x in stream[:7]:
        method.step(x)
    storage.save_payload(tmp_path / "state", "snapshot", method.state_dict())
    resumed.load_state_dict(storage.load_payload(tmp_path / "state", "snapshot"))
    for x in stream[7:]:
        np.testing.assert_array_equal(method.step(x).logits, resumed.step(x).logits)


def test_gmp_prompts_with_the_mean_of_the_most_probable_component():
    torch.manual_seed(0)
    queries = torch.nn.functional.normalize(torch.eye(8)[LABELS] + 0.05 * torch.randn(6, 8))
    prompter = MixturePrompter(8, 2, top_k=1)
    prompter.initialize_prompts(queries, LABELS)
    torch.testing.assert_close(prompter(queries).tokens[:, 0], queries.view(3, 2, 8).mean(0)[LABELS])


def test_unsupported_encoders_and_precomputed_features_are_rejected():
    for encoder in (wrap_encoder(timm.create_model("test_resnet")), None):
        with pytest.raises(InputError, match="timm VisionTransformer"):
            L2P().build_network(DIM, 2, encoder)
    with pytest.raises(InputError, match="encoder's 4 blocks"):
        DualPrompt().build_network(DIM, 2, create_tiny_encoder(depth=4))


def test_calibrating_without_the_training_images_asks_for_a_new_fit():
    method = L2P()
    _, _, context = prepare_method(method, create_tiny_encoder())
    with pytest.raises(InputError, match="ittd fit"):
        method.calibrate(context.known, context.rng)
