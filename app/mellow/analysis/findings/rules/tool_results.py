"""A tool's result reached the model changed, or not at all."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.equivalence import change_by_tool, change_in_passing, holds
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
from mellow.analysis.findings.tool_uses import ToolUse
from mellow.base.records import TRAFFIC_SOURCES, Record
from mellow.base.text import one_line

# How Mellow's runtime ends a result that is too long.
_CUT_BY_RUNTIME = re.compile(r"\[Cut off: this is (the first [\d,]+ of [\d,]+ bytes)\.[^\n]*\]$")
_IS_THE_ANSWER = re.compile(r"final|structured|respon[ds]|answer|finish|done|submit", re.I)
_TURNS_SEARCHED = 3
_QUOTED = 60


class _Change(NamedTuple):
    use: ToolUse
    origin: Record
    how: str


def changed_results(case: Case) -> Iterator[Finding]:
    changes = filter(None, (_change(case, use) for use in case.uses))
    for group in grouped(changes, lambda change: change.use.call.name):
        use, origin, how = group[0]
        receiver = use.asker.following.record if use.asker.following else origin
        step = use.step if use.step and can_fork(use.step) else receiver
        yield Finding(
            "result-changed",
            f"The result of {one_line(use.call.name, 40)} reached the model changed",
            lines(
                how,
                *_side_by_side(case.facts(origin).result or "", use.told or ""),
                how_often(len(group)),
            ),
            f"Check how the result is passed on. {try_again(step, '--result TEXT')}",
            distinct(receiver, *(change.origin for change in group)),
            87,
        )


def _side_by_side(returned: str, told: str) -> Iterator[str]:
    """From a little before where they part."""
    pairs = enumerate(zip(returned, told, strict=False))
    shared = next((at for at, (one, other) in pairs if one != other), min(len(returned), len(told)))
    start = 0 if shared < _QUOTED * 2 // 3 else shared - _QUOTED // 3
    for label, text in (("returned:  ", returned), ("model got: ", told)) * (returned != told):
        yield quote(one_line("…" * bool(start) + text[start:], _QUOTED) or "(nothing)", label)


def _change(case: Case, use: ToolUse) -> _Change | None:
    step, told = use.step, use.told
    if told is None or (step and step.outcome != "ok"):
        return None
    if step and (cut := _CUT_BY_RUNTIME.search(told[-200:])):
        return _Change(use, step, f"It was too long, so the model got only {cut[1]}.")
    returned = case.facts(step).result if step and not step.inferred else None
    if step and returned and (how := change_in_passing(returned, told)):
        return _Change(use, step, how)
    # What a tool makes of several responses is its own affair.
    match _requests(case, use):
        case [request] if request.outcome == "ok" and (body := case.facts(request).result):
            may_be_void = request.method != "GET" and told in ("", "None", "null", "undefined")
            how = None if may_be_void else change_by_tool(body, told)
            return _Change(use, request, how) if how else None
    return None


def missing_results(case: Case) -> Iterator[Finding]:
    starts = [turn.record.started_us for turn in case.turns]
    lost = [use for use in case.uses if not use.is_answered and _is_lost(case, use, starts)]
    for uses in grouped(lost, lambda use: (use.call.name, _origin(case, use) is None)):
        use, name = uses[0], one_line(uses[0].call.name, 40)
        origin, following = _origin(case, use), use.asker.following
        records = distinct(
            following.record if following else None,
            *(record for one in uses for record in (_origin(case, one), one.asker.record)),
        )
        sequel = "The next request holds no result for it."
        told = lines(sequel if following else "No later request took it up.", how_often(len(uses)))
        show = f"`mellow show {records[0].seq}` prints what was sent."
        if origin:
            title = f"{name} ran, but its result never reached the model"
            evidence = lines(quote(str(use.call)), quote(case.facts(origin).result, "returned: "))
            advice = f"Send the result back under the call's id. {show}"
            yield Finding("result-missing", title, lines(evidence, told), advice, records, 87)
        else:
            title = f"The model asked for {name}, and nothing shows that it ran"
            advice = (
                f"Check that the program has the tool, may run it, and answers the call. {show}"
            )
            evidence = lines(quote(str(use.call)), told)
            yield Finding("tool-never-ran", title, evidence, advice, records, 87)


def _is_lost(case: Case, use: ToolUse, starts: list[int]) -> bool:
    asker, origin = use.asker, _origin(case, use)
    if (use.step or asker.record).id in case.explained or (origin and origin.outcome != "ok"):
        return False
    after = bisect_right(starts, asker.record.started_us)
    later = [asker.following] if asker.following else case.turns[after : after + _TURNS_SEARCHED]
    if not all(turn.facts.sent for turn in later):
        return False
    result = case.facts(origin).result if origin else None
    # Some programs hand a result over as the user's words, or as their own answer.
    texts = [turn.facts.sent.last_words for turn in later if turn.facts.sent]
    texts += [case.facts(case.ending).result or ""] if case.ending and not later else []
    if result and any(holds(text, result) for text in texts):
        return False
    return asker.following is not None or _was_owed_at_the_end(case, use)


def _was_owed_at_the_end(case: Case, use: ToolUse) -> bool:
    run, offer = case.ending, case.offer(use.asker)
    if not run or not case.has_ended_after(use.asker.record):
        return False
    # A run that failed in the open has said why it stopped.
    has_said_why = run.outcome != "ok" and run.source not in TRAFFIC_SOURCES
    is_the_answer = not offer or offer.forces_a_call or _IS_THE_ANSWER.search(use.call.name)
    return not has_said_why and not is_the_answer


def _origin(case: Case, use: ToolUse) -> Record | None:
    """The record that shows that the tool ran."""
    if use.step and not use.step.inferred:
        return use.step
    return next(reversed(_requests(case, use)), None)


def _requests(case: Case, use: ToolUse) -> list[Record]:
    return [record for record in case.children(use.step_id) if record.kind == "http"]
