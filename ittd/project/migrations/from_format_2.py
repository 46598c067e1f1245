"""Format 2 had untyped tables, answers as JSON, byte digests, and a stream that held the answers."""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from ittd.core.names import IGNORE, normalize_class_name, parse_cluster_id
from ittd.core.types import Array, State
from ittd.engine.records import format_cluster_name
from ittd.project.answer_log import AnswerLog
from ittd.project.answers import Operation
from ittd.project.backup import back_up_answers, update_snapshot
from ittd.project.catalogue import LAYOUT_DTYPE, Catalogue
from ittd.project.catalogue_writer import CatalogueWriter
from ittd.project.database import Database
from ittd.project.features import FeatureStore
from ittd.project.legacy_digests import LEGACY_PREFIX
from ittd.project.migrations.common import convert_naming, store_saved_model, try_load_state
from ittd.project.scanning import DirectoryScanner
from ittd.project.states import (
    MIGRATED_CAUSE,
    NOT_PREDICTED,
    StateStore,
    StateSummary,
    StreamRecord,
    list_state_files,
    lock_project,
)

OLD_BLOCK_SIZE = 1024
OLD_PREDICTION_DTYPE = np.dtype([("name", "<i4"), ("closest", "<i4"), ("score", "<f4")])
SETTING_KEYS = {"token": "token", "root": "root", "boxes": "boxes", "reviewed": "reviewed", "notes": "notes"}
SETTING_KEYS |= {"next_class": "next_cluster"}
# A row of precomputed features has the size -1 and keeps its digest.
COPY_STATEMENTS = f"""
INSERT INTO contents (id, digest, day, taken, camera, duration)
    SELECT id, iif(id IN (SELECT content FROM old_files WHERE size >= 0), '{LEGACY_PREFIX}', '') || digest,
    day, taken, coalesce(camera, ''), duration FROM old_contents;
INSERT INTO directories SELECT id, path FROM old_folders;
INSERT OR IGNORE INTO files SELECT id, path, size, modified, content, folder, is_present FROM old_files
    ORDER BY is_present DESC, id DESC;
INSERT INTO items SELECT id, content, part, is_current, is_empty, taken, source, burst, error FROM old_items;
INSERT INTO spaces SELECT id, fingerprint FROM old_spaces;
INSERT INTO features SELECT key >> 32, key & 0xffffffff, iif(is_half, '<f2', '<f4'), data FROM old_features;
INSERT INTO thumbnails SELECT item, size, data FROM old_thumbnails;
INSERT OR IGNORE INTO cluster_examples SELECT old_groups.id, value FROM old_groups, json_each(examples);
INSERT INTO aliases SELECT text, is_group, id FROM old_aliases;
INSERT INTO sheet_rows SELECT CAST(sheet AS BLOB), item, answer, path FROM old_sheet_rows ORDER BY rowid
"""


def migrate_format_2(database: Database) -> None:
    with lock_project(database.directory):
        with database.open_transaction():
            _convert_tables(database)
        log = AnswerLog(database)
        log.reload_state()
        if root := database.get_setting("root"):
            DirectoryScanner(database, Path(root)).upgrade_legacy_digests()
        back_up_answers(database, log.answers)
        database.execute("VACUUM")
        update_snapshot(database)


def _convert_tables(database: Database) -> None:
    for index in database.fetch_column("SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL"):
        database.execute(f'DROP INDEX "{index}"')
    old_tables = database.fetch_column("SELECT name FROM sqlite_schema WHERE type = 'table'")
    for table in old_tables:
        database.execute(f'ALTER TABLE "{table}" RENAME TO "old_{table}"')
    database.create_tables()
    if database.fetch_value("SELECT count(*) FROM old_states") or not _has_format_1_states(database):
        for statement in COPY_STATEMENTS.split(";"):
            database.execute(statement)
        for key, value in database.execute("SELECT key, value FROM old_meta").fetchall():
            if key in SETTING_KEYS:
                database.set_setting(SETTING_KEYS[key], json.loads(value))
        layout = np.frombuffer(database.fetch_value("SELECT data FROM old_layout"), LAYOUT_DTYPE)
        CatalogueWriter(database).store_layout(layout)
        _convert_states(database, _convert_answers(database))
    else:  # The upgrade from format 1 was interrupted.
        from ittd.project.migrations.from_format_1 import convert_state_files

        convert_state_files(database)
    for table in old_tables:
        database.execute(f'DROP TABLE "old_{table}"')


def _has_format_1_states(database: Database) -> bool:
    is_upgrade = database.fetch_value("SELECT value FROM old_meta WHERE key = 'is_upgrade'") == "true"
    return is_upgrade and bool(list_state_files(database.directory))


