"""Reads the labels of runs, and finds the runs that a filter matches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mellow.base.jsontext import dumps
from mellow.base.labels import Judge, Labels
from mellow.base.records import Record
from mellow.base.text import as_text
from mellow.store.filters import Filter
from mellow.store.read import label_sql
from mellow.store.read.filter_sql import Where
from mellow.store.read.reader import LogReader
from mellow.store.schema import RECORD_COLUMNS

_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True, slots=True)
class RunLabels:
    """A run's labels as they stand now."""

    tags: tuple[str, ...] = ()
    given_case: str | None = None
    question: str | None = None
    """What the first model call was asked, cut to one line."""
    first_call_seq: int | None = None
    last_call: Record | None = field(default=None, compare=False)
    """The model call that gave its last answer."""
    passed: bool | None = None
    judged_by: Judge | None = None
    note: str | None = None
    """What came with the verdict, such as the user's reason."""

    @property
    def case(self) -> str | None:
        return self.given_case or self.question

    def or_those_of(self, root: Record) -> "RunLabels":
        """Fills in the tags and the case of a run whose root record is still in flight."""
        if root.outcome is not None or not root.labels:
            return self
        own = Labels.read(root.labels)
        return replace(
            self, tags=self.tags or own.tags or (), given_case=self.given_case or own.case
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "tags": list(self.tags),
            "case": self.case,
            "passed": self.passed,
            "judged_by": self.judged_by,
            "note": self.note,
        }


async def labels_of(log: LogReader, trace_ids: Sequence[str]) -> dict[str, RunLabels]:
    """The labels of each of these runs."""
    found: dict[str, dict[str, Any]] = {trace_id: {} for trace_id in trace_ids}
    ids = dumps(list(found))
    for run, tags, _ in await log.query(label_sql.tags(_AMONG), ids):
        if tags:
            found[run]["tags"] = tuple(tags.split(","))
    for run, case, _ in await log.query(label_sql.given_cases(_AMONG), ids):
        found[run]["given_case"] = case
    first_calls = f"""SELECT trace_id, question, seq FROM json_each(?) AS wanted
        JOIN records ON seq = {label_sql.FIRST_CALL.format(trace="wanted.value")}"""
    for run, question, seq in await log.query(first_calls, ids):
        found[run] |= {"question": question, "first_call_seq": seq}
    last_calls = f"""SELECT {RECORD_COLUMNS} FROM records WHERE seq IN (
        SELECT {label_sql.LAST_CALL.format(trace="wanted.value")} FROM json_each(?) AS wanted)"""
    for call in map(Record._make, await log.query(last_calls, ids)):
        found[call.trace_id or ""]["last_call"] = call
    for run, passed, judged_by, noted_in, _ in await log.query(label_sql.verdicts(_AMONG), ids):
        found[run]["judged_by"] = judged_by
        if passed is not None:
            found[run]["passed"] = bool(passed)
        mark = await log.entry_at(noted_in)
        if mark and mark.content.response:
            found[run]["note"] = as_text(mark.content.response.body)
    return {trace_id: RunLabels(**fields) for trace_id, fields in found.items()}


async def runs_matching(log: LogReader, condition: Filter) -> list[str]:
    """The ids of the traces in which any record matches, in the order of their first match."""
    where = Where(condition)
    found = await log.query(
        f"SELECT trace_id FROM records WHERE trace_id IS NOT NULL AND {where.sql} "
        "GROUP BY trace_id ORDER BY min(started_us), min(seq)",
        *where.values,
    )
    return [trace_id for (trace_id,) in found]


async def passing_runs(log: LogReader) -> list[tuple[str, str | None]]:
    """The id and the case of each run that passed, the last to be judged first."""
    first_call = label_sql.FIRST_CALL.format(trace="verdict.run")
    found = await log.query(
        f"""SELECT verdict.run,
            coalesce(case_name, (SELECT question FROM main.records WHERE seq = {first_call}))
        FROM ({label_sql.verdicts()}) AS verdict
        LEFT JOIN ({label_sql.given_cases()}) AS named ON named.run = verdict.run
        WHERE passed ORDER BY verdict.rank % (1 << 56) DESC"""
    )
    return [(run, case) for run, case in found]


class RunOrigin(NamedTuple):
    """What places a run among others: its tags, its case, and the run that it is a rerun of."""

    trace_id: str
    started_us: int
    original: str | None
    question: str | None
    given_case: str | None
    tags: tuple[str, ...]


async def tagged_runs(log: LogReader) -> list[str]:
    """The ids of the traces that have a tag."""
    return [run for run, tags, _ in await log.query(label_sql.tags()) if tags]


async def runs_changed_after(log: LogReader, seq: int) -> list[str]:
    """The ids of the traces that have gained a record or a label since this record."""
    sql = f"SELECT DISTINCT {label_sql.RUN} FROM records NOT INDEXED WHERE seq > ?"
    return [run for (run,) in await log.query(sql, seq) if run]


async def origins_of(log: LogReader, trace_ids: Sequence[str]) -> list[RunOrigin]:
    """The origin of each of these runs that is in the log. It reads no content."""
    ids = dumps(list(trace_ids))
    tags = {run: listed for run, listed, _ in await log.query(label_sql.tags(_AMONG), ids)}
    cases = {run: case for run, case, _ in await log.query(label_sql.given_cases(_AMONG), ids)}
    sql = f"""SELECT value, (SELECT min(started_us) FROM records WHERE trace_id = value), (
        SELECT origin.trace_id FROM records AS fork INDEXED BY records_by_trace
        JOIN records AS origin ON origin.id = fork.replay_of
        WHERE fork.trace_id = value AND fork.kind = 'run' AND origin.kind = 'run' LIMIT 1
    ), (SELECT question FROM records WHERE seq = {label_sql.FIRST_CALL.format(trace="value")})
    FROM json_each(?)"""
    found = []
    for run, started_us, original, question in await log.query(sql, ids):
        if started_us is not None:
            listed = tuple(filter(None, (tags.get(run) or "").split(",")))
            found.append(RunOrigin(run, started_us, original, question, cases.get(run), listed))
    return found
