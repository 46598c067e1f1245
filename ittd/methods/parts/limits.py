"""The size limit of the methods whose memory grows with the square of the number of classes."""

from ittd.core.types import InputError

MAX_PAIRED_CLASSES = 3000


def check_class_limit(method: str, count: int) -> None:
    if count > MAX_PAIRED_CLASSES:
        raise InputError(
            f"{method} compares all pairs of classes, so it takes at most {MAX_PAIRED_CLASSES:,}, not {count:,}."
        )
