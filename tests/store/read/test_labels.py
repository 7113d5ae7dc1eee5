import pytest

from mellow.analysis.traces import label_run, recent_traces, with_whole_case
from mellow.base.errors import UsageError
from mellow.base.labels import Labels
from mellow.formats.export import Selection, export
from mellow.formats.verify import verify_export
from mellow.store.filters import KEYS_BY_NAME, parse_filter
from mellow.store.read.labels import labels_of, runs_matching
from tests.support.logs import log_of, made_up
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_chat

A, B, C = ("a" * 32, "b" * 32, "c" * 32)
PASSED = {"passed": True, "judged_by": "exit status"}
FAILED = {"passed": False, "judged_by": "exit status"}


def root(trace_id, **labels):
    return made_up("agent.py", kind="run", trace_id=trace_id, labels=Labels(**labels).stored())


def change(trace_id, **labels):
    return made_up(
        "label", kind="system", source="system", labels=Labels(**labels).stored(trace_id)
    )


async def matching(log, text):
    return await runs_matching(log, parse_filter(text))


async def test_filters_find_every_record_of_a_run_by_its_labels(home):
    records = [
        made_up("step of a", trace_id=A),
        root(A, tags=("v1", "Nightly"), case="Refund", **PASSED),
        root(B, tags=("v10",), **FAILED),
        made_up("step of c", trace_id=C),
        made_up("in no trace"),
    ]
    async with log_of(home, records) as log:
        assert await log.count(parse_filter("tag:v1")) == 2
        assert await matching(log, "tag:nightly case:refund passed:true") == [A]
        assert await matching(log, "tag:v1*") == [A, B]
        assert await matching(log, "-tag:v1") == [B, C]
        assert await matching(log, "passed:false") == [B]
        assert await matching(log, "passed:null") == [C]
        assert await log.count(parse_filter("tag:null")) == 1
        assert await log.values(KEYS_BY_NAME["tag"]) == ["Nightly", "v1", "v10"]


async def test_the_users_mark_outranks_later_verdicts_and_the_latest_tags_count(home):
    records = [
        change(A, passed=False, judged_by="user"),
        change(A, tags=("old",)),
        change(A, tags=("new",)),
        root(A, tags=("first",), **PASSED),
        change(A, passed=True, judged_by="requirements"),
        root(B, tags=("gone",), **FAILED),
        change(B, tags=(), judged_by="user"),
    ]
    async with log_of(home, records) as log:
        labels = await labels_of(log, [A, B])
        assert await matching(log, "passed:false") == [A]
    assert (labels[A].tags, labels[A].passed, labels[A].judged_by) == (("new",), False, "user")
    assert (labels[B].tags, labels[B].passed) == ((), None)


async def test_a_program_of_format_1_is_judged_by_how_it_ended(home):
    records = [
        made_up(kind="run", trace_id=trace_id, outcome=outcome)
        for trace_id, outcome in ((A, "ok"), (B, "failed"), (C, "cancelled"))
    ]
    async with log_of(home, records) as log:
        labels = await labels_of(log, [A, B, C])
    assert [one.passed for one in labels.values()] == [True, False, None]


async def test_without_a_case_it_is_the_first_question(core):
    question = "Book a flight.\n" + "Window seat, please. " * 20 + "To Oslo."
    first = await record_chat(core, question, trace_id=A)
    last = await record_chat(core, question, "Which day?", "Monday", trace_id=A)
    await core.recorder.settled(first.record)
    await core.recorder.settled(last.record)

    [summary] = await recent_traces(core.log)
    assert (await with_whole_case(core.log, summary.labels)).case == question
    assert await matching(core.log, "case:book*") == [A]
    assert await matching(core.log, f'case:"{question}"') == [A]
    assert await matching(core.log, "case:Monday") == []
    await label_run(core, A, Labels(case="flight"))
    assert await matching(core.log, "case:book*") == []


async def test_an_export_of_a_run_takes_its_mark_along_and_the_chain_covers_it(core, tmp_path):
    entry = await record_chat(core, "How many?", trace_id=A)
    await core.recorder.settled(entry.record)
    await label_run(core, A, Labels(passed=False, judged_by="user"), "Wrong count")
    await label_run(core, B, Labels(tags=("other",)))
    path = tmp_path / "run.jsonl"

    assert (await labels_of(core.log, [A]))[A].note == "Wrong count"
    assert await export(core, Selection(f"trace:{A}"), path) == 2
    assert first_bad_seq(path) is None
    whole = path.read_text()
    for old, new in ((r"passed\":false", r"passed\":true"), ('"question":"How', '"question":"Wow')):
        assert old in whole
        path.write_text(whole.replace(old, new))
        assert first_bad_seq(path) and not (await verify_export(path)).ok


def test_tags_are_words_that_a_filter_can_name():
    assert Labels.typed(["v1, V1", "gpt-4o/mini"]).tags == ("v1", "gpt-4o/mini")
    for bad in ("", "two words", "v*", "-x", "x" * 101):
        with pytest.raises(UsageError, match="cannot be a tag"):
            Labels.typed([bad])
