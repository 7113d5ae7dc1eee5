"""What differs between two records."""

from mellow.analysis.diff.actions import ActionDifference, first_differing_action
from mellow.analysis.diff.cache_prefix import PrefixBreak
from mellow.analysis.diff.changes import ABSENT, Change, path_text
from mellow.analysis.diff.noise import volatile_header
from mellow.analysis.diff.records import Comparison, compare
from mellow.analysis.diff.traces import (
    ComparedTrace,
    State,
    StepPair,
    TraceComparison,
    compare_traces,
    forked_from,
)
from mellow.analysis.diff.turns import TurnChange, compare_turns, previous_turn
from mellow.analysis.diff.words import Edit, diff_words

__all__ = [
    "ABSENT",
    "ActionDifference",
    "Change",
    "ComparedTrace",
    "Comparison",
    "Edit",
    "PrefixBreak",
    "State",
    "StepPair",
    "TraceComparison",
    "TurnChange",
    "compare",
    "compare_traces",
    "compare_turns",
    "diff_words",
    "first_differing_action",
    "forked_from",
    "path_text",
    "previous_turn",
    "volatile_header",
]
