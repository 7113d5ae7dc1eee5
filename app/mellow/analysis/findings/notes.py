"""What is no fault, but limits a diagnosis or may surprise whoever reads it."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter

from mellow.analysis.findings.case import Case, open_case
from mellow.analysis.findings.finding import grouped, subject
from mellow.analysis.findings.rules.answers import is_only_a_sample
from mellow.base.records import Record
from mellow.base.text import one_line, plural
from mellow.dialects.registry import hit_token_limit
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import long_running

_WORD = re.compile(r"[a-z]{3,}")


async def notes_on(log: LogReader, records: Sequence[Record]) -> list[str]:
    """Of one trace, or of a record in none. Commands stand between backticks."""
    if not records:
        return []
    trace_id, logged = records[0].trace_id, [record for record in records if record.seq]
    running = [one for one in await long_running(log) if trace_id and one.trace_id == trace_id]
    if not logged:
        return list(_under_way(running))
    case = await open_case(log, logged)
    endings = _under_way(running) if running else _open_ends(case)
    return [*endings, *_unread(case), *_stand_ins(case), *_rulings(case)]


def _under_way(running: Sequence[Record]) -> Iterator[str]:
    if asked := next((one for one in running if one.kind == "approval"), None):
        yield f"This trace is still running: {subject(asked)} waits for approval."
    elif running:
        yield "This trace is still running. Ask again when it has ended."


def _rulings(case: Case) -> Iterator[str]:
    for ruled in grouped((one for one in case.records if one.ruling), attrgetter("ruling")):
        more = f", and {len(ruled) - 1:,} more" * (len(ruled) > 1)
        yield f"A breakpoint stepped in at #{ruled[0].seq}{more}: {ruled[0].ruling}."


def _unread(case: Case) -> Iterator[str]:
    if count := sum(1 for record in case.records if record.withheld):
        yield (
            f"The content of {plural(count, 'record')} was withheld, which limits this diagnosis "
            'to statuses, counts and times. Set log.content = "full" and run it again: what was '
            "not kept cannot be brought back."
        )
    if count := sum(case.facts(record).is_damaged for record in case.records):
        yield f"The content of {plural(count, 'record')} is damaged. See `mellow verify`."
    spans = [turn for turn in case.turns if turn.record.source == "otlp"]
    if count := sum(not turn.facts.sent and not turn.record.withheld for turn in spans):
        yield (
            f"{plural(count, 'model call')} came without messages, which limits this diagnosis. "
            "Turn on content capture in the program's instrumentation."
        )


def _open_ends(case: Case) -> Iterator[str]:
    if not case.turns:
        return
    last, seq = case.turns[-1], case.turns[-1].record.seq
    if case.ending is None and (waiting := [use for use in last.uses if not use.step]):
        yield (
            f"#{seq} asked for {one_line(waiting[0].call.name, 40)}, and no result has come back. "
            "If the program has ended, it did not run the tool or did not send the result."
        )
    if hit_token_limit(last.record) and is_only_a_sample(case, last):
        yield f"#{seq} stopped at the small token limit that its request set."


def _stand_ins(case: Case) -> Iterator[str]:
    """Providers add dates and prefixes to a model's name, so one shared word is enough."""
    named = ((turn.record, turn.facts.reply) for turn in case.turns)
    pairs = {(record.model, reply.model) for record, reply in named if reply}
    for asked, served in sorted((a, s) for a, s in pairs if a and s and a not in s):
        if not any(word in served.lower() for word in _WORD.findall(asked.lower())):
            yield f"A request for {one_line(asked, 60)} was answered by {one_line(served, 60)}."
