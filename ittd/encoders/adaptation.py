"""Training some of an encoder's parameters during a stream, without modifying the encoder."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ittd.core.types import InputError
from ittd.encoders.base import Encoder

CHUNK_SIZE = 16  # images per forward pass, which bounds the memory of the frozen layers
NORMALIZATION_LAYERS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.BatchNorm1d, nn.BatchNorm2d)


class AdaptedEncoder(nn.Module):
    """An encoder in which trainable copies replace the selected parameters.

    The shared encoder keeps its weights, so `Observation.features`, the feature cache and other streams are not
    affected. `parameters()`, `state_dict()` and a deep copy contain only the copies. They are float32 tensors on the
    CPU, whichever device runs the encoder.

    Args:
        encoder: The encoder that `Method.build_network` receives.
        parameters: The parameters of `encoder` to adapt.
    """

    def __init__(self, encoder: Encoder, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        selected_ids = set(map(id, parameters))
        selected = {name: parameter for name, parameter in encoder.named_parameters() if id(parameter) in selected_ids}
        if not selected or len(selected) < len(selected_ids):
            raise InputError("`parameters` must contain at least one parameter, and only parameters of `encoder`.")
        self.names = list(selected)
        self.copies = nn.ParameterList(
            value.detach().to("cpu", torch.float32, copy=True) for value in selected.values()
        )
        self._encoder = (encoder,)  # a tuple, so that the encoder is not registered as a submodule

    def forward(self, pixels: Tensor) -> Tensor:
        """Encode uint8 pixels with shape (images, 3, size, size) to features on the CPU."""
        (encoder,) = self._encoder
        # Blocks that `fit` tuned still require gradients; detaching them keeps gradients out of the encoder.
        weights = {name: value.detach() for name, value in encoder.named_parameters() if value.requires_grad}
        weights |= {name: value.to(encoder.device) for name, value in zip(self.names, self.copies, strict=True)}
        chunks = pixels.split(CHUNK_SIZE)
        return torch.cat([torch.func.functional_call(encoder, weights, (chunk,)) for chunk in chunks]).cpu()


def get_normalization_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Return the scales and biases of all normalization layers in `module`."""
    layers = (layer for layer in module.modules() if isinstance(layer, NORMALIZATION_LAYERS))
    return [parameter for layer in layers for parameter in layer.parameters()]
