"""The routes that read the log."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from mellow.analysis.traces import NoSuchTrace, Rerun, find_trace, load_trace
from mellow.base.errors import UsageError
from mellow.base.records import Outcome, Record, Source
from mellow.formats.record_json import entry_json
from mellow.ingest.server.api.route import ApiRequest
from mellow.ingest.server.replies import Refusal
from mellow.runtime.events import Wire
from mellow.store.filters import parse_filter
from mellow.store.read.traces import long_running

_RENAMED_TIME_FIELDS = {
    "started_us": ("started_at", str),
    "recorded_us": ("recorded_at", str | None),
    "duration_us": ("duration_ms", float | None),
    "first_token_us": ("first_token_ms", float | None),
}
_FIELDS: dict[str, Any] = dict(
    _RENAMED_TIME_FIELDS.get(name, (name, kind)) for name, kind in Record.__annotations__.items()
)
RecordRow: Any = create_model(
    "RecordRow",
    __config__=ConfigDict(extra="forbid"),
    __doc__="A record, as `mellow log --json` prints it.",
    **_FIELDS,
)


class Side(BaseModel):
    model_config = ConfigDict(extra="allow")

    headers: list[tuple[str, str]]
    body: str


class WholeRecord(RecordRow):  # type: ignore[misc]
    """A record with its content, as `mellow show --json` prints it."""

    request: Side | None
    response: Side | None
    output: dict[str, Any] | None = None


class ActivityQuery(Wire):
    model_config = ConfigDict(extra="forbid")

    filter: str = ""
    limit: int = Field(default=50, ge=1, le=1000)
    before: str | None = Field(default=None, description="The `next` of the page before.")


class Activity(Wire):
    """The newest records that match, in order of their start."""

    records: list[RecordRow]
    next: str | None = Field(description="Send it as `before` for older records. Null at the end.")


class StepRow(RecordRow):  # type: ignore[misc]
    """A record with its place in the tree, and its response's warning headers."""

    depth: int
    warnings: list[str]
    sub_agent: dict[str, Any] | None = Field(
        description="The name and the totals of the sub-agent that this step started."
    )


class Trace(Wire):
    """Its totals, and its records depth first."""

    trace_id: str
    title: str
    source: Source
    started_at: str
    duration_ms: float | None
    steps: int
    failures: int
    tokens: int | None
    cost: float | None
    cost_is_lower_bound: bool
    is_running: bool
    uncounted_calls: int = Field(description="Model calls that reported no tokens.")
    unpriced_calls: int = Field(description="Model calls whose cost is unknown, or a lower bound.")
    warnings: int
    outcome: Outcome | None
    rerun: Rerun | None
    records: list[StepRow]


def record_row(record: Record) -> BaseModel:
    row: BaseModel = RecordRow(**record.as_json())
    return row


async def activity(call: ApiRequest) -> Activity:
    """GET /v1/activity: one page of the records that match a filter."""
    query = call.query(ActivityQuery)
    log = call.core.log
    try:
        beyond = None
        if query.before:
            beyond = await log.find(query.before)
        found = await log.page(parse_filter(query.filter), limit=query.limit + 1, beyond=beyond)
    except UsageError as error:
        raise Refusal(400, str(error)) from None
    page = found[-query.limit :]
    older = page[0].id if len(found) > len(page) else None
    return Activity(records=list(map(record_row, page)), next=older)


async def record(call: ApiRequest) -> WholeRecord:
    """GET /v1/activity/{id}: one record with its content."""
    log = call.core.log
    try:
        found = await log.find(call.path_argument)
        return WholeRecord(**entry_json(await log.entry(found)))
    except UsageError as error:
        raise Refusal(404, str(error)) from None


async def trace(call: ApiRequest) -> Trace:
    """GET /v1/traces/{id}: a trace's totals and steps, with those still in flight."""
    log = call.core.log
    in_flight = [*await long_running(log), *call.core.bus.in_flight.values()]
    try:
        trace_id = await find_trace(log, call.path_argument, in_flight)
        found = await load_trace(log, trace_id, in_flight)
    except NoSuchTrace as error:
        raise Refusal(404, str(error)) from None
    except UsageError as error:
        raise Refusal(400, str(error)) from None
    records = [StepRow(**step.as_json()) for step in found.steps]
    return Trace(**found.summary.as_json(), records=records)
