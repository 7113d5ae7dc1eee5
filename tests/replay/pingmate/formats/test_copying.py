import asyncio
import json
import re
import sys
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.capture.http.sender import SendOptions
from mellow.capture.masking.masker import Masker
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.formats.copying import as_curl, as_http, as_python
from mellow.replay.pingmate.formats.curl_reader import read_curl
from mellow.replay.pingmate.variables import Private
from tests.support.asking import send_draft
from tests.support.real_curl import arrived, needs_curl, run_script
from tests.support.traffic import JSON, record_http
from tests.support.upstream import Upstream

URL = "http://127.0.0.1:9/x"
KEY = "sk-Canary0123456789abcdef"
AWKWARD = st.text(st.sampled_from("a'\"\\$`!%@ \n\r\t\0\x1b{}é🙂\u2028^|#-"))
BODIES = st.binary(max_size=40) | AWKWARD.map(str.encode)
VALUES = st.text(st.sampled_from("a'\"\\$`!%@ ;:é{}")).map(str.strip)
HEADERS = st.lists(st.tuples(st.sampled_from(["X-A", "x-b", "Accept", "Content-Type"]), VALUES))
METHODS = st.sampled_from(["GET", "POST", "PUT", "DELETE", "M-SEARCH"])
TARGETS = st.text(st.sampled_from("a/?&=[]{}'$! é%\"<`|")).map(lambda text: f"/{text}z")
BIG = json.dumps({"text": "it's 5%\n" * 25_000}).encode()
EXPORTS = [as_curl, as_python, as_http]


@pytest.fixture
def masker():
    return Masker(b"key", {})


def recorded(*fields):
    draft = Draft(*fields)
    return draft.keeping_literal(*(text for _, text in draft.places()))


def assert_arrives(export, program, folder, method, target, headers, body):
    async def check():
        async with Upstream() as upstream:
            upstream.answer = lambda call: call.reply()
            draft = recorded(method, upstream.url + target, headers, body)
            script = export(draft, Masker(b"key", {}))
            assert script.replace("\n", "").isprintable()
            await run_script(script, folder, program=program)
            return upstream.calls

    [call] = asyncio.run(check())
    sent = [pair for pair in call.headers if pair[0] not in ("Host", "Content-Length")]
    assert (call.method, call.body) == (method, body)
    assert sent == [(name, value.encode().decode("latin-1")) for name, value in headers]


@needs_curl
@given(METHODS, TARGETS, HEADERS, BODIES)
@example("POST", "/", [], b"it's 5%\\n\n")
@example("POST", "/", [], b"@me")
@example("POST", "/", [], b"a\x001\\c%s")
@example("POST", "/", JSON, BIG)
@example("HEAD", "/", [("X-Empty", "")], b"")
def test_real_curl_sends_the_same_bytes_and_headers(tmp_path, method, target, headers, body):
    assert_arrives(as_curl, "bash", tmp_path, method, target, headers, body)


@pytest.mark.slow
@settings(max_examples=5)
@given(METHODS, TARGETS, HEADERS, BODIES)
@example("POST", "/", [("X-A", "é")], b"\xff\0'\"\\")
def test_the_python_script_sends_the_same_bytes(tmp_path, method, target, headers, body):
    assert_arrives(as_python, sys.executable, tmp_path, method, target, headers, body)


@given(METHODS, HEADERS, BODIES, st.booleans(), st.sampled_from([0.25, 30, 600]))
@example("POST", JSON, BIG, False, 600)
def test_our_reader_reads_our_command_back(masker, method, headers, body, flag, timeout):
    draft = recorded(method, URL + "?a[0]={b}", headers, body, SendOptions(timeout, flag, not flag))
    assert read_curl(as_curl(draft, masker), None) == (draft, [])


