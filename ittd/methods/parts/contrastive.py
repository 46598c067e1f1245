"""PromptCCD's contrastive pretraining of prompts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ittd.encoders.prompting import PromptedEncoder
from ittd.methods.parts.network import TrainingBatch
from ittd.methods.parts.prompt_network import Prompter, PromptNetwork, normalize_queries

HIDDEN_WIDTH, OUTPUT_WIDTH = 2048, 256
SUPERVISED_WEIGHT = 0.35
VIEW_TEMPERATURE, CLASS_TEMPERATURE = 1.0, 0.07


class ContrastivePromptNetwork(PromptNetwork):
    """InfoNCE between two views plus a supervised contrastive loss, under a head that only pretraining uses."""

    augmented_views = 2
    EPOCHS = 200

    def __init__(self, dim: int, num_known: int, encoder: PromptedEncoder, prompter: Prompter) -> None:
        super().__init__(dim, num_known, encoder, prompter)
        self.weight.requires_grad = self.classifier.requires_grad = False
        self.head = nn.Sequential(
            nn.Linear(dim, HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(HIDDEN_WIDTH, OUTPUT_WIDTH),
        )

    def compute_loss(self, batch: TrainingBatch, progress: float) -> Tensor:
        assert batch.pixels is not None
        views, queries = batch.pixels.shape[1], normalize_queries(batch.features)
        prompted = self.encoder(batch.pixels.flatten(0, 1), self.prompter(queries.repeat_interleave(views, 0)))
        outputs = functional.normalize(self.head(prompted))
        images = torch.arange(len(queries), device=outputs.device)
        view_loss = compute_contrastive_loss(outputs, images.repeat_interleave(views), VIEW_TEMPERATURE)
        class_loss = compute_contrastive_loss(outputs, batch.labels.repeat_interleave(views), CLASS_TEMPERATURE)
        return torch.lerp(view_loss, class_loss, SUPERVISED_WEIGHT) + self.prompter.compute_selection_loss(queries)

    def create_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([*self.head.parameters(), *self.prompter.parameters()], 0.1, 0.9, weight_decay=5e-5)


def compute_contrastive_loss(outputs: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Return the supervised contrastive loss, in which rows with equal `groups` are positive pairs."""
    is_self = torch.eye(len(outputs), dtype=torch.bool, device=outputs.device)
    log_probabilities = (outputs @ outputs.T / temperature).masked_fill(is_self, -1e4).log_softmax(1)
    is_positive = (groups[:, None] == groups) & ~is_self
    return -((log_probabilities * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)).mean()
