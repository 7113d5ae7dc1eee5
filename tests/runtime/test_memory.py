import asyncio
import json
import os
import time

import pytest

from mellow.base.errors import UsageError
from mellow.capture.events.types import Notice
from mellow.core import open_core
from mellow.runtime.memory import notes
from mellow.runtime.memory import thread as threads
from mellow.runtime.memory.files import file_name
from tests.support.asking import ScriptedUser
from tests.support.leaks import everything_in
from tests.support.scripted_agent import STOCK_TOOL, ScriptedThread, Use
from tests.support.streams import block, message_end
from tests.support.waiting import eventually

SECRET = "CANARY/123456789"
KEY = "sk-proj-Zx81Qw7Er6Ty5Ui4Op3As2Df1Gh0Jk9L"


@pytest.fixture
def api():
    return "openai"


@pytest.fixture
def memory(agent):
    return agent.core.runtime.memory


def as_in_a_new_process():
    threads._cache.clear()
    notes._real_texts.clear()


async def in_a_new_process(home, thread, message, asker=None):
    as_in_a_new_process()
    async with open_core(home) as core:
        return await core.runtime.run(
            thread.agent, message, source="cli", thread_id=thread.id, asker=asker
        )


def files(home):
    return [path for path in (home.data_folder / "memory").rglob("*") if path.is_file()]


def age(home, days):
    for path in files(home):
        os.utime(path, (time.time() - days * 86400,) * 2)


def said(agent):
    return [message.text for message in agent.history if message.text]


async def test_a_thread_is_listed_replayed_and_resumed_after_the_log_is_cleared(agent, memory):
    thread = agent.says("", Use()).says("42").says("Fine").thread()
    result = await thread.ask("Stock?")
    await agent.core.clear()
    as_in_a_new_process()

    [listed] = memory.threads("shop")
    assert (listed.id, listed.title, listed.turns) == (thread.id, "Stock?", 1)
    assert memory.threads("other") == []
    assert memory.history(thread.id) == [*thread.events, result]
    await thread.ask("More")
    assert said(agent) == ["Stock?", "42", "More"]
    assert agent.results[0].text == '{"units": 42}'


async def test_a_secret_is_in_no_file_and_comes_back_from_the_environment(agent, home):
    thread = agent.says("", Use("a", json.dumps({"sku": SECRET}))).says(f"Got {SECRET}").thread()
    await thread.ask(f"Use {SECRET}")
    agent.says("A").says("B")
    await thread.ask("More")
    assert agent.model_requests[-1].body.count(SECRET.encode()) == 3
    assert not any(b"CANARY" in path.read_bytes() for path in files(home))
    assert {path.stat().st_mode & 0o077 for path in (home.data_folder / "memory").rglob("*")} == {0}

    as_in_a_new_process()
    await thread.ask("Again")
    body = agent.model_requests[-1].body
    assert body.count(SECRET.encode()) == 3 and b"__masked" not in body


@pytest.mark.parametrize("api", ["anthropic"])
async def test_signed_reasoning_is_kept_unless_its_secret_is_lost(agent, home):
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    agent.streams(
        block(0, thinking, {"thinking": KEY}, {"signature": "S"}),
        block(1, thinking, {"thinking": "clean"}, {"signature": "T"}),
        block(2, {"type": "text", "text": ""}, {"text": "Hello"}),
        message_end("end_turn"),
    )
    thread = agent.says("Fine").thread("")
    await thread.ask("Hi")
    await in_a_new_process(home, thread, "More")
    assert agent.model_requests[-1].json["messages"][1]["content"] == [
        thinking | {"thinking": "clean", "signature": "T"},
        {"type": "text", "text": "Hello"},
    ]


@pytest.mark.parametrize("given", ["../../x", "a\0b\n", "語" * 256, "\ud83d", SECRET])
async def test_any_text_is_a_threads_id_and_stays_in_the_folder(agent, home, memory, given):
    thread = agent.says("A").says("B").thread("")
    thread.id = given
    await thread.ask("One")
    [listed], [path] = memory.threads(), files(home)
    assert path.parent.name == "threads" and b"CANARY" not in path.read_bytes()
    thread.id = listed.id
    await thread.ask("Two")
    assert said(agent) == ["One", "A", "Two"]


async def test_another_agents_thread_and_an_overlong_id_are_refused(agent):
    thread = agent.says("A").thread("")
    await thread.ask("One")
    other = ScriptedThread(agent.core, agent.core.runtime.agent("local/smol"))
    for other.id, fix in [(thread.id, "not local/smol's"), ("x" * 257, "256 characters")]:
        with pytest.raises(UsageError, match=fix):
            await other.ask("Two")


async def test_a_line_cut_short_by_a_crash_costs_only_its_turn(agent, home):
    thread = agent.says("A").says("B").says("C").thread("")
    await thread.ask("One")
    with files(home)[0].open("ab") as file:
        file.write(b'{"messages":[["us')
    await thread.ask("Two")
    as_in_a_new_process()
    await thread.ask("Three")
    assert said(agent) == ["One", "A", "Two", "B", "Three"]


