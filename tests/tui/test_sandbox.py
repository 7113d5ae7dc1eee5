import asyncio
import json
import sys

import pytest

from mellow.tui.keygate import KeyGate
from tests.support import mcp_server
from tests.support.command import mellow
from tests.support.upstream import DONE, delta
from tests.support.waiting import logged


@pytest.fixture(autouse=True)
def brief_pauses(monkeypatch):
    monkeypatch.setattr("mellow.tui.approvals.QUIET_SECONDS", 0.2)


@pytest.fixture
def shop_agent(home, upstream):
    """Its model orders once, then repeats what the tool said."""
    home.agents_folder.mkdir()
    (home.agents_folder / "shop.toml").write_text(
        f'model = "local/smol"\n[[tools]]\nname = "order"\nmethod = "POST"\n'
        f'url = "{upstream.url}/orders"\nparameters.sku = {{ type = "string" }}'
    )

    async def answer(call):
        if call.target == "/orders":
            return await call.reply({"order": 7})
        if (last := call.json["messages"][-1])["role"] == "tool":
            return await call.say(f"Tool said {last['content']}")
        order = {"id": "a", "function": {"name": "order", "arguments": json.dumps({"sku": "x1"})}}
        return await call.stream(delta("tool_calls", tool_calls=[order]), DONE)

    upstream.answer = answer


async def test_a_chat_lands_in_the_table_and_in_the_live_log(core, dashboard, upstream):
    async with dashboard() as user:
        await user.press("4")
        await user.type("Hi", "enter")
        await user.has_its_answer("  Hello there", "model-reply", "run-end")
        await user.type("Again", "enter")
        await user.until(lambda: user.screen.count("   Hello there") == 2)
        await user.lacks("answering")
        await user.press("escape", "up", "i")

        await user.is_on("local/smol: Again")
    said = [message["content"] for message in upstream.calls[1].json["messages"]]
    assert said == ["Hi", "Hello there", "Again"]


async def test_escape_cancels_an_answer_and_the_chat_goes_on(core, dashboard, upstream):
    async def never_finish(call):
        await call.begin()
        await call.send(delta(content="Once upon a "))
        await call.closed_by_caller()

    upstream.answer = never_finish
    async with dashboard() as user:
        await user.press("4")
        await user.type("A story", "enter")
        await user.sees("Once upon a")
        await user.press("escape")
        await user.sees("✗ Cancelled by the user.")

        upstream.answer = lambda call: call.say("Short")
        await user.type("Shorter", "enter")
        await user.has_its_answer("  Short ")
    outcomes = [entry.record.outcome for entry in await logged(core, 4)]
    assert outcomes == ["cancelled", "cancelled", "ok", "ok"]


async def ask_for_an_order(user):
    await user.press("4")
    await user.type("Order one", "enter")
    await user.sees("May shop run order?", '"sku": "x1"', "POST http://", "y once")


@pytest.mark.parametrize(("key", "result"), [("y", '{"order": 7}'), ("n", "Denied")])
async def test_a_tool_that_may_change_something_waits_for_the_user(
    dashboard, upstream, shop_agent, key, result
):
    async with dashboard() as user:
        await ask_for_an_order(user)
        assert len(upstream.calls) == 1
        await user.press(key)

        await user.sees(f"Tool said {result}")


async def test_the_arguments_can_be_edited_before_the_call(dashboard, upstream, shop_agent):
    async with dashboard() as user:
        await ask_for_an_order(user)
        await user.press("e")
        await user.sees("Enter runs the call")
        await user.replace_text("{oops", "enter")
        await user.sees("not a JSON object")
        await user.replace_text('{"sku": 7}', "enter")
        await user.sees('{"sku": 7}', "not 7")
        await user.replace_text('{"sku": "X1"}', "enter")

        await user.sees('approved as {"sku":"X1"}', "Tool said")
    assert upstream.calls[1].json == {"sku": "X1"}


async def test_letters_that_are_being_typed_answer_no_question(
    dashboard, upstream, shop_agent, monkeypatch
):
    async def settle_slowly(gate, settle=KeyGate._settle):
        await asyncio.sleep(0.03)
        await settle(gate)

    async with dashboard() as user:
        await user.press("4")
        await user.type("Order one")
        # As on a busy machine, each key takes longer than the pause that the question waits for.
        monkeypatch.setattr(KeyGate, "_settle", settle_slowly)
        monkeypatch.setattr("mellow.tui.approvals.QUIET_SECONDS", 0.01)
        monkeypatch.setattr("mellow.tui.keygate._TYPING_PAUSE_SECONDS", 0.01)
        await user.press("enter", *"yes, Also")

        await user.sees("y once")
        await user.type("are you ready")
        await user.sees("y once")

        assert user.app.pane.box.value == "yes, Also"
        assert len(upstream.calls) == 1


async def test_a_key_that_was_ignored_is_explained(dashboard, upstream, shop_agent):
    async with dashboard() as user:
        await ask_for_an_order(user)
        await user.press("y", "enter")

        await user.sees("it was ignored", "y once")
        assert len(upstream.calls) == 1


async def test_escape_at_a_question_cancels_the_run(dashboard, upstream, shop_agent):
    async with dashboard() as user:
        await ask_for_an_order(user)
        await user.press("escape")

        await user.sees("✗ Cancelled by the user.")
    assert len(upstream.calls) == 1


async def test_an_answer_that_the_token_limit_cut_is_marked(dashboard, upstream):
    upstream.answer = lambda call: call.stream(delta("length", content="Once upon"), DONE)
    async with dashboard() as user:
        await user.press("4")
        await user.type("A story", "enter")

        await user.sees("Once upon", "✗ The token limit cut the answer short.")


