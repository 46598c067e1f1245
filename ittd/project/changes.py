"""The effect of an answer on the table."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ittd.core.names import IGNORE
from ittd.labeler import select_pool
from ittd.project.answer_log import replay_answers
from ittd.project.classifier import ProjectClassifier
from ittd.project.table import Table

SAMPLE_SIZE = 1000
Moves = list[tuple[str, str, int]]


@dataclass
class Change:
    """A stored answer.

    Attributes:
        answer: Its id, for `undo`.
        text: Its description in the history.
    """

    answer: int
    text: str
    _count_moves: Callable[[int], Moves] = field(repr=False, compare=False)

    @cached_property
    def moves(self) -> Moves:
        """The old name, the new name and about how many images changed between them. It is computed on first use."""
        return self._count_moves(self.answer)


def count_moves(table: Table, answer_id: int) -> Moves:
    """Compare the table before and after an answer, on a sample of the images."""
    if (source := table.sample_source) is None:
        return []
    items, names_by_version = select_pool(source.encoded_items, SAMPLE_SIZE), []
    for version in (answer_id - 1, answer_id):
        is_current = version == table.log.version
        state = table.log.state if is_current else replay_answers(table.log.answers[:version])
        predictions = ((is_current and table.classifier) or ProjectClassifier(source, state)).predict_items(items)
        names = [
            state.get_name(state.labels[item]) if item in state.labels else predictions.names[code]
            for item, code in zip(predictions.items.tolist(), predictions.name.tolist(), strict=True)
        ]
        shown_names = {name: IGNORE if state.get_attributes(name).is_ignored else name for name in set(names)}
        names_by_version.append([shown_names[name] for name in names])
    counts = Counter(pair for pair in zip(*names_by_version, strict=True) if pair[0] != pair[1])
    scale = len(source.encoded_items) / len(items)
    return [(old_name, name, round(count * scale)) for (old_name, name), count in counts.most_common()]
