"""A secret that became known after it was recorded is in no export."""

import base64
import json
import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest

from mellow.base.home import Home
from mellow.capture.masking.masker import TOKEN
from mellow.core import open_core
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file
from mellow.formats.verify import verify_export
from mellow.store.masks import note_stored_masks
from mellow.views.report.writer import write_report
from tests.support.aws_streams import AWS_EVENTS, invoke_stream
from tests.support.exports import export_lines
from tests.support.logfiles import found, sql, written
from tests.support.strangers_verifier import first_bad_seq
from tests.support.streams import read
from tests.support.traffic import JSON, record_chat, record_http
from tests.support.upstream import DONE, SSE, delta

SECRET = "Zk8qW3vXp7Lm2Rt9"
TELLINGS = {
    "header": lambda secret: {"headers": [("X-Api-Key", secret)]},
    "cookie": lambda secret: {"headers": [("Cookie", f"theme=dark; sid={secret}")]},
    "basic": lambda secret: {
        "headers": [("Authorization", f"Basic {base64.b64encode(f'a:{secret}'.encode()).decode()}")]
    },
    "request": lambda secret: {"body": json.dumps({"password": secret}).encode()},
    "response": lambda secret: {"response": json.dumps({"access_token": secret}).encode()},
}


async def record_early_and_late(home, early, secret=SECRET, telling="header"):
    """Each in a process of its own, as the export is, so that only the log knows the secret."""
    async with open_core(home) as core:
        await early(core)
        await record_chat(core, "and an innocent call")
        await written(core)
    async with open_core(home) as core:
        await record_http(core, **TELLINGS[telling](secret))
        await written(core)


async def exported(home, path, **options):
    async with open_core(home) as core:
        await export(core, Selection("seq<=2"), path, **options)
    return path.read_text()


async def test_it_is_masked_inside_the_base64_of_a_binary_stream(home, tmp_path):
    stream = invoke_stream([{"generation": text} for text in ("Use ", SECRET[:7], SECRET[7:])])
    url = "http://127.0.0.1:9/model/smol/invoke-with-response-stream"
    await record_early_and_late(
        home, lambda core: record_http(core, url, method="POST", body=b"{}", response=stream)
    )

    lines = map(json.loads, (await exported(home, tmp_path / "out.jsonl")).splitlines())

    response = next(line["response"] for line in lines if line.get("response"))
    reply = read(url, base64.b64decode(response["body"]), content_type=AWS_EVENTS)
    assert TOKEN.sub("*", reply.message.text) == "Use *"


@pytest.mark.parametrize("telling", TELLINGS)
async def test_it_is_masked_however_it_became_known(home, tmp_path, telling):
    said = f"Log in with {SECRET}."
    await record_early_and_late(home, lambda core: record_chat(core, said), telling=telling)

    text = await exported(home, tmp_path / "out.jsonl")

    assert SECRET not in text
    assert "Log in with *." in TOKEN.sub("*", text)


@pytest.mark.parametrize(
    "secret",
    ["Xk9&Nb(q;e<w7=z!", "Winter2024!", 'q7"}Z`k\\n{9}Wx!v2Jb', "a/B3+x9Qz/k7W==", "é7Kq-x9"],
)
@pytest.mark.parametrize(
    "around", ["use {} now", "({}),", "a\n{}\nb", "x={};y=1", "run -p{}", "\x1b[1m{}\x1b[0m"]
)
async def test_it_is_found_among_any_punctuation(home, tmp_path, secret, around):
    said = around.format(secret)
    await record_early_and_late(home, lambda core: record_chat(core, said), secret, "request")

    call = export_lines(await exported(home, tmp_path / "out.jsonl"))[1]

    [message] = json.loads(call["request"]["body"])["messages"]
    assert TOKEN.sub("{}", message["content"]) == around


@pytest.mark.parametrize("format", ["jsonl", "csv", "md", "har"])
async def test_no_format_holds_it_in_any_place(home, tmp_path, format):
    async def early(core):
        stream = delta(content=f"it is {SECRET[:5]}") + delta("stop", content=SECRET[5:]) + DONE
        await record_chat(
            core,
            f"see {quote(f'/a b/{SECRET}')}",
            url=f"http://127.0.0.1:9/{SECRET}/chat/completions?x={SECRET}",
            headers=[*JSON, ("X-Note", SECRET)],
            response=stream,
            response_headers=list(SSE.items()),
        )

    await record_early_and_late(home, early)

    text = await exported(home, tmp_path / "out", format=format)

    assert SECRET[:5] not in text
    assert SECRET[5:] not in text


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("url", ["http://127.0.0.1:9/v1", f"http://127.0.0.1:9/{SECRET}"])
async def test_the_export_verifies_as_far_as_it_can(home, tmp_path, url, content):
    await record_early_and_late(
        home, lambda core: record_chat(core, f"use {SECRET}", url=f"{url}/chat/completions")
    )
    path = tmp_path / "out.jsonl"
    text = await exported(home, path, content=content)

    verdict = await verify_export(path)

    assert SECRET not in text
    is_remasked = content or SECRET in url
    assert (verdict.ok, verdict.records) == (True, 2)
    assert verdict.remasked == ([1] if is_remasked else [])
    assert ("as far as it can be checked" in verdict.lines()[0]) == is_remasked
    assert "salt" not in export_lines(text)[1]["chain"]
    assert first_bad_seq(path) is None
    path.write_text(text.replace('"status":200', '"status":500'))
    assert (await verify_export(path)).fault.seq == (2 if SECRET in url else 1)


async def test_such_an_export_imports_with_its_content(home, tmp_path):
    await record_early_and_late(home, lambda core: record_chat(core, f"use {SECRET}"))
    await exported(home, tmp_path / "out.jsonl")

    async with open_core(Home.at(tmp_path / "other")) as core:
        await import_file(core, tmp_path / "out.jsonl")
        entry = await core.log.entry((await found(core, "kind:model use"))[0])

    [mask] = entry.content.masks
    assert f"use {mask.token}".encode() in entry.content.request.body


async def test_a_reports_text_does_not_hold_it(home, tmp_path):
    await record_early_and_late(
        home, lambda core: record_chat(core, f"use {SECRET}", answer=SECRET, trace_id="a" * 32)
    )
    async with open_core(home) as core:
        await write_report(core, "a" * 32, tmp_path / "report.md")
    assert SECRET not in (tmp_path / "report.md").read_text()


async def test_a_word_that_was_once_a_password_stays_a_word(home, tmp_path):
    await record_early_and_late(
        home, lambda core: record_chat(core, "import inventory"), "inventory", "request"
    )
    assert "import inventory" in await exported(home, tmp_path / "out.jsonl")
    assert (await verify_export(tmp_path / "out.jsonl")).remasked == []


async def test_the_masks_of_an_older_log_are_found_by_its_migration(home):
    await record_early_and_late(home, lambda core: record_chat(core, "password: Winter2024!"))
    noted = sql(home, "SELECT token FROM masks")
    with closing(sqlite3.connect(home.log_file, isolation_level=None)) as db:
        db.execute("DELETE FROM masks")
        note_stored_masks(db)
    assert len(noted) == 2
    assert sql(home, "SELECT token FROM masks") == noted
