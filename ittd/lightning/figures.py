"""The figures of a `test` run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from threadpoolctl import threadpool_limits

from ittd.core.types import Array
from ittd.metrics.class_outcomes import ClassOutcome
from ittd.metrics.functional import compute_detection_times

MAX_MATRIX_SIDE = 120  # labelled rows and columns; the others are summed
INCHES_PER_NAME = 0.16
CATEGORY_COLOURS = {"found": "darkgreen", "split": "darkorange", "merged": "purple", "missed": "firebrick"}
MAX_TSNE_NAMES = 60
SEGMENT_COLOURS = np.array([(0, 0, 0, 1), *colormaps["tab10"](range(6))])


class SegmentedImage(NamedTuple):
    """An image with shape (height, width, 3), and the `Verdict.segmentation` of it, if any."""

    pixels: Array
    segmentation: Array | None
    title: str


def plot_class_by_cluster(
    predictions: Array,
    labels: Array,
    num_known: int,
    outcomes: list[ClassOutcome],
    names: list[str],
    get_name: Callable[[int], str],
) -> Figure:
    """Plot each new class's fraction per cluster. Main clusters come first, so found classes lie on the diagonal."""
    outcomes = outcomes[:: -(-len(outcomes) // MAX_MATRIX_SIDE) or 1]  # a stride keeps classes of every category
    main = (
        outcome.predictions[outcome.predictions >= num_known][:1]
        for outcome in outcomes
        if outcome.category != "missed"
    )
    groups, sizes = np.unique(predictions[predictions >= num_known], return_counts=True)
    ordered = np.concatenate([*main, groups[np.argsort(-sizes, kind="stable")]]).tolist()
    shown = list(dict.fromkeys(ordered))[:MAX_MATRIX_SIDE]
    rows, row_names = _map_to_axis(labels, [outcome.label for outcome in outcomes], names.__getitem__, num_known)
    columns, column_names = _map_to_axis(predictions, shown, get_name, num_known)
    counts = np.zeros((len(row_names), len(column_names)))
    np.add.at(counts, (rows, columns), 1)

    width, height = (INCHES_PER_NAME * side for side in counts.T.shape)
    figure = Figure((max(width, 3) + 3.4, max(height, 2) + 1.8), layout="constrained")
    axes = figure.subplots()
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure.colorbar(axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="Fraction of the row")
    row_names[: len(outcomes)] = (
        f"{name}: {outcome.category}" for name, outcome in zip(row_names, outcomes, strict=False)
    )
    axes.set_xticks(range(len(column_names)), column_names, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(row_names)), row_names, fontsize=8, parse_math=False)
    for label, outcome in zip(axes.get_yticklabels(), outcomes, strict=False):
        label.set_color(CATEGORY_COLOURS[outcome.category])
    axes.grid(alpha=0.15)
    axes.set(xlabel="Post prediction", ylabel="True class")
    return figure


def _map_to_axis(
    ids: Array, shown: list[int], get_name: Callable[[int], str], num_known: int
) -> tuple[Array, list[str]]:
    """Return each id's index along an axis, and the tick labels: the shown ids, other new ids, all known ids."""
    num_others = len(np.unique(ids[ids >= num_known])) - len(shown)
    names = [_truncate_name(get_name(shown_id)) for shown_id in shown] + [f"{num_others} others"] * (num_others > 0)
    indices = np.full(max(ids.max() + 1, num_known), len(shown))
    indices[:num_known], indices[shown] = len(names), range(len(shown))
    return indices[ids], [*names, "known classes"]


def _truncate_name(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:27]}…"


