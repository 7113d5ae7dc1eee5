"""Finds by experiment where a failed run was lost, and why."""

from mellow.replay.bisect.bisection import BUDGET, Bisection, BisectOptions
from mellow.replay.bisect.suspects import Suspect, edits_without

__all__ = ["BUDGET", "BisectOptions", "Bisection", "Suspect", "edits_without"]
