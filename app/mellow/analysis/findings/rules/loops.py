"""Rules for an agent that repeats the same calls or the same answer, and gets nowhere."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from mellow.analysis.findings.case import Case, ToolStep
from mellow.analysis.findings.finding import Finding, distinct, grouped, lines, quote, try_again
from mellow.analysis.findings.results import is_empty, substance_of
from mellow.analysis.findings.rules.endings import records_of_early_stop
from mellow.analysis.findings.tool_uses import ModelTurn
from mellow.base.text import one_line
from mellow.capture.linking import calls_fingerprint, command_of, output_of

_MIN_ROUNDS = 3
_MIN_ROUNDS_IF_ESCAPED = 5
"""A shorter loop is only a note if the agent got out of it by itself."""
_MIN_ROUNDS_IF_SCATTERED = 5
_MIN_ROUNDS_IF_POLLING = 20
"""For calls that wait for something, and for actions whose result only says `ok`."""
_MIN_EQUAL_ANSWERS = 4
_MAX_CYCLE_LENGTH = 6
_WAITING_TOOL = re.compile(r"sleep|wait|poll", re.IGNORECASE)
_NOT_YET = re.compile(
    r"pending|running|queued|in.?progress|processing|waiting|not.?(?:ready|yet)|starting|building"
    r"""|(?:done|ready|finished|completed?)["']?: ?false""",
    re.IGNORECASE,
)
_BARE_SUCCESS = re.compile(r"(?:\W|ok|done|true|success|status|result|http 20\d)*", re.IGNORECASE)
_SEARCHED_CHARS = 500
_MAX_STATUS_LINES = 12


class _ToolRun(NamedTuple):
    """One run of a tool, in the form in which it is compared with others."""

    step: ToolStep
    call: int
    """A fingerprint of the tool's name and arguments."""
    result: str


class _Loop(NamedTuple):
    """The first round of a loop, and all its runs."""

    cycle: Sequence[_ToolRun]
    runs: Sequence[_ToolRun]

    @property
    def rounds(self) -> int:
        return len(self.runs) // len(self.cycle)

    @property
    def tools(self) -> str:
        return ", ".join(dict.fromkeys(run.step.call.name for run in self.cycle))


def repeating_loops(case: Case) -> Iterator[Finding]:
    loops = [loop for runs in _runs_between_answers(case) for loop in _loops_in(runs)]
    for group in grouped(loops, lambda loop: frozenset(run.step.call.name for run in loop.cycle)):
        yield _finding(case, sorted(group, key=attrgetter("rounds"), reverse=True))


def _finding(case: Case, loops: Sequence[_Loop]) -> Finding:
    loop = loops[0]
    first = loop.cycle[0].step
    later = case.steps_after(loop.runs[-1].step)
    # A limit may cut the last round short.
    stops = records_of_early_stop(case) if len(later) < len(loop.cycle) else []
    has_escaped = any(step.has_worked and not is_empty(step.result or "") for step in later)
    excuse = None
    if has_escaped and loop.rounds < _MIN_ROUNDS_IF_ESCAPED:
        excuse = "The agent got out of it."
    # If the tool's request keeps failing, that is the cause, and the loop follows from it.
    is_symptom = any(
        child.outcome != "ok" for run in loop.cycle for child in case.children(run.step.record.id)
    )
    is_exact = len({run.step.result for run in loop.runs}) <= len(loop.cycle)
    return Finding(
        "loop",
        f"The model called {one_line(loop.tools, 40)} {loop.rounds:,} times with the same "
        "arguments and result",
        lines(
            *(quote(run.step.record.summary) for run in loop.cycle),
            "" if is_exact else "The results differ only in ids, times and the like.",
            "That used up the run's steps." if stops else "",
        ),
        "Make the result say what to do instead, or tell the model when to stop. "
        + try_again(first.record, "--result TEXT"),
        distinct(*(run.step.record for one in loops for run in one.runs), *stops),
        70 if is_symptom else 83,
        excuse=excuse,
        subject=loop.tools,
    )


def _runs_between_answers(case: Case) -> Iterator[list[_ToolRun]]:
    """Each agent's tool runs, in one list for each stretch between two of its answers in words."""
    answers: Counter[object] = Counter()
    answers_before: dict[ModelTurn | None, int] = {None: 0}
    for turn in case.turns:
        conversation = case.conversation(turn)
        answers_before[turn] = answers[conversation]
        if case.is_text_answer(turn) and turn.answer.text:
            answers[conversation] += 1
    known = (step for step in case.steps if step.result is not None)
    for steps in grouped(known, lambda step: (step.conversation, answers_before[step.turn])):
        calls = list(map(_fingerprint, steps))
        counts = Counter(calls)
        # Cleaning a result takes time, and only that of a repeated call is compared.
        yield [
            _ToolRun(step, call, substance_of(step.result or "") if counts[call] > 2 else "")
            for step, call in zip(steps, calls, strict=True)
        ]


