import json

import pytest

from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.store.filters.parser import parse_filter
from mellow.store.search_index import tag
from mellow.store.write.writer import system_entry
from tests.support.logs import log_of, made_up, summaries
from tests.support.traffic import CHAT_URL, JSON, record_chat, record_http
from tests.support.upstream import DONE, SSE, delta
from tests.support.waiting import eventually, logged


async def seqs(core, text):
    return [record.seq for record in await core.log.page(parse_filter(text), limit=100)]


async def record_stream(core, *events):
    body = b"".join([*events, delta("stop"), DONE])
    await record_chat(core, response=body, response_headers=list(SSE.items()))


async def test_a_phrase_is_found_though_a_stream_split_it(core):
    await record_stream(core, *(delta(content=part) for part in ("There are n", "o un", "its.")))
    await logged(core)
    for text in ('"NO UNITS"', "units there", "uni*", '"no uni"*', 'body:"no units."'):
        assert await seqs(core, text) == [1], text
    for text in ('"units no"', "uni", "delta", "choices"):
        assert await seqs(core, text) == [], text


async def test_tool_names_and_arguments_are_found(core):
    parts = [{"name": "get_stock", "arguments": '{"sku": "ab'}, {"arguments": '-100\\nnext"}'}]
    await record_stream(core, *(delta(tool_calls=[{"index": 0, "function": p}]) for p in parts))
    await logged(core)
    for text in ("get_stock", "ab-100", "next", "tool:get_stock"):
        assert await seqs(core, text) == [1], text


async def test_words_find_where_a_message_was_added_and_body_finds_where_it_was_resent(core):
    await record_chat(core, "walrus", answer="one")
    await record_chat(core, "walrus", "one", "more", answer="two")
    await record_chat(core, "walrus", answer="three")
    await logged(core, 3)
    assert await seqs(core, "walrus") == [1, 3]
    assert await seqs(core, "body:walrus") == [1, 2, 3]


async def test_headers_and_bodies_match_as_they_read(core):
    warning = [("X-Warning", "unknown SKU")]
    await record_http(core, response_headers=warning, response=b'{"units": 0,\n"of": 1}')
    await record_chat(core, json.dumps({"units": 0}))
    await logged(core, 2)
    assert await seqs(core, r'body~/units":\s*0/') == [1, 2]
    for text in ("header:x-warning", "header:x-w*=sku", "header~/^x-w.*sku$/", "body:units*of"):
        assert await seqs(core, text) == [1], text
    for text in ("header:x-warn", "header:x-warning=other", "header:*sku"):
        assert await seqs(core, text) == [], text


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        ("CAFE", True),
        ("café", True),
        ("привет", True),
        ("在庫", True),
        ("庫在", False),
        ("stock", True),
        ('"get stock"', True),
        ("sto", False),
        ("sto*", True),
        ('"NEAR(a b)"', False),
    ],
)
async def test_words_match_alike_in_flight_and_in_the_log(home, text, is_found):
    record = made_up("Café Привет 商品の在庫です get_stock")
    async with log_of(home, [record]) as log:
        assert bool(await summaries(log, text)) is is_found
        assert bool(await log.matching(parse_filter(text), [record])) is is_found


async def test_a_model_s_name_is_not_one_of_its_call_s_words_even_in_flight(core):
    body = b'{"model": "smol", "messages": [{"role": "user", "content": "any walrus?"}]}'
    exchange = await core.capture.exchange(Context("run"), Request("POST", CHAT_URL, JSON, body))
    call = exchange.record
    assert call.summary == "smol ← any walrus?"
    assert await core.log.matching(parse_filter("walrus -smol"), [call]) == [call]


async def test_recorded_text_cannot_pose_as_a_field(home):
    async with log_of(home, [made_up(tag("outcome", "failed"))]) as log:
        assert await summaries(log, "outcome:failed") == []
        assert await summaries(log, tag("outcome", "ok")) == []


async def test_the_index_is_merged_at_rest_and_finds_the_same(core, monkeypatch):
    async def segments():
        return (await core.log.query("SELECT count(DISTINCT segid) FROM search_idx"))[0][0]

    async def are_few():
        return await segments() < 4

    for number in range(8):
        await core.recorder.writer.append([system_entry("export", f"common word{number}")])
    assert await segments() == 8
    monkeypatch.setattr("mellow.store.write.recorder.QUIET_SECONDS", 0)
    await record_chat(core, "common")
    await eventually(are_few)
    assert (len(await seqs(core, "common")), await seqs(core, "word3")) == (9, [4])
