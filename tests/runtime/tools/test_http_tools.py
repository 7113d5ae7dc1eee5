import json
from email import message_from_bytes
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.capture.masking.masker import Masker
from mellow.runtime.tools.encoding import LARGEST_UPLOAD
from mellow.runtime.tools.entries import HttpEntry
from mellow.runtime.tools.http_tools import http_tool
from mellow.runtime.tools.tool import BadCall
from tests.support.workshop import AUTO, ORDER, STOCK

ORIGIN = "http://127.0.0.1:9"
MASKER = Masker(b"key", {"SHOP_TOKEN": "a&b {x}"})


def action(target, folder=Path(), **fields):
    return http_tool(HttpEntry(name="f", url=ORIGIN + target, **fields), folder, MASKER)


def request(target, arguments, **fields):
    fields = {"parameters": {name: {} for name in arguments}} | fields
    return action(target, **fields).request(arguments)


def parts(sent):
    head = f"Content-Type: {dict(sent.headers)['Content-Type']}\r\n\r\n"
    return [
        (
            p.get_param("name", header="content-disposition"),
            p.get_filename(),
            p.get_payload(decode=True),
        )
        for p in message_from_bytes(head.encode() + sent.body).get_payload()
    ]


awkward = st.text("/?#&=%+ .\r\né{}$", min_size=1).filter(lambda text: text not in (".", ".."))


@given(awkward | st.sampled_from(["${SHOP_TOKEN}", "{b}", "../admin"]))
def test_an_argument_stays_one_value_wherever_it_goes(text):
    url = urlsplit(request("/items/{a}/x?b={b}#top", dict.fromkeys("abc", text)).url)
    assert list(map(unquote, url.path.split("/"))) == ["", "items", text, "x"]
    assert parse_qsl(url.query) == [("b", text), ("c", text)]
    assert json.loads(request("/", {"a": text}, method="POST").body) == {"a": text}


@pytest.mark.parametrize("value", ["", ".", "..", None])
def test_an_argument_cannot_lead_to_another_path(value):
    with pytest.raises(BadCall, match="item-id is part of a path"):
        request("/items/{item-id}", {"item-id": value}, method="DELETE")


def test_a_query_takes_dots_lists_and_other_json():
    arguments = {"a": "..", "b": [1, "x"], "c": True, "d": None, "e": 2**64 + 1}
    assert request("/?a={a}", arguments).url == f"{ORIGIN}/?a=..&b=1&b=x&c=true&e={2**64 + 1}"


@pytest.mark.parametrize("arguments", [{}, {"n": None}])
def test_an_argument_with_a_default_is_optional(arguments):
    parameters = {"n": {"default": 5}}
    assert request("/", arguments, parameters=parameters).url == f"{ORIGIN}/?n=5"
    assert action("/", parameters=parameters).spec.schema["required"] == []


def test_variables_are_read_into_the_url_and_the_headers():
    headers = {"X-Key": "${SHOP_TOKEN}", "content-type": "application/x+json", "user-agent": "me"}
    sent = request("/?key=${SHOP_TOKEN}", {}, method="POST", headers=headers)
    assert sent.url == f"{ORIGIN}/?key=a%26b%20%7Bx%7D"
    assert dict(sent.headers) == headers | {"X-Key": "a&b {x}"}
    with pytest.raises(BadCall, match="UNSET, which is not set"):
        request("/", {}, headers={"X-Key": "${UNSET}"})


@given(awkward | st.sampled_from(["@/tmp/x", '"; filename="x', "\r\n--"]))
def test_an_argument_stays_one_field_of_a_form(text):
    form = request("/", {"a": text, "b": [1, 2], "c": None}, method="POST", body="form")
    assert parse_qsl(form.body.decode()) == [("a", text), ("b", "1"), ("b", "2")]
    multipart = request("/", {"a": text, "b": {"x": 1}}, method="POST", body="multipart")
    assert parts(multipart) == [("a", None, text.encode()), ("b", None, b'{"x":1}')]


@pytest.mark.parametrize("value", ["@elsewhere.test", "//elsewhere.test", "\\elsewhere.test"])
def test_an_argument_cannot_change_the_host(value):
    assert urlsplit(request("/{a}", {"a": value}).url).netloc == "127.0.0.1:9"


