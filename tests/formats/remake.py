"""Makes the samples of the current formats: `python -m tests.formats.remake`.

Those of a released version are never made again. A new version gets a new folder.
"""

import asyncio
import shutil
import tarfile
import tempfile
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import get_args

from mellow.base.home import Home
from mellow.base.labels import Labels
from mellow.base.records import Content, Entry, Kind, Mask, Outcome, Payload, Source
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.ingest.server.keys import KeyRing
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.drafts import Drafts, KeptDraft
from mellow.replay.pingmate.versions import Answer, VersionFiles, Versions
from mellow.store.errors import DiskFull
from mellow.store.migrations import VERSION
from mellow.store.retention import schedule
from mellow.store.schema import SPAN
from mellow.store.write import recovery
from mellow.store.write.markers import Markers
from mellow.store.write.spool import LossCounter, spool
from mellow.testing.recording_file import save_recording
from tests.support.asking import send_draft
from tests.support.logfiles import days_ago, sql, written
from tests.support.logs import made_up
from tests.support.scripted_agent import ScriptedAgent, Use
from tests.support.settings import write_settings
from tests.support.traffic import JSON, record_chat
from tests.support.upstream import Upstream
from tests.support.waiting import logged

SAMPLES = Path(__file__).with_name(f"v{VERSION}")
SECRET = "sk-proj-CANARY81Qw7Er6Ty5Ui4Op3As2Df1"
FILTER = "-kind:system"
POLICY = '[log]\nretention = "forever"\nmax_size = "2GB"'

_EVERY_FIELD = {
    "kind": "model", "locality": "cloud", "outcome": "truncated", "error": "It said “no” \x1b",
    "duration_us": 1_234_567, "first_token_us": 1001, "method": "POST", "host": "api.example",
    "url": "https://api.example/v1/chat/completions?q=é", "status": 200, "provider": "example",
    "model": "big", "finish_reason": "length", "input_tokens": 100, "output_tokens": 20,
    "cached_tokens": 80, "cache_write_tokens": 5, "reasoning_tokens": 7, "cost": 0.0125,
    "cost_is_lower_bound": True,
    "agent": "shop", "tool": "get_stock", "trace_id": "ab" * 16, "parent_id": "a" * 16,
    "replay_of": "b" * 16, "ruling": "response edited", "inferred": "parent",
    "observed_parent_id": "c" * 16, "arguments_hash": "d" * 16, "question": "Any left?",
    "conversation_id": "e" * 16, "duplicate_of": "f" * 16,
    "labels": Labels(("v1",), "refund", True, "user").stored(),
}  # fmt: skip
_STREAM = b'data: {"choices":[{"index":0,"delta":{"content":"Hel"}}]}\n\n'
_EVERY_PART = Content(
    Payload([("Authorization", "[masked:1]"), ("X-Twice", "1"), ("X-Twice", "2")], b"\xff\0"),
    Payload([("Content-Type", "text/event-stream")], _STREAM, "it ended before the body did"),
    [Mask("[masked:1]", "header Authorization", "SHOP_KEY"), Mask("[masked:2]", "url", None)],
    event_times_ms=[3, 40],
    output="Hel",
    phase_ends_us=[("connect", 200), ("TLS", 500), ("first byte", 900)],
)


def _varied():
    step = made_up("", kind="tool").with_label('stock(sku="a")', "repeat").with_gist("42")
    yield Entry(step, Content())
    yield Entry(made_up("every field", **_EVERY_FIELD), _EVERY_PART)
    yield Entry(made_up("private", url="http://h.example/?q=1"), _EVERY_PART).without_content()
    kinds = cycle(kind for kind in get_args(Kind) if kind != "system")
    ways = zip(kinds, cycle(get_args(Outcome)), cycle([None, "trace", "record"]), strict=False)
    for source, (kind, outcome, inferred) in zip(get_args(Source), ways, strict=False):
        record = made_up(f"{kind} 語", kind=kind, source=source, outcome=outcome, inferred=inferred)
        yield Entry(record, Content(response=Payload(body=b'{"n":18446744073709551617}')))


