"""Copies what matters out of a hook's payload at once, since the program goes on changing it."""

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
    key: str
    """Mellea's id for the generation, the tool call, the validation or the sampling loop."""

    @property
    def size(self) -> int:
        return 1


@dataclass(frozen=True, slots=True)
class Began(HookEvent):
    kind: Kind
    summary: str
    given: str = ""
    model: str | None = None
    provider: str | None = None
    checks: str | None = None
    """The generation that a validation is about."""
    budget: int = 0
    ago_us: int = 0


@dataclass(frozen=True, slots=True)
class Generated(HookEvent):
    chat: Chat

    @property
    def size(self) -> int:
        return len(self.chat.request) + len(self.chat.response)


@dataclass(frozen=True, slots=True)
class Invoked(HookEvent):
    call: ToolCall


@dataclass(frozen=True, slots=True)
class ValidationChecked(HookEvent):
    results: Sequence[RequirementResult]
    judgements: Sequence[str | None]
    """The generations in which a model judged a requirement."""


@dataclass(frozen=True, slots=True)
class Attempted(HookEvent):
    number: int
    strategy: str
    generation: str | None
    results: Sequence[RequirementResult]


@dataclass(frozen=True, slots=True)
class Repaired(HookEvent):
    number: int
    results: Sequence[RequirementResult]


@dataclass(frozen=True, slots=True)
class Ended(HookEvent):
    passed: bool
    told: str


@dataclass(frozen=True, slots=True)
class Raised(HookEvent):
    error: BaseException


def _generation_pre_call(payload: Any) -> Iterator[HookEvent]:
    yield _generation(payload.generation_id, payload, _wording(payload.action))


def _generation_post_call(payload: Any) -> Iterator[HookEvent]:
    yield Generated(payload.generation_id, chat_of(payload.prompt, payload.model_output))


def _generation_error(payload: Any) -> Iterator[HookEvent]:
    yield Raised(payload.generation_id, payload.exception)


def _generation_batch_post_call(payload: Any) -> Iterator[HookEvent]:
    for number, output in enumerate(payload.model_outputs):
        key = f"{payload.generation_id}/{number}"
        yield _generation(key, payload, "", payload.latency_ms)
        if output.error:
            yield Raised(key, output.error)
        else:
            yield Generated(key, chat_of(getattr(output.generate_log, "prompt", ""), output))


def _generation_batch_error(payload: Any) -> Iterator[HookEvent]:
    yield _generation(payload.generation_id, payload, "", payload.latency_ms)
    yield from _generation_error(payload)


def _tool_pre_invoke(payload: Any) -> Iterator[HookEvent]:
    yield Invoked(payload.tool_invocation_id, call_of(payload.model_tool_call))


def _tool_post_invoke(payload: Any) -> Iterator[HookEvent]:
    if payload.error is not None:
        yield Raised(payload.tool_invocation_id, payload.error)
    else:
        yield Ended(payload.tool_invocation_id, True, _wording(payload.tool_message))


def _validation_pre_check(payload: Any) -> Iterator[HookEvent]:
    if not payload.requirements:  # Mellea validates every instruction, even against nothing.
        return
    summary = f"Check {plural(len(payload.requirements), 'requirement')}"
    answer, checks = _wording(payload.target), _generation_of(payload.target)
    yield Began(payload.validation_id, "validation", summary, answer, checks=checks)


def _validation_post_check(payload: Any) -> Iterator[HookEvent]:
    if payload.exception is not None:
        yield Raised(payload.validation_id, payload.exception)
        return
    results = _results(zip(payload.requirements, payload.results, strict=False))
    judgements = [_generation_of(result.thunk) for result in payload.results]
    yield ValidationChecked(payload.validation_id, results, judgements)


def _sampling_loop_start(payload: Any) -> Iterator[HookEvent]:
    task = _wording(payload.action)
    summary = f"{payload.strategy_name}: {task}" if task else payload.strategy_name
    yield Began(payload.sampling_id, "sampling", summary, task, budget=payload.loop_budget)


def _sampling_iteration(payload: Any) -> Iterator[HookEvent]:
    generation, results = _generation_of(payload.result), _results(payload.validation_results)
    yield Attempted(
        payload.sampling_id, payload.iteration, payload.strategy_name, generation, results
    )


def _sampling_repair(payload: Any) -> Iterator[HookEvent]:
    results = _results(payload.failed_validations)
    yield Repaired(payload.sampling_id, payload.repair_iteration, results)


def _sampling_loop_end(payload: Any) -> Iterator[HookEvent]:
    if payload.exception is not None:
        yield Raised(payload.sampling_id, payload.exception)
    elif payload.success:
        yield Ended(payload.sampling_id, True, _wording(payload.final_result))
    else:
        attempts = plural(payload.iterations_used, "attempt")
        yield Ended(payload.sampling_id, False, f"Requirements not met in {attempts}.")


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


def _generation(key: str, payload: Any, task: str, ago_ms: float = 0) -> Began:
    model, ago_us = str(payload.model), round(ago_ms * MILLISECOND)
    summary = f"{model} ← {task}" if task else model
    return Began(key, "model", summary, task, model, payload.provider, ago_us=ago_us)


def _generation_of(output: Any) -> str | None:
    """Mellea copies an output for each hook, and only this private field says which it is."""
    return getattr(getattr(output, "_call", None), "generation_id", None)


def _wording(part: Any) -> str:
    """The text of an instruction, a message, a requirement or an output."""
    if isinstance(part, str):
        return part
    names = ("_description", "description", "content", "value")
    inner = next((found for name in names if (found := getattr(part, name, None))), None)
    return "" if inner is None else _wording(inner)


def _results(pairs: Iterable[tuple[Any, Any]]) -> list[RequirementResult]:
    return [_result(_wording(requirement), result) for requirement, result in pairs]


def _result(requirement: str, result: Any) -> RequirementResult:
    # Mellea gives the requirement itself as the reason for a bare "yes" or "no".
    reason = "" if result.reason == requirement else str(result.reason or "")
    return RequirementResult(requirement or "(no description)", bool(result), reason)