def _fingerprint(step: ToolStep) -> int:
    call = step.call
    command = command_of(call)
    # The model's description of a command may be new each time. An editor's `view` is no command.
    if " " in command:
        return hash((call.name, command))
    if call.parsed_arguments() is None:
        return hash((call.name, call.arguments))
    return calls_fingerprint([call])


def _loops_in(runs: Sequence[_ToolRun]) -> Iterator[_Loop]:
    last_result = {run.call: run.result for run in runs}
    reported: set[ToolStep] = set()
    for period in range(1, _MAX_CYCLE_LENGTH + 1):
        for stretch in _periodic_stretches(runs, period):
            loop = _Loop(stretch[:period], stretch)
            # A call that gave something else in the end was worth repeating.
            is_stuck = all(last_result[run.call] == run.result for run in loop.cycle)
            is_new = stretch[period].step not in reported
            if is_stuck and is_new and loop.rounds >= _min_rounds(loop.cycle):
                reported.update(run.step for run in stretch)
                yield loop
    for repeats in _scattered_repeats(runs):
        loop = _Loop(repeats[:1], repeats)
        is_long = loop.rounds >= max(_MIN_ROUNDS_IF_SCATTERED, _min_rounds(loop.cycle))
        is_stuck = last_result[repeats[0].call] == repeats[0].result
        if is_long and is_stuck and not any(run.step in reported for run in repeats):
            yield loop


def _scattered_repeats(runs: Sequence[_ToolRun]) -> Iterator[list[_ToolRun]]:
    """The repeats of each call, with nothing between them that could change its result."""
    repeats: dict[tuple[int, str], list[_ToolRun]] = {}
    for run in runs:
        own = repeats.pop((run.call, run.result), [])
        if not own or _repeats(run, own[-1]):
            own.append(run)
        if run.step.has_worked and run.step.effect in ("write", "unknown"):
            yield from repeats.values()
            repeats = {}
        repeats[run.call, run.result] = own
    yield from repeats.values()


def _periodic_stretches(runs: Sequence[_ToolRun], period: int) -> Iterator[Sequence[_ToolRun]]:
    """The stretches in which each run repeats the one `period` places before it."""
    start = 0
    for at in range(period, len(runs) + 1):
        if at == len(runs) or not _repeats(runs[at], runs[at - period]):
            if at - start > period:
                yield runs[start:at]
            start = at - period + 1


def _repeats(run: _ToolRun, earlier: _ToolRun) -> bool:
    """Whether the model had the earlier result, asked again, and got the same."""
    is_asked_again = run.step.turn is not None and run.step.turn is not earlier.step.turn
    return is_asked_again and (run.call, run.result) == (earlier.call, earlier.result)


def _min_rounds(cycle: Sequence[_ToolRun]) -> int:
    """How many rounds make this cycle a loop."""
    is_waiting = any(_is_waiting(run.step) for run in cycle if run.step.has_worked)
    is_acting = all(
        _BARE_SUCCESS.fullmatch(run.result[:_SEARCHED_CHARS])
        and run.step.has_worked
        and not is_empty(run.result)
        and not (run.step.effect == "read" and command_of(run.step.call))
        for run in cycle
    )
    if is_waiting or is_acting:
        return _MIN_ROUNDS_IF_POLLING
    return _MIN_ROUNDS


def _is_waiting(step: ToolStep) -> bool:
    if _WAITING_TOOL.search(step.call.name) or command_of(step.call).startswith("sleep "):
        return True
    result = step.result or ""
    # A file may hold any word.
    is_status = output_of(result).count("\n") < _MAX_STATUS_LINES or result.startswith("{")
    return is_status and _NOT_YET.search(result[:_SEARCHED_CHARS]) is not None


def repeated_answers(case: Case) -> Iterator[Finding]:
    """Finds the loop of an agent whose actions and results are plain messages."""
    streaks: dict[ModelTurn, list[ModelTurn]] = {}
    for turn in filter(case.is_text_answer, case.turns):
        before = turn.previous
        if before in streaks and before and before.next_turn is turn and _is_echo(turn, before):
            streaks[turn] = streaks.pop(before)
            streaks[turn].append(turn)
        else:
            streaks[turn] = [turn]
    turns = max(streaks.values(), key=len, default=[])
    if len(turns) >= _MIN_EQUAL_ANSWERS:
        yield Finding(
            "loop",
            f"The model gave the same answer to the same message {len(turns):,} times in a row",
            lines(quote(turns[0].question, "message: "), quote(turns[0].answer.text, "answer:  ")),
            "Make the message say what to do instead, or tell the model when to stop. "
            + try_again(turns[0].record, "--instructions TEXT"),
            [turn.record for turn in turns],
            78,
        )


def _is_echo(turn: ModelTurn, before: ModelTurn) -> bool:
    """Whether the model got the same message as before, and gave the same answer."""
    if not turn.answer.text or turn.answer.text != before.answer.text:
        return False
    return substance_of(turn.question) == substance_of(before.question)