async def _begin_late_in_the_chain(core):
    """So that there is an anchor, a full span, inherited history and an unfinished pruning."""
    async with days_ago(core, 40):
        await core.recorder.record(*[Entry(made_up(), Content()) for _ in range(SPAN - 8)])
        await core.clear()
        await record_chat(core, "an opening that outlives its record")
    await record_chat(core, "an opening that outlives its record", "yes", "and more " * 20)
    await written(core)
    await core.prune()
    sql(core.home, "INSERT INTO pruning (through_seq) SELECT anchor_seq FROM chain")


async def _grow_one_message(core):
    """So that there are messages in parts."""
    notes = "".join(f"Note {number} is about order {number * 7}. " for number in range(900))
    await record_chat(core, notes)
    await record_chat(core, f"{notes}A postscript, with {SECRET}.")
    await written(core)


async def _leave_things_undone(core):
    writer = core.recorder.writer
    markers = Markers(writer)
    await markers.leave([made_up("a long call", outcome=None)])
    markers.close()
    content = replace(_EVERY_PART, output="spooled")
    spool(writer.path, [Entry(made_up("a spooled call", **_EVERY_FIELD), content)])
    tally = LossCounter(writer.path)
    tally.add(3, DiskFull(writer.path))
    tally.close()


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def _pack(home, archive_name, *names):
    with tarfile.open(SAMPLES / f"{archive_name}.tar.xz", "w:xz") as archive:
        for name in names:
            archive.add(home.data_folder / name, name, filter=_anonymous)


async def remake(home):
    write_settings(home)
    async with open_core(home) as core:
        await _begin_late_in_the_chain(core)
        write_settings(home, POLICY)
        await _grow_one_message(core)
        await core.recorder.record(*_varied())
        await export(core, Selection(), SAMPLES / "export.jsonl")
        await export(core, Selection(FILTER), SAMPLES / "export-no-content.jsonl", content=False)
        await _leave_things_undone(core)
    sql(home, "INSERT INTO future_dated VALUES (1, 1)")
    sql(home, "VACUUM")
    _pack(home, "log", "activity.db", "activity.head", "spool")


async def remake_thread_and_recording(home):
    async with Upstream() as upstream:
        ScriptedAgent.prepare(home, upstream, "openai")
        async with open_core(home) as core:
            agent = ScriptedAgent(core, upstream, "openai")
            thread = agent.says("", Use()).says("42 are left.").thread()
            thread.id = "sample"
            await thread.ask("Any ab-100 left?")
            (SAMPLES / "recording.jsonl").unlink(missing_ok=True)
            save_recording(SAMPLES / "recording.jsonl", await logged(core))
    shutil.copytree(
        home.data_folder / "memory" / "threads", SAMPLES / "threads", dirs_exist_ok=True
    )


async def remake_small_files(home):
    """A note, a draft, a request's versions and a key, with the log that the versions are in."""
    write_settings(home, POLICY)
    async with Upstream() as upstream, open_core(home) as core:
        masker = core.capture.caught_up_masker()
        core.runtime.memory.notes.save("shop", f"The supplier's key is {SECRET}")
        body = b'{"model":"smol","messages":[{"role":"user","content":"{{word}}"}]}'
        draft = Draft("POST", f"{upstream.url}/v1/chat/completions", JSON, body)
        draft = draft.with_header(f"Authorization: Bearer {SECRET}")
        entry = await send_draft(core, draft, environment={"word": "Hello"})
        kept = KeptDraft("sample", replace(draft, original=entry.record), ("body", '[{"half'))
        Drafts(home, masker).keep(kept)
        versions = Versions(draft)
        versions.add(draft, [Answer.of(entry)])
        VersionFiles(home, core.log, masker).save("sample", versions)
    KeyRing(home).create("ci", ["models"])
    sql(home, "VACUUM")
    _pack(home, "small-files", "activity.db", "memory/notes", "drafts", "versions", "keys.json")


if __name__ == "__main__":
    schedule.LOOK_SECONDS = recovery.LOOK_SECONDS = 3600
    SAMPLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(remake(Home.at(Path(folder, "log"))))
        asyncio.run(remake_thread_and_recording(Home.at(Path(folder, "agent"))))
        asyncio.run(remake_small_files(Home.at(Path(folder, "small"))))
