"""Format 1 had no database. Its state files knew images by keys, and kept a few thousand of them as *members*."""

from pathlib import Path

import numpy as np

from ittd.core import storage
from ittd.core.names import normalize_class_name
from ittd.core.types import State
from ittd.data.listing import File
from ittd.engine.checkpoint import load_model
from ittd.engine.records import format_cluster_name
from ittd.project.answer_log import AnswerLog
from ittd.project.answers import Operation
from ittd.project.backup import back_up_answers
from ittd.project.catalogue_writer import CatalogueWriter
from ittd.project.database import Database, create_database
from ittd.project.features import FeatureStore
from ittd.project.legacy_digests import format_key_digest, format_path_digest
from ittd.project.migrations.common import convert_naming, store_saved_model, try_load_state
from ittd.project.states import (
    MIGRATED_CAUSE,
    STATE_KIND,
    StateStore,
    StateSummary,
    StreamRecord,
    list_state_files,
    lock_project,
)
from ittd.project.streams import get_space_id

THUMBNAIL_SIZE = 112


def migrate_format_1(directory: Path) -> None:
    """Create the database of a directory of state files. The files do not change."""
    with lock_project(directory):
        with create_database(directory) as database:
            log = convert_state_files(database)
        with Database(directory) as database:
            back_up_answers(database, log.answers)


def convert_state_files(database: Database) -> AnswerLog:
    paths = list_state_files(database.directory)
    contents = ((number, try_load_state(path)) for number, path in reversed(paths.items()))
    converter = None
    with database.open_transaction():
        for number, content in contents:
            if content is not None:
                saved_at = paths[number].stat().st_mtime
                converter = converter or StateConverter(database, content, saved_at)
                converter.store_state(number, content, saved_at)
        if converter is None:
            storage.load_payload(paths[max(paths)], STATE_KIND)  # raises the reason
    assert converter is not None
    converter.log.reload_state()
    return converter.log


class StateConverter:
    """Fills a database with the members and answers of the latest state, `content`."""

    def __init__(self, database: Database, content: State, saved_at: float) -> None:
        self.database, self.log, self._saved_at = database, AnswerLog(database), saved_at
        self._writer, self._items_by_key = CatalogueWriter(database), dict[int, int]()
        self._review = {"classes": {}, "images": {}, "labels": {}, "founded": {}} | content.get("review", {})
        gallery = {"recent": [], "settled": {}} | content.get("gallery", {})
        self._members: list[State] = [
            *gallery["recent"],
            *(member for cluster in gallery["settled"].values() for member in cluster["members"]),
            *(member for entry in self._review["classes"].values() for member in entry["examples"]),
            *self._review["images"].values(),
        ]
        self._roots = {each["file"].removesuffix(each["shown"])[:-1] for each in self._members if each["file"]}
        self._space = get_space_id(database, load_model(content["model"]))
        database.set_setting("format_1", {"roots": sorted(self._roots), "saved_at": saved_at})
        self._store_members()
        for key in content.get("seen", np.zeros(0, int)).tolist():
            self._add_item(key)
        if "stream" in content:
            database.set_setting("next_cluster", int(content["stream"]["method"]["next_id"]))
            self._store_answers(content["stream"]["names"], len(content["model"]["names"]))

    def store_state(self, number: int, content: State, saved_at: float) -> None:
        states, seen = StateStore(self.database), content.get("seen", np.zeros(0, int)).tolist()
        position = content["stream"]["position"] if "stream" in content else 0
        stepped = np.zeros(max(position, len(seen)), np.int32)  # 0 stands for an image that is not in the catalogue
        stepped[len(stepped) - len(seen) :] = [self._items_by_key.get(key, 0) for key in seen]
        item_end = self.database.fetch_value("SELECT coalesce(max(id), 0) + 1 FROM items")
        summary = StateSummary(content["model_id"], self._space, item_end=item_end, time=saved_at)
        summary.written_row_count, summary.cause = content.get("rows_written", 0), MIGRATED_CAUSE
        record = StreamRecord(summary, stepped)
        record.mark_encoded(FeatureStore(self.database).list_encoded(self._space))
        store_saved_model(states, content["model_id"], content["model"])
        states.store_record(number, record)

    def _add_item(self, key: int, path: str = "") -> int:
        if key not in self._items_by_key:
            self._items_by_key[key] = self._writer.add_absent_item(path, format_key_digest(key))
        return self._items_by_key[key]

    def _store_members(self) -> None:
        database = self.database
        for member in self._members:
            item = self._add_item(member["key"], member["shown"])
            FeatureStore(database).store_features(self._space, {item: member["features"]})
            if member["thumbnail"] is not None:
                values = item, THUMBNAIL_SIZE, member["thumbnail"].tobytes()
                database.execute("REPLACE INTO thumbnails VALUES (?, ?, ?)", values)
        # The latest image at each path has a row until the first scan shows what is still there.
        files = set()
        for path, member in {each["shown"]: each for each in sorted(self._members, key=_get_position)}.items():
            content = self._writer.find_content(format_key_digest(member["key"])) or 0
            self._writer.add_item(content)
            if member["file"]:
                files.add(self._writer.add_file(File(path, 0, 0), content))
        self._writer.update_presence(files, set())

    def _store_answers(self, names: State, known_count: int) -> None:
        database, review, examples = self.database, self._review, {}
        for text, entry in review["classes"].items():
            examples[entry["class_id"]] = [self._add_item(member["key"]) for member in entry["examples"]]
            database.execute("INSERT INTO aliases VALUES (?, 1, ?)", (text, entry["class_id"]))
        for text, member in review["images"].items():
            database.execute("INSERT INTO aliases VALUES (?, 0, ?)", (text, self._add_item(member["key"])))
        rows = ((cluster, item) for cluster, items in examples.items() for item in items)
        database.execute_many("INSERT OR IGNORE INTO cluster_examples VALUES (?, ?)", rows)

        founded = {
            (class_id, normalize_class_name(review["labels"][text])) for text, class_id in review["founded"].items()
        }
        for cluster, name in names["by_id"].items():
            if cluster >= known_count and (cluster, normalize_class_name(name)) not in founded:
                self._append_answer(*convert_naming(cluster, name, examples.get(cluster, [])))
        for cluster in sorted(names["dismissed"]):
            self._append_answer(Operation("dismiss", format_cluster_name(cluster), items=examples.get(cluster, [])))
        for text, name in review["labels"].items():
            if text in review["classes"]:  # The cluster had dissolved when it was named.
                cluster = review["classes"][text]["class_id"]
                self._append_answer(*convert_naming(cluster, name, examples[cluster]))
            else:
                item = self._add_item(review["images"][text]["key"]) if text in review["images"] else None
                self._append_answer(Operation("label" if name else "skip", name, items=[item or self._find_item(text)]))

    def _find_item(self, text: str) -> int:
        """Return the item of the file that was at the absolute path `text` when the state was saved."""
        file = Path(text)
        path = next((file.relative_to(root).as_posix() for root in self._roots if file.is_relative_to(root)), text)
        if members := [member for member in self._members if member["shown"] == path]:
            return self._add_item(max(members, key=_get_position)["key"])
        return self._writer.add_absent_item(path, format_path_digest(path))

    def _append_answer(self, *operations: Operation) -> None:
        answer_id = self.log.append_answer(self._saved_at, MIGRATED_CAUSE)
        for operation in operations:
            self.log.append_operation(answer_id, operation)


def _get_position(member: State) -> int:
    return member["position"]
