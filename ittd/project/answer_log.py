"""The append-only log of answers. Any number of processes may append to it."""

import os
from collections import defaultdict
from collections.abc import Sequence

from ittd.project.answer_state import AnswerState
from ittd.project.answers import Answer, Operation
from ittd.project.database import Database

OPERATION_COLUMNS = ("kind", "name", "old_name", "is_merge", "target", "spot_check_end", "class_kind", "is_private")


class AnswerLog:
    """The log as of the last `reload_state`.

    Attributes:
        answers: All answers. An answer's id is its index plus 1.
        undone: The ids of the answers that do not count.
        state: The result of the other answers, which are called standing.
        revision: The id of the latest operation that may have changed a prediction.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.reset()

    def reset(self) -> None:
        self.answers: list[Answer] = []
        self.undone: set[int] = set()
        self.state = AnswerState()
        self.revision = self.operation_count = 0

    @property
    def version(self) -> int:
        """The id of the latest answer."""
        return len(self.answers)

    def reload_state(self) -> None:
        """Read what has been appended since the last call."""
        database, last_id = self._database, self.operation_count
        with database.open_transaction(write=False):
            query = "SELECT id, time, via, text FROM answers WHERE id > ? ORDER BY id"
            for answer_id, time, via, text in database.execute(query, [self.version]).fetchall():
                self.answers.append(Answer(answer_id, time, os.fsdecode(via), os.fsdecode(text)))
            items = defaultdict(list)
            query = "SELECT operation, item FROM operation_items WHERE operation > ?"
            for operation_id, item in database.execute(query, [last_id]):
                items[operation_id].append(item)
            query = f"SELECT id, answer, {', '.join(OPERATION_COLUMNS)} FROM operations WHERE id > ? ORDER BY id"
            rows = database.execute(query, [last_id]).fetchall()
        operations = [Operation(*row[2:], items=items[row[0]], id=row[0], answer_id=row[1]) for row in rows]  # type: ignore[misc]
        for operation in operations:
            self.answers[operation.answer_id - 1].operations.append(operation)
            self.operation_count = operation.id
            if operation.kind not in ("skip", "set_kind", "ignore"):
                self.revision = operation.id
        if any(operation.kind == "undo" for operation in operations):
            self.undone, self.state = find_undone_answers(self.answers), replay_answers(self.answers)
        else:
            for operation in operations:
                self.state.apply_operation(operation)

    def append_answer(self, time: float, via: str = "", text: str = "") -> int:
        query = "INSERT INTO answers (time, via, text) VALUES (?, ?, ?) RETURNING id"
        return self._database.fetch_value(query, time, os.fsencode(via), os.fsencode(text))

    def append_operation(self, answer_id: int, operation: Operation) -> None:
        values = [answer_id, *(getattr(operation, column) for column in OPERATION_COLUMNS)]
        placeholders = ", ".join("?" * len(values))
        query = f"INSERT INTO operations (answer, {', '.join(OPERATION_COLUMNS)}) VALUES ({placeholders}) RETURNING id"
        operation_id = self._database.fetch_value(query, *values)
        rows = ((operation_id, item) for item in operation.items)
        self._database.execute_many("INSERT OR IGNORE INTO operation_items VALUES (?, ?)", rows)


def find_undone_answers(answers: Sequence[Answer]) -> set[int]:
    undone: set[int] = set()
    for answer in reversed(answers):  # backwards, because an undo can itself be undone
        if answer.id not in undone:
            undone.update(operation.target for operation in answer.operations if operation.kind == "undo")
    return undone


def replay_answers(answers: Sequence[Answer]) -> AnswerState:
    undone = find_undone_answers(answers)
    return AnswerState(operation for answer in answers if answer.id not in undone for operation in answer.operations)
