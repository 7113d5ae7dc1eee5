"""Turns the payloads of Mellea's hooks into events.

What matters is copied at once, since the program goes on changing the payload.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mellow.base.records import Kind
from mellow.base.text import plural
from mellow.base.units import MILLISECOND
from mellow.dialects.conversation import ToolCall
from mellow.integrations.mellea_chat import Chat, call_of, chat_of
from mellow.plugins import RequirementResult


@dataclass(frozen=True, slots=True)
class HookEvent:
    """Something that one of Mellea's hooks reported."""

    key: str
    """Mellea's id for the generation, the tool call, the validation or the sampling loop."""

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds, for the limit on the queue."""
        return 1


@dataclass(frozen=True, slots=True)
class StepStarted(HookEvent):
    """A generation, a validation or a sampling loop began."""

    kind: Kind
    summary: str
    input_text: str = ""
    model: str | None = None
    provider: str | None = None
    checked_generation: str | None = None
    """The generation that a validation is about."""
    budget: int = 0
    ago_us: int = 0
    """How long before the hook it began. A batch is reported only when it ends."""


@dataclass(frozen=True, slots=True)
class GenerationFinished(HookEvent):
    """A model answered."""

    chat: Chat

    @property
    def size(self) -> int:
        return len(self.chat.request) + len(self.chat.response)


@dataclass(frozen=True, slots=True)
class ToolInvoked(HookEvent):
    """A tool is about to run."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class ValidationChecked(HookEvent):
    """A validation has its results."""

    results: Sequence[RequirementResult]
    judgements: Sequence[str | None]
    """The generations in which a model judged a requirement."""


@dataclass(frozen=True, slots=True)
class AttemptFinished(HookEvent):
    """A sampling loop made and checked an attempt."""

    number: int
    strategy: str
    generation: str | None
    results: Sequence[RequirementResult]


@dataclass(frozen=True, slots=True)
class RepairStarted(HookEvent):
    """A sampling loop is about to retry after a failed attempt."""

    number: int
    results: Sequence[RequirementResult]


@dataclass(frozen=True, slots=True)
class StepEnded(HookEvent):
    """A tool call or a sampling loop ended without an exception."""

    passed: bool
    text: str


@dataclass(frozen=True, slots=True)
class StepRaised(HookEvent):
    """A step ended with an exception."""

    error: BaseException


def _generation_pre_call(payload: Any) -> Iterator[HookEvent]:
    yield _generation_started(payload.generation_id, payload, _text_of(payload.action))


def _generation_post_call(payload: Any) -> Iterator[HookEvent]:
    yield GenerationFinished(payload.generation_id, chat_of(payload.prompt, payload.model_output))


def _generation_error(payload: Any) -> Iterator[HookEvent]:
    yield StepRaised(payload.generation_id, payload.exception)


def _generation_batch_post_call(payload: Any) -> Iterator[HookEvent]:
    for number, output in enumerate(payload.model_outputs):
        key = f"{payload.generation_id}/{number}"
        yield _generation_started(key, payload, "", payload.latency_ms)
        if output.error:
            yield StepRaised(key, output.error)
        else:
            yield GenerationFinished(
                key, chat_of(getattr(output.generate_log, "prompt", ""), output)
            )


def _generation_batch_error(payload: Any) -> Iterator[HookEvent]:
    yield _generation_started(payload.generation_id, payload, "", payload.latency_ms)
    yield from _generation_error(payload)


def _tool_pre_invoke(payload: Any) -> Iterator[HookEvent]:
    yield ToolInvoked(payload.tool_invocation_id, call_of(payload.model_tool_call))


def _tool_post_invoke(payload: Any) -> Iterator[HookEvent]:
    if payload.error is not None:
        yield StepRaised(payload.tool_invocation_id, payload.error)
    else:
        yield StepEnded(payload.tool_invocation_id, True, _text_of(payload.tool_message))


