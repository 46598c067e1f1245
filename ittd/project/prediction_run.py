"""One run of `predict` on a project: scan, apply answers, encode and stream, write the predictions, save the state.

Answers are stored before any image is encoded, and the state is saved only once the predictions are on disk. A killed
run therefore loses nothing: the next one predicts the same images again.
"""

import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ittd.core.console import escape_control_characters
from ittd.core.types import Array, InputError
from ittd.data.dataset import Split
from ittd.data.embeddings import MAX_DIM, EmbeddingsFile
from ittd.project.backup import back_up_answers, update_snapshot
from ittd.project.database import Database, create_database
from ittd.project.prediction_plan import PredictionPlan
from ittd.project.predictions_file import write_run_predictions
from ittd.project.run_options import ModelRequiredError, RunOptions
from ittd.project.states import StreamRecord, lock_project
from ittd.project.table import Table

if TYPE_CHECKING:
    from ittd.project.stream_runner import StreamRunner

Source = str | Path | Array | tuple[Path, Split]  # the last is an embeddings file that has been read already
LABELLED_THUMBNAIL_SIZE = 336  # so that another encoder can encode a labelled image whose file has gone


class PredictionRun:
    """A run on the project of `table`."""

    def __init__(self, table: Table, source: Source, options: RunOptions) -> None:
        if options.keep_states < 1:
            raise InputError(f"--keep_states must be at least 1, but it is {options.keep_states}.")
        self.table, self.options = table, options
        self.plan = PredictionPlan(table, *_open_source(source))

    def add_samples(self) -> list[int]:
        """Run the stream over the new images, and return what `Project.add_samples` returns."""
        table, plan, options = self.table, self.plan, self.options
        with lock_project(table.database.directory):
            table.reload_state()
            runner = self._create_runner() if options.model is not None or plan.root is None else None
            self._scan_and_apply_answers(match_paths=runner is not None and runner.has_new_space)
            record = table.states.load_record()
            plan.select_items(record)
            if runner is None and self._needs_model(record):
                runner = self._create_runner()
            self._report_lines(*plan.notes)
            if runner is None:
                for row in table.get_rows(plan.indices):
                    logging.getLogger("ittd").warning("Skipped %s: %s.", escape_control_characters(row.path), row.error)
                self._write_predictions(plan, record.summary.written_row_count, None)
            else:
                runner.prepare_run(plan, plan)
                self._run_stream(runner)
                self._write_predictions(plan, record.summary.written_row_count, runner)
                if runner.save_state():
                    table.states.prune_states(options.keep_states)
                table.reload_state()
                table.thumbnails.store_thumbnails(table.log.state.get_labelled_items(), LABELLED_THUMBNAIL_SIZE)
                back_up_answers(table.database, table.log.answers)
                update_snapshot(table.database)
        new_items = table.layout["item"][plan.indices] if plan.split is None else plan.row_items
        return new_items.tolist() if plan.split is not None else list(dict.fromkeys(new_items.tolist()))

    def predict_frozen(self) -> None:
        """Predict every image of the input, with a temporary catalogue. Only a sheet changes the project."""
        runner, own_plan = self._create_runner(is_frozen=True), None
        if self.options.answers is not None:
            with lock_project(self.table.database.directory):
                self._scan_and_apply_answers()
            own_plan = self.plan
        with tempfile.TemporaryDirectory() as directory:
            with create_database(Path(directory)):
                pass
            with Database(Path(directory)) as database:
                plan = PredictionPlan(Table(database), self.plan.root, self.plan.split)
                plan.scan_input(self.options.boxes)
                plan.select_items(StreamRecord())
                self._report_lines(*plan.notes)
                runner.prepare_run(plan, own_plan)
                self._run_stream(runner)
                self._write_predictions(plan, 0, runner)

    def _create_runner(self, is_frozen: bool = False) -> "StreamRunner":
        if not self.options.can_load_model:
            raise ModelRequiredError
        from ittd.project.stream_runner import StreamRunner

        return StreamRunner(self.table, self.plan.split, self.options, is_frozen)

    def _run_stream(self, runner: "StreamRunner") -> None:
        if self.options.execute is None:
            runner.run_stream()
        else:
            self.options.execute(runner.run_stream)

    def _scan_and_apply_answers(self, match_paths: bool = False) -> None:
        from ittd.project.sheet_import import apply_sheet

        options, database, plan = self.options, self.table.database, self.plan
        plan.scan_input(options.boxes, options.drop_offline, match_paths)
        paths = [*options.input_paths, options.boxes and options.boxes.path, options.answers, plan.root]
        stored_paths = database.get_setting("input_paths", [])
        if new_paths := {str(path.resolve()) for path in paths if path and path.is_file()} - {*stored_paths}:
            database.set_setting("input_paths", stored_paths + sorted(new_paths))
        if options.answers is not None:
            self.table.refresh_quickly()
            self._report_lines(*apply_sheet(self.table, options.answers))

    def _needs_model(self, record: StreamRecord) -> bool:
        """Return whether there is anything to encode or to stream. A file that is still unreadable does not count."""
        plan, catalogue = self.plan, self.table.catalogue
        items = {*plan.items.tolist(), *plan.find_backlog(record).tolist()}
        if items - catalogue.get_errors().keys() or plan.item_end != record.summary.item_end:
            return True
        return any(location.read_image(catalogue.root, 1) for location in catalogue.locate_items(items).values())

    def _write_predictions(self, plan: PredictionPlan, first: int, runner: "StreamRunner | None") -> None:
        if self.options.get_predictions_path is not None:
            known_count = len(runner.model.known.names) if runner else 0
            predictions = runner.predictions if runner else {}
            self._report_lines(
                write_run_predictions(self.options.get_predictions_path(), plan, first, predictions, known_count)
            )

    def _report_lines(self, *lines: str) -> None:
        for line in lines:
            self.options.report(escape_control_characters(line))


def _open_source(source: Source) -> tuple[Path | None, Split | None]:
    """Return the absolute path of the input, if it has one, and its precomputed features, if it has any."""
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Split):
        return source[0].resolve(), source[1]
    if isinstance(source, str | Path):
        if not (path := Path(source).resolve()).exists():
            raise InputError(f"The data root {source} does not exist.")
        return path, EmbeddingsFile(path).read_part("test", labelled=False).test if path.is_file() else None
    features = np.asarray(source)
    if features.ndim != 2 or features.dtype.kind not in "fiu" or not 0 < features.shape[1] <= MAX_DIM:
        raise InputError(
            f"`source` must be a directory, an embeddings file or an N × D array of numbers with D ≤ {MAX_DIM}, "
            f"not {features.dtype} with the shape {features.shape}."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(np.square(features, dtype=np.float32).sum(1)).all():
            raise InputError("`source` holds non-finite values.")
    return None, Split(np.zeros(len(features), np.int64), features=features)
