import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.base.units import rfc3339
from mellow.formats.export import Selection, export
from mellow.formats.har_import import HarReader
from mellow.formats.importing import import_file, load_for_viewing
from mellow.formats.verify import verify_export
from mellow.replay.pingmate.draft import Draft
from mellow.store.read.reader import LogReader
from tests.support.asking import send_draft
from tests.support.command import mellow
from tests.support.leaks import assert_nowhere
from tests.support.paths import SHARED
from tests.support.traffic import record_http
from tests.support.upstream import DONE, delta
from tests.support.waiting import logged

HAR_FILES = SHARED / "har"
URL = "http://127.0.0.1:9/x"


def pairs(headers):
    return [{"name": name, "value": value} for name, value in headers.items()]


def entry(request=(), response=(), **fields):
    return {
        "startedDateTime": "2024-03-01T12:00:00.250+02:00",
        "time": 12.5,
        "request": {"method": "GET", "url": URL, **dict(request)},
        "response": {"status": 200, "content": {"size": 0}, **dict(response)},
    } | fields


@pytest.fixture
def har(tmp_path):
    def write(*entries):
        path = tmp_path / "capture.json"
        path.write_text(json.dumps({"log": {"entries": entries}}), "utf-8-sig")
        return path

    return write


def read(home, path):
    return list(HarReader(home).entries(path, lambda *_: None))


async def imported(core, path):
    await import_file(core, path)
    return [found for found in await logged(core) if found.record.source == "import"]


async def test_an_entry_keeps_its_own_times_and_a_second_import_adds_nothing(core, har):
    path = har(entry(), entry())
    first, _ = await imported(core, path)
    assert rfc3339(first.record.started_us) == "2024-03-01T10:00:00.250000Z"
    assert (first.record.duration_us, first.record.outcome) == (12_500, "ok")
    assert await import_file(core, path) == 0


@pytest.mark.parametrize(
    ("content", "body", "has_gap"),
    [
        ({"encoding": "base64", "text": "e30="}, b"{}", False),
        ({"text": "{}"}, b"{}", False),
        ({"size": 0}, b"", False),
        ({"size": 20}, b"", True),
        ({"encoding": "base64", "text": "?"}, b"", True),
    ],
)
def test_a_body_is_decoded_once_and_a_missing_one_is_not_empty(home, har, content, body, has_gap):
    headers = {"content-encoding": "gzip"}
    [(_, found)] = read(home, har(entry(response={"content": content, "headers": pairs(headers)})))
    assert (found.response.body, bool(found.response.gap)) == (body, has_gap)
    assert dict(found.response.headers) == headers


def test_a_form_is_rebuilt_from_its_parameters(home, har):
    posted = {"mimeType": "application/x-www-form-urlencoded", "params": pairs({"q": "a b&c"})}
    [found] = read(home, har(entry({"method": "POST", "postData": posted})))
    assert found.content.request.body == b"q=a+b%26c"


def test_a_request_whose_body_was_left_out_cannot_be_replayed(home, har):
    [found] = read(home, har(entry({"method": "POST", "bodySize": 900})))
    with pytest.raises(UsageError, match="does not hold it"):
        Draft.of(found)


def test_a_request_that_got_no_answer_failed_at_no_known_speed(home, har):
    [(record, _)] = read(home, har(entry(response={"status": 0, "_error": "net::ERR"}, time=-1)))
    assert (record.outcome, record.status, record.duration_us) == ("failed", None, None)
    assert record.error == "net::ERR"


def test_a_model_call_is_understood(home, har):
    body = json.dumps({"model": "smol", "messages": [{"role": "user", "content": "Hi"}]})
    request = {"method": "POST", "url": f"{URL}/v1/chat/completions", "postData": {"text": body}}
    stream = (delta(content="Hello") + delta("stop") + DONE).decode()
    contents = [
        {"mimeType": "text/event-stream"} | more for more in ({"text": stream}, {"size": 9})
    ]
    whole, bare = read(home, har(*(entry(request, {"content": content}) for content in contents)))
    assert (whole.record.kind, whole.record.summary) == ("model", "smol: Hello")
    assert (whole.record.first_token_us, bare.record.outcome) == (None, "ok")


