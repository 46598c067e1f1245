"""Grid files, and the runs that they define."""

import json
import math
import random
import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ittd.cli.arguments import find_config, read_yaml
from ittd.core.types import InputError, State
from ittd.metrics.keys import CURVE_KEYS, KEYS

DEFAULT_METRICS = [
    "post/KA",
    "post/TA",
    "post/CA",
    "post/novel_accuracy",
    "post/KF",
    "window/KA",
    "window/TA",
    "classes_discovered",
]
MAX_RUNS = 100_000
# Every other setting also goes to `fit`: a redundant `fit` costs time, but a missing setting gives a wrong result.
STREAM_SETTINGS = re.compile(
    r"published_entropies|model\.(query.*|budget_.*|max_new_classes|views|templates|descriptions)"
    r"|data\.(order|span|burst_length|repeats|corruptions|image_root|shape|num_classes|review_.*|wrong_answers)"
)
RESERVED_SETTINGS = {"seed_everything", "run_name", "trainer.default_root_dir"}
EMPTY_OPTIONS: State = {"config": [], "fit": {}, "test": {}, "validation": {}}


class Cell(NamedTuple):
    """One row of the table: a choice on every axis.

    Attributes:
        labels: The label of each choice.
        options: Flags, and the keys of `EMPTY_OPTIONS`. `fit` is None if the cell needs no `fit`.
        trials: The candidate options among which validation selects. It is empty if there is no search.
    """

    labels: tuple[str, ...]
    options: State
    trials: tuple[State, ...] = ()

    def apply_options(self, options: State) -> "Cell":
        """Return a cell with these additional options and no search."""
        return Cell(self.labels, merge_options(self.options, options))

    def build_validation_cell(self, trial: State) -> "Cell":
        overrides = self.options["validation"] | {"data.split": "validation"}
        return self.apply_options(trial).apply_options(overrides).override_flags(overrides)

    def override_flags(self, flags: State) -> "Cell":
        """Return a cell in which `flags` take precedence, also over the entries under `fit` and `test`."""
        options = self.options | {key: value for key, value in flags.items() if key not in EMPTY_OPTIONS}
        for command in ("fit", "test"):
            if options[command]:
                options[command] = {key: value for key, value in options[command].items() if key not in flags}
        return self._replace(options=options)

    def build_arguments(self, command: str, data_directory: Path) -> list[str]:
        """Return the command line. `fit` gets no stream settings, so that cells can share a checkpoint."""
        flags = {key: value for key, value in self.options.items() if key not in EMPTY_OPTIONS}
        configs = self.options["config"]
        if command == "fit":
            flags = {key: value for key, value in flags.items() if not STREAM_SETTINGS.fullmatch(key)}
            configs = [name for name in configs if find_config(name).parent.name != "query"]
        arguments = [f"--config={name}" for name in configs]
        for key, value in (flags | (self.options[command] or {})).items():
            text = value.replace("$DATA", str(data_directory)) if isinstance(value, str) else json.dumps(value)
            arguments.append(f"--{key}={text}")
        return arguments

    def get_data_root(self, data_directory: Path) -> Path:
        return Path(str(self.options.get("data.root", "")).replace("$DATA", str(data_directory)))


def merge_options(earlier: State, later: State) -> State:
    """Return `earlier` updated by `later`. Configs accumulate, and nested flags are merged key by key."""
    if reserved := later.keys() & RESERVED_SETTINGS:
        raise ValueError(f"the grid sets `{min(reserved)}` itself")
    configs, fit = later.get("config", []), later.get("fit", {})
    return (earlier | later) | {
        "config": earlier["config"] + ([configs] if isinstance(configs, str) else configs),
        "fit": None if fit is False or earlier["fit"] is None else earlier["fit"] | fit,
        "test": earlier["test"] | later.get("test", {}),
        "validation": earlier["validation"] | later.get("validation", {}),
    }


def expand_search(search: State | list[State], max_trials: int | None) -> list[State]:
    """Return the trials of a search: a list as it is, or the product of a mapping from flags to value lists.

    If there are more than `max_trials`, the result is a fixed random sample in the original order.
    """
    trials = search
    if isinstance(search, dict):
        axes = [expand_search(values, None) if isinstance(values, dict) else values for values in search.values()]
        if not all(isinstance(values, list) for values in axes) or math.prod(map(len, axes)) > MAX_RUNS:
            raise ValueError(f"`search` needs a list of values for each flag, and at most {MAX_RUNS:,} combinations")
        trials = [dict(zip(search, values, strict=True)) for values in product(*axes)]
    if not isinstance(trials, list) or not trials:
        raise ValueError("`search` needs at least one trial")
    indices = random.Random(0).sample(range(len(trials)), min(max_trials or len(trials), len(trials)))
    return [trials[index] or {} for index in sorted(indices)]


