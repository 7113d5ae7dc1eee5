"""Rules for a tool's result that reached the model changed, or not at all."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote_plus

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.equivalence import change_by_tool, change_in_passing, contains_words
from mellow.analysis.findings.finding import (
    Finding,
    can_fork,
    distinct,
    grouped,
    how_often,
    lines,
    quote,
    try_again,
)
from mellow.analysis.findings.rules.endings import has_recorded_failure, was_using_tools
from mellow.analysis.findings.tool_uses import ToolUse, holds_arguments
from mellow.base.records import Record
from mellow.base.text import common_prefix_length, one_line
from mellow.capture.linking import end_of

# How Mellow's runtime ends a result that is too long.
_CUT_BY_RUNTIME = re.compile(r"\[Cut off: this is (the first [\d,]+ of [\d,]+ bytes)\.[^\n]*\]$")
_FINAL_ANSWER_TOOL = re.compile(r"final|structured|respon[ds]|answer|finish|done|submit", re.I)
_MAX_TURNS_SEARCHED = 3
_QUOTED_CHARS = 60


class _Change(NamedTuple):
    """How a tool use's result changed, and the record that holds it unchanged."""

    use: ToolUse
    origin: Record
    how: str


def changed_results(case: Case) -> Iterator[Finding]:
    changes = filter(None, (_change(case, use) for use in case.uses))
    for group in grouped(changes, lambda change: change.use.call.name):
        use, origin, how = group[0]
        receiver = origin
        if use.turn.next_turn:
            receiver = use.turn.next_turn.record
        step = use.step if use.step and can_fork(use.step) else receiver
        yield Finding(
            "result-changed",
            f"The result of {one_line(use.call.name, 40)} reached the model changed",
            lines(
                how,
                *_side_by_side(case.facts(origin).result or "", use.result or ""),
                how_often(len(group)),
            ),
            f"Check how the result is passed on. {try_again(step, '--result TEXT')}",
            distinct(receiver, *(change.origin for change in group)),
            87,
            subject=use.call.name,
        )


