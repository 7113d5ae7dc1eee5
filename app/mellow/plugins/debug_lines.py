"""The debug plugins' lines. They go to `logging`, and to the live log, from this one place."""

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

_PREVIEW = 100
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
    """Each line with its level. The payload must be masked already: a cut could hide a secret."""
    return ((level, visible(text)) for level, text in _lines(payload))


def _lines(payload: Payload) -> Lines:
    match payload:
        case GenerationPreCall():
            yield from _request(payload)
        case GenerationPostCall():
            yield from _response(payload)
        case ValidationPreCheck(requirements=requirements):
            count = len(requirements)
            yield "info", f"[🔍 VALIDATION-PRE-CHECK] requirements={count} | target={_TARGET}"
        case ValidationPostCheck(results=results):
            yield from _validation(results)
        case SamplingLoopStart():
            yield from _loop_start(payload)
        case SamplingIteration():
            yield from _iteration(payload)
        case SamplingRepair():
            yield from _repair(payload)
        case SamplingLoopEnd():
            yield from _loop_end(payload)


def _request(call: GenerationPreCall) -> Lines:
    yield "info", f"[📤 GEN-PRE-CALL {_call_title(call)} | prompt={_cut(call.prompt, _PREVIEW)}"
    if call.repair_feedback:
        feedback = _cut(call.repair_feedback)
        yield "info", f"   [⭐ REPAIR ATTEMPT] Repair feedback provided: {feedback}"


def _response(call: GenerationPostCall) -> Lines:
    given, made = call.input_tokens, call.output_tokens
    total = None if given is None or made is None else given + made
    tokens = "({}+{}={})".format(*("?" if n is None else n for n in (given, made, total)))
    said = " ".join([call.response, *map(str, call.tool_calls)])
    ending = f"error={_cut(call.error)}" if call.error else f"response={_cut(said, _PREVIEW)}"
    cost = f"latency={call.latency_ms:.0f}ms | tokens={tokens}"
    yield "info", f"[📥 GEN-POST-CALL {_call_title(call)} | {cost} | {ending}"


def _call_title(call: GenerationPreCall | GenerationPostCall) -> str:
    return f"gen_id={call.generation_id[:6]}...] model={call.model}"


def _validation(results: Sequence[RequirementResult]) -> Lines:
    passed, count = _passed(results), len(results)
    if passed == count:
        yield "info", f"[✅ VALIDATION-POST-CHECK] ALL PASSED: {count}/{count} requirements"
    elif passed:
        tally = f"{passed}/{count} passed, {count - passed}/{count} failed"
        yield "info", f"[❌ VALIDATION-POST-CHECK] MIXED RESULTS: {tally}"
    else:
        yield "info", f"[❌ VALIDATION-POST-CHECK] ALL FAILED: {count}/{count} requirements"
    for result in results:
        if result.passed:
            yield "debug", f"    ✓ {_cut(result.requirement)}"
        else:
            yield "info", f"    ❌ {_cut(result.requirement)}"
            yield "info", f"       └─ {_cut(result.reason)}"


def _loop_start(loop: SamplingLoopStart) -> Lines:
    limits = f"loop_budget={loop.loop_budget} | requirements={len(loop.requirements)}"
    yield "info", f"[🎯 SAMPLING-START] strategy={_STRATEGIES[loop.strategy]} | {limits}"


def _iteration(attempt: SamplingIteration) -> Lines:
    failed = [result for result in attempt.results if not result.passed]
    mark, word = ("❌", "FAILED") if failed else ("✅", "SUCCESS")
    tally = f"{_score(attempt.results)} validations passed"
    yield "info", f"[{mark} SAMPLING-ITER {attempt.iteration}] {word}: {tally}"
    for result in failed:
        yield "info", f"    ❌ {_cut(result.requirement)}"


def _repair(repair: SamplingRepair) -> Lines:
    yield "info", f"[🔧 REPAIR-TRIGGERED] at iteration {repair.iteration}"
    yield "debug", f"   repair_type={_REPAIR_TYPES[repair.strategy]}"
    yield "info", "   failed_validations:"
    for result in repair.failed:
        yield "info", f"     • {_cut(result.requirement)}"


def _loop_end(loop: SamplingLoopEnd) -> Lines:
    is_met = _passed(loop.results) == len(loop.results)
    opening = "[🎉 SAMPLING-END] SUCCESS in" if is_met else "[💥 SAMPLING-END] FAILED after"
    yield "info", f"{opening} {loop.iterations} iteration(s) using {_STRATEGIES[loop.strategy]}"
    yield "debug", f"   total_attempts={loop.iterations}"
    yield "debug", f"   best_validation_score={_score(loop.results)}"


def _passed(results: Sequence[RequirementResult]) -> int:
    return sum([result.passed for result in results])


def _score(results: Sequence[RequirementResult]) -> str:
    return f"{_passed(results)}/{len(results)}"


def _cut(text: str, limit: int = _LONGEST_DETAIL) -> str:
    flat = text.strip().replace("\r\n", " ").replace("\n", " ")
    return flat if len(flat) <= limit else f"{flat[:limit]}..."
