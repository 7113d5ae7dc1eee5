"""An agent that makes the same calls over and over, and learns nothing from them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import Finding, distinct, grouped, lines, quote, try_again
from mellow.base.records import Record
from mellow.base.text import one_line
from mellow.capture.linking.continuation import calls_fingerprint
from mellow.dialects.conversation import ToolCall

_ROUNDS = 3
_PATIENT_ROUNDS = 20
"""For polling, and for actions that only say `ok`."""
_LONGEST_CYCLE = 6
_WAITS = re.compile(r"sleep|wait|poll", re.IGNORECASE)
_NOT_YET = re.compile(
    r"pending|running|queued|in.?progress|processing|waiting|not.?(?:ready|yet)|starting|building"
    r"""|(?:done|ready|finished|completed?)["']?: ?false""",
    re.IGNORECASE,
)
_BARE_SUCCESS = re.compile(r"(?:\W|ok|done|true|success|status|result|http 20\d)+", re.IGNORECASE)
_SHORT_RESULT = 500
_OUT_OF_STEPS = "still calling tools"


class _Move(NamedTuple):
    step: Record
    call: int
    result: str
    turn: int
    """How many model calls had started before it."""


def repeating_loops(case: Case) -> Iterator[Finding]:
    loops = [loop for moves in _stretches(case) for loop in _loops_in(moves)]
    ending = list(filter(is_out_of_steps, case.records))
    for alike in grouped(loops, lambda loop: frozenset(move.step.tool for move in loop[0])):
        cycle, moves = alike[0]
        rounds = len(moves) // len(cycle)
        names = one_line(", ".join(dict.fromkeys(move.step.tool or "" for move in cycle)), 40)
        # If the tool keeps failing, that is the cause, and the loop follows from it.
        is_symptom = any(move.step.outcome != "ok" for move in cycle)
        yield Finding(
            "loop",
            f"The model called {names} {rounds:,} times with the same arguments and result",
            lines(
                *(quote(move.step.summary) for move in cycle),
                "That used up the run's steps." if ending else "",
            ),
            "Make the result say what to do instead, or tell the model when to stop. "
            + try_again(cycle[0].step, "--result TEXT"),
            distinct(*(move.step for _, some in alike for move in some), *ending),
            70 if is_symptom else 78,
        )


def _stretches(case: Case) -> Iterator[list[_Move]]:
    """The tool calls between one answer in words and the next."""
    moves: list[_Move] = []
    turn = 0
    for record in case.records:
        facts = case.facts(record)
        if record.kind == "model" and record.outcome == "ok":
            turn += 1
            is_a_start = facts.sent and not facts.sent.tail.results and not facts.sent.tail.answer
            is_an_end = not record.tool and facts.reply and facts.reply.message.text
            # A model call that a tool makes is no turn of the agent's.
            if (is_a_start or is_an_end) and not case.use_of(record):
                yield moves
                moves = []
        elif record.kind == "tool" and facts.result is not None:
            moves.append(_Move(record, _fingerprint(record, facts.given), facts.result, turn))
    yield moves


def _fingerprint(step: Record, arguments: str) -> int:
    call = ToolCall(None, step.tool or "", arguments)
    is_json = call.parsed_arguments() is not None
    return calls_fingerprint([call]) if is_json else hash((call.name, arguments))


def _loops_in(moves: Sequence[_Move]) -> Iterator[tuple[Sequence[_Move], Sequence[_Move]]]:
    """Each loop's first round, and all its moves."""
    last_result = {move.call: move.result for move in moves}
    taken: set[str] = set()
    for period in range(1, _LONGEST_CYCLE + 1):
        for run in _periodic_runs(moves, period):
            cycle = run[:period]
            # A call that gave something else in the end was worth repeating.
            is_stuck = all(last_result[move.call] == move.result for move in cycle)
            is_long = len(run) >= period * _ROUNDS and len(run) >= period * _rounds_for(cycle)
            if is_stuck and is_long and run[period].step.id not in taken:
                taken.update(move.step.id for move in run)
                yield cycle, run


def _periodic_runs(moves: Sequence[_Move], period: int) -> Iterator[Sequence[_Move]]:
    start = 0
    for at in range(period, len(moves) + 1):
        if at == len(moves) or not _repeats(moves[at], moves[at - period]):
            if at - start > period:
                yield moves[start:at]
            start = at - period + 1


def _repeats(move: _Move, earlier: _Move) -> bool:
    return (move.call, move.result) == (earlier.call, earlier.result) and move.turn > earlier.turn


def _rounds_for(cycle: Sequence[_Move]) -> int:
    is_waiting = any(
        _WAITS.search(move.step.tool or "") or _NOT_YET.search(move.result[:_SHORT_RESULT])
        for move in cycle
        if move.step.outcome == "ok"
    )
    is_acting = all(_BARE_SUCCESS.fullmatch(m.result[:_SHORT_RESULT]) for m in cycle)
    is_empty = any(move.result.strip() in ("[]", "{}") for move in cycle)
    return _PATIENT_ROUNDS if is_waiting or (is_acting and not is_empty) else _ROUNDS


def exhausted_runs(case: Case) -> Iterator[Finding]:
    if runs := list(filter(is_out_of_steps, case.unexplained("run"))):
        yield Finding(
            "out-of-steps",
            "The run used up its steps before the model answered",
            quote(runs[0].error),
            f"`mellow trace {runs[0].seq}` shows whether it was getting anywhere.",
            runs,
            62,
        )


def is_out_of_steps(record: Record) -> bool:
    return record.kind in ("run", "sampling") and _OUT_OF_STEPS in (record.error or "")
