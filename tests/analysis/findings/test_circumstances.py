"""What a diagnosis owes to breakpoints, the content policy and a run that is not over."""

from dataclasses import replace

import pytest

from mellow.analysis.findings import explain_trace
from mellow.base.records import Entry
from mellow.base.text import plain_text
from mellow.ingest.run.offline.loading import load_recording
from mellow.store.write.markers import Markers
from mellow.store.write.spool import spool_folder
from mellow.views.findings import verdict_lines
from tests.support.logs import NOON, made_up

TIMEOUT = {"status": None, "ending": ("cancelled", "Cancelled by client.")}


@pytest.mark.parametrize(
    ("ruling", "answer", "rule"),
    [
        ("request failed", {"status": 429}, "breakpoint"),
        ("request timed out", TIMEOUT, "breakpoint"),
        ("request edited", {"status": 429}, "rate-limit"),
    ],
)
async def test_a_server_is_not_blamed_for_what_a_breakpoint_did(program, ruling, answer, rule):
    program.http(ruling=ruling, **answer)
    assert await program.rules() == [rule]
    assert ruling in await program.notes()


async def test_the_version_that_a_breakpoint_kept_is_no_second_event(program, home):
    warned = {"response_headers": [("X-Warning", "no sku")]}
    seen = program.http(ruling="request edited", **warned)
    program.context = replace(program.context, source="breakpoint", parent_id=seen, replay_of=seen)
    program.http(**warned)
    [finding] = await program.findings()
    assert [record.id for record in finding.records] == [seen]
    assert [one.id for one in (await load_recording(home, "last", None)).unused] == [seen]


async def test_no_replay_is_suggested_of_withheld_content(program):
    program.http(status=404)
    await program.save(Entry.without_content)
    [finding] = await program.findings()
    assert finding.next_step.startswith("`mellow show ")


async def test_a_trace_that_waits_for_approval_is_said_to_be_running(program):
    program.uses("unsent")
    logged = await program.save()
    place = {"trace_id": program.context.trace_id, "outcome": None, "started_us": NOON}
    running = [
        made_up("shop: Stock?", kind="run", **place),
        made_up(kind="approval", tool="get_stock", **place),
    ]
    spool_folder(program.writer.path).mkdir()
    markers = Markers(program.writer)
    await markers.leave(running)
    diagnosis = await explain_trace(program.log, running + logged)
    markers.close()
    assert diagnosis.notes == ["This trace is still running: get_stock waits for approval."]
    heading, title, *_ = map(plain_text, verdict_lines(diagnosis, 80))
    assert (heading.startswith("No findings so far"), title) == (True, "shop: Stock?")


async def test_a_status_is_quoted_once(program):
    program.http(status=404, response=b"404: Not Found")
    [finding] = await program.findings()
    assert finding.explanation == "  HTTP 404 Not Found"