@needs_curl
@pytest.mark.slow
async def test_exports_fill_in_secrets_and_send_what_mellow_sends(
    core, upstream, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", KEY)
    upstream.answer = lambda call: call.reply()
    draft = Draft(
        "POST",
        '{{base}}/é "x"?key={{$env.SHOP_KEY}}&q={{word}}',
        [*JSON, ("Authorization", "Basic ann:{{$processEnv SHOP_KEY}}"), ("X-Api-Key", KEY)],
        b'{"k": "{{$processEnv SHOP_KEY}}x", "w": "{{word}}", "p": "%s"}' % (b"." * 110_000),
    )
    environment = {"base": upstream.url, "word": 'a "b"'}
    await send_draft(core, draft, environment=environment)
    for export, program in ((as_curl, "bash"), (as_python, sys.executable)):
        script = export(draft, core.capture.caught_up_masker(), environment)
        assert KEY not in script
        await run_script(script, tmp_path, program=program, SHOP_KEY=KEY)
    ours, by_curl, by_python = map(arrived, upstream.calls)
    assert ours == by_curl == by_python


@pytest.mark.parametrize("export", EXPORTS)
def test_no_typed_secret_is_copied(export, masker):
    draft = Draft(
        "POST",
        "http://ann:CANARY1x@127.0.0.1:9/x?api_key=CANARY2x&n={{n}}",
        [
            ("Authorization", "Basic {{n}}:CANARY3x"),
            ("Cookie", "a=CANARY4x; b={{n}}"),
            ("X-Api-Key", "{{plain}}"),
            *JSON,
        ],
        b'{"password": "CANARY5x", "a": "{{token}}", "b": "{{pin}}"}',
        variables={"n": "1", "plain": "CANARY6x"},
    )
    text = export(draft, masker, {"token": "CANARY7x", "pin": Private("CANARY8x")})
    assert "CANARY" not in text
    assert "__masked_" not in text


async def recorded_with_key(core, monkeypatch, **options):
    monkeypatch.setenv("SHOP_KEY", KEY)
    core.capture.caught_up_masker().read_variable("SHOP_KEY")
    headers = [("Authorization", f"Bearer {KEY}")]
    return Draft.of(await record_http(core, headers=headers, **options))


@pytest.mark.parametrize("export", EXPORTS)
async def test_a_mask_names_its_variable_only_for_its_own_origin(export, core, monkeypatch):
    draft, masker = await recorded_with_key(core, monkeypatch), core.capture.caught_up_masker()
    assert "SHOP_KEY" in export(draft, masker)
    elsewhere = export(draft.with_url("http://127.0.0.1:10/"), masker)
    assert re.search(r"AUTH_TOKEN_\d{5}", elsewhere)
    assert "SHOP_KEY" not in elsewhere


@pytest.mark.parametrize("export", EXPORTS)
async def test_an_imported_record_names_no_variable(export, core, monkeypatch):
    draft = await recorded_with_key(core, monkeypatch, source="import")
    assert "SHOP_KEY" not in export(draft, core.capture.caught_up_masker())


def test_a_value_that_needs_escaping_goes_by_another_name_in_curl(masker, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "a+b/c=123")
    command = as_curl(Draft(url=URL + "?key={{$processEnv SHOP_KEY}}"), masker)
    assert "key=$SHOP_KEY_URL_ENCODED" in command


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("pair", [("@file", "x"), ("X-A", "a\r\nX-B: b")])
def test_a_header_that_http_cannot_carry_is_refused(export, pair, masker):
    with pytest.raises(UsageError):
        export(Draft(url=URL, headers=[pair]), masker)


def test_http_text_keeps_references_and_defines_them(masker):
    draft = Draft("POST", "{{base}}/x", JSON, b"{}", name="Stock")
    assert as_http(draft, masker, {"base": "http://127.0.0.1:9", "unused": "1"}) == (
        "@base = http://127.0.0.1:9\n\n### Stock\n# @no-redirect\n"
        "POST {{base}}/x\nContent-Type: application/json\n\n{}\n"
    )


def test_http_text_says_when_it_cannot_hold_a_body(masker):
    draft = Draft("POST", URL, JSON, b"{}\n")
    assert "white space differs" in as_http(draft, masker)
    with pytest.raises(UsageError, match="save it"):
        as_http(replace(draft, body=b"\x1b[2J"), masker)