@pytest.mark.slow
async def test_a_question_from_another_process_is_answered_here(dashboard, upstream, shop_agent):
    async with dashboard() as user:
        user.app.insights.spawn(user.app.answer_other_processes)
        asking = asyncio.create_task(mellow("ask", "shop", "Order one"))
        await user.sees("May shop run order?", "y once")
        await user.press("y")

        assert (await asking).out == 'Tool said {"order": 7}\n'


async def test_one_key_goes_from_a_step_to_its_request_or_its_trace(
    core, dashboard, upstream, shop_agent
):
    async with dashboard() as user:
        await ask_for_an_order(user)
        await user.press("y")
        await user.has_its_answer("run-end", "Tool said")
        await user.press("escape", "up", "e")
        await user.sees(f"POST ▾  {upstream.url}/orders", '"sku": "x1"')

        await user.press("escape", "4", "t")
        await user.sees("esc back", "POST /orders")
        await user.is_on("order(")


async def test_each_attempt_shows_with_its_requirements(home, dashboard, upstream):
    home.agents_folder.mkdir()
    (home.agents_folder / "counter.toml").write_text(
        'model = "local/smol"\nstrategy = "repair"\n'
        "[[requirements]]\ntext = 'Give a number'\nmatches = '\\d'"
    )
    answers = iter(["Plenty", "**42** units"])
    upstream.answer = lambda call: call.say(next(answers))
    async with dashboard((160, 48)) as user:
        await user.press("4")
        await user.type("How many?", "enter")

        await user.sees("attempt 1: 0 of 1", "✗ Give a number", "attempt 2: 1 of 1", "  42 units")
        await user.has_its_answer()
        await user.press("escape", "0", "p", "z")
        await user.sees("REPAIR-TRIGGERED", "SAMPLING-END")


async def test_a_thread_resumes_in_a_later_dashboard(dashboard, upstream):
    async with dashboard() as user:
        await user.press("4")
        await user.type("Remember the plums", "enter")
        await user.has_its_answer("run-end")
    async with dashboard() as user:
        await user.press("4", "ctrl+t")
        await user.choose("plums")
        await user.sees("  Remember the plums", "  Hello there")
        await user.type("And?", "enter")
        await user.sees("run-end")

    assert len(upstream.calls[1].json["messages"]) == 3


async def test_another_model_can_be_chosen(dashboard, upstream):
    upstream.models = ["smol", "large"]
    async with dashboard() as user:
        await user.press("4", "ctrl+o")
        await user.choose("large")
        await user.type("Hi", "enter")
        await user.sees("  Hello there")

    assert upstream.calls[0].json["model"] == "large"


async def test_a_secret_reaches_the_model_but_not_the_screen(dashboard, upstream):
    secret = "sk-CANARY0123456789abcdef"
    upstream.answer = lambda call: call.say("It is ", secret[:9], secret[9:], " indeed")
    async with dashboard() as user:
        await user.press("4")
        await user.paste(f"My key is {secret}")
        await user.press("enter")
        await user.sees("indeed", "run-end")

        assert "CANARY" not in user.screen
    assert secret in upstream.calls[0].json["messages"][0]["content"]


async def test_with_no_model_it_says_how_to_connect_one(dashboard):
    async with dashboard() as user:
        await user.press("4")

        await user.sees("No model was found", "Connect a model", "Play the demo")


async def test_a_broken_agent_file_is_named_and_the_models_still_work(home, dashboard, upstream):
    home.agents_folder.mkdir()
    (home.agents_folder / "bad.toml").write_text('modle = "local/smol"')
    async with dashboard() as user:
        await user.press("4")

        await user.reads("Did you mean model?")
        await user.sees("Say something to local/smol")


@pytest.mark.slow
async def test_a_tool_of_a_real_mcp_server_runs_after_approval(home, dashboard, upstream):
    home.agents_folder.mkdir()
    command = json.dumps([sys.executable, mcp_server.__file__])
    (home.agents_folder / "shop.toml").write_text(
        f'model = "local/smol"\n[[tools]]\nmcp = {command}'
    )

    async def answer(call):
        if (last := call.json["messages"][-1])["role"] == "tool":
            return await call.say(f"Tool said {last['content']}")
        names = (tool["function"]["name"] for tool in call.json["tools"])
        stock = {"name": next(n for n in names if "stock" in n), "arguments": '{"sku": "AB-100"}'}
        use = {"id": "a", "function": stock}
        return await call.stream(delta("tool_calls", tool_calls=[use]), DONE)

    upstream.answer = answer
    async with dashboard() as user:
        await user.press("4")
        await user.type("Stock?", "enter")
        await user.sees("May shop run", "y once")
        assert len(upstream.calls) == 1
        await user.press("y")
        await user.sees("Tool said")
    assert "42" in upstream.calls[1].json["messages"][-1]["content"]


async def test_an_answer_is_copied_exactly_also_under_the_metadata_policy(
    home, dashboard, upstream
):
    with home.settings_file.open("a") as settings:
        settings.write('\n[log]\ncontent = "metadata"\n')
    answer = "Set **KEY** to sk-proj-Zx81Qw7Er6Ty5Ui4Op3As2Df1Gh0Jk9L"
    upstream.answer = lambda call: call.say(answer)
    async with dashboard() as user:
        await user.press("4")
        await user.type("Hi", "enter")
        await user.sees("Set KEY to", "run-end")
        assert "sk-proj" not in user.screen.partition("live log")[2]
        await user.lacks("answering")
        await user.press("escape", "y")
        await user.until(lambda: user.app.clipboard == answer)
