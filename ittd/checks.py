"""Checks of the `Method` contract on a small synthetic stream."""

import copy
import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ittd.core import storage
from ittd.core.types import Array, KnownClasses, Observation, State
from ittd.data.direct_inputs import encode_images
from ittd.engine.checkpoint import get_model_state, restore_model
from ittd.engine.contract import ContractError
from ittd.engine.model import Model
from ittd.engine.stream import Stream
from ittd.methods.base import Method
from ittd.vectors import normalize, stack_features

NUM_KNOWN, NUM_CLASSES, DIM, PER_CLASS = 4, 8, 24, 12
LENGTH, LABEL_PERIOD, CAP = 130, 11, 2  # long enough for two of the built-in methods' periodic updates
NAMES = [f"class {label}" for label in range(NUM_CLASSES)]


def check_method(method: Method, **settings: Any) -> None:
    """Raise an AssertionError that names the first requirement that a method violates. `method` is not modified.

    Args:
        method: The method. A copy is calibrated, but its network, if it has one, is not trained.
        settings: The settings under `--model`. A method that needs images needs an `encoder`.
    """
    _assert_condition(dataclasses.is_dataclass(method), "A method must be a dataclass whose fields are its settings.")
    _assert_condition(isinstance(getattr(method, "name", None), str), "A method must have a `name`.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        case = _SyntheticCase(method, settings)
        try:
            for check in CHECKS:
                check(case)
        except ContractError as error:
            raise AssertionError(str(error)) from error


class _SyntheticCase:
    """A checkpoint of the method, and a labelled stream with classes that it does not know."""

    def __init__(self, method: Method, settings: State) -> None:
        self._method, self._settings = method, settings
        model, rng = self._create_model(None), np.random.default_rng(0)
        self._feature_dim = None if "images" in method.needs else DIM
        model.select_encoder(True, self._feature_dim)
        centres, labels = rng.standard_normal((NUM_CLASSES, DIM)), np.arange(NUM_KNOWN).repeat(PER_CLASS)
        self.labels = rng.integers(NUM_CLASSES, size=LENGTH)
        training, self.samples = (self._create_samples(model, centres[part], rng) for part in (labels, self.labels))
        text = normalize(centres + 12 * rng.standard_normal(DIM)).astype(np.float32)  # CLIP's share a direction too
        self._text = dict(zip(NAMES, text, strict=True)) if "text" in method.needs else {}
        model.set_known(KnownClasses(NAMES[:NUM_KNOWN]))
        if "text" not in method.needs or "training" in method.needs:
            features, held_out = stack_features(training), np.arange(len(labels)) % PER_CLASS < 2
            if network := model.build_network(features.shape[1], NUM_KNOWN):
                network.initialize_parameters(torch.from_numpy(features), torch.from_numpy(labels))
            image: Any = None if self._feature_dim else lambda row: training[row].image
            model.calibrate(KnownClasses(NAMES[:NUM_KNOWN], features, labels, held_out, image=image), seed=0)
        self._saved = _save_and_load(get_model_state(model), "The calibration")

    def restore_model(self, cap: int | None = None) -> Model:
        model = self._create_model(cap)
        model.ready_text = self._text
        restore_model(model, copy.deepcopy(self._saved), self._feature_dim)
        return model

    def run_stream(self, stream: Stream, positions: Sequence[int] = range(LENGTH)) -> list[tuple[int, float]]:
        """Process the samples at `positions`, label every `LABEL_PERIOD`-th, and return the predictions."""
        decisions = []
        for position in positions:
            event = stream.step(self.samples[position])
            decisions.append((event.class_id, event.score))
            if position % LABEL_PERIOD == LABEL_PERIOD - 1:
                stream.label(self.samples[position], NAMES[self.labels[position]])
        return decisions

    def _create_model(self, cap: int | None) -> Model:
        method = type(self._method)(**copy.deepcopy(self._method.get_settings()))
        settings: State = self._settings | {"max_new_classes": cap}
        return Model(method, **settings)

    def _create_samples(self, model: Model, centres: Array, rng: np.random.Generator) -> list[Observation]:
        rows = (centres + 0.4 * rng.standard_normal(centres.shape)).astype(np.float32)
        if self._feature_dim:
            return [Observation(row) for row in rows]
        images = (128 + 50 * rows).clip(0, 255).astype(np.uint8).reshape(len(rows), 2, -1, 3)
        return encode_images(list(images.repeat(16, 1).repeat(8, 2)), model.load_encoder, 1)


def _check_classes(case: _SyntheticCase) -> None:
    stream = case.restore_model(CAP).start_stream(0)
    method, retired, before = stream.method, set(), stack_features(case.samples)
    for position, x in enumerate(case.samples):
        earlier = set(method.class_ids.tolist())
        ((_, score),) = case.run_stream(stream, [position])
        active_ids = method.class_ids.tolist()
        retired |= earlier - set(active_ids)
        _assert_condition(np.isfinite(score), "Scores must be finite.")
        _assert_condition(
            active_ids[:NUM_KNOWN] == list(range(NUM_KNOWN)), "The known classes must stay, and come first."
        )
        _assert_condition(not retired & set(active_ids), "The id of a class that was dropped must never be used again.")
        _assert_condition(method.protected <= set(active_ids), "A protected class must never be dropped.")
        _assert_condition(
            method.logits([x]).shape == (1, len(active_ids)), "`logits` must give a column for each of `class_ids`."
        )
    _assert_condition(np.array_equal(before, stack_features(case.samples)), "A method must not change its samples.")


def _check_reproducibility(case: _SyntheticCase) -> None:
    model = case.restore_model()
    first, second = (case.run_stream(model.start_stream(0)) for _ in range(2))
    _assert_condition(
        first == second,
        "One seed must give one result: draw from `self.rng`, reset all state in `start`, and copy the calibration.",
    )


def _check_logits(case: _SyntheticCase) -> None:
    stream, samples = case.restore_model().start_stream(0), case.samples[:8]
    case.run_stream(stream, range(LENGTH // 2))
    before = _save_and_load(stream.state_dict(), "The state")
    batched_logits = stream.method.logits(samples)
    _assert_condition(_is_equal(before, stream.state_dict()), "`logits` must change nothing and draw no random number.")
    single_logits = np.concatenate([stream.method.logits([x]) for x in samples])
    _assert_condition(
        np.allclose(batched_logits, single_logits, 1e-2, 1e-2),
        "A sample's logits must not depend on the rest of its batch.",
    )
    copied = copy.deepcopy(stream.method)
    case.run_stream(stream, range(LENGTH // 2, LENGTH))
    _assert_condition(
        np.array_equal(copied.logits(samples), batched_logits), "A deep copy must not learn with the original."
    )


def _check_resuming(case: _SyntheticCase) -> None:
    uninterrupted, resumed = (case.restore_model().start_stream(0) for _ in range(2))
    case.run_stream(uninterrupted, range(LENGTH // 2))
    resumed.load_state_dict(_save_and_load(uninterrupted.state_dict(), "The state"))
    rest = range(LENGTH // 2, LENGTH)
    _assert_condition(
        case.run_stream(uninterrupted, rest) == case.run_stream(resumed, rest),
        "A saved stream must continue exactly: all mutable state belongs in `saves`, or in a public attribute.",
    )


CHECKS: tuple[Callable[[_SyntheticCase], None], ...] = (
    _check_classes,
    _check_logits,
    _check_reproducibility,
    _check_resuming,
)


def _assert_condition(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _save_and_load(state: State, description: str) -> State:
    with tempfile.TemporaryDirectory() as directory:
        try:
            storage.save_payload(path := Path(directory, "state.pt"), "snapshot", state)
        except TypeError as error:
            raise AssertionError(f"{description} must be plain data: {error}") from error
        return storage.load_payload(path, "snapshot")


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_is_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_equal, first, second))
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
