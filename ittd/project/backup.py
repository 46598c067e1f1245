"""The copies from which `ittd restore` rebuilds a damaged database.

`backup/answers/` has a JSON file for each answer, which identifies its images by their digests and so needs no
database. `backup/project.db` is a snapshot of the database, which saves encoding the images again.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from ittd.core.storage import remove_partial_files, write_text
from ittd.core.types import State
from ittd.project.answer_log import OPERATION_COLUMNS
from ittd.project.answers import Answer
from ittd.project.catalogue import Catalogue
from ittd.project.database import FILE_NAME, Database
from ittd.project.locations import format_region

BACKUP_DIRECTORY = "backup"
ANSWERS_PER_DIRECTORY = 1000
# A larger database is copied only when it has grown by this factor, so that copying takes linear time overall.
ALWAYS_COPIED_BYTES, SNAPSHOT_GROWTH = 64 << 20, 1.25


def get_answer_path(directory: Path, answer_id: int) -> Path:
    return directory / BACKUP_DIRECTORY / "answers" / str(answer_id // ANSWERS_PER_DIRECTORY) / f"{answer_id}.json"


def back_up_answers(database: Database, answers: Sequence[Answer]) -> None:
    """Write the files of the latest `answers` that have none. They must have been committed."""
    missing = takewhile(lambda answer: not get_answer_path(database.directory, answer.id).exists(), reversed(answers))
    for answer in reversed(list(missing)):
        operations = []
        for operation in answer.operations:
            locations = Catalogue(database).locate_items(operation.items).values()
            images = [(each.file.path, each.digest, format_region(each.item)) for each in locations]
            operations.append({key: getattr(operation, key) for key in OPERATION_COLUMNS} | {"images": images})
        content = {"time": answer.time, "via": answer.via, "text": answer.text, "operations": operations}
        write_text(get_answer_path(database.directory, answer.id), json.dumps(content))


def read_backed_up_answers(directory: Path, first_id: int) -> Iterator[State | None]:
    """Yield the content of each answer's file from `first_id` on, or None if it is missing or damaged."""
    paths = (directory / BACKUP_DIRECTORY).glob("answers/*/*.json")
    last_id = max((int(path.stem) for path in paths if path.stem.isdecimal()), default=0)
    for answer_id in range(first_id, last_id + 1):
        try:
            yield json.loads(get_answer_path(directory, answer_id).read_bytes())
        except (OSError, ValueError):
            yield None


def update_snapshot(database: Database) -> None:
    """Copy the database if it is small or has grown enough. The caller holds the project's lock."""
    path, size = database.directory / BACKUP_DIRECTORY / FILE_NAME, database.path.stat().st_size
    if size <= ALWAYS_COPIED_BYTES or not path.exists() or size >= SNAPSHOT_GROWTH * path.stat().st_size:
        remove_partial_files(path.parent)
        database.write_copy(path)
