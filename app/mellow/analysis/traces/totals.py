"""What the steps of a trace, or of a part of it, add up to."""

from typing import Any, Literal, NamedTuple, Self

from mellow.base.records import FAILURES, SIDE_ROLES, Kind, Outcome, Record, Source
from mellow.base.units import MILLISECOND, rfc3339
from mellow.store.read.labels import RunLabels

Rerun = Literal["fork", "replay"]


class Totals(NamedTuple):
    """The time, steps, tokens and cost of some steps together."""

    started_us: int
    ended_us: int
    steps: int
    failures: int
    tokens: int | None
    cost: float | None
    uncounted_calls: int = 0
    """Model calls that ran without reporting their tokens, which the total leaves out."""
    unpriced_calls: int = 0
    """Model calls whose cost is unknown, or only a lower bound."""
    is_running: bool = False
    warnings: int = 0

    @classmethod
    def of(cls, record: Record, moment: int, warnings: int = 0) -> Self:
        """The totals of one record. A step in flight has lasted until `moment`."""
        start = record.started_us
        is_running = record.outcome is None
        if is_running:
            end = max(start, moment)
        else:
            end = start + (record.duration_us or 0)
        is_step = record.source != "breakpoint"
        # Other steps may repeat the usage of the model calls beneath them.
        is_model = record.kind == "model"
        has_ended = is_model and not is_running
        has_run = has_ended and record.outcome not in ("failed", "denied")
        return cls(
            started_us=start,
            ended_us=end,
            steps=int(is_step),
            failures=int(is_step and record.outcome in FAILURES),
            tokens=_sum(record.input_tokens, record.output_tokens) if is_model else None,
            cost=record.cost if is_model else None,
            uncounted_calls=int(has_run and record.input_tokens is None),
            unpriced_calls=int(has_ended and not record.has_exact_cost),
            is_running=is_running,
            warnings=warnings,
        )

    @property
    def known_cost(self) -> float | None:
        """The cost, or None if there are only free calls beside unpriced ones."""
        if self.unpriced_calls and not self.cost:
            return None
        return self.cost

    def as_json(self) -> dict[str, Any]:
        return {
            "duration_ms": (self.ended_us - self.started_us) / MILLISECOND,
            "steps": self.steps,
            "failures": self.failures,
            "tokens": self.tokens,
            "cost": self.known_cost,
            "cost_is_lower_bound": self.known_cost is not None and self.unpriced_calls > 0,
            "uncounted_calls": self.uncounted_calls,
        }

    def plus(self, other: "Totals") -> "Totals":
        return Totals(
            min(self.started_us, other.started_us),
            max(self.ended_us, other.ended_us),
            self.steps + other.steps,
            self.failures + other.failures,
            _sum(self.tokens, other.tokens),
            _sum(self.cost, other.cost),
            self.uncounted_calls + other.uncounted_calls,
            self.unpriced_calls + other.unpriced_calls,
            self.is_running or other.is_running,
            self.warnings + other.warnings,
        )


class TraceSummary(NamedTuple):
    """A trace as one row of a list."""

    trace_id: str
    started_us: int
    duration_us: int | None
    """None for a transcript, which has no times."""
    title: str
    source: Source
    steps: int
    failures: int
    tokens: int | None
    cost: float | None
    uncounted_calls: int
    unpriced_calls: int
    is_running: bool
    warnings: int
    outcome: Outcome | None
    """Of the run, or else of the last step. None while it runs."""
    rerun: Rerun | None
    title_without_role: str
    first_kind: Kind
    labels: RunLabels

    @classmethod
    def of(
        cls, first: Record, totals: Totals, last_outcome: Outcome | None, labels: RunLabels
    ) -> Self:
        sums = totals._replace(cost=totals.known_cost)._asdict()
        outcome = first.outcome if first.kind == "run" else last_outcome
        duration_us = sums.pop("ended_us") - totals.started_us
        title = first.summary
        title_without_role = first.summary_without_role
        if first.role in SIDE_ROLES and labels.question:  # A side call says little about the work.
            title = title_without_role = labels.question
        return cls(
            trace_id=first.trace_id or "",
            duration_us=None if first.role == "transcript" else duration_us,
            title=title,
            title_without_role=title_without_role,
            first_kind=first.kind,
            source=first.source,
            outcome=None if totals.is_running else outcome,
            rerun=_rerun(first),
            labels=labels.or_those_of(first),
            **sums,
        )

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict()
        del fields["title_without_role"], fields["first_kind"]
        fields |= fields.pop("labels").as_json()
        started = fields.pop("started_us")
        duration = fields.pop("duration_us")
        fields["cost_is_lower_bound"] = self.cost is not None and self.unpriced_calls > 0
        fields["started_at"] = rfc3339(started)
        fields["duration_ms"] = None if duration is None else duration / MILLISECOND
        return fields


def _rerun(first: Record) -> Rerun | None:
    if first.kind != "run":
        return None
    if first.role == "fork":
        return "fork"
    if first.role == "replay" or (first.replay_of and first.source == "run"):
        return "replay"
    return "fork" if first.replay_of else None


def _sum(one: Any, other: Any) -> Any:
    """The sum of the values that are not None, or None."""
    if one is None:
        return other
    if other is None:
        return one
    return one + other
