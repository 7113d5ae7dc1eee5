"""The events that a run reports to its caller as it goes.

Messages, answers, and tools' arguments and results are exact. Errors and other reports are masked.
These are also the API's wire format, and its schema comes from them.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from mellow.base import jsontext
from mellow.base.records import WITHHELD, Outcome
from mellow.capture.capture import Capture
from mellow.capture.masking import Masker

Decision = Literal["once", "run", "always", "deny"]


class Wire(BaseModel):
    """The base of the models that the HTTP API sends and takes. Their JSON uses camelCase."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )


class RunEvent(Wire):
    """Something that happened in a run. `type` is its name in the API."""

    type: ClassVar[str]
    record_id: str
    """The record of the step that this is about."""


# The docstrings of these classes are published in the API's OpenAPI document.
class RunStarted(RunEvent):
    type = "run-start"
    agent: str
    message: str
    trace_id: str
    thread_id: str


class TextDelta(RunEvent):
    """More of one model call's answer. A call's deltas add up to its whole text."""

    type = "text-delta"
    text: str
    replaces: bool = False
    """Start the call's text over with this: a later part changed what came before."""


class ReasoningDelta(RunEvent):
    type = "reasoning-delta"
    text: str
    replaces: bool = False


class Retrying(RunEvent):
    """A model call failed and will be sent again. Any text that it streamed is void."""

    type = "retry"
    reason: str
    wait_seconds: float


class ToolCalled(RunEvent):
    type = "tool-call"
    tool_name: str
    tool_call_id: str
    args: Any
    """An object, or the raw text if the model wrote none."""


class RequestMade(RunEvent):
    """An HTTP or MCP request that a tool made has ended."""

    type = "request"
    tool_call_id: str
    summary: str
    title: str
    """The summary without the result."""
    status: int | None = None
    outcome: Outcome
    warnings: list[str] = Field(default_factory=list)
    """Response headers that warn of something, as `name: value`."""


class ApprovalDecided(RunEvent):
    type = "approval"
    tool_name: str
    tool_call_id: str
    decision: Decision
    reason: str
    args: Any = None
    """Only if the user edited them."""


class ExecutedTool(Wire):
    """It has `result` if it succeeded, and otherwise `error`."""

    tool_name: str
    success: bool
    execution_time: int
    """In milliseconds."""
    result: Any = None
    error: str | None = None


class ToolReturned(RunEvent, ExecutedTool):
    type = "tool-result"
    tool_call_id: str


class Verdict(Wire):
    requirement: str
    passed: bool
    reason: str


class Validated(RunEvent):
    type = "validation"
    attempt: int
    passed: bool
    results: list[Verdict]


class Repairing(RunEvent):
    """Another attempt follows, so the text that was streamed so far is not the answer."""

    type = "repair"
    attempt: int
    """The one that begins."""
    strategy: str
    failed: list[str]


class Delivered(RunEvent):
    type = "delivery"
    channel: str
    sent: bool
    acknowledged: bool
    detail: str


class RunResult(Wire):
    text: str
    """The answer. If the requirements were never all met, the best attempt."""
    thread_id: str
    trace_id: str
    record_id: str
    outcome: Outcome
    executed_tools: list[ExecutedTool] = Field(default_factory=list)
    error: str | None = None

    @classmethod
    def cancelled(cls, run: RunStarted) -> "RunResult":
        """A result to show for a cancelled run, which itself raises and returns nothing."""
        return cls(
            text="",
            thread_id=run.thread_id,
            trace_id=run.trace_id,
            record_id=run.record_id,
            outcome="cancelled",
            error="Cancelled by the user.",
        )


Listener = Callable[[RunEvent], None]

RUN_EVENTS: dict[str, type[RunEvent]] = {kind.type: kind for kind in RunEvent.__subclasses__()}

W = TypeVar("W", bound=Wire)


def masked_event(event: W, masker: Masker) -> W:
    """A masked copy of an event, to store or print. A delta must hold its call's whole text."""
    by_model = isinstance(event, TextDelta | ReasoningDelta | ToolCalled)
    changes: dict[str, Any] = {}
    for name, value in event:
        if isinstance(value, str):
            changes[name] = masker.text(value, by_model=by_model)
        elif name in ("args", "result") and value:
            # As one text, since a value may be a secret only because of the key before it.
            text = masker.text(jsontext.dumps(value), by_model=by_model)
            changes[name] = jsontext.parse(text) or WITHHELD
        elif isinstance(value, list):
            changes[name] = [
                masked_event(one, masker) if isinstance(one, Wire) else masker.text(one)
                for one in value
            ]
    return event.model_copy(update=changes)


class EventRecorder:
    """Keeps a run's events for its thread, and passes each on to the caller's listener."""

    def __init__(self, capture: Capture, listener: Listener | None) -> None:
        self._capture = capture
        self._listener = listener
        self._events: list[RunEvent] = []
        self._texts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._places: dict[tuple[str, str], int] = {}
        self._grown: set[tuple[str, str]] = set()
        """The texts that grew since the last `merged`. Only their events are built again."""

    def add(self, event: RunEvent) -> None:
        self._keep(event)
        try:
            if self._listener:
                self._listener(event)
        except Exception as error:
            # If it reached the run, a tool could take effect and its result be lost.
            raised = self._capture.quoted(repr(error))
            self._capture.notice(f"A run's listener raised {raised}.", "error")

    def merged(self) -> list[RunEvent]:
        """The events so far, with the deltas of each model call joined into one."""
        for key in self._grown:
            place = self._places[key]
            first = self._events[place]
            assert isinstance(first, TextDelta | ReasoningDelta)
            text = "".join(self._texts[key])
            self._events[place] = type(first)(record_id=first.record_id, text=text)
        self._grown.clear()
        return list(self._events)

    def _keep(self, event: RunEvent) -> None:
        if not isinstance(event, TextDelta | ReasoningDelta):
            self._events.append(event)
            return
        key = event.type, event.record_id
        pieces = self._texts[key]
        if not pieces:
            self._places[key] = len(self._events)
            self._events.append(event)
        self._grown.add(key)
        if event.replaces:
            pieces.clear()
        pieces.append(event.text)