async def test_a_damaged_heading_loses_no_turn(agent, home):
    thread = agent.says("A").says("B").thread("")
    await thread.ask("One")
    [path] = files(home)
    path.write_bytes(path.read_bytes()[5:])
    await thread.ask("Two")
    assert said(agent) == ["One", "A", "Two"]


async def test_on_a_full_disk_the_answer_arrives_and_the_thread_goes_on(agent, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    thread = agent.says("A").says("B").says("C").thread("")
    await thread.ask("One")
    monkeypatch.setattr("mellow.runtime.memory.thread.append", full)
    with agent.core.bus.subscribe(Notice) as notices:
        assert [(await thread.ask(text)).text for text in ("Two", "Three")] == ["B", "C"]
    assert "not saved" in notices.take().events[0].text
    assert said(agent) == ["One", "A", "Two", "B", "Three"]


async def test_a_forgotten_thread_starts_afresh_under_its_id(agent, memory):
    thread = agent.says("A").says("B").thread("")
    await thread.ask("One")
    assert memory.forget(thread.id) and memory.history(thread.id) == []
    await thread.ask("Two")
    assert said(agent) == ["Two"]


async def test_a_second_runtime_waits_for_the_thread_and_sees_a_cancelled_turn(agent, home, memory):
    agent.turns.append(lambda call: call.closed_by_caller())
    thread = agent.says("B").thread("")
    first = asyncio.create_task(thread.ask("One"))
    await eventually(lambda: agent.model_requests)
    async with open_core(home) as other:
        second = other.runtime.run(thread.agent, "Two", source="cli", thread_id=thread.id)
        asyncio.get_running_loop().call_later(0.05, first.cancel)
        await second
    assert said(agent) == ["One", "Two"]
    outcomes = [one.outcome for one in memory.history(thread.id) if hasattr(one, "outcome")]
    assert outcomes == ["cancelled", "ok"]


async def test_memory_expires_by_its_last_use_and_its_own_setting(agent, home, memory):
    thread = agent.says("A").says("B").thread("")
    await thread.ask("One")
    for text in ("used", "idle"):
        memory.notes.save("shop", text)
    age(home, 29)
    await thread.ask("Two")
    await memory.notes.recall("shop", "used", None)
    with home.settings_file.open("a") as settings:
        settings.write('\n[memory]\nretention = "7d"')
    await agent.core.prune()
    assert len(files(home)) == 2
    assert [note.text for note in memory.notes.all()] == ["used"]
    age(home, 8)
    assert memory.history(thread.id) == []


async def test_a_note_is_recalled_in_another_thread_by_its_own_agent(agent, home, memory):
    memory.notes.save("other", "Tea is private")
    memory.notes.save("shop", "Open on Mondays")
    saving = json.dumps({"text": f"Likes TEA, code {SECRET}"})
    agent.says("", Use("a", saving, "save_note")).says("Saved")
    await agent.thread("notes = true").ask("Remember")
    agent.says("", Use("b", '{"query":"tea?"}', "recall_notes")).says("Tea")
    await agent.thread("notes = true").ask("What do I like?")
    assert agent.results[0].text == f"- Likes TEA, code {SECRET}"
    assert (memory.clear(), files(home)) == (5, [])


async def test_a_memory_folder_that_cannot_be_made_fails_the_run_with_a_trace(agent, home):
    (home.data_folder / "memory").write_text("")
    result = await agent.thread("").ask("Hi")
    assert "cannot be opened" in result.error and result.trace_id


async def test_a_thread_that_lacks_a_secret_stops_until_it_is_supplied(agent, home, monkeypatch):
    thread = agent.says("Noted").says("A").says("B").says("C").says("D").thread("")
    await thread.ask(f"Use {KEY} here")

    stopped = await in_a_new_process(home, thread, "More")
    mask = agent.core.capture.caught_up_masker().token(KEY)
    assert f"{mask} in message 1 (user) of the thread {thread.id}" in stopped.error
    assert (stopped.outcome, len(agent.model_requests)) == ("failed", 1)

    await in_a_new_process(home, thread, "More", ScriptedUser(""))
    assert said(agent) == ["Use [secret left out] here", "Noted", "More"]
    await in_a_new_process(home, thread, "More", ScriptedUser(KEY))
    assert said(agent)[0] == f"Use {KEY} here"
    await in_a_new_process(home, thread, f"It was {KEY}.")
    assert said(agent)[0] == f"Use {KEY} here"
    monkeypatch.setenv("ANYTHING", KEY)
    await in_a_new_process(home, thread, "More")
    assert said(agent)[0] == f"Use {KEY} here" and said(agent)[-3] == f"It was {KEY}."
    assert KEY.encode() not in everything_in(home)


async def test_a_secret_comes_back_spelled_as_it_was(agent, home, monkeypatch):
    secret = 'Zx81/Qw7"Er6Ty5Ui4'
    monkeypatch.setenv("DB_PASSWORD", secret)
    message = f"{secret} or {json.dumps(secret)} or Zx81%2FQw7%22Er6Ty5Ui4"
    thread = agent.says("Noted").says("Fine").thread("")
    await in_a_new_process(home, thread, message)
    await in_a_new_process(home, thread, "More")
    assert said(agent)[0] == message
    assert b"Er6Ty5" not in everything_in(home)


async def test_text_that_only_looks_like_a_mask_fetches_no_secret(agent, home):
    message = f"Say {agent.core.capture.caught_up_masker().token(SECRET)} and [secret not kept]"
    thread = agent.says("No").says("Fine").thread("")
    await thread.ask(message)
    await in_a_new_process(home, thread, "More")
    assert said(agent)[0] == message


async def test_a_secret_beside_its_own_mask_unlocks_no_other_mask(agent, home):
    token = agent.core.capture.caught_up_masker().token
    thread = agent.says("No").says("Fine").thread("")
    await thread.ask(f"{KEY} {token(KEY)} {token(SECRET)}")
    await in_a_new_process(home, thread, KEY)
    assert said(agent)[0].endswith(token(SECRET))


async def test_the_models_own_code_is_resent_as_it_wrote_it(agent, home):
    code = 'password = "hunter2"\napi_key = "test-token-123"'
    thread = agent.says(code).says("Fine").says("Fine").thread("")
    await thread.ask("Write a test")
    await in_a_new_process(home, thread, 'Why password = "hunter2"?')
    await in_a_new_process(home, thread, "More")
    assert said(agent)[1:3] == [code, 'Why password = "hunter2"?']


async def test_a_note_that_lacks_a_secret_stops_the_run_and_names_its_file(agent, home, memory):
    memory.notes.save("shop", f"The key is {KEY}")
    [path] = files(home)
    thread = agent.says("", Use("b", "{}", "recall_notes")).thread("notes = true")
    stopped = await in_a_new_process(home, thread, "What do you know?")
    assert (
        agent.core.capture.caught_up_masker().token(KEY) in stopped.error
        and str(path) in stopped.error
    )
    assert (stopped.outcome, len(agent.model_requests)) == ("failed", 1)


def write_version_1(home, thread, stored, shown):
    ids = {"recordId": "a1", "traceId": "b2", "threadId": thread.id}
    turn = {
        "messages": [
            ["user", [["Text", {"text": stored}]]],
            ["assistant", [["Text", {"text": "Hi"}]]],
        ],
        "events": [["run-start", ids | {"agent": "shop", "message": shown}]],
        "result": ids | {"text": "Hi", "outcome": "ok", "executedTools": [], "error": None},
    }
    heading = {"id": thread.id, "agent": "shop", "title": "Use", "edition": thread.id}
    (folder := home.data_folder / "memory" / "threads").mkdir(parents=True)
    (folder / file_name(thread.id)).write_text(f"{json.dumps(heading)}\n{json.dumps(turn)}\n")


async def test_a_version_1_thread_gets_its_secret_back_by_the_mask_in_its_events(agent, home):
    thread = agent.says("Fine").thread("")
    mask = agent.core.capture.caught_up_masker().token(SECRET)
    write_version_1(home, thread, "Use [secret not kept]", f"Use {mask}")
    await thread.ask("More")
    assert said(agent) == [f"Use {SECRET}", "Hi", "More"]


async def test_a_version_1_thread_or_note_without_a_mask_asks(agent, home, memory):
    thread = agent.says("", Use("b", "{}", "recall_notes")).says("Fine").thread("notes = true")
    write_version_1(home, thread, "Use [secret not kept]", "Something else")
    (folder := home.data_folder / "memory" / "notes").mkdir()
    note = {"agent": "shop", "text": "Key: [secret not kept]"}
    (folder / (file_name("shop") + "0")).write_text(json.dumps(note))
    assert [one.text for one in memory.notes.all()] == [note["text"]]
    assert "message 1 (user)" in (await thread.ask("More")).error
    await in_a_new_process(home, thread, "More", ScriptedUser(KEY))
    assert (said(agent)[0], agent.results[0].text) == (f"Use {KEY}", f"- Key: {KEY}")


async def test_a_killed_process_leaves_the_calls_that_it_had_begun(agent, home):
    left_by_a_kill = []

    async def tool(call):
        left_by_a_kill.append(files(home)[0].read_bytes())
        await call.reply({"order": 7})

    agent.tool = tool
    agent.says("", Use("a")).says("", Use("b")).says("Done").says("B").says("C")
    thread = agent.thread(STOCK_TOOL + "read_only = false")
    await thread.ask("One")
    [path] = files(home)
    assert path.read_bytes().count(b'"messages"') == 1
    path.write_bytes(left_by_a_kill[1])
    for question in ("Two", "Three"):
        as_in_a_new_process()
        await thread.ask(question)
        done, begun = (result.text for result in agent.results)
        assert done == '{"order": 7}' and "may have taken effect" in begun