async def test_secrets_are_masked_and_name_no_variable(core, har, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "Canary1234")
    request = {"url": f"{URL}?key=Canary1234", "headers": pairs({"x-api-key": "Canary1234"})}
    response = {"headers": pairs({"set-cookie": "a=Canary5678\nb=Canary9012"})}
    [found] = await imported(core, har(entry(request, response)))
    await assert_nowhere(core, "Canary")
    assert [mask.variable for mask in found.content.masks] == [None, None]


async def test_an_http_2_entry_can_be_edited_and_sent(core, upstream, har):
    headers = pairs({":authority": "old", ":path": "/", "content-length": "2"})
    request = {
        "method": "POST",
        "url": upstream.url,
        "headers": headers,
        "postData": {"text": "{}"},
    }
    [found] = await imported(core, har(entry(request)))
    await send_draft(core, Draft.of(found).with_value(("abc",), "12"))
    assert upstream.calls[0].body == b'{"abc":12}'


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "\ud83d", "a\n", URL]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "value", "text", "params", "size", "mimeType"]), inner
        )
    ),
)
FIELDS = st.dictionaries(
    st.sampled_from(["method", "url", "headers", "postData", "status", "content", "bodySize"]),
    JSON_VALUES,
)


@given(FIELDS, JSON_VALUES)
def test_one_bad_entry_does_not_stop_the_rest(home, har, fields, value):
    path = har(value, entry(fields, fields, time=value), entry({"url": f"{URL}/last"}))
    assert read(home, path)[-1].record.url == f"{URL}/last"


@pytest.mark.parametrize(
    ("text", "message"), [('{"log": {', "not valid JSON"), ("[]", "not a HAR")]
)
async def test_a_broken_file_is_named(core, tmp_path, text, message):
    (tmp_path / "a.har").write_text(text)
    with pytest.raises(UsageError, match=message):
        await import_file(core, tmp_path / "a.har")


async def test_a_har_can_be_viewed_in_a_home_of_its_own(har, tmp_path):
    home = Home.at(tmp_path / "viewing")
    verdict = await load_for_viewing(har(entry(), {}), home)
    async with LogReader.open(home.log_file) as log:
        assert await log.count() == verdict.records == 1
    assert "intact" not in " ".join(verdict.lines())


@pytest.mark.slow
async def test_the_command_names_what_it_skipped(har):
    result = await mellow("import", har(entry({"url": "data:,x"}), entry()))
    assert (result.status, "Skipped entry 1" in result.err) == (0, True)


@pytest.mark.slow
async def test_mellows_own_har_comes_back_with_its_masks(home, core, tmp_path):
    headers = [("X-Api-Key", "Canary1234")]
    original = await record_http(
        core, f"{URL}?key=Canary1234", method="PUT", headers=headers, body=b"\xff"
    )
    await logged(core)
    await mellow("export", "kind:http", "--format", "har", "-o", tmp_path / "own.har")
    [found] = read(Home.at(tmp_path / "other"), tmp_path / "own.har")
    assert found.content.request == original.content.request
    assert set(found.content.masks) == set(original.content.masks)
    assert await import_file(core, tmp_path / "own.har") == 0


@pytest.mark.skipif(not HAR_FILES.is_dir(), reason="../shared/har is absent")
@pytest.mark.parametrize(
    ("name", "count", "models"),
    [("agent-run", 6, 3), ("insomnia", 1, 0), ("postdata", 1, 0), ("with-bom", 1, 0)],
)
def test_other_tools_files_load_whole(home, name, count, models):
    entries = read(home, HAR_FILES / f"{name}.har")
    assert (len(entries), sum(record.kind == "model" for record, _ in entries)) == (count, models)
    assert not any(content.request.gap for _, content in entries)


@pytest.mark.parametrize("year", ["0001", "1969", "9500"])
async def test_a_time_that_no_export_can_hold_stays_out_of_the_log(core, har, tmp_path, year):
    odd = entry(startedDateTime=f"{year}-01-01T00:00:00Z")
    assert await import_file(core, har(odd, entry())) == 1
    await export(core, Selection(""), tmp_path / "out.jsonl")
    assert (await verify_export(tmp_path / "out.jsonl")).ok


@pytest.mark.parametrize("entries", [[], [entry(startedDateTime="soon")]])
def test_a_file_with_nothing_to_import_says_so(home, har, entries):
    with pytest.raises(UsageError, match="no entry that can be read"):
        read(home, har(*entries))
