"""The Sandbox beyond a plain chat: prompts, retries, history and agents' files."""

import pytest

from tests.support.leaks import everything_in
from tests.support.upstream import DONE, delta, event
from tests.support.waiting import logged

SECRET = "sk-CANARY0123456789abcdef"


@pytest.fixture(autouse=True)
def numbered_answers(upstream):
    upstream.answer = lambda call: call.say(f"Answer {len(upstream.calls)}")


async def say(user, text, answer):
    await user.type(text, "enter")
    await user.has_its_answer(f"  Answer {answer} ")


def sent(upstream):
    return [message["content"] for message in upstream.calls[-1].json["messages"]]


async def test_a_bare_model_takes_a_system_prompt_and_a_temperature(dashboard, upstream):
    upstream.models = ["smol", "large"]
    async with dashboard() as user:
        await user.press("4", "ctrl+s", *"Be brief", "tab", *"warm", "enter")
        await user.sees("✗ A temperature is a number", "Be brief")
        await user.press("ctrl+u", *"0.5", "enter")
        await say(user, "Hi", 1)
        await user.press("ctrl+o")
        await user.choose("large")
        await user.sees("New conversation with local/large")
        await say(user, "Hello", 2)

    assert sent(upstream) == ["Be brief", "Hello"]
    assert [call.json["temperature"] for call in upstream.calls] == [0.5, 0.5]


async def test_a_retry_replaces_the_last_answer(dashboard, upstream):
    async with dashboard() as user:
        await user.press("L", "L", "4")
        await say(user, f"One {SECRET}", 1)
        await say(user, "Two", 2)
        await user.press("ctrl+r")
        await user.has_its_answer("  Answer 3 ")
        await user.lacks("Answer 2")
        await say(user, "Three", 4)

    assert sent(upstream) == [f"One {SECRET}", "Answer 1", "Two", "Answer 3", "Three"]


async def test_an_earlier_message_is_changed_and_the_old_conversation_stays(
    core, dashboard, upstream
):
    async with dashboard() as user:
        await user.press("4")
        await say(user, "One", 1)
        await say(user, "Two", 2)
        await user.press("escape", "up", "up", "c", "!", "enter")
        await user.sees("Go back to this message?")
        await user.press("y")
        await user.has_its_answer("  Answer 3 ")

    assert sent(upstream) == ["One!"]
    assert sorted(thread.turns for thread in core.runtime.memory.threads()) == [1, 2]


async def test_up_recalls_messages_and_down_returns_to_the_new_one(dashboard, upstream):
    async with dashboard() as user:
        await user.press("4")
        await say(user, "One", 1)
        await say(user, "Two", 2)
        box = user.app.pane.box
        await user.type("New", "up", "up", "up")
        assert box.value == "One"
        await user.press("down", "down", "down")
        assert box.value == "New"


@pytest.mark.parametrize("leaving", [["ctrl+q"], ["ctrl+c", "ctrl+c", "ctrl+c"]])
async def test_unsent_text_survives_quitting_without_its_secret(home, dashboard, upstream, leaving):
    async with dashboard() as user:
        await user.press("4")
        await user.paste(f"Half of {SECRET}")
        await user.press(*leaving)
        await user.has_quit()
    assert b"CANARY" not in everything_in(home)
    async with dashboard() as user:
        await user.press("4")
        await say(user, " it", 1)
    async with dashboard() as user:
        await user.press("4")
        assert user.app.pane.box.value == ""

    assert sent(upstream) == [f"Half of {SECRET} it"]


async def test_ctrl_c_cancels_an_answer_and_then_clears_text_that_up_restores(dashboard, upstream):
    upstream.answer = lambda call: call.closed_by_caller()
    async with dashboard() as user:
        await user.press("4")
        await user.type("A story", "enter", *"Next")
        await user.until(lambda: upstream.calls)
        await user.press("ctrl+c")
        await user.has_its_answer("Cancelled by the user", "Next")
        await user.press("ctrl+c")
        await user.lacks("Next")
        await user.press("up")

        assert user.app.pane.box.value == "Next"


async def test_an_answer_has_its_tokens_and_trace_also_when_resumed(core, dashboard, upstream):
    usage = event({"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 3}})
    upstream.answer = lambda call: call.stream(delta("stop", content="Hi"), usage, DONE)
    async with dashboard() as user:
        await user.press("4")
        await user.type("Plums", "enter")
        trace = (await logged(core, 2))[0].record.trace_id
        await user.sees(f"s · 12→3 tokens · trace {trace[:8]}")
    async with dashboard() as user:
        await user.press("4", "ctrl+t")
        await user.choose("plums")
        await user.sees(f"s · 12→3 tokens · trace {trace[:8]}")
        await user.press("escape", "up", "y")
        await user.until(lambda: user.app.clipboard == "Plums")


async def test_an_agent_is_created_and_edited_with_its_errors_shown_in_place(
    home, core, dashboard, upstream
):
    async with dashboard() as user:
        await user.press(
            "4", "ctrl+n", *"my shop", "tab", "tab", *"Sell", "ctrl+j", *'"""', "enter"
        )
        await user.sees("✗ An agent's name is")
        await user.press("end", "ctrl+u", *"shop", "enter")
        await user.sees("Say something to shop")
        await user.press("escape", "v")
        await user.sees('model = "local/smol"')
        await user.type("retries = -1", "enter", "ctrl+s")
        await user.sees("✗ retries must", "retries = -1")
        assert core.runtime.agent("shop").file.retries == 2
        await user.press("escape")
        await user.sees("Esc again discards")
        await user.press("up", "end", "left", "backspace", "ctrl+s")
        await user.sees("Saved ")
        await user.press("s", "tab", "0", "enter", "enter")
        await say(user, "Hi", 1)

    assert core.runtime.agent("shop").file.retries == 1
    assert sent(upstream) == ['Sell\n"""', "Hi"]
    assert upstream.calls[0].json["temperature"] == 0


async def test_a_broken_agent_opens_from_the_picker_and_keeps_its_line_endings(
    home, dashboard, upstream
):
    home.agents_folder.mkdir()
    path = home.agents_folder / "bad.toml"
    path.write_bytes(b'\xef\xbb\xbfodel = "local/smol"\r\n# Mine\r\n')
    async with dashboard() as user:
        await user.press("4", "ctrl+o")
        await user.choose("has an error")
        await user.press("m", "ctrl+s")
        await user.sees("Say something to bad")

    assert path.read_bytes() == b'\xef\xbb\xbfmodel = "local/smol"\r\n# Mine\r\n'


async def test_up_recalls_the_messages_of_an_earlier_dashboard(dashboard, upstream):
    async with dashboard() as user:
        await user.press("4")
        await say(user, "One", 1)
        await say(user, "Two", 2)
    async with dashboard() as user:
        await user.press("4")
        await say(user, "Three", 3)
        await user.press("up", "up", "up")

        assert user.app.pane.box.value == "One"


async def test_page_up_scrolls_the_conversation_from_the_message_box(dashboard, upstream):
    lines = "\n\n".join(f"Line {number}." for number in range(10))
    upstream.answer = lambda call: call.stream(delta("stop", content=lines), DONE)
    async with dashboard() as user:
        await user.press("L", "L", "4")
        await user.type("Count", "enter")
        await user.has_its_answer("Line 9.")
        await user.lacks("Count")
        await user.type("Draft", "pageup")
        await user.sees("Count", "Draft")
