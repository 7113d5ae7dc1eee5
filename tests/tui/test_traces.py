import json

import pytest

from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.formats.importing import load_for_viewing
from mellow.store.opening import open_for_reading
from mellow.tui.pane import DashboardSource
from tests.support.chats import Chat, use
from tests.support.entries import history
from tests.support.logs import NOON, append, made_up
from tests.support.traffic import JSON, record_chat, record_http
from tests.support.waiting import logged

TRACE = "ab" * 16


@pytest.fixture
async def run(core):
    """A run that is still going, with a tool whose request was warned of."""
    run = await core.capture.step(Context("library", TRACE), "run", "Count the stock")
    under_run = {"source": "library", "trace_id": TRACE, "parent_id": run.record.id}
    await record_chat(core, answer="Let me look", **under_run)
    tool = await core.capture.step(run.context, "tool", "get_stock()", tool="get_stock")
    warned = [*JSON, ("X-Warning", "unknown sku")]
    await record_http(core, response_headers=warned, **under_run | {"parent_id": tool.record.id})
    tool.finish("ok", "{}")
    yield run
    run.finish("ok", "")


def tab(user):
    return user.screen.partition("live log")[0]


async def test_a_trace_grows_while_it_runs(core, dashboard, run):
    async with dashboard() as user:
        await user.press("2")
        await user.is_on("running")
        await user.press("enter", "down")
        await user.is_on("Let me look")

        under_run = {"source": "library", "trace_id": TRACE, "parent_id": run.record.id}
        await record_chat(core, answer="None left", **under_run)
        await user.until(lambda: "None left" in tab(user))
        assert "Let me look" in user.row


async def test_steps_fold_and_trouble_is_found_inside_a_fold(dashboard, run):
    async with dashboard() as user:
        await user.press("2", "enter")
        await user.until(lambda: "unknown sku" in tab(user))
        await user.press("space")
        await user.until(lambda: "GET /stock" not in tab(user))

        await user.press("!")
        await user.is_on("GET /stock")
        await user.press("left")
        await user.is_on("get_stock()")


async def test_a_step_opens_its_detail_and_its_request(core, dashboard, run):
    run.finish("ok", "")
    await logged(core, 4)
    async with dashboard() as user:
        await user.press("t", "up", "enter")
        await user.sees("Overview", "get_stock()")
        await user.press("escape", "e")

        await user.sees("GET ▾  http://127.0.0.1:9/stock", "^r send")


async def test_a_trace_is_looked_up_by_the_start_of_its_id(core, dashboard, run):
    await record_chat(core, answer="Another", source="library", trace_id="cd" * 16)
    async with dashboard() as user:
        await user.type("2/ABABAB", "enter")
        await user.is_on("Count the stock")
        await user.sees("f fork")

        await user.type("/0f0f0f0f", "enter")
        await user.sees("No trace matches")
        await user.press("escape")
        await user.sees("2 traces", "Another")


async def test_every_trace_is_counted_sorted_and_within_reach(home, dashboard):
    runs = [
        made_up(f"run {n}.", kind="run", trace_id=f"{n:032x}", started_us=NOON + n, duration_us=1)
        for n in range(330)
    ]
    runs[7] = runs[7]._replace(duration_us=9_000_000, outcome="failed")
    await append(home, runs)
    async with dashboard((100, 24)) as user:
        await user.press("2")
        await user.sees("330 traces")
        await user.press("G")
        await user.is_on("run 0.")

        await user.click_on("took")
        await user.is_on("run 7.")
        await user.sees("duration, largest first")
        await user.press("!")
        await user.sees("1 trace ")
        await user.press("!", "o")
        await user.choose("oldest")
        await user.is_on("run 0.")


async def test_a_filter_leads_to_the_rule_in_the_prompt(core, dashboard, size):
    rules = [f"Rule {n}: be kind to each customer, whatever the refund." for n in range(400)]
    rules[250] = "Rule 250: the refund ceiling is 80 dollars."
    chat = Chat("Where is my parcel?")
    chat.history.insert(0, {"role": "system", "content": "\n".join(rules)})
    await record_http(core, **chat.exchange("It left today."))
    await record_chat(core, "Another question")
    await logged(core, 2)
    async with dashboard(size) as user:
        await user.press("2")
        await user.sees_in_a_line("Where is my parcel? → It left")
        await user.type("/ceiling refund", "enter")
        await user.is_on("refund ceiling")
        await user.lacks("Another question")

        await user.press("enter", "enter")
        await user.sees("▎", "Rule 250: the refund ceiling is 80 dollars.")


async def test_coming_from_a_record_puts_the_list_on_its_trace(core, dashboard):
    for name in ("First", "Second", "Third"):
        await record_chat(core, name)
    await logged(core, 3)
    async with dashboard() as user:
        await user.type("2/Third", "enter", "1", "g", "t", "escape")
        await user.is_on("First")
        await user.sees("3 traces")


async def test_the_step_under_the_cursor_is_previewed(core, dashboard, run, size):
    run.finish("ok", "")
    await logged(core, 4)
    async with dashboard(size) as user:
        await user.press("2", "enter", "down")
        await user.sees("Overview", "smol", "12 in, 3 out", "get_stock()")


async def test_a_run_is_marked_and_tagged(core, dashboard):
    await record_chat(core, "Where is my parcel?")
    await logged(core)
    async with dashboard() as user:
        await user.press("2", "m")
        await user.sees("Verdict")
        await user.type(["left", "tab", *"Too curt", "tab", *"v2 a!"], "enter")
        await user.sees("'a!' cannot be a tag")
        await user.press("backspace", "backspace", "enter")
        await user.sees_in_a_line("[v2] Where is my", "✗ failed")
        await user.press("enter")
        await user.sees("(your mark): Too curt")


async def test_the_context_leads_to_the_call_that_first_sent_a_result(core, dashboard):
    chat = Chat()
    for path, result in [("a.txt", "x"), ("big.log", "a long line " * 900), ("b", "y"), ("c", "z")]:
        await record_http(core, **chat.exchange("", call := use("read", path=path)))
        chat.result(call, result)
    await logged(core, 7)
    async with dashboard() as user:
        await user.press("2", "c")
        await user.sees("4 calls", "Cost most by being resent")
        await user.type("/big.log", "enter", "t")
        await user.is_on('read(path="b")')


async def test_a_file_with_one_conversation_opens_on_its_tree(dashboard, tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps({"messages": history("Where is my parcel?", "It left today.")}))
    home = Home.at(tmp_path / "view")
    await load_for_viewing(path, home)
    async with open_for_reading(home) as log:
        source = DashboardSource(home, log, None, "run.json", holds_runs=True)
        async with dashboard(source=source) as user:
            await user.sees("2 steps", "It left today.", "esc back")
            await user.press("m")
            await user.sees("read-only")
