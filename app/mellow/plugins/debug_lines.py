"""Formats hook payloads as the debug plugins' lines, for `logging` and for the live log."""

from collections.abc import Iterator, Sequence
from typing import Literal

from mellow.base.text import visible
from mellow.plugins.payloads import (
    GenerationPostCall,
    GenerationPreCall,
    Payload,
    RequirementResult,
    SamplingIteration,
    SamplingLoopEnd,
    SamplingLoopStart,
    SamplingRepair,
    ValidationPostCheck,
    ValidationPreCheck,
)

Lines = Iterator[tuple[Literal["debug", "info"], str]]

CATEGORIES: dict[type[Payload], Literal["generation", "validation", "sampling"]] = {
    GenerationPreCall: "generation",
    GenerationPostCall: "generation",
    ValidationPreCheck: "validation",
    ValidationPostCheck: "validation",
    SamplingLoopStart: "sampling",
    SamplingIteration: "sampling",
    SamplingRepair: "sampling",
    SamplingLoopEnd: "sampling",
}

_PREVIEW_LENGTH = 100
_LONGEST_DETAIL = 500
# Mellea's names, so that whatever reads its debug lines can read these.
_TARGET = "ModelOutputThunk"
_STRATEGIES = {
    "rejection": "RejectionSamplingStrategy",
    "repair": "RepairTemplateStrategy",
    "multi-turn": "MultiTurnStrategy",
}
_REPAIR_TYPES = {"rejection": "retry", "repair": "template", "multi-turn": "conversation"}


def explain(payload: Payload) -> Lines:
    """The lines that describe a payload, each with its log level.

    The payload must already be masked: a secret that is cut short would not be recognised.
    """
    return ((level, visible(text)) for level, text in _lines(payload))


def _lines(payload: Payload) -> Lines:
    match payload:
        case GenerationPreCall():
            yield from _request_lines(payload)
        case GenerationPostCall():
            yield from _response_lines(payload)
        case ValidationPreCheck(requirements=requirements):
            count = len(requirements)
            yield "info", f"[🔍 VALIDATION-PRE-CHECK] requirements={count} | target={_TARGET}"
        case ValidationPostCheck(results=results):
            yield from _validation_lines(results)
        case SamplingLoopStart():
            yield from _loop_start_lines(payload)
        case SamplingIteration():
            yield from _iteration_lines(payload)
        case SamplingRepair():
            yield from _repair_lines(payload)
        case SamplingLoopEnd():
            yield from _loop_end_lines(payload)


def _request_lines(call: GenerationPreCall) -> Lines:
    yield (
        "info",
        f"[📤 GEN-PRE-CALL {_call_title(call)} | prompt={_shorten(call.prompt, _PREVIEW_LENGTH)}",
    )
    if call.repair_feedback:
        feedback = _shorten(call.repair_feedback)
        yield "info", f"   [⭐ REPAIR ATTEMPT] Repair feedback provided: {feedback}"


def _response_lines(call: GenerationPostCall) -> Lines:
    tokens_in = call.input_tokens
    tokens_out = call.output_tokens
    total = None
    if tokens_in is not None and tokens_out is not None:
        total = tokens_in + tokens_out
    tokens = f"({_or_unknown(tokens_in)}+{_or_unknown(tokens_out)}={_or_unknown(total)})"
    response = " ".join([call.response, *map(str, call.tool_calls)])
    if call.error:
        ending = f"error={_shorten(call.error)}"
    else:
        ending = f"response={_shorten(response, _PREVIEW_LENGTH)}"
    cost = f"latency={call.latency_ms:.0f}ms | tokens={tokens}"
    yield "info", f"[📥 GEN-POST-CALL {_call_title(call)} | {cost} | {ending}"


def _or_unknown(count: int | None) -> str:
    return "?" if count is None else str(count)


def _call_title(call: GenerationPreCall | GenerationPostCall) -> str:
    return f"gen_id={call.generation_id[:6]}...] model={call.model}"


def _validation_lines(results: Sequence[RequirementResult]) -> Lines:
    passed = _count_passed(results)
    count = len(results)
    if passed == count:
        yield "info", f"[✅ VALIDATION-POST-CHECK] ALL PASSED: {count}/{count} requirements"
    elif passed:
        counts = f"{passed}/{count} passed, {count - passed}/{count} failed"
        yield "info", f"[❌ VALIDATION-POST-CHECK] MIXED RESULTS: {counts}"
    else:
        yield "info", f"[❌ VALIDATION-POST-CHECK] ALL FAILED: {count}/{count} requirements"
    for result in results:
        if result.passed:
            yield "debug", f"    ✓ {_shorten(result.requirement)}"
        else:
            yield "info", f"    ❌ {_shorten(result.requirement)}"
            yield "info", f"       └─ {_shorten(result.reason)}"


def _loop_start_lines(loop: SamplingLoopStart) -> Lines:
    limits = f"loop_budget={loop.loop_budget} | requirements={len(loop.requirements)}"
    yield "info", f"[🎯 SAMPLING-START] strategy={_STRATEGIES[loop.strategy]} | {limits}"


def _iteration_lines(attempt: SamplingIteration) -> Lines:
    failed = [result for result in attempt.results if not result.passed]
    mark, word = ("❌", "FAILED") if failed else ("✅", "SUCCESS")
    counts = f"{_score(attempt.results)} validations passed"
    yield "info", f"[{mark} SAMPLING-ITER {attempt.iteration}] {word}: {counts}"
    for result in failed:
        yield "info", f"    ❌ {_shorten(result.requirement)}"


def _repair_lines(repair: SamplingRepair) -> Lines:
    yield "info", f"[🔧 REPAIR-TRIGGERED] at iteration {repair.iteration}"
    yield "debug", f"   repair_type={_REPAIR_TYPES[repair.strategy]}"
    yield "info", "   failed_validations:"
    for result in repair.failed:
        yield "info", f"     • {_shorten(result.requirement)}"


def _loop_end_lines(loop: SamplingLoopEnd) -> Lines:
    if all(result.passed for result in loop.results):
        opening = "[🎉 SAMPLING-END] SUCCESS in"
    else:
        opening = "[💥 SAMPLING-END] FAILED after"
    yield "info", f"{opening} {loop.iterations} iteration(s) using {_STRATEGIES[loop.strategy]}"
    yield "debug", f"   total_attempts={loop.iterations}"
    yield "debug", f"   best_validation_score={_score(loop.results)}"


def _count_passed(results: Sequence[RequirementResult]) -> int:
    return sum([result.passed for result in results])


def _score(results: Sequence[RequirementResult]) -> str:
    return f"{_count_passed(results)}/{len(results)}"


def _shorten(text: str, limit: int = _LONGEST_DETAIL) -> str:
    flat = text.strip().replace("\r\n", " ").replace("\n", " ")
    return flat if len(flat) <= limit else f"{flat[:limit]}..."
