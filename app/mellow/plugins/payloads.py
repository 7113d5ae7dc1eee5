"""What a hook is given. Guards get the real text, and observers get it masked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from mellow.base.jsontext import Json
from mellow.dialects.conversation import Message, ToolCall


@dataclass(frozen=True, slots=True)
class RequirementResult:
    """Whether an answer met one requirement, and why."""

    requirement: str
    passed: bool
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Payload:
    """The base of what a hook is given about a step."""

    changeable: ClassVar[tuple[str, ...]] = ()
    """The fields that a guard may change. The run goes on with what the guards left in them."""

    record_id: str
    """The step's record or, before the step has one, the record that will be its parent."""
    trace_id: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class GenerationPreCall(Payload):
    """A model is about to be called."""

    changeable = ("messages", "parameters")

    generation_id: str
    """The same before and after the call."""
    model: str
    prompt: str
    """What the model is answering: the user's message, or the question put to a judge."""
    messages: Sequence[Message]
    parameters: Json = field(default_factory=dict)
    repair_feedback: str | None = None
    """What the model is told about its last attempt."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GenerationPostCall(Payload):
    """A model has answered, or failed to."""

    changeable = ("response",)

    generation_id: str
    model: str
    response: str
    latency_ms: float
    input_tokens: int | None = None
    output_tokens: int | None = None
    tool_calls: Sequence[ToolCall] = ()
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ValidationPreCheck(Payload):
    """An answer is about to be checked."""

    requirements: Sequence[str]
    answer: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ValidationPostCheck(Payload):
    """Every requirement has its result."""

    changeable = ("results",)

    results: Sequence[RequirementResult]
    answer: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingLoopStart(Payload):
    """A run with requirements is about to make its first attempt."""

    changeable = ("loop_budget",)

    strategy: str
    """`rejection`, `repair` or `multi-turn`."""
    loop_budget: int
    requirements: Sequence[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingIteration(Payload):
    """An attempt has been made and checked."""

    iteration: int
    """The attempt's number, from 1."""
    results: Sequence[RequirementResult]
    answer: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingRepair(Payload):
    """An attempt failed, and another follows."""

    changeable = ("feedback",)

    iteration: int
    """The attempt that failed."""
    strategy: str
    failed: Sequence[RequirementResult]
    feedback: str | None
    """What the model will be told. Rejection tells it nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingLoopEnd(Payload):
    """An attempt passed, or the budget is spent."""

    strategy: str
    iterations: int
    results: Sequence[RequirementResult]
    """The best attempt's results."""
    answer: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolPreCall(Payload):
    """A tool is about to be called."""

    changeable = ("arguments",)

    tool: str
    call_id: str | None
    arguments: Json


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolPostCall(Payload):
    """A tool has returned or failed, and the model is about to be told."""

    changeable = ("result",)

    tool: str
    call_id: str | None
    arguments: Json
    result: str
    """If it did not succeed, the error."""
    success: bool
    latency_ms: float
