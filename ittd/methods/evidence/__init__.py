"""The evidence method: an online mixture model that opens and closes classes by a log-odds test on clusters."""

from ittd.methods.evidence.method import Evidence

__all__ = ["Evidence"]
