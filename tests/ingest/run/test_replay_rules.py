"""What a replay lets differ: bookkeeping, made-up ids, telemetry, and the user's rules."""

import asyncio
import json
import random
import re
import shlex
import uuid
from itertools import pairwise

import pytest

from mellow.base.errors import UsageError
from mellow.base.ignore_rules import IgnoreRules
from mellow.dialects.aws_events import write_events
from mellow.ingest.run.offline.ids import IdPairs
from tests.support.proxying import told
from tests.support.settings import write_settings
from tests.support.upstream import DONE, delta
from tests.support.wire import CHAT

A, B, C, D = (str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in range(4))


def chat(*texts, **fields):
    return {"model": "smol", "messages": [{"role": "user", "content": t} for t in texts], **fields}


async def test_a_model_calls_bookkeeping_is_not_compared(run, upstream, replaying):
    def send(client, own):
        call = {"id": f"own_{own}", "type": "function", "function": {"name": "f", "arguments": ""}}
        body = chat("Hi", metadata={"at": own}, user=own, prompt_cache_key=own)
        body["messages"] += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "4"},
        ]
        return client.post(upstream.url + CHAT, json=body, headers={"X-Agent-Id": own})

    await send(run.client, "one")
    async with replaying() as again:
        await send(again.client, "two")

    assert (again.playback.replayed, told(again)) == (1, "")


async def test_nor_is_that_in_the_envelope_of_gemini_cli(run, upstream, replaying):
    def send(client, own):
        request = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}], "session_id": own}
        body = {"model": "gemini", "user_prompt_id": own, "request": request}
        return client.post(f"{upstream.url}/v1internal:generateContent", json=body)

    await send(run.client, A)
    async with replaying() as again:
        assert (await send(again.client, B)).status_code == 200


@pytest.mark.parametrize(
    ("path", "request_with", "rules"),
    [
        (CHAT, lambda n: {"json": chat(f"Order {[A, B][n]}")}, ["ids"]),
        (CHAT, lambda n: {"json": chat(f"It is\n2026-01-0{n + 1}T1{n}:00:00Z.")}, ["dates"]),
        (
            CHAT,
            lambda n: {"json": chat(["Friday, May 1, 2026", "Monday, June 22, 2026"][n])},
            ["dates"],
        ),
        (CHAT, lambda n: {"json": chat(f"{[A, B][n]} at 1{n}:30")}, ["dates", "ids"]),
        (CHAT, lambda n: {"json": chat("Hi", seed=n)}, ["body:seed"]),
        (CHAT, lambda n: {"json": chat(f"Say {n}")}, ["body:messages[0].content"]),
        ("/refund", lambda n: {"json": {"metadata": {"a.b": n}}}, ['body:metadata["a.b"]']),
        ("/refund", lambda n: {"json": [{"n": n}] * 9}, ["body:[*].n"]),
        ("/refund", lambda n: {"data": {"n": n, "sku": 1}}, ["body:n"]),
        ("/refund", lambda n: {"content": f"text {n}"}, ["body:*"]),
        ("/refund", lambda n: {"params": {"n": n}}, ["query:n"]),
        ("/refund", lambda n: {"headers": {"X-Tenant-Id": str(n)}}, ["header:x-tenant-id"]),
    ],
)
async def test_a_refusal_names_the_rules_that_allow_it(
    run, upstream, replaying, path, request_with, rules
):
    await run.client.post(upstream.url + path, **request_with(0))
    async with replaying() as refused:
        await refused.client.post(upstream.url + path, **request_with(1))
    printed = shlex.split(re.search("add (--ignore .*)", told(refused))[1])[1::2]
    async with replaying(ignore=printed) as allowed:
        await allowed.client.post(upstream.url + path, **request_with(1))

    assert printed == rules
    assert (allowed.playback.replayed, told(allowed)) == (1, "")


async def test_rules_come_from_the_settings_too_and_allow_nothing_else(
    home, run, upstream, replaying
):
    write_settings(home, '[replay]\nignore = ["Dates", "header: X-Run-*"]')

    def send(client, day, sku):
        return client.get(f"{upstream.url}/{sku}?on=2026-01-0{day}", headers={"X-Run-N": str(day)})

    await send(run.client, 1, "a")
    await send(run.client, 2, "a")
    async with replaying() as again:
        answers = [await send(again.client, *one) for one in [(2, "a"), (3, "b"), (3, "a")]]

    assert [one.status_code for one in answers] == [200, 400, 200]
    assert answers[0].text.endswith("02 2")


