"""A pipe and a program get the real bytes, while the log gets masks. The model is scripted."""

import json

import pytest

import mellow as library
from mellow.runtime.approval import Answer
from mellow.runtime.events import TextDelta
from tests.support.command import mellow
from tests.support.leaks import everything_in
from tests.support.scripted_agent import ScriptedAgent, Use

KEY = "sk-proj-Zx81Qw7Er6Ty5Ui4Op3As2Df1Gh0Jk9L"
CODE = f'password = "hunter2"\nclient = Client(api_key="{KEY}")\n'


@pytest.fixture
def coder(upstream):
    upstream.answer = lambda call: call.say(*(CODE[at : at + 5] for at in range(0, len(CODE), 5)))


async def test_ask_and_fork_write_the_exact_answer(home, coder):
    streamed = await mellow("ask", "local/smol", "Write a test")
    assert (streamed.status, streamed.out) == (0, CODE)
    assert (await mellow("fork", "last", "--message", "Again")).out == CODE
    assert (await mellow("ask", "local/smol", "Write a test", "--json")).json["text"] == CODE
    assert KEY.encode() not in everything_in(home)


async def test_ask_stops_at_a_thread_whose_secret_is_gone(coder, upstream):
    await mellow("ask", "local/smol", "Write a test", "--thread", "work")
    stopped = await mellow("ask", "local/smol", "More", "--thread", "work")
    assert (stopped.status, stopped.out, len(upstream.calls)) == (2, "", 1)
    assert "in message 2 (assistant) of the thread work" in stopped.err


async def test_send_and_replay_print_the_real_response_and_show_owns_up(home, upstream, tmp_path):
    upstream.answer = lambda call: call.reply({"access_token": KEY})
    (request := tmp_path / "login.sh").write_text(f"curl {upstream.url}/login")
    sent = (await mellow("send", request, "--json")).json
    assert json.loads(sent["response"]["body"]) == {"access_token": KEY}
    assert KEY in (await mellow("replay", "last")).out
    assert KEY in (await mellow("replay", "last", "--repeat", 2, "--json")).out
    shown = await mellow("show", "last", "--response-body")
    assert f"holds 1 mask in place of secrets, such as {shown.json['access_token']}" in shown.err
    assert KEY.encode() not in everything_in(home)


async def test_a_script_gets_exact_deltas_arguments_and_results(home, upstream):
    model = ScriptedAgent(None, upstream, "openai")
    model.says("", Use("a", json.dumps({"key": KEY}), "check")).says(CODE).says("Forked")
    heard, questions = [], []

    def check(key: str):
        return {"token": key}

    async def approve(question):
        questions.append(question)
        return Answer("once")

    agent = library.Agent("local/smol", tools=[check])
    reply = await agent.ask_async("Go", listener=heard.append, approver=approve)
    assert "".join(one.text for one in heard if isinstance(one, TextDelta)) == reply.text == CODE
    assert json.loads(questions[0].arguments) == {"key": KEY}
    assert reply.executed_tools[0].result == {"token": KEY}

    last_call = next(one.record_id for one in heard if isinstance(one, TextDelta))
    async with library.open_session() as session:
        await session.fork(agent, last_call)
    assert model.model_requests[-1].json == model.model_requests[-2].json
    assert KEY.encode() not in everything_in(home)


@pytest.mark.parametrize("body", [b'{"a":1.10}', b"a\tb \r\n\x1b[2J", b"\x89PNG\0\xff"])
async def test_send_writes_a_bodys_own_bytes_to_a_pipe(upstream, tmp_path, body):
    upstream.answer = lambda call: call.reply(body)
    (request := tmp_path / "get.sh").write_text(f"curl {upstream.url}/file")
    assert (await mellow("send", request)).data == body
