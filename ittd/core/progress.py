"""Progress bars for both a terminal and a log file."""

import sys
from typing import Any

from tqdm.auto import tqdm

from ittd.core.processes import get_rank_and_size


def create_progress_bar(description: str, total: int, unit: str, initial: int = 0, shown: bool = True) -> Any:
    """Create a bar on rank 0. It appears after a delay, and is redrawn only every 30 seconds in a log file."""
    delay, interval = (1, 0.1) if sys.stderr.isatty() else (10, 30)
    is_disabled = not shown or get_rank_and_size()[0] > 0
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        delay=delay,
        mininterval=interval,
        maxinterval=interval,
        disable=is_disabled,
    )