async def test_a_made_up_id_is_put_back_into_a_stream_and_held_to(run, upstream, replaying):
    def send(client, session, *texts):
        body = chat(*texts, stream=True)
        return client.post(upstream.url + CHAT, json=body, headers={"X-Session-Id": session})

    pieces = [delta(content=piece) for piece in ("See ", A[:5], A[5:20], f"{A[20:]}.")]
    upstream.answer = lambda call: call.stream(*pieces, DONE)
    await send(run.client, A, f"Log: /tmp/{A}.txt, password=Tr0ub4dor-3xyz, id {A}")
    await send(run.client, A, "Again", A)
    async with replaying() as again:
        first = await send(again.client, B, f"Log: /tmp/{B}.txt, password=Tr0ub4dor-3xyz, id {B}")
        other = await send(again.client, B, "Again", C)
        same = await send(again.client, B, "Again", B)

    assert "".join(re.findall('"content": ?"(.*?)"', first.text)) == f"See {B}."
    assert (other.status_code, same.status_code) == (400, 200)


async def test_ids_that_a_server_gave_out_or_that_were_distinct_stay_so(run, upstream, replaying):
    upstream.answer = lambda call: call.reply(json.dumps({"order": A}).encode())
    for path in ("orders", f"refund/{A}", f"link/{B}/{C}"):
        await run.client.post(f"{upstream.url}/{path}")

    async with replaying(ignore=["ids"]) as again:
        paths = ("orders", f"refund/{D}", f"link/{D}/{D}", f"link/{A}/{D}", f"link/{C}/{D}")
        answers = [await again.client.post(f"{upstream.url}/{path}") for path in paths]

    assert [one.status_code for one in answers] == [200, 400, 400, 400, 200]


async def test_an_answer_to_json_rpc_has_the_new_id(run, upstream, replaying):
    upstream.answer = lambda call: call.reply(json.dumps({"id": A, "result": 1}).encode())
    await run.client.post(upstream.url, json={"jsonrpc": "2.0", "id": A, "method": "m"})
    async with replaying() as again:
        answer = await again.client.post(
            upstream.url, json={"jsonrpc": "2.0", "id": B, "method": "m"}
        )

    assert answer.json()["id"] == B


def test_an_id_is_put_back_however_the_stream_was_cut():
    chance = random.Random(1)
    ids = IdPairs(set())
    ids.learn({A: "ses_shorter01"}, [])
    text = f"{A} and {B}, then {A}"
    for _ in range(200):
        cuts = [0, *sorted(chance.sample(range(len(text)), 9)), len(text)]
        events = [json.dumps({"text": text[a:b]}).encode() for a, b in pairwise(cuts)]
        joined = "".join(json.loads(event)["text"] for event in ids.put_back(events))
        assert joined == text.replace(A, "ses_shorter01")


def test_an_id_is_put_back_into_a_valid_aws_stream():
    def events(*pieces):
        return [write_events([{"contentBlockDelta": {"delta": {"text": one}}}]) for one in pieces]

    ids = IdPairs(set())
    ids.learn({A: B}, [])
    assert ids.put_back(events(A[:9], f"{A[9:]}.")) == events(B, ".")


async def test_telemetry_and_ignored_hosts_neither_fail_a_run_nor_go_out(run, upstream, replaying):
    await run.client.get(upstream.url)
    await run.client.post(f"{upstream.url}/v1/traces", content=b"one")
    async with replaying(ignore=["host:*.invalid"]) as again:
        await again.client.get(upstream.url)
        spans = await again.client.post(f"{upstream.url}/v1/traces", content=b"two")
        own = await again.client.post("http://stats.invalid/count")

    assert (spans.status_code, own.status_code, again.playback.failure) == (200, 200, None)
    assert "2 requests to" in told(again) and "not made" not in told(again)


async def test_a_live_model_gets_the_recorded_tools(run, upstream, replaying):
    await run.client.post(upstream.url + CHAT, json=chat("Old"))
    await run.client.post(f"{upstream.url}/refund")
    async with replaying(live="kind:model") as again:
        await again.client.post(upstream.url + CHAT, json=chat("New"))
        refund = await again.client.post(f"{upstream.url}/refund")
        await again.client.post(f"{upstream.url}/tokenize")
        said = told(again)
        other = await again.client.post(f"{upstream.url}/refund/other")

    assert [call.target for call in upstream.calls] == [CHAT, "/refund", CHAT, "/tokenize"]
    assert (refund.text, said, other.status_code) == ("/refund 2", "", 400)


async def test_agents_that_ran_side_by_side_are_answered_in_the_recorded_order(
    run, upstream, replaying
):
    def send(client, text):
        headers = {"User-Agent": "claude-cli/2"}
        return client.post(upstream.url + CHAT, json=chat(text), headers=headers)

    await send(run.client, "first")
    await send(run.client, "second")
    async with replaying() as again:
        second = asyncio.ensure_future(send(again.client, "second"))
        await again.playback.recording.exchanges[1].used.wait()
        await again.client.post(f"{upstream.url}/v1/traces")
        assert not second.done()
        await send(again.client, "first")
        assert (await second).status_code == 200


@pytest.mark.parametrize("rule", ["", "date", "header:", "host:http://a/", "body:a[", "ids:x"])
def test_a_rule_that_is_none_is_refused(rule):
    with pytest.raises(UsageError):
        IgnoreRules.parse([rule])
