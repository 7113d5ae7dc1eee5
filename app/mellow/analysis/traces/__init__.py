"""Traces as trees."""

from mellow.analysis.traces.actions import Action, RunActions, load_actions
from mellow.analysis.traces.labelling import label_run, with_whole_case
from mellow.analysis.traces.recent import (
    NoSuchTrace,
    find_trace,
    is_filter,
    is_last,
    loose_last_record,
    recent_traces,
    summarise_traces,
)
from mellow.analysis.traces.timeline import SECOND_VERSIONS, Timeline, TimelineStep, load_timeline
from mellow.analysis.traces.totals import Rerun, Totals, TraceSummary
from mellow.analysis.traces.tree import Trace, TraceStep, load_trace

__all__ = [
    "SECOND_VERSIONS",
    "Action",
    "NoSuchTrace",
    "Rerun",
    "RunActions",
    "Timeline",
    "TimelineStep",
    "Totals",
    "Trace",
    "TraceStep",
    "TraceSummary",
    "find_trace",
    "is_filter",
    "is_last",
    "label_run",
    "load_actions",
    "load_timeline",
    "load_trace",
    "loose_last_record",
    "recent_traces",
    "summarise_traces",
    "with_whole_case",
]
