"""What a diagnosis can read, and how little of it is read again."""

import asyncio

from mellow.analysis.findings import facts
from mellow.analysis.findings.diagnosis import FindingMarks, findings_among, records_of_trace
from mellow.base.records import Entry
from tests.support.chats import use
from tests.support.entries import completion
from tests.support.logfiles import sql

WARNING = [("X-Warning", "unknown sku")]


async def test_withheld_content_limits_a_diagnosis_and_raises_no_false_alarm(program):
    for number in range(4):
        program.uses(f"{number} units", fetched={"units": number})
    program.says(status=429)
    program.ends("failed")
    await program.save(Entry.without_content)
    [finding] = await program.findings()
    assert (finding.rule, "withheld" in finding.explanation) == ("rate-limit", True)
    assert "was withheld, which limits this diagnosis" in await program.notes()


async def test_damaged_content_is_said_to_be_so(program, home):
    program.uses("42")
    program.says("42")
    await program.save()
    sql(home, "UPDATE contents SET envelope = x'01ff' WHERE seq = 1")
    sql(home, "UPDATE pieces SET data = x'01ff'")
    assert await program.rules() == []
    assert "is damaged" in await program.notes()


async def test_an_answer_from_another_model_is_noted(program):
    for served in ("smol-2027-01-01", "/models/SmolLM2.gguf", "qwen3"):
        program.says(response=completion(model=served))
    assert await program.notes() == "A request for smol was answered by qwen3."


async def test_a_record_in_no_trace_has_findings_and_a_mark(program):
    program.begin(source="gateway")
    program.http(response_headers=WARNING, trace_id=None)
    program.http(trace_id=None)
    warned, _ = records = await program.save()
    [finding] = await findings_among(program.log, await records_of_trace(program.log, warned))
    assert finding.records == [warned]
    assert await FindingMarks(program.log).among(records) == {warned.id}


async def test_marks_follow_a_growing_trace_and_read_each_record_once(program, monkeypatch):
    read, facts_of, marks = [], facts.facts_of, FindingMarks(program.log)

    def counted(entry, *pieces):
        read.append(entry.record.id)
        return facts_of(entry, *pieces)

    monkeypatch.setattr(facts, "facts_of", counted)
    asker = program.says("", use(sku="ab-100"))
    page = await program.save()
    assert await marks.among(page) == set()
    program.ends()
    await program.save()
    assert await marks.among(page) == {asker}
    assert len(read) == len(set(read)) == 2


async def test_marks_are_right_after_a_cancelled_call(program):
    warned = program.http(response_headers=WARNING)
    page, marks = await program.save(), FindingMarks(program.log)
    for turns in range(0, 200, 10):
        task = asyncio.create_task(marks.among(page))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    assert await marks.among(page) == {warned}
