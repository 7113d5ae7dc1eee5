"""Finds by experiment where a failed run was lost, and why."""

from mellow.replay.bisect.bisection import (
    BUDGET,
    MAX_BUDGET,
    Bisection,
    BisectOptions,
    NeedsRequirements,
)
from mellow.replay.bisect.suspects import Suspect, edits_without

__all__ = [
    "BUDGET",
    "MAX_BUDGET",
    "BisectOptions",
    "Bisection",
    "NeedsRequirements",
    "Suspect",
    "edits_without",
]
