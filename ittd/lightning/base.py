"""The state that the training, streaming and checkpoint parts of `DiscoveryModule` share."""

from lightning import LightningModule

from ittd.core.types import State
from ittd.engine.model import Model
from ittd.lightning.datamodule import StreamData


class ModuleBase(LightningModule):
    """A LightningModule that holds a `Model` and reads a `StreamData`.

    Attributes:
        model: The method, its encoder and the known classes.
        seed: The seed of the data order, the calibration and the stream.
    """

    def __init__(self, model: Model, seed: int) -> None:
        super().__init__()
        self.model, self.seed = model, seed
        self._model_state: State | None = None  # the serialized model after the last `fit` or `restore`

    @property
    def data(self) -> StreamData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def _has_progress_bar(self) -> bool:
        return self.trainer.progress_bar_callback is not None
