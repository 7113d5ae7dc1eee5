import json

import pytest

from mellow.analysis.diff.changes import ABSENT, path_text
from mellow.analysis.diff.records import compare
from mellow.base.records import Content
from tests.support.entries import MESSAGES, completion, exchange, history, model_call

UUIDS = [f"{digit * 8}-aaaa-4bbb-8ccc-{digit * 12}" for digit in "12"]


def shown(changes):
    return [(c.subject, path_text(c.path), c.before, c.after) for c in changes if not c.noise]


def test_the_response_and_the_request_are_told_apart():
    url = "http://127.0.0.1:9/stock?sku="
    before = exchange({"units": 0}, url=f"{url}ab-100", headers=[("X-Warning", "unknown sku")])
    comparison = compare(before, exchange({"units": 42}, url=f"{url}AB-100"))
    assert shown(comparison.response) == [
        ("x-warning", "", "unknown sku", ABSENT),
        ("", "units", 0, 42),
    ]
    assert shown(comparison.request) == [("", "sku", "ab-100", "AB-100")]
    assert not comparison.is_same


def test_ids_dates_and_counters_are_folded():
    def response(n):
        body = {"id": UUIDS[n], "created": 1_700_000_000 + n, "system_fingerprint": f"fp_{n}"}
        names = ("Date", "X-Request-Id", "x-ratelimit-remaining-tokens", "ETag")
        headers = [(name, str(n)) for name in names] + [("Set-Cookie", f"s={n}; Path=/")]
        return exchange(body, headers=headers, duration_us=n)

    comparison = compare(response(0), response(1))
    assert comparison.is_same
    assert len(comparison.response) == 8


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"sku": UUIDS[0]}, {"sku": UUIDS[1]}),
        ({"order_id": UUIDS[0]}, {"order_id": UUIDS[1]}),
        ({"orders": [{"id": UUIDS[0]}]}, {"orders": [{"id": UUIDS[1]}]}),
        ({"id": 7}, {"id": 8}),
        ({"id": "ab-100"}, {"id": "AB-100"}),
        ({"id": UUIDS[0]}, {"id": None}),
        ({"created": 3}, {"created": 4}),
        ({"delivery": "2026-01-02T10:00:00Z"}, {"delivery": "2026-03-02T10:00:00Z"}),
        ({"count": 1_700_000_000}, {"count": 1_700_000_001}),
    ],
)
def test_values_that_matter_are_not_folded(before, after):
    assert not compare(exchange(before), exchange(after)).is_same


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("Retry-After", "1", "60"), ("X-Order-Id", "1", "2"), ("Set-Cookie", "s=1", "s=")],
)
def test_headers_that_matter_are_not_folded(name, before, after):
    assert not compare(*(exchange(headers=[(name, v)]) for v in (before, after))).is_same


def test_nothing_in_a_request_body_or_a_tool_call_is_folded():
    assert not compare(*(exchange(request={"id": one}) for one in UUIDS)).is_same
    calls = (model_call(completion(calls=[("cancel", {"id": one})])) for one in UUIDS)
    assert shown(compare(*calls).response) == [("cancel()", "id", *UUIDS)]


def test_the_same_call_under_a_new_id_is_the_same():
    calls = (model_call(completion(calls=[("get", {"a": 1})], id=f"chatcmpl-{n}")) for n in "12")
    assert compare(*calls).is_same


def test_a_call_to_another_tool_is_a_removal_and_an_addition():
    calls = (model_call(completion(calls=[(name, {"a": 1})])) for name in ("get", "put"))
    assert shown(compare(*calls).response) == [
        ("", "", "get(a=1)", ABSENT),
        ("", "", ABSENT, "put(a=1)"),
    ]


def test_a_stream_is_compared_by_its_assembled_reply():
    deltas = [{"delta": {"content": "Hel"}}, {"delta": {"content": "lo"}, "finish_reason": "stop"}]
    body = "".join(f"data: {json.dumps({'choices': [delta]})}\n\n" for delta in deltas)
    streamed = model_call(body, headers=[("content-type", "text/event-stream")], stream=True)
    comparison = compare(model_call(), streamed)
    assert shown(comparison.response) == [("content-type", "", ABSENT, "text/event-stream")]
    assert shown(comparison.request) == [("", "stream", ABSENT, True)]


def test_two_dialects_are_compared_by_what_was_said():
    reply = {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"}
    comparison = compare(
        model_call(messages=history("Hi", system="Be brief")),
        model_call(reply, url=MESSAGES, system="Be brief"),
    )
    assert comparison.is_same_response
    assert [change.part for change in comparison.request] == ["url"]


def test_a_change_beside_the_answer_is_shown():
    answers = (model_call(completion(citations=[url])) for url in ("a.example", "b.example"))
    assert shown(compare(*answers).response) == [("", "citations[0]", "a.example", "b.example")]


def test_embeddings_are_compared_by_their_vectors():
    url = "http://127.0.0.1:9/v1/embeddings"
    calls = (model_call({"data": [{"embedding": [n]}]}, url=url) for n in (0.5, 0.25))
    assert shown(compare(*calls).response) == [("", "data[0].embedding[0]", 0.5, 0.25)]


def test_any_field_of_a_message_counts():
    def call(units, name):
        return model_call(messages=[{"role": "tool", "content": f'{{"n":{units}}}', "name": name}])

    assert shown(compare(call(0, "a"), call(42, "b")).request) == [
        ("messages[0] tool", "n", 0, 42),
        ("messages[0] tool", "name", "a", "b"),
    ]


def test_a_call_that_got_no_response_shows_its_error_beside_the_answer():
    failed = model_call(fields={"status": None, "outcome": "failed", "error": "Refused."})
    failed = failed._replace(content=Content(failed.content.request))
    assert shown(compare(failed, model_call()).response) == [
        ("status", "", ABSENT, 200),
        ("outcome", "", "failed", "ok"),
        ("error", "", "Refused.", ABSENT),
        ("answer", "", "", "Hello"),
    ]


@pytest.mark.parametrize(
    ("entry", "word"),
    [
        (exchange({}).without_content(), "withheld"),
        (exchange(b"abc", gap="it is over 64 MB"), "over 64 MB"),
        (exchange(outcome=None), "running"),
    ],
)
def test_what_cannot_be_seen_never_passes_for_the_same(entry, word):
    comparison = compare(entry, entry)
    assert not comparison.is_same
    assert word in comparison.caveats[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\0a", b"\0b"),
        (b"caf\xe9", b"caf\xe8"),
        (b"[" * 5000 + b"]" * 5000, b"[]"),
        (b"[" * 500 + b"1" + b"]" * 500, b"[" * 500 + b"2" + b"]" * 500),
        (b'{"s":"\\ud83d"}', b'{"s":"\\ud83e"}'),
        (b"[NaN]", b"[1e400]"),
    ],
    ids=["binary", "latin-1", "too deep", "deep", "surrogates", "not finite"],
)
def test_awkward_bodies_differ_and_give_strict_json(before, after):
    document = compare(exchange(before), exchange(after)).as_json()
    assert json.loads(json.dumps(document, allow_nan=False))["same"] is False


def test_a_reordered_query_is_a_change():
    entries = (exchange(url=f"http://127.0.0.1:9/?{query}") for query in ("a=1&b=2", "b=2&a=1"))
    assert [change.part for change in compare(*entries).request] == ["url"]
