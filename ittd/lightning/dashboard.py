"""TensorBoard logging during a `test` run, and the run's figures."""

import math
import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from ittd.core.runs import Run
from ittd.core.settings import flatten_settings
from ittd.core.storage import atomic_write
from ittd.core.threads import get_learner_context
from ittd.core.types import State
from ittd.engine.evaluation import collect_outcome, score_partial_stream
from ittd.engine.records import format_cluster_name
from ittd.metrics.class_outcomes import ClassOutcome, compute_class_outcomes
from ittd.vectors import normalize, stack_features

CURVE_POINTS = 40  # independent of the stream length, so that logging takes a constant fraction of the time
MAX_QUERIED_IMAGES = 16
MAX_SEGMENTED_IMAGES = 6  # of seen classes, and as many of unseen classes
MIN_TSNE_SAMPLES = 10


def describe_run(run: Run) -> State:
    """Return the fields that identify a run. Capitals sort first, so TensorBoard shows these columns at the start."""
    data = run.identity["data"]
    name = " ".join(filter(None, (Path(data["root"]).name.removesuffix(".npz"), data["domain"])))
    return {"Command": run.command, "Data": name, "Method": run.method_name, "Seed": run.identity["seed"]}


def format_title(run: Run) -> str:
    return "{Method} on {Data}, seed {Seed}".format(**describe_run(run))


def log_settings(logger: Any, run: Run) -> None:
    """Log the settings for the HParams tab.

    `log_hyperparams` would also declare the tab's columns, and TensorBoard shows only those of the first such run.
    Without a declaration it shows every setting and every scalar of all runs.
    """
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    settings = describe_run(run) | flatten_settings({key: run.identity[key] for key in ("model", "data")})
    values = {key: value if isinstance(value, int | float) else str(value) for key, value in settings.items()}
    summary = hparams_pb(values, f"{format_title(run)}: {run.log_directory.relative_to(run.base)}", time.time())
    logger.experiment._get_file_writer().add_summary(summary)  # which reopens the file after `fit`


