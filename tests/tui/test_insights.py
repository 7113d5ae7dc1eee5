import asyncio
import json

import pytest

from mellow.base.units import MINUTE, now
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from tests.support.traffic import CHAT_URL, JSON, record_chat, record_http
from tests.support.upstream import SSE, delta
from tests.support.waiting import logged


async def record_stock_calls(core, count):
    start = now() - count * MINUTE
    for n in range(count):
        await record_http(core, f"http://127.0.0.1:9/item/{n}", started_us=start + n * MINUTE)
    await logged(core, count)


async def start_chat(core):
    body = json.dumps({"model": "smol", "messages": [{"role": "user", "content": "A poem"}]})
    request = Request("POST", CHAT_URL, JSON, body.encode())
    exchange = await core.capture.exchange(Context("gateway"), request)
    exchange.respond(200, list(SSE.items()))
    return exchange


async def test_a_call_in_flight_shows_at_once_and_its_text_streams_in(core, dashboard):
    async with dashboard() as user:
        exchange = await start_chat(core)
        await user.is_on("A poem")
        assert "running" in user.row
        assert "smol" in user.row

        exchange.feed(delta(content="Roses are red "))
        await user.is_on("Roses are red")
        await user.press("enter")
        exchange.feed(delta(content="violets are blue "))
        await user.sees("Roses are red violets are blue")

        exchange.feed(delta("stop"))
        exchange.finish()
        await user.sees("#1 in the chain", "Conversation")


async def test_arriving_rows_never_move_a_cursor_that_the_user_placed(core, dashboard):
    await record_stock_calls(core, 40)
    async with dashboard() as user:
        await user.press("up", "up")
        await user.is_on("/item/37")
        await user.still_picture()  # The panes around the table may still be taking their sizes.
        line = user.screen.split("\n").index(user.row)

        await record_chat(core, answer="Newcomer")
        await user.sees("1 new, f follows")
        await user.still_picture()

        assert "/item/37" in user.screen.split("\n")[line]
        assert "/item/37" in user.row
        await user.press("f")
        await user.is_on("Newcomer")


async def test_the_table_pages_through_more_rows_than_it_holds(core, dashboard):
    await record_stock_calls(core, 900)
    async with dashboard() as user:
        while "/item/0 " not in user.row:
            await user.press("pageup", "pageup")
            numbers = [int(r.summary.rpartition("/")[2]) for r in user.app.insights.activity.rows]
            assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert len(numbers) < 900

        await user.press("G")
        await user.is_on("/item/899")
        await user.press("g")
        await user.is_on("/item/0 ")


async def test_a_burst_of_keys_fills_the_filter_and_fires_no_action(core, dashboard, upstream):
    await record_chat(core, "error report", answer="Wanted", url=f"{upstream.url}/v1/completions")
    await record_chat(core, answer="Other")
    await logged(core, 2)
    async with dashboard() as user:
        await user.type("/error report", "enter", "e")

        await user.sees("^r send", "Wanted")
        assert upstream.calls == []


async def test_the_filter_applies_to_new_rows_and_to_the_totals(core, dashboard):
    await record_chat(core, answer="First answer")
    await record_http(core)
    async with dashboard() as user:
        await user.type("/kind:model", "enter")
        await user.sees("1 event ", "15 tok")
        await record_http(core)
        await record_chat(core, answer="Second answer")

        await user.sees("2 events", "Second answer", "30 tok")
        assert "/stock" not in user.screen
        await user.press("escape")
        await user.sees("4 events", "/stock")


async def test_a_wrong_filter_is_pointed_at_and_stays_for_mending(dashboard):
    async with dashboard() as user:
        await user.type("/status:200 modle:smol", "enter")

        await user.sees("Did you mean model?")
        typed, pointer = user.screen.split("\n")[1:3]
        assert pointer.index("^^^^^") == typed.index("modle")


async def test_keys_and_values_complete_and_filters_come_back_from_history(core, dashboard):
    await record_chat(core, model="granite")
    await logged(core)
    async with dashboard() as user:
        await user.type("/mod", "tab")
        await user.sees("granite")
        await user.press("tab", "enter")
        assert user.app.insights.filter_bar.text == "model:granite"
    async with dashboard() as user:
        await user.press("/", "up", "enter")
        assert user.app.insights.filter_bar.text == "model:granite"


async def test_a_search_for_a_secret_is_not_kept_in_the_history(home, dashboard):
    async with dashboard() as user:
        await user.type("/sk-CANARY0123456789abc", "enter")
        await user.sees("No record matches")
    assert not (home.data_folder / "filter-history").exists()


async def test_single_keys_write_the_filter(core, dashboard):
    await record_http(core, status=500)
    await record_chat(core)
    await logged(core, 2)
    async with dashboard() as user:
        bar = user.app.insights.filter_bar
        await user.press("!")
        await user.is_on("✗ 500")
        await user.press("!", "T")
        await user.choose("last hour")
        await user.press("S")
        await user.choose("gateway")
        await user.press("=")
        await user.choose("only model: smol")
        await user.press("K")
        await user.choose("http")

        assert bar.text == "since:1h source:gateway model:smol kind:http"
        await user.sees("No record matches")


async def test_a_filter_can_be_saved_and_used_again(core, home, dashboard):
    async with dashboard() as user:
        await user.type("/status:5xx", "enter", "F")
        await user.choose("save")
        await user.answer("outages")
        await user.press("escape", "F")
        await user.choose("outages")

        assert user.app.insights.filter_bar.text == "status:5xx"
    assert core.settings.current().filters == {"outages": "status:5xx"}