@pytest.fixture
def upload(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("out/a.csv", "out/.env", "logo.png", "private.txt"):
        (tmp_path / name).write_text(f"in {name}")
    (tmp_path / "out/link").symlink_to(tmp_path / "private.txt")
    return action("/", tmp_path, method="POST", files={"logo": "logo.png", "report": "out"})


def test_a_named_file_is_sent_and_the_model_picks_from_a_folder(upload, tmp_path):
    assert list(upload.spec.schema["properties"]) == ["report"]
    assert str(tmp_path / "out/a.csv") in upload.action({"report": "a.csv"})
    assert parts(upload.request({"report": "a.csv"})) == [
        ("report", "a.csv", b"in out/a.csv"),
        ("logo", "logo.png", b"in logo.png"),
    ]


@pytest.mark.parametrize(
    "name",
    ["../private.txt", "HERE/private.txt", "link", ".env", "", ".", "a\0", "x" * 999, 7],
    ids=lambda name: repr(name)[:20],
)
def test_no_other_file_can_be_picked(upload, tmp_path, name):
    name = name.replace("HERE", str(tmp_path)) if isinstance(name, str) else name
    with pytest.raises(BadCall, match=r"not a file that this tool may send. Files: a.csv"):
        upload.request({"report": name})


def test_the_model_cannot_replace_a_named_file(upload):
    with pytest.raises(BadCall, match="There is no argument logo"):
        upload.request({"report": "a.csv", "logo": "private.txt"})


def test_a_file_past_the_limit_is_refused_unread(upload, tmp_path):
    with (tmp_path / "out/big").open("wb") as file:
        file.truncate(LARGEST_UPLOAD + 1)
    with pytest.raises(BadCall, match="over the limit"):
        upload.action({"report": "big"})


@pytest.mark.parametrize(
    ("reply", "outcome", "told"),
    [
        ((b"no such sku", 404), "failed", "HTTP 404: no such sku"),
        ((b"", 302, {"Location": "/login"}), "failed", "HTTP 302"),
        ((b"", 204), "ok", "HTTP 204"),
        ((b"PNG\0",), "ok", "of binary data]"),
        ((b"???", 200, {"Content-Encoding": "gzip"}), "failed", "its Content-Encoding."),
    ],
)
async def test_the_model_learns_why_the_body_is_not_the_answer(shop, reply, outcome, told):
    shop.upstream.answer = lambda call: call.reply(*reply)
    await shop.open(STOCK)
    assert (await shop.call("get_stock", sku="x")).endswith(told)
    assert await shop.outcomes("tool") == [outcome]


async def test_a_silent_tool_times_out_with_a_result(shop):
    shop.upstream.answer = lambda call: call.closed_by_caller()
    await shop.open(STOCK + "timeout = 0.05")
    assert "in time" in await shop.call("get_stock", sku="x")
    assert shop.results[0].is_error


async def test_the_request_sits_under_its_call_and_its_warnings_are_reported(shop):
    shop.upstream.answer = lambda call: call.reply({"units": 0}, headers={"X-Warning": "no sku"})
    await shop.open(ORDER + AUTO)
    await shop.call("order", sku="x")
    tool, http = await shop.entries()
    assert (http.record.parent_id, http.record.trace_id) == (tool.record.id, shop.context.trace_id)
    assert http.content.request.body == b'{"sku":"x"}'
    called, made, returned = shop.events
    assert (called.args, returned.result) == ({"sku": "x"}, {"units": 0})
    assert (made.record_id, made.warnings) == (http.record.id, ["x-warning: no sku"])


async def test_a_tools_secret_is_sent_but_in_no_question_or_record(shop):
    shop.upstream.answer = lambda call: call.reply(b"you sent CANARY/123456789")
    await shop.open(STOCK.replace("{sku}", "{sku}&t=${SHOP_TOKEN}") + 'approval = "ask"')
    shop.will_answer("once")
    assert await shop.call("get_stock", sku="x") == "you sent CANARY/123456789"
    assert shop.requests[0].target.endswith("t=CANARY%2F123456789")
    assert shop.questions[0].action.startswith("GET http://")
    assert "CANARY" not in f"{shop.questions}{await shop.entries()}"
