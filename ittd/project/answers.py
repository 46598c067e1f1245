"""The entries of the log. An answer refers to images and names, never to a model's internal state."""

from dataclasses import dataclass, field
from typing import Literal

OperationKind = Literal[
    "label", "examples", "skip", "rename", "name_cluster", "dismiss", "ignore", "restore", "set_kind", "undo"
]
ClassKind = Literal["human", "vehicle", "blank", "other"]


@dataclass
class Operation:
    """One elementary statement.

    | `kind` | Statement |
    |---|---|
    | `label` | The images `items` show `name`. |
    | `examples` | The images `items` probably show `name`; the person judged them as a set. |
    | `skip` | Do not ask about `items`. |
    | `rename` | The class `old_name` is now `name`. |
    | `name_cluster` | The cluster `old_name`, seen as the images `items`, is `name`. |
    | `dismiss` | The cluster `name`, whose images are `items`, is no class. |
    | `ignore` | The rows of the class `name` get no name. |
    | `restore` | The class `name` is neither ignored nor dismissed. |
    | `set_kind` | The class `name` has `class_kind` and `is_private`. None leaves a value unchanged. |
    | `undo` | The answer `target` does not count. |

    Attributes:
        is_merge: Whether `name` was in use before a `rename`.
        spot_check_end: If positive, the item was drawn at random from the items with lower ids.
    """

    kind: OperationKind
    name: str = ""
    old_name: str = ""
    is_merge: bool = False
    target: int = 0
    spot_check_end: int = 0
    class_kind: ClassKind | None = None
    is_private: bool | None = None
    items: list[int] = field(default_factory=list)
    id: int = 0
    answer_id: int = 0


@dataclass
class Answer:
    """Operations that are stored, shown and undone together.

    Attributes:
        via: The file that held the answer, if any.
        text: The description for the history. If it is empty, it is derived from the operations.
    """

    id: int
    time: float
    via: str
    text: str
    operations: list[Operation] = field(default_factory=list)