async def test_sorting_puts_the_largest_first(core, dashboard):
    for status in (200, 503, 404):
        await record_http(core, status=status)
    await logged(core, 3)
    async with dashboard() as user:
        await user.press("o")
        await user.choose("status, largest")

        await user.is_on("503")
        assert [r.status for r in user.app.insights.activity.rows] == [503, 404, 200]


async def test_jumping_to_a_time_lands_on_the_first_row_after_it(core, dashboard):
    await record_stock_calls(core, 300)
    async with dashboard() as user:
        await user.press("@")
        await user.answer("250.5m")

        await user.is_on("/item/50 ")


async def test_the_detail_has_a_page_for_each_side_of_a_stream(core, dashboard):
    exchange = await start_chat(core)
    exchange.feed(delta(content="Hel") + delta(content="lo") + delta("stop"))
    exchange.finish()
    await logged(core)
    pages = [
        "A poem",
        "estimates",
        '"role": "user"',
        "data: {",
        "Content-Type: text/event",
        "+0",
        "Request, ",
    ]
    async with dashboard() as user:
        await user.press("L", "enter")
        await user.sees("first token", "finish reason stop")
        for text in pages:
            await user.press("right")
            await user.sees(text)


async def test_search_inside_a_record_scrolls_to_each_match(core, dashboard):
    items = [f"needle {n}" if n in (900, 4000) else "hay" for n in range(5000)]
    await record_http(core, response=json.dumps(items).encode())
    await logged(core)
    async with dashboard() as user:
        await user.press("enter", "/")
        await user.type("NEEDLE", "enter")
        await user.sees("needle 900")
        await user.press("n")
        await user.sees("needle 4000")
        await user.press("N")
        await user.sees("needle 900")


async def test_a_body_of_ten_megabytes_on_one_line_opens_and_scrolls_to_its_end(core, dashboard):
    await record_http(core, response=b"first " + b"word " * 2_000_000 + b"the-very-end")
    await logged(core)
    async with dashboard() as user:
        await user.press("enter", "right", "right")
        await user.sees("first word word")
        await user.press("G")
        await user.sees("the-very-end")


async def test_one_key_steps_to_the_final_continuation(core, dashboard):
    await record_chat(core, "One", answer="Uno")
    await record_chat(core, "Unrelated", answer="Aside")
    await record_chat(core, "One", "Uno", "Two", answer="Dos")
    await logged(core, 3)
    async with dashboard() as user:
        await user.press("g", "]")
        await user.is_on("Dos")
        await user.press("]")
        await user.sees("last record of its workflow")


async def test_two_marked_rows_are_compared(core, dashboard):
    await record_http(core, response=b'{"units": 0}')
    await record_chat(core)
    await record_http(core, response=b'{"units": 42}')
    await logged(core, 3)
    async with dashboard() as user:
        await user.press("g", "space", "down", "space")
        await user.sees("2 marked")
        await user.press("d")

        await user.reads("units 0 → 42")


async def test_d_on_a_model_call_shows_what_changed_since_the_turn_before(core, dashboard):
    await record_chat(core, "One", answer="Uno")
    await record_chat(core, "One", "Uno", "A further question")
    await logged(core, 2)
    async with dashboard() as user:
        await user.press("L", "d")

        await user.sees("Diff", "A further question")


@pytest.mark.parametrize("text", ["[/a/b]", "x [/", "[bold]a [b", "a\x1b[2Jb\x9b\u202e語🙂"])
async def test_recorded_text_is_never_markup_or_terminal_codes(core, dashboard, text):
    shown = text.replace("\x1b", "␛").replace("\x9b", "\\x9b").replace("\u202e", "\\u202e")
    async with dashboard((160, 48)) as user:
        await record_chat(core, text, answer=text, model=text)
        await user.sees(f"{shown}: {shown}", "#1 in the chain")
        for keys in (["="], ["escape", "e"], ["escape", "p"]):
            await user.press(*keys)
            await user.sees(shown)
            assert not {"\x1b", "\x9b", "\u202e"} & set(user.screen)


async def test_a_flood_of_events_is_skipped_in_the_live_log_but_not_in_the_table(
    core, dashboard, monkeypatch
):
    monkeypatch.setattr("mellow.tui.live_log._MAX_EVENTS_PER_TICK", 50)
    async with dashboard((160, 48)) as user:
        await asyncio.gather(*(record_chat(core) for _ in range(1500)))

        await user.sees("1,500 events")
        viewer = user.app.live_log.viewer
        await user.until(lambda: any("skipped" in line[-1][0] for line in viewer.lines))


async def test_following_goes_past_a_row_from_a_fast_clock(core, dashboard):
    await record_http(core, started_us=now() + 60 * MINUTE)
    await logged(core)
    async with dashboard() as user:
        await record_chat(core, answer="Newcomer")

        await user.is_on("Newcomer")


async def test_a_row_shows_its_question_and_what_a_filter_matched(core, dashboard):
    long_answer = "Thank you for waiting. " * 20 + "Your voucher 退款已经完成 is on its way."
    await record_chat(core, "Where is it?", answer=long_answer)
    await logged(core)
    async with dashboard() as user:
        await user.is_on("Where is it? → Thank you")
        await user.type("/voucher", "enter")
        await user.is_on("Your voucher")
        await user.press("escape", "/")
        await user.paste("已经")
        await user.press("enter")
        await user.is_on("⌕")