def find_grid_files(name: str) -> list[Path]:
    """Return the file of a grid, or the files that it lists under `grids`."""
    path = find_config(name if Path(name).is_file() or "/" in name else f"grid/{name}")
    members = read_yaml(path).get("grids")
    if members is None:
        return [path]
    if not isinstance(members, list):
        raise InputError(f"`grids` in {path} must be a list of grid names.")
    return [find_config(str(path.parent / f"{member}.yaml")) for member in members]


@dataclass
class Grid:
    """The product of its axes, each a mapping from labels to options, run with every seed.

    Args:
        name: The name of the output directory.
        axes: The axes, in the order of the table's columns.
        seeds: Each seed determines a stream's order and the method's random numbers.
        fit_seed: The seed of the one `fit` that all seeds share; with `null`, each seed has its own.
        options: The options of every run.
        metrics: The table's columns.
        sweep: The axis to plot the metrics against, if any.
        curves: The metrics to plot against the stream position.
        mean_over: An axis whose mean gets rows of its own, if any.
        select_by: A `search` selects the trial with the best sum of these metrics on the validation split.
        validation_seeds: The seeds over which that sum is averaged.
        max_trials: The maximum number of trials in each search.
        best_by: A choice may list `variants` of its options. All run on the test stream, and each seed reports the
            variant with the best sum of these metrics.
        published: A CSV file of published values, relative to the grid file.
        skip_missing_data: Skip the cells whose `data.root` does not exist.
    """

    name: str
    axes: dict[str, dict[Any, State | None]]
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2, 3, 4])
    fit_seed: int | None = 0
    options: State = field(default_factory=dict)
    metrics: list[str] = field(default_factory=lambda: DEFAULT_METRICS)
    sweep: str | None = None
    curves: list[str] = field(default_factory=list)
    mean_over: str | None = None
    select_by: list[str] = field(default_factory=lambda: ["post/KA", "post/novel_accuracy"])
    validation_seeds: list[int] = field(default_factory=lambda: [0])
    max_trials: int | None = None
    best_by: list[str] = field(default_factory=list)
    published: Path | None = None
    skip_missing_data: bool = False

    @classmethod
    def read_file(cls, path: Path) -> "Grid":
        try:
            content: State = {"name": path.stem, **read_yaml(path)}
            grid = cls(**content)
            grid.published = grid.published and path.parent / grid.published
            grid._validate_settings()
        except (TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{path} is not a valid grid file: {error}.") from error
        return grid

    def _validate_settings(self) -> None:
        if not 0 < len(self.seeds) * math.prod(map(len, self.axes.values())) <= MAX_RUNS:
            raise ValueError(f"it must define 1 to {MAX_RUNS:,} runs")
        if not {self.sweep, self.mean_over} <= {None, *self.axes}:
            raise ValueError("`sweep` and `mean_over` must name an axis")
        if any(not seeds or len(set(seeds)) < len(seeds) for seeds in (self.seeds, self.validation_seeds)):
            raise ValueError("`seeds` and `validation_seeds` must each list distinct seeds")
        if not self.select_by or (self.max_trials is not None and self.max_trials < 1):
            raise ValueError("`select_by` must not be empty, and `max_trials` must be at least 1")
        cells = self.build_cells()
        if len({cell.labels for cell in cells}) < len(cells) and not self.best_by:
            raise ValueError("`variants` need `best_by`")
        for cell in cells:
            for trial in cell.trials:
                cell.build_validation_cell(trial)
        for metrics, valid_keys in (([*self.metrics, *self.best_by, *self.select_by], KEYS), (self.curves, CURVE_KEYS)):
            for metric in metrics:
                if metric not in valid_keys:
                    similar = ", ".join(get_close_matches(metric, valid_keys, cutoff=0))
                    raise ValueError(f"there is no metric {metric!r}; the nearest are {similar}")

    def get_labels(self) -> set[str]:
        return {str(label) for axis in self.axes.values() for label in axis}

    def filter_axes(self, labels: list[str]) -> None:
        """Restrict each axis that has any of these labels to them."""
        for name, axis in self.axes.items():
            self.axes[name] = {label: options for label, options in axis.items() if str(label) in labels} or axis

    def build_cells(self) -> list[Cell]:
        cells = []
        for choices in product(*(axis.items() for axis in self.axes.values())):
            layers = [self.options, *(options or {} for _, options in choices)]
            merged: State = reduce(merge_options, layers, EMPTY_OPTIONS)
            labels, variants = tuple(str(label) for label, _ in choices), merged.pop("variants", [{}])
            search = merged.pop("search", None)
            if sum("search" in layer for layer in layers) > 1 or (search is not None and len(variants) > 1):
                raise ValueError(f"the cell {' / '.join(labels)} has a `search` and another `search` or `variants`")
            trials = () if search is None else tuple(expand_search(search, self.max_trials))
            cells += [Cell(labels, merge_options(merged, variant), trials) for variant in variants]
        return cells
