"""Who caused an activity, and where it hangs in a trace."""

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
    found = _TRACEPARENT.match(traceparent)
    return found[1] if found else None


@dataclass(frozen=True, slots=True)
class Context:
    source: Source
    trace_id: str | None = None
    parent_id: str | None = None
    replay_of: str | None = None
    agent: str | None = None

    def under(self, parent: Record) -> Self:
        return replace(self, parent_id=parent.id)

    def new_record(self, kind: Kind, summary: str) -> Record:
        return Record(
            new_id(),
            now(),
            kind,
            self.source,
            summary,
            agent=self.agent,
            trace_id=self.trace_id,
            parent_id=self.parent_id,
            replay_of=self.replay_of,
        )


def inherited_context(source: Source, environment: Mapping[str, str]) -> Context | None:
    """For a process that runs under `mellow run`."""
    found = _TRACEPARENT.match(environment.get(RUN_VARIABLE, ""))
    return Context(source, found[1], found[2]) if found else None