def plot_tsne(stages: dict[str, Array], labels: Array, num_known: int, names: list[str]) -> Figure:
    """Plot the same samples in each stage's feature space. Each new class has a colour, a marker and a label."""
    figure = Figure((6 * len(stages), 6.4), layout="constrained")
    new_classes = np.unique(labels[labels >= num_known])
    panels = figure.subplots(1, len(stages), sharex=True, sharey=True)
    for axes, title, points in zip(panels, stages, compute_tsne_layouts(list(stages.values())), strict=True):
        axes.scatter(*points[labels < num_known].T, s=10, color="lightgrey", label="known classes")
        for index, label in enumerate(new_classes[:MAX_TSNE_NAMES]):
            members, colour = points[labels == label], colormaps["tab10"](index % 10)
            axes.scatter(*members.T, s=22, color=colour, marker="os^DvP"[index // 10])
            centre = members[np.linalg.norm(members - np.median(members, 0), axis=1).argmin()]
            style = {"fontsize": 8, "color": colour, "parse_math": False, "in_layout": False}
            axes.annotate(_truncate_name(names[label]), centre, (4, 4), textcoords="offset points", **style)
        if len(others := points[np.isin(labels, new_classes[MAX_TSNE_NAMES:])]):
            axes.scatter(*others.T, s=10, color="black", label="other new classes")
        axes.set(title=title, xticks=[], yticks=[])
        axes.legend(loc="lower right")
    return figure


def compute_tsne_layouts(stages: list[Array]) -> list[Array]:
    """Embed each stage in 2-D, starting from one common layout, so that only changed features move a point."""
    from sklearn.manifold import TSNE

    create_tsne = partial(TSNE, perplexity=min(30, (len(stages[0]) - 1) / 3), max_iter=300, random_state=0)
    with threadpool_limits(1):  # its spinning threads are ten times slower on a busy machine
        initial = create_tsne(init="random").fit_transform(stages[0])
        return [create_tsne(init=initial.copy(), early_exaggeration=1).fit_transform(features) for features in stages]


def plot_detection_curves(added: Array, labels: Array, num_known: int) -> Figure:
    positions = np.linspace(0, len(labels) - 1, 1000)
    introduced, detected = (
        np.sort(times).searchsorted(positions, "right") for times in compute_detection_times(added, labels, num_known)
    )
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.step(positions, introduced, where="post", label="introduced")
    axes.step(positions, detected, where="post", label="detected")
    axes.fill_between(positions, detected, introduced, step="post", alpha=0.2, label="ICDD")
    axes.set(xlabel="Stream position", ylabel="New classes")
    axes.legend()
    return figure


def plot_seen_and_unseen(values: Array, is_seen: Array, label: str) -> Figure:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    edges = np.histogram_bin_edges(values, 30)
    for name, part in (("seen", values[is_seen]), ("unseen", values[~is_seen])):
        if len(part):
            axes.hist(part, edges.tolist(), density=True, alpha=0.5, label=f"{name} ({len(part)})")
    axes.set(xlabel=label, ylabel="Density")
    axes.legend()
    return figure


def plot_queried_image(sample: SegmentedImage) -> Figure:
    """Plot an image and, if it was segmented, its segmentation map."""
    figure = Figure((5.4, 3), layout="constrained")
    figure.suptitle(sample.title, parse_math=False)
    _draw_image(figure.subplots(1, 1 if sample.segmentation is None else 2, squeeze=False)[0], sample)
    return figure


def plot_segmentation_maps(groups: dict[str, list[SegmentedImage]]) -> Figure:
    """Plot a row of images for each group, above a row of their segmentation maps."""
    column_count = max(map(len, groups.values()))
    figure = Figure((max(1.7 * column_count, 5), 3.7 * len(groups) + 0.7), layout="constrained")
    panels = figure.subplots(2 * len(groups), column_count, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    for row, (group, samples) in enumerate(groups.items()):
        for column, sample in enumerate(samples):
            _draw_image(panels[2 * row : 2 * row + 2, column], sample)
            panels[2 * row, column].set_title(_truncate_name(f"{group}: {sample.title}"), fontsize=8, parse_math=False)
    handles = [Patch(color=colour) for colour in SEGMENT_COLOURS]
    labels = ["background", *(f"top {rank}" for rank in range(1, len(handles) - 1)), "lower ranks"]
    figure.legend(handles, labels, loc="outside lower center", ncols=len(handles), fontsize=7)
    return figure


def _draw_image(panels: Array, sample: SegmentedImage) -> None:
    panels[0].imshow(sample.pixels)
    if sample.segmentation is not None:
        panels[1].imshow(SEGMENT_COLOURS[sample.segmentation.clip(max=len(SEGMENT_COLOURS) - 1)])
    for axes in panels:
        axes.set_axis_off()
