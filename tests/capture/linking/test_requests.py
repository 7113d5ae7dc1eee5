"""Which tool call an HTTP request is put under."""

import json

import pytest

from mellow.base.units import MINUTE
from tests.support.chats import CHATS, Chat, use


def answer(traffic, chat, *calls):
    for call in calls:
        chat.result(call, "0")
    traffic.call(chat, "Done")


def is_left_alone(record, traffic):
    observed = traffic.context.trace_id, traffic.context.parent_id, None
    return (record.trace_id, record.parent_id, record.inferred) == observed


@pytest.mark.parametrize("dialect", CHATS)
def test_only_requests_between_the_call_and_its_result_are_the_tools(run, dialect):
    chat, call = dialect(), use(sku="ab-100")
    before = run.get("/login")
    run.call(chat, "", call)
    meanwhile = [run.get("/token"), run.get("/stock?sku=ab-100")]
    answer(run, chat, call)
    after = run.get("/stock?sku=ab-100")

    links = run.tools[0].id, "parent", run.context.parent_id
    assert [(r.parent_id, r.inferred, r.observed_parent_id) for r in meanwhile] == [links] * 2
    assert is_left_alone(before, run) and is_left_alone(after, run)


@pytest.mark.parametrize(
    ("values", "target", "body"),
    [
        (["ab-1", "ab-10"], "/stock/ab-10", None),
        ([1, 2], "/items/2", None),
        (["York", "New York"], "/weather?q=New+York", None),
        (["Bern", "Zürich"], "/weather", {"city": "Zürich"}),
        (["cd-1", "ab-1"], "/stock/AB-1", None),
        (["AB-1", "ab-1"], "/stock/ab-1", None),
        (["https://a.test/x", "https://a.test/y?z=1"], "/y?z=1", None),
    ],
)
def test_parallel_calls_are_told_apart_by_their_arguments(run, values, target, body):
    chat, calls = Chat(), [use(unit="metric", of=value) for value in values]
    run.call(chat, "", *calls)
    request = run.get(target, body=json.dumps(body).encode())
    answer(run, chat, *calls)
    assert request.parent_id == run.tools[1].id


@pytest.mark.parametrize("target", ["/token", "/stock?sku=a&sku=b"])
def test_a_request_that_fits_several_calls_goes_under_their_answer(run, target):
    asker = run.call(Chat(), "", use(sku="a"), use(sku="b"))
    assert run.get(target).parent_id == asker.id


def test_with_two_conversations_waiting_only_arguments_tell(run):
    one, other, calls = Chat("A"), Chat("B"), [use(sku="ab-100", n=1), use(sku="cd-200", n=2)]
    run.call(one, "", calls[0]), run.call(other, "", calls[1])
    unclear, weak, clear = run.get("/token"), run.get("/page/1"), run.get("/stock/ab-100")
    answer(run, one, calls[0])
    assert is_left_alone(unclear, run) and is_left_alone(weak, run)
    assert clear.parent_id == run.tools[0].id


def test_a_request_beside_the_continuation_is_not_the_tools(run):
    chat, call = Chat(), use()
    run.call(chat, "", call)
    chat.result(call, "0")
    continuation = run.begin(**chat.exchange("Done"))
    assert is_left_alone(run.get("/telemetry", in_flight=[continuation]), run)


def test_a_request_that_outlasts_its_tool_still_belongs_to_it(run):
    chat, call = Chat(), use()
    run.call(chat, "", call)
    slow = run.begin("http://127.0.0.1:9/slow")
    answer(run, chat, call)
    assert run.end(slow).parent_id == run.tools[0].id


def test_a_call_that_is_never_answered_stops_gathering_requests(run):
    run.call(Chat(), "", use(sku="ab-100"))
    run.call(Chat("Something else"), "Hello")
    assert is_left_alone(run.get("/save"), run)
    run.clock += 10 * MINUTE
    assert is_left_alone(run.get("/stock/ab-100"), run)


def test_embeddings_are_among_a_tools_requests(run):
    chat, call = Chat(), use("search", query="red shoes")
    run.call(chat, "", call)
    embedding = run.get("/v1/embeddings", method="POST", body=b'{"model":"e","input":"red shoes"}')
    lookup = run.get("/nearest")
    answer(run, chat, call)
    assert (embedding.kind, embedding.parent_id) == ("model", run.tools[0].id)
    assert lookup.parent_id == run.tools[0].id


def test_at_the_gateway_timing_alone_says_nothing(relayed):
    chat, call = Chat(), use(sku="ab-100", page=1)
    asker = relayed.call(chat, "", call)
    stranger, own = relayed.get("/files?page=1"), relayed.get("/stock?sku=ab-100")
    answer(relayed, chat, call)
    assert is_left_alone(stranger, relayed)
    assert (own.trace_id, own.parent_id) == (asker.trace_id, relayed.tools[0].id)
    assert own.inferred == "trace"
