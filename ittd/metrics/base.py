"""The base class of all metrics."""

import math
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ittd.core.types import Array
from ittd.metrics.functional import Score


class StreamMetric(Metric):
    """Stores a few integers per sample, so the number of classes may grow, and ranks may be uneven or empty.

    Args:
        num_known: The number of known classes. Labels and predictions below it are known classes.
    """

    is_differentiable = False
    full_state_update = False
    records: list[Tensor]
    num_columns = 2

    def __init__(self, num_known: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_known = num_known
        self.add_state("records", [], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        super().reset()
        # Otherwise a rank without samples sends an empty float tensor, and the synchronization fails.
        self.records.append(torch.zeros(0, self.num_columns + 1, dtype=torch.long, device=self.device))

    def update(self, preds: Tensor, target: Tensor, positions: Tensor | None = None) -> None:
        """Add samples. `positions` put them in stream order when they come from several processes."""
        if torch.bool in (preds.dtype, target.dtype):
            raise ValueError("`preds` and `target` must be integer class ids, not boolean tensors.")
        self._append_records(positions, preds, target)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot a result of `compute` or a sequence of them, by default the current one. Return (figure, axes)."""
        return self._plot(val, ax)

    def _append_records(self, positions: Tensor | None, *columns: Tensor) -> None:
        columns = (torch.zeros_like(columns[0]) if positions is None else positions, *columns)
        if any(column.ndim != 1 or len(column) != len(columns[0]) for column in columns):
            raise ValueError(f"Expected 1-D tensors of one length, not {[tuple(column.shape) for column in columns]}.")
        if any(len(column) and (column.is_floating_point() or column.is_complex()) for column in columns):
            raise ValueError("Expected integer class ids and positions, not floats. Take the argmax of scores first.")
        self.records.append(torch.stack([column.long() for column in columns], 1).to(self.device))

    def _get_columns(self) -> list[Array]:
        records = dim_zero_cat(self.records).cpu().numpy()
        order = records[:, 0].argsort(kind="stable")
        return [column[order] for column in records.T[1:]]

    def _convert_score(self, score: Score) -> Tensor:
        """Convert a score. None, which is a mean over no classes, becomes NaN."""
        return torch.tensor(math.nan if score is None else score, dtype=torch.float64)


def check_boolean(name: str, flags: Tensor) -> None:
    """Refuse a tensor that is not boolean, because class ids would be read as flags without an error."""
    if flags.dtype != torch.bool and flags.numel():
        raise ValueError(f"`{name}` must be a boolean tensor with one flag per sample, but its dtype is {flags.dtype}.")
