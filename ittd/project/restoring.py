"""`ittd restore`: rebuilding a damaged database from the project's backup."""

import sqlite3
import time
from pathlib import Path

from ittd.core.types import InputError
from ittd.project.answer_log import AnswerLog
from ittd.project.answer_writer import FIRST_SPLIT_CLUSTER
from ittd.project.answers import Operation
from ittd.project.backup import BACKUP_DIRECTORY, read_backed_up_answers
from ittd.project.catalogue_writer import CatalogueWriter
from ittd.project.database import FILE_NAME, DamagedDatabaseError, Database, create_database
from ittd.project.opening import has_project, open_intact_database
from ittd.project.schema import FORMAT_VERSION
from ittd.project.states import StateStore, list_state_files, lock_project


def restore_project(directory: Path) -> list[str]:
    """Repair the project in `directory`, and return lines for the console. A damaged database is kept beside it."""
    if not has_project(directory):
        raise InputError(f"{directory} holds no project.")
    with lock_project(directory):
        lines = [] if _is_intact(directory) else _replace_database(directory)
        if not (directory / FILE_NAME).exists():
            return lines
        with open_intact_database(directory) as database:
            if database.format_version < FORMAT_VERSION:
                return [f"{database.path} is intact."]
            with database.open_transaction():
                lines += _replay_answers(database)
                # Sheets from runs that the database no longer knows would address other images by the same ids.
                if max(list_state_files(directory), default=0) > (StateStore(database).current_number or 0):
                    database.renew_token()
                    lines.append("Run `ittd predict` to bring back the rows that the backup lacks.")
            answer_count = database.fetch_value("SELECT count(*) FROM answers")
        return [*lines, f"{directory / FILE_NAME} is intact, with {answer_count:,} answer(s)."]


def _is_intact(directory: Path) -> bool:
    try:
        with open_intact_database(directory) as database:
            return database.fetch_value("PRAGMA integrity_check") == "ok"
    except (DamagedDatabaseError, sqlite3.DatabaseError):
        return False


def _replace_database(directory: Path) -> list[str]:
    path, backup, lines = directory / FILE_NAME, directory / BACKUP_DIRECTORY, []
    damaged_path = path.with_name(f"{FILE_NAME}.damaged-{time.time_ns()}")
    for suffix in ("-journal", ""):  # SQLite would apply an old journal to the new file.
        if Path(f"{path}{suffix}").exists():
            Path(f"{path}{suffix}").rename(f"{damaged_path}{suffix}")
            lines = [f"The damaged database is now {damaged_path}."]
    if _is_intact(backup):
        with Database(backup) as snapshot:
            snapshot.write_copy(path)
    elif backup.is_dir():
        with create_database(directory):
            pass
    else:
        lines.append("The project has no backup. The next `ittd predict` starts from its latest saved state.")
    return lines


def _replay_answers(database: Database) -> list[str]:
    log, writer, lines = AnswerLog(database), CatalogueWriter(database), []
    first_id = database.fetch_value("SELECT count(*) FROM answers") + 1
    for answer_id, answer in enumerate(read_backed_up_answers(database.directory, first_id), first_id):
        if answer is None:  # An entry without effect keeps the ids of the later answers.
            lines.append(f"The backup of answer {answer_id} is damaged too, so that answer is lost.")
            operations = [{"kind": "skip", "images": []}]
            answer = {"time": time.time(), "via": "", "text": "Lost with its backup", "operations": operations}
        log.append_answer(answer["time"], answer["via"], answer["text"])
        for fields in answer["operations"]:
            items = [writer.add_absent_item(*image) for image in fields.pop("images")]
            log.append_operation(answer_id, Operation(**fields, items=items))
    # The stream of an older snapshot must not issue the number of a cluster that an answer is about.
    log.reload_state()
    used_ids = [cluster + 1 for cluster in log.state.clusters if cluster < FIRST_SPLIT_CLUSTER]
    database.set_setting("next_cluster", max([database.get_setting("next_cluster", 0), *used_ids]))
    return lines
