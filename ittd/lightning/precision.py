"""Float32 weights and loss scaling under any Trainer precision, without replacing the Trainer's plugin."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

from ittd.core.types import InputError
from ittd.lightning.base import ModuleBase

# Lightning stores its own gradient scaler under this key, so either scaler can restore the other's state.
SCALER_KEY = "MixedPrecision"
AUTOCAST_DTYPES = {"bf16-true": torch.bfloat16, "16-true": torch.float16}


class PrecisionMixin(ModuleBase):
    """Runs `bf16-true` and `16-true` as mixed precision, because the methods read float32 weights."""

    _autocast_dtype: torch.dtype | None = None  # None leaves autocast as the Trainer has set it
    _scaler: torch.amp.GradScaler | None = None

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move to a device. The `dtype` keyword, which a half-precision plugin passes, is ignored."""
        kwargs.pop("dtype", None)
        return super().to(*args, **kwargs) if args or kwargs else self

    def _check_precision(self) -> None:
        if self.trainer.precision == "64-true":
            raise InputError("The precision 64-true is not supported: features and methods use float32.")

    def _configure_precision(self, has_float16_gradients: bool) -> None:
        """Select the autocast dtype of the training steps, and scale the loss if gradients are float16."""
        trainer = self.trainer
        self._autocast_dtype = torch.float16 if has_float16_gradients else AUTOCAST_DTYPES.get(trainer.precision)
        needs_scaler = self._autocast_dtype == torch.float16 and trainer.precision != "16-mixed"
        self._scaler = torch.amp.GradScaler(trainer.strategy.root_device.type) if needs_scaler else None

    @contextmanager
    def _use_mixed_precision(self) -> Iterator[None]:
        with use_float32_default():
            if self._autocast_dtype is None:
                yield
            else:
                with torch.autocast(self.device.type, self._autocast_dtype, cache_enabled=False):
                    yield

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        super().backward(self._scaler.scale(loss) if self._scaler else loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Unscale the gradients. After an overflow they are discarded, so that the optimizer skips the step."""
        if self._scaler is None:
            return
        previous_scale = self._scaler.get_scale()
        self._scaler.unscale_(optimizer)
        self._scaler.update()
        if self._scaler.get_scale() < previous_scale:
            optimizer.zero_grad(set_to_none=True)

    def _save_scaler(self, checkpoint: dict[str, Any]) -> None:
        if self._scaler is not None:
            checkpoint[SCALER_KEY] = self._scaler.state_dict()

    def _load_scaler(self, checkpoint: dict[str, Any]) -> None:
        if self._scaler is not None and checkpoint.get(SCALER_KEY):
            self._scaler.load_state_dict(checkpoint[SCALER_KEY])


@contextmanager
def use_float32_default() -> Iterator[None]:
    """Override the default dtype, which a half-precision plugin sets to 16 bits during each step."""
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)
