"""Rules for slow turns: a model being loaded, a queue, or a context that has grown or is full."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import Finding, display_name, grouped, how_often, lines, quote
from mellow.analysis.findings.tool_uses import ModelTurn
from mellow.base.records import Record
from mellow.base.units import MINUTE, SECOND, format_duration
from mellow.capture.linking import end_of

_NOTICEABLE_DELAY = 2 * SECOND
_NOTICEABLE_LOAD = SECOND
_TIMES_SLOWER = 3
_TIMES_SLOWER_WHEN_COLD = 5
_USUAL_KEEP_ALIVE = 5 * MINUTE
_EARLY_TURNS = 3
_CONTEXT_SIZES = [2**power for power in range(11, 18)]
_NEARLY_FULL = 0.85
_KEEP_LOADED = (
    "Keep the model in memory (keep_alive, for Ollama), and avoid switching between models. "
    "`mellow doctor` shows what is loaded."
)


def model_loads(case: Case) -> Iterator[Finding]:
    for turns in _by_model(case):
        name = display_name(turns[0].record)
        loads = [turn for turn in turns if (turn.facts.load_us or 0) >= _NOTICEABLE_LOAD]
        if loads:
            load = format_duration(loads[0].facts.load_us or 0)
            total = format_duration(loads[0].record.duration_us or 0)
            share = quote(f"{load}, of {total} for the call", "load_duration: ")
            title = f"{name} had to be loaded, which took {load}"
            evidence = lines(share, how_often(len(loads)))
            yield Finding("model-loading", title, evidence, _KEEP_LOADED, _records(loads), 40)
        elif cold := _cold_starts(turns):
            latencies = _latency_sentence(cold[0], median_low(map(_latency, _records(turns))))
            title = f"{name} was probably being loaded"
            evidence = lines(f"{latencies} It was the first call in a while.", how_often(len(cold)))
            yield Finding("model-loading", title, evidence, _KEEP_LOADED, cold, 28)


def _cold_starts(turns: Sequence[ModelTurn]) -> list[Record]:
    """Slow first calls after a pause, on local servers that do not report their load time."""
    records = [t.record for t in turns if t.record.locality == "local" and t.facts.load_us is None]
    if len(records) < 2:
        return []
    usual = min(records[1:], key=_latency)
    return [
        record
        for record, before in zip(records, [None, *records], strict=False)
        if (before is None or record.started_us - end_of(before) > _USUAL_KEEP_ALIVE)
        and _is_slower(record, usual, _TIMES_SLOWER_WHEN_COLD)
        # Reading a long prompt for the first time takes as long.
        and (record.input_tokens or 0) < _CONTEXT_SIZES[0] / 2
    ]


def slow_turns(case: Case) -> Iterator[Finding]:
    for turns in _by_model(case):
        records = _records(turns)
        early = sorted(records[:-1][:_EARLY_TURNS], key=_latency)
        usual = early[(len(early) - 1) // 2] if early else records[0]
        slow = [r for r in records[1:] if r.id not in case.explained and _is_slower(r, usual)]
        if not slow:
            continue
        finding = _explain_slowness(max(slow, key=_latency), usual, slow, case)
        if finding:
            yield finding


def _explain_slowness(
    worst: Record, usual: Record, slow: list[Record], case: Case
) -> Finding | None:
    records = [worst, *(record for record in slow if record is not worst)]
    latencies = _latency_sentence(worst, _latency(usual))
    name = display_name(worst)
    if ahead := _call_ahead_of(worst, case):
        evidence = (
            f"{latencies} The server was still busy with {ahead.reference} for most of that time."
        )
        advice = "Send fewer calls at once, or give the server more parallel slots. "
        advice += f"`mellow trace {worst.seq}` shows the overlap."
        return Finding("queueing", f"{name} waited in a queue", evidence, advice, records, 36)
    before = usual.input_tokens
    after = worst.input_tokens
    if before and after and after >= 2 * before:
        cached = "" if worst.cached_tokens is None else f", {worst.cached_tokens:,} of them cached"
        evidence = f"{latencies} The prompt grew from {before:,} to {after:,} tokens{cached}."
        advice = "Trim the history or the tool results, or turn on prompt caching. "
        advice += f"`mellow diff {worst.seq}` shows what this turn added."
        title = f"{name} got slower as the context grew"
        return Finding("growing-context", title, evidence, advice, records, 34)
    # One slow call is noise, unless it is how the run ends.
    if len(slow) < 2 or case.turns[-1].record not in slow:
        return None
    evidence = f"{latencies} Neither the prompt's size nor this trace's other calls explain it."
    advice = (
        "`mellow log kind:model` shows other programs' calls, and `mellow doctor` what is loaded."
    )
    return Finding("slow-turns", f"Later turns of {name} were slow", evidence, advice, records, 22)


def _call_ahead_of(record: Record, case: Case) -> Record | None:
    """An earlier call that kept the same local server busy for most of this one's wait."""
    halfway = record.started_us + _latency(record) // 2
    end = record.started_us + _latency(record)
    for other in _records(case.turns):
        is_same_server = other.host == record.host and other.locality == "local"
        was_busy = other.started_us <= record.started_us and halfway <= end_of(other) <= end
        if other is not record and is_same_server and was_busy:
            return other
    return None


def full_contexts(case: Case) -> Iterator[Finding]:
    turns = [turn for turn in case.turns if _has_stopped_growing(turn)]
    if turns:
        record = turns[0].record
        yield Finding(
            "context-full",
            f"The server seems to drop the start of the prompt for {display_name(record)}",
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
    """Whether the history grew while the input tokens stayed at a usual context size."""
    earlier = turn.previous
    request = turn.facts.request
    if not earlier or not request or not earlier.facts.request or turn.record.locality != "local":
        return False
    before = earlier.record.input_tokens or 0
    after = turn.record.input_tokens or 0
    is_at_a_limit = any(
        size * _NEARLY_FULL <= after < before <= size or size - 1 <= after == before <= size
        for size in _CONTEXT_SIZES
    )
    return is_at_a_limit and request.history_before_answer == earlier.facts.request.history


def _by_model(case: Case) -> list[list[ModelTurn]]:
    return grouped(case.successful_turns, lambda turn: (turn.record.host, turn.record.model))


def _is_slower(record: Record, usual: Record, times: int = _TIMES_SLOWER) -> bool:
    """Whether a call's latency is noticeably, and so many times, above that of a usual one."""
    latency = _latency(record)
    # Time that went into thinking, or into a longer answer that was not streamed, is no delay.
    written = record.output_tokens or 0
    usually = max(usual.output_tokens or 0, 1)
    is_timed = record.first_token_us is not None and not record.reasoning_tokens
    is_comparable = is_timed or 0 < written <= 1.5 * usually
    return (
        is_comparable
        and latency >= times * _latency(usual)
        and latency - _latency(usual) >= _NOTICEABLE_DELAY
    )


def _latency(record: Record) -> int:
    """The time to the first token, or else to the end."""
    return record.first_token_us or record.duration_us or 0


def _latency_sentence(record: Record, usual: int) -> str:
    what = "Its first token" if record.first_token_us else "Its answer"
    return f"{what} took {format_duration(_latency(record))}, and others {format_duration(usual)}."


def _records(turns: Sequence[ModelTurn]) -> list[Record]:
    return [turn.record for turn in turns]
