"""The lower reference: a classifier of the known classes."""

from dataclasses import dataclass
from typing import ClassVar

from ittd.core.state import Saves
from ittd.methods.parts.prototypes import ProjectedPrototypes


@dataclass
class NoDiscovery(ProjectedPrototypes):
    """Threshold's classifier without its threshold. Only a label adds a class."""

    name = "no_discovery"
    saves: ClassVar[Saves] = ()

    def is_novel(self, score: float) -> bool:
        return False
