import json
import shlex
import sys

import pytest
from markdown_it import MarkdownIt

from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.formats.importing import load_for_viewing
from mellow.formats.jsonl import OPENING_FENCE
from mellow.formats.verify import verify_export
from mellow.runtime.approval import Answer
from mellow.store.opening import open_for_reading
from mellow.views.report import story
from mellow.views.report.writer import write_report
from tests.support.command import mellow
from tests.support.logfiles import written
from tests.support.settings import write_settings
from tests.support.shop import STOCK, Shop
from tests.support.traffic import JSON, record_chat, record_http

TRACE = "ab" * 16
SECRET = "sk-proj-Zq81LmXw02PdRt55KcAa17Bb"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.md"


@pytest.fixture
async def wrong_run(home, upstream, core):
    """The trace of an approved tool call whose API gives its reason only in a header."""
    file = f'instructions = "Mind the shop."\nmax_steps = 5\n{STOCK}approval = "ask"'
    shop = Shop(home, upstream, file).calls("ab-100").says("There are none.")
    shop.other = lambda call: call.reply({"units": 0}, headers={"X-Warning": "unknown sku"})

    async def approve(_):
        return Answer("once")

    result = await shop.run(core, "How many ab-100?", approver=approve)
    await written(core)
    await record_chat(core, "Unrelated words", trace_id=TRACE)
    await written(core)
    return result.trace_id


def sections_of(path):
    text = path.read_text().partition(f"\n{OPENING_FENCE}")[0]
    return dict(part.split("\n", 1) for part in text.split("\n## ")[1:])


async def test_a_report_tells_all_that_the_trace_knows(core, wrong_run, path):
    made = await write_report(core, wrong_run, path, story.ReporterNotes(expected="42 units"))

    told = {
        "Expected and observed": ["42 units", "There are none."],
        "Findings": ["unknown sku"],
        "Reproduce it": ["mellow tui report.md", "mellow ask shop 'How many ab-100?'"],
        "Setup": [
            "Mellow 0.1.0, build ",
            "the agent `shop`",
            "Local: 2 model",
            "`smol` on `local`",
        ],
        "Changed settings": ["discover = false", "max_steps = 5", 'approval.get_stock = "ask"'],
        "Prompt": ["Mind the shop.", "How many ab-100?", "Left to fill in"],
        "What was exercised": ["seen", "GET /stock?sku=ab-100", "Left to fill in"],
        "Tool loop": [
            '{"sku": "ab-100"}',
            "Approved by the user.",
            '"units": 0',
            "There are none.",
        ],
        "Speed and memory": ["tokens per second", "Physical memory"],
        "Doctor": ["✓ chain", "$MELLOW_HOME/config.toml"],
    }
    sections = sections_of(path)
    assert [(s, text) for s in told for text in told[s] if text not in sections[s]] == []
    assert (made.records, made.blanks) == (6, 3)
    assert "Unrelated" not in path.read_text()
    assert str(core.home.data_folder) not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600


async def test_it_verifies_and_opens_after_its_text_is_edited_but_not_its_records(
    core, wrong_run, path, tmp_path
):
    await write_report(core, wrong_run, path)
    text = path.read_text()
    edited = f"Hello,\n\n{text.replace('**Left to fill in**', '42')}\nThanks!\n"
    path.write_text(edited, encoding="utf-8-sig", newline="\r\n")

    verdict = await load_for_viewing(path, viewer := Home.at(tmp_path / "viewer"))
    async with open_for_reading(viewer) as log:
        assert (verdict.ok, await log.count()) == (True, 6)
    assert "and not its text" in "".join(verdict.lines())

    path.write_text(text.replace("There are none.", "There are 42."))
    assert not (await verify_export(path)).ok


async def test_without_content_none_is_in_the_text_or_the_export(core, wrong_run, path):
    await write_report(core, wrong_run, path, content=False)

    for content in ("ab-100", "Mind the shop", "are none", "unknown sku", "units", "Approved"):
        assert content not in path.read_text()
    assert "shown by #" in sections_of(path)["Findings"]
    assert "nothing can be replayed" in sections_of(path)["Reproduce it"]
    assert (await verify_export(path)).ok


async def test_recorded_text_is_never_markup_and_secrets_are_masked(core, path):
    hostile = f"``<img src=x>\r![a](b)\n{OPENING_FENCE}\n{{}}\n## Forged\x1b[2J {SECRET}"
    await record_chat(core, hostile, answer=hostile, model="`<b>`", trace_id=TRACE)
    await written(core)

    await write_report(core, TRACE, path, story.ReporterNotes(screen=f"Bad key {SECRET[:-2]}Cc"))

    text = path.read_text()
    page = MarkdownIt().render(text)
    assert not any(part in page for part in ("<img", "<b>", "<h2>Forged", "\x1b", "Zq81LmXw"))
    assert (await verify_export(path)).records == 1


