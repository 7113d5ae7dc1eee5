"""Finds the runs that a user names, and compares two sets that are already in the log."""

from typing import TYPE_CHECKING

from mellow.analysis.evals.comparison import Comparison, compare_sets
from mellow.analysis.evals.judge import Judge, Requirements
from mellow.analysis.traces import find_trace, is_filter
from mellow.base.errors import UsageError
from mellow.store.filters import parse_filter
from mellow.store.read.labels import runs_matching
from mellow.store.read.reader import LogReader

if TYPE_CHECKING:
    from mellow.core import Core


async def runs_named(log: LogReader, text: str) -> list[str]:
    """The traces that a filter matches, oldest first, or the one with an ID. Raises UsageError."""
    if not text.strip():
        raise UsageError("Name the runs with a filter, such as tag:v1.")
    if not is_filter(text):
        try:
            return [await find_trace(log, text)]
        except UsageError as error:
            raise UsageError(f"{error} For the runs with a tag, write tag:NAME.") from None
    found = await runs_matching(log, parse_filter(text))
    if not found:
        raise UsageError(
            f"No run matches {text}. `mellow trace` lists them, and `mellow run --tag` tags one."
        )
    return found


async def compare_recorded(
    core: "Core", later: str, earlier: str, requirements: Requirements | None = None
) -> Comparison:
    """Compares the runs that two filters match. Nothing is run. Raises UsageError."""
    before = await runs_named(core.log, earlier)
    after = await runs_named(core.log, later)
    both = set(before) & set(after)
    if len(both) == len(before) == len(after):
        raise UsageError("Both filters match the same runs, so there is nothing to compare.")
    # A run that both match belongs to the narrower set.
    if len(both) == len(after):
        before = [trace_id for trace_id in before if trace_id not in both]
    else:
        after = [trace_id for trace_id in after if trace_id not in both]
    judge = Judge(core, requirements)
    comparison = compare_sets(await judge.trials(before), await judge.trials(after))
    if not comparison.cases:
        raise UsageError(
            "The two sets have no case in common. A run's case is its first message, "
            "unless `mellow run --case` or `mellow trace ID --case` names one."
        )
    comparison.notes.extend(judge.doubts())
    return comparison
