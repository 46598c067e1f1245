"""Format 2 has a stream keep the answers given about single samples. Format 1 left them to the method."""

from ittd.core.types import State


def migrate_payload(kind: str, content: State) -> None:
    if "stream" in content:
        content["stream"]["answers"] = {}
