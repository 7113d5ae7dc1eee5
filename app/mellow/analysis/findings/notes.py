"""Notes beside the findings: no faults, but things that limit a diagnosis or may surprise."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import Finding, display_name, grouped
from mellow.analysis.findings.rules.answers import is_deliberately_cut_off
from mellow.analysis.findings.rules.endings import records_of_early_stop
from mellow.base.records import Record
from mellow.base.text import one_line, plural
from mellow.capture.linking import unread_traffic
from mellow.dialects.registry import hit_token_limit

_WORD = re.compile(r"[a-z]{3,}")
_MAX_EXCUSED_SHOWN = 3


def notes_on(case: Case | None, found: Sequence[Finding], running: Sequence[Record]) -> list[str]:
    """The notes on a trace. Commands stand between backticks.

    `case` is None while the log has none of its records, and `running` are its steps in flight.
    """
    if case is None:
        return list(_running_notes(running))
    if running:
        endings = _running_notes(running)
    else:
        endings = _ending_notes(case)
    return [
        *endings,
        *_excused_notes(found),
        *_unread_notes(case),
        *_missing_content_notes(case),
        *_other_model_notes(case),
        *_breakpoint_notes(case),
    ]


def _running_notes(running: Sequence[Record]) -> Iterator[str]:
    approvals = [record for record in running if record.kind == "approval"]
    if approvals:
        yield f"This trace is still running: {display_name(approvals[0])} waits for approval."
    elif running:
        yield "This trace is still running. Ask again when it has ended."


def _excused_notes(findings: Sequence[Finding]) -> Iterator[str]:
    """Notes what the rules found and what did no harm, such as an error that was got over."""
    excused = [finding for finding in findings if finding.excuse]
    excused.sort(key=lambda finding: finding.records[0].started_us)
    yield from (finding.as_note() for finding in excused[:_MAX_EXCUSED_SHOWN])
    more = [finding.records[0].reference for finding in excused[_MAX_EXCUSED_SHOWN:]]
    if more:
        yield f"More that seems to have done no harm: {one_line(', '.join(more), 120)}."


def _breakpoint_notes(case: Case) -> Iterator[str]:
    for records in grouped((one for one in case.records if one.ruling), attrgetter("ruling")):
        more = ""
        if len(records) > 1:
            more = f", and {len(records) - 1:,} more"
        yield f"A breakpoint stepped in at #{records[0].seq}{more}: {records[0].ruling}."


def _unread_notes(case: Case) -> Iterator[str]:
    for records in grouped(unread_traffic(case.records), attrgetter("role")):
        first = records[0]
        if first.role == "background":
            yield (
                f"No answer was fetched for {plural(len(records), 'background call')}, so tokens "
                f"and cost leave that out. `mellow show {first.seq}` prints the first request."
            )
        else:
            address = one_line((first.url or "").partition("?")[0], 80)
            yield (
                f"Mellow could not read {plural(len(records), 'request')} that seemed to go to a "
                f"model, the first to {address}. This diagnosis and the totals leave that out. "
                f"`mellow show {first.seq}` prints what was recorded."
            )


def _missing_content_notes(case: Case) -> Iterator[str]:
    count = sum(1 for record in case.records if record.withheld)
    if count:
        yield (
            f"The content of {plural(count, 'record')} was withheld, which limits this diagnosis "
            'to statuses, counts and times. Set log.content = "full" and run it again: what was '
            "not kept cannot be brought back."
        )
    count = sum(case.facts(record).is_damaged for record in case.records)
    if count:
        yield f"The content of {plural(count, 'record')} is damaged. See `mellow verify`."
    spans = [turn for turn in case.turns if turn.record.source == "otlp"]
    count = sum(not turn.facts.request and not turn.record.withheld for turn in spans)
    if count:
        yield (
            f"{plural(count, 'model call')} came without messages, which limits this diagnosis. "
            "Turn on content capture in the program's instrumentation."
        )


def _ending_notes(case: Case) -> Iterator[str]:
    if not case.turns:
        return
    last = (case.main_turns or case.turns)[-1]
    seq = last.record.seq
    endings = [use for use in last.uses if case.effect(use) == "ending"]
    waiting = [use for use in last.uses if not use.step]
    if endings:
        name = one_line(endings[0].call.name, 40)
        yield f"#{seq} ended the run with {name}, which hands over the task or the answer."
    elif waiting and not case.has_ended_after(last.record) and not records_of_early_stop(case):
        yield (
            f"#{seq} asked for {one_line(waiting[0].call.name, 40)}, and no result has come back. "
            "If the program has ended, it did not run the tool or did not send the result."
        )
    if hit_token_limit(last.record) and is_deliberately_cut_off(case, last):
        yield f"#{seq} stopped at the small token limit that its request set."


def _other_model_notes(case: Case) -> Iterator[str]:
    """Notes each request that another model answered."""
    pairs = set()
    for turn in case.turns:
        if turn.record.model and turn.facts.reply and turn.facts.reply.model:
            pairs.add((turn.record.model, turn.facts.reply.model))
    for asked, served in sorted(pairs):
        # Providers add dates and prefixes to a model's name, so one shared word is enough.
        shares_a_word = any(word in served.lower() for word in _WORD.findall(asked.lower()))
        if asked not in served and not shares_a_word:
            yield f"A request for {one_line(asked, 60)} was answered by {one_line(served, 60)}."
