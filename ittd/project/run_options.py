"""The options of `Project.add_samples`, through which `ittd predict` passes its command line."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ittd.data.boxes import BoxFile
from ittd.project.states import DEFAULT_KEEP_COUNT

if TYPE_CHECKING:
    from ittd.data.reader import Reader
    from ittd.engine.model import Model

StreamFunction = Callable[["Reader", bool], None]  # takes a reader, and whether to show progress


class ModelRequiredError(Exception):
    """There is an image to encode or predict, and `can_load_model` is false."""


@dataclass
class RunOptions:
    """The options of one run.

    Args:
        boxes: A detector's output for the root directory.
        answers: A filled-in review sheet, which is applied before any image is encoded.
        keep_states: The number of states to keep for `ittd rollback`.
        drop_offline: Remove the rows of directories that are empty or missing.
        model: The model to use and adopt. By default the project's own is loaded, if an image must be predicted.
        can_load_model: If false, a run that needs a model raises `ModelRequiredError` after its scan.
        seed: The seed of a new stream.
        execute: Receives the function that runs the stream and must call it, so that it can start other processes.
        get_predictions_path: Returns where to write `predictions.csv`. It is called after the stream has run.
        report: Receives each line about the run.
        input_paths: The files that the run reads, which no export may replace.
    """

    boxes: BoxFile | None = None
    answers: Path | None = None
    keep_states: int = DEFAULT_KEEP_COUNT
    drop_offline: bool = False
    model: "Model | None" = None
    can_load_model: bool = True
    seed: int = 0
    execute: Callable[[StreamFunction], None] | None = None
    get_predictions_path: Callable[[], Path] | None = None
    report: Callable[[str], None] = logging.getLogger("ittd").info
    input_paths: tuple[Path, ...] = ()