class Dashboard(Callback):
    """Logs curves against the stream position, and figures at the end. Figures are also saved as `figures/*.pdf`."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            log_settings(trainer.loggers[0], self.run)
        reader = module.data.reader
        self.labels = reader.get_labels()
        self.num_known = module.data.dataset.num_known
        self.spacing = max(math.ceil(len(reader) / CURVE_POINTS), 10)
        self.logged_end = module.data.start
        self.num_images = 0
        self.segmented: dict[str, list[Any]] = {}

    def on_test_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not trainer.is_global_zero:
            return
        self._log_queried_images(trainer, module, outputs)
        end = module.records.end
        log_positions = list(range((self.logged_end // self.spacing + 1) * self.spacing, end + 1, self.spacing))
        for log_position in log_positions:
            if log_position < len(self.labels):  # the results are the last point
                self._log_scalars(trainer, self._compute_scalars(module, log_position), log_position)
        if log_positions or end == len(self.labels):
            method = module.stream.method
            self._log_scalars(
                trainer,
                {"classes/alive": method.num_discovered}
                | {f"loss/{name}": value for name, value in method.losses.items()},
                end,
            )
        self.logged_end = end

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.is_global_zero:
            return
        from matplotlib import rc_context

        end, outcome = module.records.end, module.outcome
        self._log_scalars(trainer, self._compute_scalars(module, end) | module.results, end)
        logger: Any = trainer.loggers[0]
        class_outcomes = compute_class_outcomes(outcome.post, outcome.labels, self.num_known)
        logger.experiment.add_text("new_classes", self._format_outcomes(module, class_outcomes), end)
        for name, figure in self._create_figures(module, class_outcomes).items():
            with rc_context({"pdf.fonttype": 42}), atomic_write(self.run.log_directory / f"{name}.pdf") as file:
                figure.savefig(file, format="pdf")
            figure.suptitle(format_title(self.run), parse_math=False)
            logger.experiment.add_figure(name, figure, end, close=False)

    def _compute_scalars(self, module: Any, end: int) -> State:
        records = module.records
        if len(records.errors) >= end and all(position in records.errors for position in range(end)):
            return {}
        outcome = collect_outcome(records, None, self.labels, module.data.dataset.class_names, end)
        predictions, labels = outcome.realtime, outcome.labels
        values: State = score_partial_stream(outcome, self.num_known, module.has_oracle, module.published_entropies)
        values["classes/predicted"] = len(np.unique(predictions[predictions >= self.num_known]))
        if module.has_oracle:
            period = module.model.budget_period
            values["oracle/queries"] = records["queried"][:end].sum()
            values["oracle/queries_in_period"] = records["queried"][(end - 1) // period * period : end].sum()
            values["oracle/classes_introduced"] = len(np.unique(labels[labels >= self.num_known]))
            values["oracle/classes_added"] = records["added_class"][:end].sum()
        return values

    def _format_outcomes(self, module: Any, class_outcomes: list[ClassOutcome]) -> str:
        names = module.data.dataset.class_names
        counts = ", ".join(
            f"{count} {category}"
            for category, count in Counter(class_outcome.category for class_outcome in class_outcomes).items()
        )
        lines = [f"{_escape_markdown(format_title(self.run))}: {counts or 'no new classes'}.", ""]
        lines += ["| New class | Outcome | Samples | Post predictions |", "|---|---|---|---|"]
        for class_outcome in class_outcomes:
            category = (
                class_outcome.category
                if class_outcome.merged_with is None
                else f"{class_outcome.category} with {names[class_outcome.merged_with]}"
            )
            fractions = zip(
                class_outcome.predictions[:4].tolist(), class_outcome.counts / class_outcome.size, strict=False
            )
            destinations = ", ".join(
                f"{_get_class_name(module, class_id)} {fraction:.0%}" for class_id, fraction in fractions
            )
            cells = names[class_outcome.label], category, str(class_outcome.size), destinations
            lines.append(f"| {' | '.join(map(_escape_markdown, cells))} |")
        return "\n".join(lines)

    def _log_queried_images(self, trainer: Trainer, module: Any, outputs: State) -> None:
        if not module.has_oracle or (
            module.data.reader.split.features is not None and "images" not in module.model.needs
        ):
            return
        from ittd.lightning.figures import SegmentedImage, plot_queried_image

        logger: Any = trainer.loggers[0]
        for position, event in outputs["events"].items():
            segmentation = event.verdict and event.verdict.segmentation
            group = "seen" if self.labels[position] < self.num_known else "unseen"
            is_logged = event.queried and self.num_images < MAX_QUERIED_IMAGES
            is_collected = segmentation is not None and len(self.segmented.get(group, [])) < MAX_SEGMENTED_IMAGES
            if not (is_logged or is_collected):
                continue
            pixels = module.chunk.observations[position].image.load_pixels().permute(1, 2, 0).numpy()
            sample = SegmentedImage(pixels, segmentation, module.data.dataset.class_names[self.labels[position]])
            if is_collected:
                self.segmented.setdefault(group, []).append(sample)
            if is_logged:
                self.num_images += 1
                title = f"{sample.title}, predicted as {event.name or format_cluster_name(event.class_id)}"
                figure = plot_queried_image(sample._replace(title=title))
                logger.experiment.add_figure(f"queried/{position:07d}", figure, position, close=False)

    def _create_figures(self, module: Any, class_outcomes: list[ClassOutcome]) -> State:
        from ittd.lightning import figures  # Matplotlib takes half a second to import

        outcome, post, names = module.outcome, module.post, module.data.dataset.class_names
        get_name = partial(_get_class_name, module)
        matrix = figures.plot_class_by_cluster(
            outcome.post, outcome.labels, self.num_known, class_outcomes, names, get_name
        )
        created = {"figures/class_by_cluster": matrix}
        if len(post.plotted) >= MIN_TSNE_SAMPLES:
            with get_learner_context():
                stages = {
                    "Encoder features": normalize(stack_features(post.plotted)),
                    "Before the stream": post.initial.embed(post.plotted),
                    "After the stream": post.final.embed(post.plotted),
                }
                labels = self.labels[post.plotted_positions]
                created["figures/tsne"] = figures.plot_tsne(stages, labels, self.num_known, names)
        if module.has_oracle:
            created["figures/detection_delay"] = figures.plot_detection_curves(
                outcome.added, outcome.labels, self.num_known
            )
            for column in ("query_score", "background_ratio"):
                values = module.records[column][outcome.positions]
                if (measured := np.isfinite(values)).any():
                    is_seen = outcome.labels[measured] < self.num_known
                    created[f"figures/{column}"] = figures.plot_seen_and_unseen(
                        values[measured], is_seen, column.replace("_", " ")
                    )
        if self.segmented:
            created["figures/segmentation_maps"] = figures.plot_segmentation_maps(dict(sorted(self.segmented.items())))
        return created

    @staticmethod
    def _log_scalars(trainer: Trainer, values: State, position: int) -> None:
        for logger in trainer.loggers:
            logger.log_metrics({key: value for key, value in values.items() if value is not None}, step=position)


def _get_class_name(module: Any, class_id: int) -> str:
    return module.stream.names.resolve_class_id(class_id)[1] or format_cluster_name(class_id)


def _escape_markdown(text: str) -> str:
    """Escape text for TensorBoard, which renders it as Markdown with HTML."""
    return re.sub(r"[^\w ,%]|_", lambda match: f"&#{ord(match[0])};", text)
