"""The part of `DiscoveryModule` that saves and loads checkpoints and snapshots."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from ittd.core import storage
from ittd.core.types import InputError, State
from ittd.encoders import EncoderSpec
from ittd.engine.checkpoint import check_can_continue_fit
from ittd.engine.model import Model
from ittd.lightning.pretraining import PretrainingMixin
from ittd.lightning.streaming import StreamingMixin

NETWORK_PREFIXES = ("network.", "tuned.")  # `state_dict` keys that are restored from the model's state instead


class CheckpointMixin(PretrainingMixin, StreamingMixin):
    """Stores the model's state beside Lightning's entries in a checkpoint, and restores it."""

    _setting_overrides: State  # the constructor's arguments, which take precedence over a checkpoint's settings
    _prepared_stage: str | None = None
    _is_saving_snapshot = False

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **settings: Any,
    ) -> Self:
        """Load a checkpoint.

        Args:
            checkpoint_path: A file written by `ittd fit`, `ModelCheckpoint` or `Trainer.save_checkpoint`.
            map_location: Ignored. Tensors are loaded on the CPU, and the Trainer moves them.
            strict: By default, the saved weights must match the method's network in names and shapes. With False,
                matching weights are loaded, missing ones are initialized as in `fit`, and others are dropped.
            weights_only: Ignored. Loading never runs code.
            settings: Override the checkpoint's `--model` settings.
        """
        path, module = Path(checkpoint_path), cls(**settings)
        state = storage.load_payload(path, "checkpoint")
        module.restore(state, module.strict_loading if strict is None else strict)
        saved_weights = torch.load(path, "cpu", weights_only=True, mmap=True).get("state_dict", {})
        subclass_weights = {key: value for key, value in saved_weights.items() if not key.startswith(NETWORK_PREFIXES)}
        module.load_state_dict(subclass_weights, module.strict_loading if strict is None else strict)
        return module

    def restore(self, saved: State, strict: bool = True) -> None:
        """Replace the model by the one in `saved`, the content of a checkpoint."""
        self.model = Model.from_settings(saved["settings"] | self._setting_overrides)
        self._model_state, self._prepared_stage = _match_network_weights(self.model, saved, strict), None

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        source = str(self.trainer.ckpt_path)
        if self.trainer.state.fn != "fit":
            self.restore(storage.decode_payload(checkpoint, source, "checkpoint"), self.strict_loading)
        else:
            if "ittd" in checkpoint:  # a snapshot has only Lightning's entries
                check_can_continue_fit(self.model, storage.decode_payload(checkpoint, source, "checkpoint"))
            self._load_scaler(checkpoint)
            if not self._has_nothing_to_train:
                return
        # Leave Lightning only the weights that a subclass has added.
        weights = self.state_dict()
        for key, value in checkpoint.get("state_dict", {}).items():
            if not key.startswith(NETWORK_PREFIXES):
                weights[key] = value
        checkpoint.update(state_dict=weights, loops=None, optimizer_states=[], lr_schedulers=[])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._save_scaler(checkpoint)
        if self._is_saving_snapshot:
            return
        is_fitting = self.trainer.state.fn == "fit" and not self.trainer.state.finished
        if state := self._serialize_model_during_fit() if is_fitting else self._model_state:
            checkpoint.update(storage.encode_payload("checkpoint", state))

    def save_snapshot(self, path: Path) -> None:
        """Save the state from which the running `fit` or `test` can resume. All ranks must call this."""
        if self.trainer.state.fn == "fit":
            self._is_saving_snapshot = True
            try:
                self.trainer.save_checkpoint(path)
            finally:
                self._is_saving_snapshot = False
        elif self.trainer.is_global_zero:
            self.data.reader.flush_caches()
            storage.save_payload(
                path, "snapshot", {"stream": self.stream.state_dict(), "records": self.records.state_dict()}
            )

    def resume_test(self, path: Path) -> None:
        """Make the next `test` resume from the snapshot at `path`."""
        self._stream_snapshot = storage.load_payload(path, "snapshot")


def _match_network_weights(model: Model, saved: State, strict: bool) -> State:
    """Return `saved` with weights that fit the method's network, or raise an error if `strict` forbids a change."""
    trained, needs_encoder = saved["trained"], "images" in model.method.needs
    if trained is None or (needs_encoder and strict):  # `restore_model` checks these once the encoder is loaded
        return saved
    encoder = EncoderSpec(str(model.encoder), model.encoder_weights, model.image_size).load() if needs_encoder else None
    with isolate_rng(include_cuda=False):
        network = model.method.build_network(trained["features"].shape[1], len(saved["names"]), encoder)
        if network is None:
            return saved
        saved_weights = trained["network"]
        shapes = {key: value.shape for key, value in network.state_dict().items()}
        matching = {key: value for key, value in saved_weights.items() if shapes.get(key) == value.shape}
        if not (mismatched_keys := sorted((shapes.keys() | saved_weights.keys()) - matching.keys())):
            return saved
        if strict:
            raise InputError(
                f"The checkpoint holds no network for {model.method.name} with these settings: the weights "
                f"{', '.join(mismatched_keys)} do not match. Run `ittd fit` for it."
            )
        network.initialize_parameters(
            torch.from_numpy(trained["features"].astype(np.float32)), torch.tensor(trained["labels"])
        )
    calibration = trained["calibration"] if matching.keys() == shapes.keys() else None
    return saved | {"trained": trained | {"network": dict(network.state_dict()) | matching, "calibration": calibration}}