def _side_by_side(returned: str, received: str) -> Iterator[str]:
    """Quotes both texts, from a little before their first difference."""
    if returned == received:
        return
    shared = common_prefix_length(returned, received)
    for label, text in (("returned:  ", returned), ("model got: ", received)):
        if shared >= _QUOTED_CHARS * 2 // 3:
            text = "…" + text[shared - _QUOTED_CHARS // 3 :]
        yield quote(one_line(text, _QUOTED_CHARS) or "(nothing)", label)


def _change(case: Case, use: ToolUse) -> _Change | None:
    step = use.step
    received = use.result
    if received is None or use.is_guessed or (step and step.outcome != "ok"):
        return None
    if step:
        if cut := _CUT_BY_RUNTIME.search(received[-200:]):
            return _Change(use, step, f"It was too long, so the model got only {cut[1]}.")
        returned = case.facts(step).result
        if returned and not step.inferred:
            how = change_in_passing(returned, received)
            if how:
                return _Change(use, step, how)
    return _change_from_response(case, use, received)


def _change_from_response(case: Case, use: ToolUse, received: str) -> _Change | None:
    """Compares the result with the response to the tool's request, if it made just one."""
    requests = _requests(case, use)
    if len(requests) != 1 or requests[0].outcome != "ok":
        return None
    [request] = requests
    body = case.facts(request).result
    # A tool that changes something need not return anything.
    is_void = request.method != "GET" and received in ("", "None", "null", "undefined")
    if not body or is_void:
        return None
    how = change_by_tool(body, received)
    if not how or _may_belong_to_another_call(case, use, request):
        return None
    return _Change(use, request, how)


def _may_belong_to_another_call(case: Case, use: ToolUse, request: Record) -> bool:
    """Whether only its time put the request under this call, while another call was open too."""
    if not request.inferred or holds_arguments(unquote_plus(request.url or ""), use.call):
        return False
    return any(
        other is not use and end_of(other.turn.record) <= request.started_us
        for other in case.uses
        if other.turn.next_turn and other.turn.next_turn.record.started_us >= request.started_us
        if not any(child.kind == "model" for child in case.children(other.step_id))
    )


def missing_results(case: Case) -> Iterator[Finding]:
    starts = [turn.record.started_us for turn in case.turns]
    lost = [use for use in case.uses if not use.is_answered and _is_lost(case, use, starts)]
    for uses in grouped(lost, lambda use: (use.call.name, _proof_of_run(case, use) is None)):
        yield _missing_result(case, uses)


def _missing_result(case: Case, uses: Sequence[ToolUse]) -> Finding:
    first = uses[0]
    name = one_line(first.call.name, 40)
    involved: list[Record | None] = []
    if first.turn.next_turn:
        involved.append(first.turn.next_turn.record)
        sequel = "The next request holds no result for it."
    else:
        sequel = "No later request took it up."
    for use in uses:
        involved += [_proof_of_run(case, use), use.turn.record]
    records = distinct(*involved)
    show = f"`mellow show {records[0].seq}` prints what was sent."
    proof = _proof_of_run(case, first)
    if proof:
        returned = quote(case.facts(proof).result, "returned: ")
        return Finding(
            "result-missing",
            f"{name} ran, but its result never reached the model",
            lines(quote(str(first.call)), returned, sequel, how_often(len(uses))),
            f"Send the result back under the call's id. {show}",
            records,
            87,
            subject=first.call.name,
        )
    return Finding(
        "tool-never-ran",
        f"The model asked for {name}, and nothing shows that it ran",
        lines(quote(str(first.call)), sequel, how_often(len(uses))),
        f"Check that the program has the tool, may run it, and answers the call. {show}",
        records,
        87,
        subject=first.call.name,
    )


def _is_lost(case: Case, use: ToolUse, starts: list[int]) -> bool:
    """Whether a result that was not sent under its call's id should have been."""
    turn = use.turn
    proof = _proof_of_run(case, use)
    if (use.step or turn.record).id in case.explained or (proof and proof.outcome != "ok"):
        return False
    # An agent that had been getting its results was stopped, which another rule reports.
    if not turn.next_turn and was_using_tools(case, turn):
        return False
    if case.effect(use) == "ending":
        return False
    if turn.next_turn:
        later_turns = [turn.next_turn]
    else:
        after = bisect_right(starts, turn.record.started_us)
        later_turns = case.turns[after : after + _MAX_TURNS_SEARCHED]
    # Some programs hand a result over as the user's words, or as their own answer.
    texts = []
    for later in later_turns:
        if later.facts.request is None:
            return False
        texts.append(later.facts.request.last_message_words)
    if case.run and not later_turns:
        texts.append(case.facts(case.run).result or "")
    result = case.facts(proof).result if proof else None
    if result and any(contains_words(text, result) for text in texts):
        return False
    return turn.next_turn is not None or _was_due_when_run_ended(case, use)


def _was_due_when_run_ended(case: Case, use: ToolUse) -> bool:
    """Whether the run ended, with no reason on record, while it owed the model this result."""
    run = case.run
    limits = case.limits(use.turn)
    if not run or not case.has_ended_after(use.turn.record):
        return False
    # Some clients get the final answer as the arguments of a tool that never runs.
    is_the_answer = (
        not limits or limits.forces_tool_call or _FINAL_ANSWER_TOOL.search(use.call.name)
    )
    return not has_recorded_failure(run) and not is_the_answer


def _proof_of_run(case: Case, use: ToolUse) -> Record | None:
    """The record that shows that the tool ran: its own step, or else its last request."""
    if use.has_observed_step:
        return use.step
    return next(reversed(_requests(case, use)), None)


def _requests(case: Case, use: ToolUse) -> list[Record]:
    return [record for record in case.children(use.step_id) if record.is_plain_request]