def _convert_answers(database: Database) -> AnswerLog:
    log, examples, ignored_names = AnswerLog(database), defaultdict[int, list[int]](list), list[str]()
    for content in database.fetch_column("SELECT content FROM old_answers ORDER BY id"):
        answer = json.loads(content)
        examples |= {cluster: items for cluster, items in answer["examples"] if items}
        operations = _convert_answer(answer, examples, ignored_names)
        ignored_names += [operation.name for operation in operations if operation.kind == "ignore"]
        text = f"Split {format_cluster_name(answer['group'])} from {answer['old']}" if answer["kind"] == "split" else ""
        answer_id = log.append_answer(answer["time"], os.fsdecode(answer["via"]), text)
        for operation in operations:
            log.append_operation(answer_id, operation)
    log.reload_state()
    return log


def _convert_answer(answer: State, examples: dict[int, list[int]], ignored_names: list[str]) -> list[Operation]:
    name, old_name, cluster, items = (answer[key] for key in ("name", "old", "group", "items"))
    # An answer could mention further clusters: the target of a merge, or the name of a label.
    mentioned = [other for other, _ in answer["examples"] if other != cluster]
    operations = [convert_naming(other, format_cluster_name(other), examples[other])[0] for other in mentioned]
    match answer["kind"]:
        case "label":
            spot_check_end = 0 if answer["was"] is None else answer["end"]
            return [*operations, Operation("label", name, items=items, spot_check_end=spot_check_end)]
        case "name":
            return operations + convert_naming(cluster, name, examples[cluster])
        case "rename" if normalize_class_name(name) == IGNORE:
            return [Operation("ignore", old_name)]
        case "rename":  # All ignored classes were one class, which could be renamed.
            old_names = [*ignored_names, old_name] if normalize_class_name(old_name) == IGNORE else [old_name]
            return operations + [Operation("rename", name, each, answer["is_merge"]) for each in old_names]
        case "dismiss":
            return [Operation("dismiss", format_cluster_name(cluster), items=examples[cluster])]
        case "split":
            moved = Operation("examples", format_cluster_name(cluster), items=examples[cluster])
            return [*operations, Operation("examples", old_name, items=items), moved]
    return [Operation(answer["kind"], items=items, target=answer["target"])]


def _convert_states(database: Database, log: AnswerLog) -> None:
    states, item_end = StateStore(database), Catalogue(database).item_end
    rows = database.execute("SELECT number, summary, stepped FROM old_states ORDER BY number DESC").fetchall()
    stored_model_ids: set[str] = set()
    for number, summary_json, stepped in rows:
        old = json.loads(summary_json)
        if old["model_id"] not in stored_model_ids and (content := try_load_state(states.get_path(number))):
            store_saved_model(states, old["model_id"], content["model"])
            stored_model_ids.add(old["model_id"])
        summary = StateSummary(old["model_id"], old["space"], cause=MIGRATED_CAUSE, time=old["time"])
        summary.written_row_count, summary.item_end = old["rows_written"], old["end"]
        summary.cluster_count = sum(parse_cluster_id(name) is not None for name in old["classes"])
        record = StreamRecord(summary, np.frombuffer(stepped, "<i4"))
        record.pad_arrays(item_end)
        record.mark_encoded(FeatureStore(database).list_encoded(old["space"]))
        if number == rows[0][0]:
            _copy_predictions(database, record, log, old["trained"])
        states.store_record(number, record)
    for old in (json.loads(summary_json) for _, summary_json, _ in rows):  # in case all its files are damaged
        states.store_model(old["model_id"], old["trained"], None, None)


def _copy_predictions(database: Database, record: StreamRecord, log: AnswerLog, known_names: list[str]) -> None:
    """Derive the stream's predictions from the old table. The next run replaces them."""
    present_names = [*map(log.state.get_cluster_name, log.state.clusters), *log.state.rename_trained(known_names)]
    class_ids = [*log.state.clusters, *range(len(known_names))]
    ids_by_key = {
        normalize_class_name(name): class_id for name, class_id in zip(present_names, class_ids, strict=True) if name
    }
    legend = dict(database.execute("SELECT id, name FROM old_legend"))
    classes: Array = np.full(max(legend, default=0) + 1, NOT_PREDICTED, np.int32)
    for code, name in legend.items():
        classes[code] = parse_cluster_id(name) or ids_by_key.get(normalize_class_name(name), NOT_PREDICTED)
    for block, data in database.execute("SELECT block, data FROM old_opinions"):
        values, start = np.frombuffer(data, OLD_PREDICTION_DTYPE), block * OLD_BLOCK_SIZE
        items = record.select_encoded(start + np.flatnonzero(values["name"]))
        record.classes[items], record.scores[items] = (
            classes[values["name"][items - start]],
            values["score"][items - start],
        )
