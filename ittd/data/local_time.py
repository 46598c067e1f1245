"""Conversion of the UTC times of clips to the local time that the photographs in the same directory use."""

import time
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace

from ittd.data.capture import Capture

SECONDS_PER_HOUR = 3600
# All offsets of time zones, in steps of a quarter of an hour: whole hours first, then by magnitude.
TIME_ZONE_OFFSETS = sorted(
    range(-12 * SECONDS_PER_HOUR, 14 * SECONDS_PER_HOUR + 1, SECONDS_PER_HOUR // 4),
    key=lambda offset: (offset % SECONDS_PER_HOUR != 0, abs(offset)),
)


def convert_to_local_time(captures: Sequence[Capture]) -> list[Capture]:
    """Return `captures`, which are one directory's files in the order of their names, with local times only.

    The offset of a clip is that of the nearest photograph in time that states one. Otherwise it is inferred, because
    a camera without a time zone writes its local time into the clip's UTC field.
    """
    if not any(capture.is_utc for capture in captures):
        return list(captures)
    stated_offsets = sorted(
        (capture.taken - capture.utc_offset, capture.utc_offset)
        for capture in captures
        if capture.taken is not None and capture.utc_offset is not None
    )
    inferred_offset = None if stated_offsets else _infer_utc_offset(captures)

    def convert_capture(capture: Capture) -> Capture:
        if not capture.is_utc or (taken := capture.taken) is None:
            return capture
        if stated_offsets:
            index = bisect(stated_offsets, (taken,))
            offset = min(stated_offsets[max(index - 1, 0) : index + 1], key=lambda entry: abs(entry[0] - taken))[1]
        else:
            offset = _get_system_offset(taken) if inferred_offset is None else inferred_offset
        return replace(capture, taken=taken + offset, is_utc=False)

    return [convert_capture(capture) for capture in captures]


def _infer_utc_offset(captures: Sequence[Capture]) -> int | None:
    """Return the offset that best fits the clips to the photographs, or None for this computer's time zone.

    Cameras number their files in order, so the first criterion is the number of clips whose time lies between those
    of the previous and the next photograph. If this computer's zone and an offset of 0 tie, the second criterion is
    the total distance from each clip to the nearest photograph.
    """
    photographs = [(index, each.taken) for index, each in enumerate(captures) if each.taken and each.duration is None]
    clips = [(index, each.taken) for index, each in enumerate(captures) if each.taken and each.is_utc]
    if not photographs:
        return None
    photograph_times = sorted(taken for _, taken in photographs)
    intervals = [
        (photographs[position - 1][1], taken, photographs[position][1])
        for index, taken in clips
        if 0 < (position := bisect(photographs, (index,))) < len(photographs)
    ]

    def apply_offset(taken: float, offset: int | None) -> float:
        return taken + (_get_system_offset(taken) if offset is None else offset)

    def count_ordered_clips(offset: int | None) -> int:
        return sum(start <= apply_offset(taken, offset) <= end for start, taken, end in intervals)

    def compute_total_distance(offset: int | None) -> float:
        return sum(_compute_distance(photograph_times, apply_offset(taken, offset)) for _, taken in clips)

    return max([*sorted([None, 0], key=compute_total_distance), *TIME_ZONE_OFFSETS], key=count_ordered_clips)


def _compute_distance(sorted_times: list[float], taken: float) -> float:
    index = bisect(sorted_times, taken)
    return min(abs(other - taken) for other in sorted_times[max(index - 1, 0) : index + 1])


def _get_system_offset(utc_time: float) -> int:
    return time.localtime(utc_time).tm_gmtoff
