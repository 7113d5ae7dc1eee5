"""Rules for an agent that repeats the same calls, or that runs out of steps."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import Finding, distinct, grouped, lines, quote, try_again
from mellow.base.records import Record
from mellow.base.text import one_line
from mellow.capture.linking import calls_fingerprint
from mellow.dialects.conversation import ToolCall

_MIN_ROUNDS = 3
_MIN_ROUNDS_IF_POLLING = 20
"""It also holds for actions that only say `ok`."""
_MAX_CYCLE_LENGTH = 6
_WAITING_TOOL = re.compile(r"sleep|wait|poll", re.IGNORECASE)
_NOT_YET = re.compile(
    r"pending|running|queued|in.?progress|processing|waiting|not.?(?:ready|yet)|starting|building"
    r"""|(?:done|ready|finished|completed?)["']?: ?false""",
    re.IGNORECASE,
)
_BARE_SUCCESS = re.compile(r"(?:\W|ok|done|true|success|status|result|http 20\d)+", re.IGNORECASE)
_SEARCHED_CHARS = 500
_OUT_OF_STEPS = "still calling tools"


class _ToolRun(NamedTuple):
    """One run of a tool."""

    step: Record
    call: int
    """A fingerprint of the tool's name and arguments."""
    result: str
    turn: int
    """How many model calls had started before it."""


def repeating_loops(case: Case) -> Iterator[Finding]:
    loops = [loop for runs in _runs_between_answers(case) for loop in _loops_in(runs)]
    exhausted = list(filter(is_out_of_steps, case.records))
    for group in grouped(loops, lambda loop: frozenset(run.step.tool for run in loop[0])):
        cycle, runs = group[0]
        rounds = len(runs) // len(cycle)
        names = one_line(", ".join(dict.fromkeys(run.step.tool or "" for run in cycle)), 40)
        # If the tool keeps failing, that is the cause, and the loop follows from it.
        is_symptom = any(run.step.outcome != "ok" for run in cycle)
        yield Finding(
            "loop",
            f"The model called {names} {rounds:,} times with the same arguments and result",
            lines(
                *(quote(run.step.summary) for run in cycle),
                "That used up the run's steps." if exhausted else "",
            ),
            "Make the result say what to do instead, or tell the model when to stop. "
            + try_again(cycle[0].step, "--result TEXT"),
            distinct(*(run.step for _, all_runs in group for run in all_runs), *exhausted),
            70 if is_symptom else 78,
        )


def _runs_between_answers(case: Case) -> Iterator[list[_ToolRun]]:
    """The tool runs, in one list for each stretch between two answers in words."""
    runs: list[_ToolRun] = []
    turn = 0
    for record in case.records:
        facts = case.facts(record)
        if record.kind == "model" and record.outcome == "ok":
            turn += 1
            is_a_start = (
                facts.request and not facts.request.tail.results and not facts.request.tail.answer
            )
            is_an_end = not record.tool and facts.reply and facts.reply.message.text
            # A model call that a tool makes is no turn of the agent's.
            if (is_a_start or is_an_end) and not case.use_of(record):
                yield runs
                runs = []
        elif record.kind == "tool" and facts.result is not None:
            runs.append(_ToolRun(record, _fingerprint(record, facts.input), facts.result, turn))
    yield runs


def _fingerprint(step: Record, arguments: str) -> int:
    call = ToolCall(None, step.tool or "", arguments)
    if call.parsed_arguments() is None:
        return hash((call.name, arguments))
    return calls_fingerprint([call])


def _loops_in(runs: Sequence[_ToolRun]) -> Iterator[tuple[Sequence[_ToolRun], Sequence[_ToolRun]]]:
    """For each loop: its first round, and all its runs."""
    last_result = {run.call: run.result for run in runs}
    reported: set[str] = set()
    for period in range(1, _MAX_CYCLE_LENGTH + 1):
        for stretch in _periodic_stretches(runs, period):
            cycle = stretch[:period]
            # A call that gave something else in the end was worth repeating.
            is_stuck = all(last_result[run.call] == run.result for run in cycle)
            is_long = len(stretch) >= period * _MIN_ROUNDS and len(stretch) >= period * _min_rounds(
                cycle
            )
            if is_stuck and is_long and stretch[period].step.id not in reported:
                reported.update(run.step.id for run in stretch)
                yield cycle, stretch


def _periodic_stretches(runs: Sequence[_ToolRun], period: int) -> Iterator[Sequence[_ToolRun]]:
    """The stretches in which each run repeats the one `period` places before it."""
    start = 0
    for at in range(period, len(runs) + 1):
        if at == len(runs) or not _repeats(runs[at], runs[at - period]):
            if at - start > period:
                yield runs[start:at]
            start = at - period + 1


def _repeats(run: _ToolRun, earlier: _ToolRun) -> bool:
    return (run.call, run.result) == (earlier.call, earlier.result) and run.turn > earlier.turn


def _min_rounds(cycle: Sequence[_ToolRun]) -> int:
    """How many rounds make this cycle a loop."""
    is_waiting = any(
        _WAITING_TOOL.search(run.step.tool or "") or _NOT_YET.search(run.result[:_SEARCHED_CHARS])
        for run in cycle
        if run.step.outcome == "ok"
    )
    is_acting = all(_BARE_SUCCESS.fullmatch(run.result[:_SEARCHED_CHARS]) for run in cycle)
    is_empty = any(run.result.strip() in ("[]", "{}") for run in cycle)
    if is_waiting or (is_acting and not is_empty):
        return _MIN_ROUNDS_IF_POLLING
    return _MIN_ROUNDS


def exhausted_runs(case: Case) -> Iterator[Finding]:
    runs = list(filter(is_out_of_steps, case.unexplained("run")))
    if runs:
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
