"""A model, and a stream of it, as the content of a checkpoint or a stream state."""

import copy
from typing import Any

import numpy as np
import torch

from ittd.core.settings import describe_differences, serialize_class, serialize_setting
from ittd.core.storage import compute_digest, narrow_losslessly
from ittd.core.threads import get_learner_context
from ittd.core.types import InputError, KnownClasses, State
from ittd.encoders.base import AccelerationConfig
from ittd.engine.model import Model
from ittd.engine.stream import Stream


def get_model_state(model: Model) -> State:
    """Return everything that `restore_model` needs, as plain data."""
    names = model.known.names
    return {
        "settings": model.get_settings(),
        "names": names,
        "encoder": model.spec and model.spec.identity,
        "shortcut": model.acceleration and model.acceleration._asdict(),
        "ready_text": {name: model.ready_text[name] for name in names if name in model.ready_text},
        "trained": None if model.known.features is None else _get_trained_state(model),
    }


def restore_model(
    model: Model, state: State, precomputed_dim: int | None = None, file_encoder: str | None = None
) -> None:
    """Load a saved model into `model`, and calibrate again if the settings of `model` require it.

    `precomputed_dim` and `file_encoder` are the dimension and the encoder of any precomputed features.
    """
    trained = state["trained"]
    _check_encoder(model, state, precomputed_dim, file_encoder)
    model.ready_text = model.ready_text or state["ready_text"]
    if trained is None:
        if state["names"]:  # A project that started cold has no known class.
            model.set_known(KnownClasses(state["names"]))
        return
    known = KnownClasses(state["names"], trained["features"].astype(np.float32), trained["labels"], trained["held_out"])
    dim = trained["features"].shape[1]
    if precomputed_dim not in (None, dim):
        raise InputError(
            f"The checkpoint is for another encoder: it has {dim} dimensions, the features {precomputed_dim}."
        )
    model.set_tuned(trained["tuned"])
    model.build_network(dim, len(known))
    restore_network(model, trained["network"])
    current_values, saved_values = serialize_setting(model.method), state["settings"]["method"]
    is_calibrated = serialize_class(type(model.method)).items() <= saved_values.items() and all(
        current_values["init_args"][key] == saved_values["init_args"].get(key)
        for key in model.method.calibration_settings
    )
    model.calibrate(known, trained["seed"], trained["calibration"] if is_calibrated else None)


def load_model(state: State, device: str | None = None, **settings: Any) -> Model:
    """Create the model that `state` describes, with `settings` overriding the saved ones."""
    model = Model.from_settings(state["settings"] | copy.deepcopy(settings))
    model.device = select_device(device)
    # Without an encoder, the model can take only precomputed features of the dimension that it has saved.
    rows = state["trained"]["features"] if state["trained"] else list(state["ready_text"].values())
    if model.encoder or len(rows):
        restore_model(model, state, None if model.encoder else len(rows[0]))
    return model


def select_device(name: str | None = None) -> torch.device:
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def check_can_continue_fit(model: Model, state: State) -> None:
    """Refuse to train a saved network further for other classes, another method or another encoder."""

    def select_fixed_settings(content: State) -> State:
        settings = content["settings"]
        return {key: content[key] for key in ("names", "encoder")} | {
            "method": {key: value for key, value in settings["method"].items() if key != "init_args"},
            "tune_blocks": settings["tune_blocks"],
            "framing": settings["framing"],
        }

    if difference := describe_differences(select_fixed_settings(state), select_fixed_settings(get_model_state(model))):
        raise InputError(f"The checkpoint cannot be trained further: {difference}.")


def restore_acceleration(model: Model, state: State) -> None:
    model.set_acceleration(AccelerationConfig(**state["shortcut"]) if state["shortcut"] else None)


def compute_model_fingerprint(model: Model) -> str:
    """Return a digest that is equal for models that can share a stream state."""
    tensors = [*model.get_network_weights().values(), *model.tuned]
    weights = (tensor.numpy(force=True) for tensor in tensors)
    known, encoder = model.known, model.spec and model.spec.identity
    return compute_digest(model.method.name, known.names, encoder, known.features, known.labels, *weights)


def get_stream_state(model: Model, stream: Stream | None) -> State:
    """Return the content of a stream state. A project has no stream before its first run, or without known classes."""
    state = {"model": get_model_state(model), "model_id": compute_model_fingerprint(model)}
    return state if stream is None else state | {"stream": stream.state_dict()}


def resume_stream(model: Model, stream: Stream, state: State) -> None:
    """Continue a saved stream. The query, the budget and the cap may have changed since; the method may not."""
    saved_values, current_values = state["model"]["settings"], model.get_settings()
    fixed = ("method", "templates", "descriptions")
    if difference := describe_differences(
        *({key: settings[key] for key in fixed} for settings in (saved_values, current_values))
    ):
        raise InputError(f"The saved state has other settings: {difference}. Keep them, or start another state.")
    keeps_query = saved_values["query"] == current_values["query"]
    with get_learner_context():
        stream.load_state_dict({key: value for key, value in state["stream"].items() if keeps_query or key != "query"})
    if not keeps_query:
        for class_id, name in list(stream.names.by_id.items())[stream.num_known :]:
            stream.name_class(class_id, name)  # registers the class with the new query


def restore_network(model: Model, saved: State) -> None:
    if (network := model.network) is None:
        model.unused_weights = saved
        return
    shapes, saved_shapes = ({key: value.shape for key, value in each.items()} for each in (network.state_dict(), saved))
    if shapes != saved_shapes:
        raise InputError(
            f"The checkpoint holds no network for {model.method.name} with these settings. Run `ittd fit` for it."
        )
    network.load_state_dict(saved)


def _get_trained_state(model: Model) -> State:
    features, labels = model.known.samples()
    return {
        "features": narrow_losslessly(features),
        "labels": labels,
        "held_out": model.known.held_out,
        "seed": model.calibration_seed,
        "network": {key: value.cpu() for key, value in model.get_network_weights().items()},
        "tuned": [parameter.detach().cpu() for parameter in model.tuned],
        "calibration": model.calibration if model.is_calibrated else None,
    }


def _check_encoder(model: Model, state: State, precomputed_dim: int | None, file_encoder: str | None) -> None:
    if model.encoder is None and precomputed_dim is None:
        raise InputError("The checkpoint's embeddings file named no encoder, so give --model.encoder to use images.")
    restore_acceleration(model, state)
    model.select_encoder(state["trained"] is not None, precomputed_dim, file_encoder)
    keys = "image_size", "framing", "tune_blocks"
    saved_values = state["encoder"], *(state["settings"][key] for key in keys)
    current_values = model.spec and model.spec.identity, *(getattr(model, key) for key in keys)
    if state["encoder"] is not None and saved_values != current_values:
        describe = "{} at {} pixels, framing {}, with {} tuned blocks".format
        raise InputError(
            f"The checkpoint is for another encoder: {describe(*saved_values)}, not {describe(*current_values)}."
        )