def _validation_pre_check(payload: Any) -> Iterator[HookEvent]:
    if not payload.requirements:  # Mellea validates every instruction, even against nothing.
        return
    summary = f"Check {plural(len(payload.requirements), 'requirement')}"
    answer = _text_of(payload.target)
    checked_generation = _generation_id(payload.target)
    yield StepStarted(
        payload.validation_id, "validation", summary, answer, checked_generation=checked_generation
    )


def _validation_post_check(payload: Any) -> Iterator[HookEvent]:
    if payload.exception is not None:
        yield StepRaised(payload.validation_id, payload.exception)
        return
    results = _results(zip(payload.requirements, payload.results, strict=False))
    judgements = [_generation_id(result.thunk) for result in payload.results]
    yield ValidationChecked(payload.validation_id, results, judgements)


def _sampling_loop_start(payload: Any) -> Iterator[HookEvent]:
    task = _text_of(payload.action)
    summary = payload.strategy_name
    if task:
        summary += f": {task}"
    yield StepStarted(payload.sampling_id, "sampling", summary, task, budget=payload.loop_budget)


def _sampling_iteration(payload: Any) -> Iterator[HookEvent]:
    generation = _generation_id(payload.result)
    results = _results(payload.validation_results)
    yield AttemptFinished(
        payload.sampling_id, payload.iteration, payload.strategy_name, generation, results
    )


def _sampling_repair(payload: Any) -> Iterator[HookEvent]:
    results = _results(payload.failed_validations)
    yield RepairStarted(payload.sampling_id, payload.repair_iteration, results)


def _sampling_loop_end(payload: Any) -> Iterator[HookEvent]:
    if payload.exception is not None:
        yield StepRaised(payload.sampling_id, payload.exception)
    elif payload.success:
        yield StepEnded(payload.sampling_id, True, _text_of(payload.final_result))
    else:
        attempts = plural(payload.iterations_used, "attempt")
        yield StepEnded(payload.sampling_id, False, f"Requirements not met in {attempts}.")


READERS: dict[str, Callable[[Any], Iterator[HookEvent]]] = {
    "generation_pre_call": _generation_pre_call,
    "generation_post_call": _generation_post_call,
    "generation_error": _generation_error,
    "generation_batch_post_call": _generation_batch_post_call,
    "generation_batch_error": _generation_batch_error,
    "tool_pre_invoke": _tool_pre_invoke,
    "tool_post_invoke": _tool_post_invoke,
    "validation_pre_check": _validation_pre_check,
    "validation_post_check": _validation_post_check,
    "sampling_loop_start": _sampling_loop_start,
    "sampling_iteration": _sampling_iteration,
    "sampling_repair": _sampling_repair,
    "sampling_loop_end": _sampling_loop_end,
}


def _generation_started(key: str, payload: Any, task: str, ago_ms: float = 0) -> StepStarted:
    model = str(payload.model)
    ago_us = round(ago_ms * MILLISECOND)
    summary = f"{model} ← {task}" if task else model
    return StepStarted(
        key,
        "model",
        summary,
        input_text=task,
        model=model,
        provider=payload.provider,
        ago_us=ago_us,
    )


def _generation_id(output: Any) -> str | None:
    """The id of the generation that an output came from.

    Mellea copies an output for each hook, and only this private field says which it is.
    """
    return getattr(getattr(output, "_call", None), "generation_id", None)


def _text_of(part: Any) -> str:
    """The text of an instruction, a message, a requirement or an output."""
    if isinstance(part, str):
        return part
    for name in ("_description", "description", "content", "value"):
        if inner := getattr(part, name, None):
            return _text_of(inner)
    return ""


def _results(pairs: Iterable[tuple[Any, Any]]) -> list[RequirementResult]:
    return [_result(_text_of(requirement), result) for requirement, result in pairs]


def _result(requirement: str, result: Any) -> RequirementResult:
    # Mellea gives the requirement itself as the reason for a bare "yes" or "no".
    reason = ""
    if result.reason and result.reason != requirement:
        reason = str(result.reason)
    return RequirementResult(requirement or "(no description)", bool(result), reason)
