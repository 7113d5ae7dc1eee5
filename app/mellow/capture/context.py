"""The context of an activity: its source, and its place in a trace."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from mellow.base.records import Kind, Record, Source, new_id
from mellow.base.units import now

RUN_VARIABLE = "MELLOW_TRACEPARENT"
"""How `mellow run` tells its program's processes its trace and root record, as a traceparent."""

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-")


def trace_id_in(traceparent: str) -> str | None:
    """The trace id in a W3C `traceparent` header, if the header is valid."""
    found = _TRACEPARENT.match(traceparent)
    return found[1] if found else None


@dataclass(frozen=True, slots=True)
class Context:
    """The fields that a new record takes from whatever caused it."""

    source: Source
    trace_id: str | None = None
    parent_id: str | None = None
    replay_of: str | None = None
    agent: str | None = None

    def under(self, parent: Record) -> Self:
        """The context for activities that `parent` causes."""
        return replace(self, parent_id=parent.id)

    def new_record(self, kind: Kind, summary: str) -> Record:
        """The record of an activity that starts now."""
        return Record(
            id=new_id(),
            started_us=now(),
            kind=kind,
            source=self.source,
            summary=summary,
            agent=self.agent,
            trace_id=self.trace_id,
            parent_id=self.parent_id,
            replay_of=self.replay_of,
        )


def inherited_context(source: Source, environment: Mapping[str, str]) -> Context | None:
    """The context that `mellow run` passed to this process, or None outside a run."""
    found = _TRACEPARENT.match(environment.get(RUN_VARIABLE, ""))
    if not found:
        return None
    return Context(source, trace_id=found[1], parent_id=found[2])