async def test_an_inferred_tool_call_is_not_passed_off_as_seen(core, path):
    call = {"id": "a", "function": {"name": "get_stock", "arguments": "{}"}}
    asked = {"role": "assistant", "tool_calls": [call]}
    question = {"role": "user", "content": "Stock?"}
    result = {"role": "tool", "tool_call_id": "a", "content": "none"}
    reply = json.dumps({"choices": [{"message": asked, "finish_reason": "tool_calls"}]}).encode()
    await record_chat(core, "Stock?", response=reply, trace_id=TRACE)
    body = json.dumps({"model": "smol", "messages": [question, asked, result]}).encode()
    await record_chat(core, body=body, answer="Sold out", trace_id=TRACE)
    await written(core)

    await write_report(core, TRACE, path)

    sections = sections_of(path)
    [line] = [one for one in sections["What was exercised"].split("\n") if "tool get_" in one]
    assert "inferred" in line
    assert "Sold out" in sections["Tool loop"].partition("Continuation")[2]
    assert "mellow run --replay report.md -- COMMAND" in sections["Reproduce it"]


async def test_oauth_keeps_the_error_and_the_links_and_no_code(core, path):
    code, site = "4Xq9TbLm27KdPw81", "http://127.0.0.1:9"
    back = "redirect_uri=http%3A%2F%2Flocalhost%2Fcallback"
    await record_http(
        core,
        f"{site}/authorize?response_type=code&state=s1&{back}",
        status=302,
        response_headers=[("Location", f"http://localhost/callback?code={code}&state=s1")],
        trace_id=TRACE,
    )
    await record_http(core, f"{site}/callback?code={code}&state=s1", trace_id=TRACE)
    await record_http(
        core,
        f"{site}/token",
        method="POST",
        headers=[("Content-Type", "application/x-www-form-urlencoded")],
        body=f"grant_type=authorization_code&code={code}&{back}%2F".encode(),
        status=400,
        response_headers=JSON,
        response=b'{"error": "invalid_grant"}',
        trace_id=TRACE,
    )
    await written(core)

    await write_report(core, TRACE, path)

    oauth = sections_of(path)["OAuth"]
    assert "#2, HTTP 200: a callback with a code whose `state` is that of #1" in oauth
    assert "`redirect_uri` differs from that of #1; error category `invalid_grant`" in oauth
    assert code not in path.read_text()


async def test_a_file_is_replaced_only_on_request(core, path):
    await record_chat(core, trace_id=TRACE)
    await written(core)
    path.write_text("mine")

    with pytest.raises(UsageError, match="--force"):
        await write_report(core, TRACE, path)
    assert path.read_text() == "mine"

    await write_report(core, TRACE, path, replace=True)
    assert (await verify_export(path)).ok


@pytest.mark.slow
async def test_the_command_in_a_report_replays_the_program_elsewhere(
    upstream, path, tmp_path, monkeypatch
):
    upstream.answer = lambda call: call.reply(b"7 units")
    fetch = f"import urllib.request as u; print(u.urlopen('{upstream.url}/stock').read().decode())"
    await mellow("run", "--", sys.executable, "-c", fetch)
    made = await mellow("report", "last", "-o", path)
    assert (made.status, made.out) == (0, f"{path}\n")

    [command] = [line for line in path.read_text().split("\n") if "mellow run --replay rep" in line]
    write_settings(Home.at(tmp_path / "other"))
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "other"))
    monkeypatch.chdir(tmp_path)
    upstream.calls.clear()
    replayed = await mellow(*shlex.split(command)[1:])
    assert (replayed.status, replayed.out, upstream.calls) == (0, "7 units\n", [])


async def test_commands_name_records_by_id_since_numbers_change_on_import(core, path):
    failed = (await record_http(core, status=500, trace_id=TRACE)).record
    await core.recorder.settled(failed)
    await write_report(core, TRACE, path)
    assert f"Next: `mellow replay {failed.id}`" in path.read_text()


async def test_content_that_the_log_withheld_is_not_claimed(home, core, path):
    write_settings(home, '[log]\ncontent = "metadata"')
    await core.recorder.apply_policy()
    await core.recorder.settled((await record_http(core, trace_id=TRACE)).record)
    assert not (await write_report(core, TRACE, path)).has_content
    assert "It holds no content" in path.read_text()
