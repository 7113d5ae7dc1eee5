"""Turns that were slow: a model being loaded, a queue, or a context that has grown or is full."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import Finding, grouped, how_often, lines, quote, subject
from mellow.analysis.findings.tool_uses import ModelTurn
from mellow.base.records import Record
from mellow.base.units import MINUTE, SECOND, format_duration
from mellow.capture.linking.tool_steps import end_of

_NOTICEABLE = 2 * SECOND
_NOTICEABLE_LOAD = SECOND
_TIMES_SLOWER = 3
_TIMES_SLOWER_WHEN_COLD = 5
_USUAL_RESIDENCY = 5 * MINUTE
_EARLY_TURNS = 3
_CONTEXT_SIZES = [2**power for power in range(11, 18)]
_NEARLY_FULL = 0.85
_KEEP_LOADED = (
    "Keep the model in memory (keep_alive, for Ollama), and avoid switching between models. "
    "`mellow doctor` shows what is loaded."
)


def model_loads(case: Case) -> Iterator[Finding]:
    for turns in _by_model(case):
        name = subject(turns[0].record)
        if told := [t for t in turns if (t.facts.load_us or 0) >= _NOTICEABLE_LOAD]:
            record, load = told[0].record, format_duration(told[0].facts.load_us or 0)
            share = f"{load}, of {format_duration(record.duration_us or 0)} for the call"
            evidence = lines(quote(share, "load_duration: "), how_often(len(told)))
            title, records = f"{name} had to be loaded, which took {load}", _records(told)
            yield Finding("model-loading", title, evidence, _KEEP_LOADED, records, 40)
        elif cold := _cold_starts(turns):
            waits = _waits(cold[0], median_low(map(_wait, _records(turns))))
            evidence = lines(f"{waits} It was the first call in a while.", how_often(len(cold)))
            title = f"{name} was probably being loaded"
            yield Finding("model-loading", title, evidence, _KEEP_LOADED, cold, 28)


def _cold_starts(turns: Sequence[ModelTurn]) -> list[Record]:
    """For local servers that do not report their load time."""
    records = [t.record for t in turns if t.record.locality == "local" and t.facts.load_us is None]
    if len(records) < 2:
        return []
    usual = min(records[1:], key=_wait)
    return [
        record
        for record, before in zip(records, [None, *records], strict=False)
        if (before is None or record.started_us - end_of(before) > _USUAL_RESIDENCY)
        and _is_slower(record, usual, _TIMES_SLOWER_WHEN_COLD)
        # Reading a long prompt for the first time takes as long.
        and (record.input_tokens or 0) < _CONTEXT_SIZES[0] / 2
    ]


def slow_turns(case: Case) -> Iterator[Finding]:
    for turns in _by_model(case):
        records = _records(turns)
        early = sorted(records[:-1][:_EARLY_TURNS], key=_wait)
        usual = early[(len(early) - 1) // 2] if early else records[0]
        slow = [r for r in records[1:] if r.id not in case.explained and _is_slower(r, usual)]
        if slow and (finding := _explain(max(slow, key=_wait), usual, slow, case)):
            yield finding


def _explain(worst: Record, usual: Record, slow: list[Record], case: Case) -> Finding | None:
    records = [worst, *(record for record in slow if record is not worst)]
    waits, name = _waits(worst, _wait(usual)), subject(worst)
    if ahead := _ahead_of(worst, case):
        evidence = (
            f"{waits} The server was still busy with {ahead.reference} for most of that time."
        )
        advice = "Send fewer calls at once, or give the server more parallel slots. "
        advice += f"`mellow trace {worst.seq}` shows the overlap."
        return Finding("queueing", f"{name} waited in a queue", evidence, advice, records, 36)
    before, after = usual.input_tokens, worst.input_tokens
    if before and after and after >= 2 * before:
        cached = "" if worst.cached_tokens is None else f", {worst.cached_tokens:,} of them cached"
        evidence = f"{waits} The prompt grew from {before:,} to {after:,} tokens{cached}."
        advice = "Trim the history or the tool results, or turn on prompt caching. "
        advice += f"`mellow diff {worst.seq}` shows what this turn added."
        title = f"{name} got slower as the context grew"
        return Finding("growing-context", title, evidence, advice, records, 34)
    # One slow call is noise, unless it is how the run ends.
    if len(slow) < 2 or case.turns[-1].record not in slow:
        return None
    evidence = f"{waits} Neither the prompt's size nor this trace's other calls explain it."
    advice = (
        "`mellow log kind:model` shows other programs' calls, and `mellow doctor` what is loaded."
    )
    return Finding("slow-turns", f"Later turns of {name} were slow", evidence, advice, records, 22)


def _ahead_of(record: Record, case: Case) -> Record | None:
    halfway = record.started_us + _wait(record) // 2
    rivals = (
        other
        for other in _records(case.turns)
        if other.host == record.host and other.locality == "local" and other is not record
        if other.started_us <= record.started_us
        and halfway <= end_of(other) <= record.started_us + _wait(record)
    )
    return next(rivals, None)


def full_contexts(case: Case) -> Iterator[Finding]:
    if turns := [turn for turn in case.turns if _has_stopped_growing(turn)]:
        record = turns[0].record
        yield Finding(
            "context-full",
            f"The server seems to drop the start of the prompt for {subject(record)}",
            lines(
                f"The history grew, but the server counted only {record.input_tokens:,} input "
                "tokens, no more than for the turn before, and at or near a usual context size.",
                how_often(len(turns)),
            ),
            "Raise the context's size (num_ctx, for Ollama), or shorten the history. "
            f"`mellow diff {record.seq}` shows what this turn added.",
            _records(turns),
            68,
        )


def _has_stopped_growing(turn: ModelTurn) -> bool:
    earlier, sent = turn.previous, turn.facts.sent
    if not earlier or not sent or not earlier.facts.sent or turn.record.locality != "local":
        return False
    before, after = earlier.record.input_tokens or 0, turn.record.input_tokens or 0
    is_at_a_limit = any(
        size * _NEARLY_FULL <= after < before <= size or size - 1 <= after == before <= size
        for size in _CONTEXT_SIZES
    )
    return is_at_a_limit and sent.resent == earlier.facts.sent.history


def _by_model(case: Case) -> list[list[ModelTurn]]:
    answered = (turn for turn in case.turns if turn.record.outcome == "ok")
    return grouped(answered, lambda turn: (turn.record.host, turn.record.model))


def _is_slower(record: Record, usual: Record, times: int = _TIMES_SLOWER) -> bool:
    wait = _wait(record)
    # Time that went into thinking, or into a longer answer that was not streamed, is no delay.
    written, usually = record.output_tokens or 0, max(usual.output_tokens or 0, 1)
    is_timed = record.first_token_us is not None and not record.reasoning_tokens
    is_comparable = is_timed or 0 < written <= 1.5 * usually
    return is_comparable and wait >= times * _wait(usual) and wait - _wait(usual) >= _NOTICEABLE


def _wait(record: Record) -> int:
    return record.first_token_us or record.duration_us or 0


def _waits(record: Record, usual: int) -> str:
    what = "Its first token" if record.first_token_us else "Its answer"
    return f"{what} took {format_duration(_wait(record))}, and others {format_duration(usual)}."


def _records(turns: Sequence[ModelTurn]) -> list[Record]:
    return [turn.record for turn in turns]
