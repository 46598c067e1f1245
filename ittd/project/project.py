"""The Python interface to a project. The commands and the review page use it too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from ittd.core import storage
from ittd.core.types import InputError
from ittd.project import overview
from ittd.project.answer_writer import AnswerWriter
from ittd.project.answers import ClassKind
from ittd.project.changes import Change, Moves, count_moves
from ittd.project.database import create_database
from ittd.project.history import describe_answer
from ittd.project.opening import has_project
from ittd.project.prediction_run import PredictionRun, Source
from ittd.project.project_reader import Images, ProjectReader
from ittd.project.run_options import RunOptions
from ittd.project.states import StateStore, lock_project


class Project(ProjectReader):
    """A directory of images, answers and saved states, and the table that follows from them.

    An answer is on disk when its method returns. Any number of threads and processes may use a project at once, also
    while `predict` runs. A class is given by its name, and an unnamed cluster as `new_ID`. An answer with an
    `expected_version`, the `version` that the person saw, raises `ConflictError` if a later answer concerns the same
    images or classes.

    Args:
        folder: The project's directory, which is the `--state` of `ittd predict`.
        background: Refresh the table in a thread, so that reading never waits for it; `pending` then counts the stale
            rows. Call `close` at the end, or use `with`.
    """

    _batch_writer: AnswerWriter | None = None

    @classmethod
    def create(cls, folder: str | Path, checkpoint: str | Path | None = None) -> Self:
        """Create an empty project for the model in `checkpoint`. Without one, the project starts with no class."""
        directory = Path(folder)
        saved_model = None if checkpoint is None else storage.load_payload(Path(checkpoint), "checkpoint")
        with lock_project(directory):
            if has_project(directory):
                raise InputError(f"{directory} already holds a project. Open it with `Project`.")
            with create_database(directory) as database:
                if saved_model is not None:
                    from ittd.project.streams import save_initial_state

                    save_initial_state(StateStore(database), saved_model)
                    database.set_setting("input_paths", [str(Path(checkpoint or "").resolve())])
        return cls(directory)

    def add_samples(self, source: Source, options: RunOptions | None = None) -> list[int]:
        """Predict the images that the project has not seen, as `ittd predict` does.

        Args:
            source: The root directory, an embeddings file, or an N × D array of precomputed features.
            options: Boxes, a sheet of answers, another model, and where to write `predictions.csv`.

        Returns:
            For a directory, the ids of the new images. For features, the id of each row, in order.
        """
        with self._open_table() as table:
            return PredictionRun(table, source, options or RunOptions()).add_samples()

    def predict_frozen(self, source: Source, options: RunOptions) -> None:
        """Write `predictions.csv` for every image of `source`, without adding any to the project."""
        with self._open_table() as table:
            PredictionRun(table, source, options).predict_frozen()

    def roll_back(self, state_number: int) -> int:
        """Continue the stream from an earlier state, and return the number of its copy. All answers stay."""
        with self._open_table() as table, lock_project(self.folder):
            return table.states.roll_back(state_number)

    def mark_reviewed(self, end: int | None = None) -> None:
        """From now on, count as new only the images from the id `end` on, by default those that arrive later."""
        with self._open_table() as table:
            overview.mark_reviewed(table, end)

    def similar_name(self, name: str) -> str | None:
        """Return the name in use for which the new `name` may be a typing error, or None."""
        with self._open_table() as table:
            return AnswerWriter(table).find_similar_name(name)

    def label(
        self,
        images: Images,
        name: str,
        spot_check: bool = False,
        *,
        overwrite: bool = True,
        expected_version: int | None = None,
    ) -> Change:
        """Say what `images` show: a class, a new name, `new_ID` or `ignore`. To confirm a row, give its own name.

        Args:
            images: Ids, or paths relative to the root.
            name: The answer.
            spot_check: The image was drawn by `spot_check`, and counts in the accuracy estimate.
            overwrite: If false, images that a person has labelled keep their labels.
            expected_version: The `version` that the person saw.
        """

        def write_label(writer: AnswerWriter) -> int:
            items, labels = self._find_items(images, for_answer=True), writer.log.state.labels
            if items and not overwrite and not (items := [item for item in items if item not in labels]):
                raise InputError("A person has already labelled each of these images.")
            return writer.label_items(items, name, writer.table.summary.item_end * spot_check)

        return self._write_answer(write_label, expected_version)

    def skip(self, images: Images, spot_check: bool = False, *, expected_version: int | None = None) -> Change:
        """Never ask about `images` again."""
        items = self._find_items(images, for_answer=True)
        return self._write_answer(
            lambda writer: writer.skip_items(items, writer.table.summary.item_end * spot_check), expected_version
        )

    def rename(
        self, old: str, new: str, *, examples: Images | None = None, expected_version: int | None = None
    ) -> Change:
        """Name a cluster or rename a class. A name that is in use, or `new_ID`, merges the two.

        `examples` are the images of a cluster that the person saw; by default typical ones are recorded.
        """
        with self._open_refreshed_table():
            items = None if examples is None else self._find_items(examples)
            return self._write_answer(lambda writer: writer.rename_class(old, new, items), expected_version)

    def ignore(self, name: str, *, examples: Images | None = None, expected_version: int | None = None) -> Change:
        """Leave the rows of a class or cluster without a name, and those of its later images too."""
        with self._open_refreshed_table():
            items = None if examples is None else self._find_items(examples)
            return self._write_answer(lambda writer: writer.ignore_class(name, items), expected_version)

    def dismiss(self, name: str, *, expected_version: int | None = None) -> Change:
        """Give each image of an unnamed cluster its best named class."""
        with self._open_refreshed_table():
            return self._write_answer(lambda writer: writer.dismiss_cluster(name), expected_version)

    def restore(self, name: str, *, expected_version: int | None = None) -> Change:
        """Bring back an ignored class or a dismissed cluster."""
        return self._write_answer(lambda writer: writer.restore_class(name), expected_version)

    def split(self, name: str, images: Images | None = None, *, expected_version: int | None = None) -> Change:
        """Open a new cluster with `images`, or else with the smaller of the class's two main parts."""
        with self._open_refreshed_table():
            items = None if images is None else self._find_items(images)
            return self._write_answer(lambda writer: writer.split_class(name, items), expected_version)

    def set_class_kind(
        self,
        name: str,
        kind: ClassKind | None = None,
        is_private: bool | None = None,
        *,
        expected_version: int | None = None,
    ) -> Change:
        """Set a class's kind (`human`, `vehicle`, `blank` or `other`), whether it is private, or both.

        Human and vehicle classes are private unless `is_private` says otherwise.
        """
        with self._open_refreshed_table():
            return self._write_answer(lambda writer: writer.set_class_kind(name, kind, is_private), expected_version)

    def undo(self, answer: int | None = None) -> Change:
        """Undo one answer, by default the latest, and keep all others. Undoing an undo reinstates its answer."""
        return self._write_answer(lambda writer: writer.undo_answer(answer), None)

    @contextmanager
    def batch(self, text: str = "") -> Iterator[None]:
        """Store all answers in the block as one, described by `text`. If the block raises, none is stored."""
        with self._open_table() as table, table.open_write_transaction():
            outer_writer = self._batch_writer
            self._batch_writer = outer_writer or AnswerWriter(table)
            try:
                with self._batch_writer.group_operations(text):
                    yield
            finally:
                self._batch_writer = outer_writer

    def hand_in(self, sheet: str | Path) -> list[str]:
        """Apply a filled-in review sheet, all of it or none, and return lines for the person who gave it."""
        from ittd.project.sheet_import import apply_sheet

        with self._open_refreshed_table() as table:
            return apply_sheet(table, Path(sheet))

    def import_labels(self, path: str | Path) -> list[str]:
        """Store the labels in a CSV, .xlsx or COCO file as one answer, and return lines that describe the result."""
        from ittd.project.label_import import import_labels

        with self._open_refreshed_table() as table:
            return import_labels(table, Path(path))

    def _write_answer(self, write: Callable[[AnswerWriter], int], expected_version: int | None) -> Change:
        with self._open_table() as table:
            with table.open_write_transaction():
                writer = self._batch_writer or AnswerWriter(table)
                writer.expected_version = expected_version
                answer_id = write(writer)
            return Change(answer_id, describe_answer(table, table.log.answers[answer_id - 1]), self.count_moves)

    def count_moves(self, answer_id: int) -> Moves:
        if self._closed.is_set():
            with Project(self.folder) as project:
                return project.count_moves(answer_id)
        with self._open_table() as table:
            return count_moves(table, answer_id)
