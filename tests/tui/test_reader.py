import base64
import json

from textual import events

from tests.support.entries import completion
from tests.support.traffic import record_chat, record_http
from tests.support.upstream import delta
from tests.support.waiting import logged
from tests.tui.test_insights import start_chat

RULES = "\n".join(f"Rule {n}: be kind to customer {n}." for n in range(600))
PROMPT = RULES.replace("customer 411.", "them. The refund ceiling is **500**.")
STOCK = {"items": [{"sku": f"SKU-{n:05}", "price": 1.5, "tags": ["a"]} for n in range(1000)]}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


async def record_messages(core, *messages, answer="Done", **fields):
    body = json.dumps({"model": "smol", "messages": messages, **fields}).encode()
    await record_chat(core, body=body, response=json.dumps(completion(answer)).encode())
    await logged(core)


def said(role, content):
    return {"role": role, "content": content}


def reading(name, result):
    call = {"id": name, "function": {"name": "read", "arguments": json.dumps({"path": name})}}
    asked = {"role": "assistant", "tool_calls": [call]}
    return [asked, {"role": "tool", "tool_call_id": name, "content": result}]


def cursor(user):
    return next((line for line in user.screen.split("\n") if line.startswith("▎")), "")


def place_of(user, text):
    lines = user.screen.split("\n")
    y = max(y for y, line in enumerate(lines) if text in line)
    return lines[y].index(text), y


async def drag(user, start, end):
    for kind, (x, y) in ((events.MouseDown, start), (events.MouseMove, end), (events.MouseUp, end)):
        user.app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))
        await user.pilot.pause()


async def test_search_unfolds_a_rule_on_another_page_and_counts_matches(core, dashboard, size):
    await record_messages(core, said("system", PROMPT), said("user", "Is there a refund  ceiling?"))
    async with dashboard(size) as user:
        await user.press("enter")
        await user.type("/REFUND ceiling", "enter")
        await user.sees("1 of 2", "1 system")
        assert "Rule 411: be kind to them. The refund ceiling is 500." in cursor(user)
        await user.press("n")
        await user.sees("2 of 2")
        await user.lacks("Rule 411")
        await user.type("/is **500**", "enter")
        await user.sees("ceiling is **500**.", "1 of 1")
        await user.type("/no such words", "enter")
        await user.sees("No matches for 'no such words'.")


async def test_a_value_and_its_path_are_copied_out_of_a_large_document(core, dashboard):
    await record_http(core, response=json.dumps(STOCK).encode())
    await logged(core)
    async with dashboard() as user:
        await user.press("enter")
        await user.type("/SKU-00777", "enter", "y", "enter")
        await user.until(lambda: user.app.clipboard == "SKU-00777")
        await user.press("y")
        await user.choose("path")
        await user.until(lambda: user.app.clipboard == ".items[777].sku")
        await user.press("space")
        await user.until(lambda: '▸ 777 {sku: "SKU-00777", price: 1.5' in cursor(user))
        await user.press("y", "enter")
        await user.until(lambda: user.app.clipboard.startswith("{"))
        assert json.loads(user.app.clipboard) == STOCK["items"][777]


async def test_one_result_unfolds_alone_and_reads_as_json(core, dashboard):
    history = [*reading("a.json", '{"owner": {"name": "ops"}}'), *reading("b.txt", "x\n" * 900)]
    await record_messages(core, said("system", PROMPT), said("user", "Look"), *history)
    async with dashboard() as user:
        await user.press("enter", "right", "up", "up", "up")
        await user.until(lambda: "result    read a.json" in cursor(user))
        await user.press("space", "down", "down")
        await user.sees('"name": "ops"', ".messages[3].content | fromjson | .owner.name")
        await user.lacks("Rule 9")
        assert user.app.insights.detail.place.path == ("messages", 3, "content")
        assert user.app.insights.detail.place.message == 3


async def test_a_record_that_a_filter_found_opens_at_the_match(core, dashboard):
    await record_messages(core, said("system", PROMPT), said("user", "Hi"))
    async with dashboard() as user:
        await user.type('/"refund ceil"* OR ceiling', "enter")
        await user.until(lambda: not user.app.insights.activity.is_loading)
        await user.press("enter")
        await user.until(lambda: "Rule 411" in cursor(user))


async def test_an_image_shows_its_type_and_size_and_is_saved(core, dashboard, tmp_path):
    url = "data:image/png;base64," + base64.b64encode(PNG).decode()
    await record_messages(core, said("user", [{"type": "image_url", "image_url": {"url": url}}]))
    async with dashboard() as user:
        await user.press("enter", "right", "up")
        await user.until(lambda: "image/png, 264 B" in cursor(user))
        await user.press("Y")
        await user.sees("image.png")
        await user.press("ctrl+u")
        await user.paste(str(tmp_path / "seen.png"))
        await user.press("enter")
        await user.sees("Saved")
    assert (tmp_path / "seen.png").read_bytes() == PNG


async def test_the_mouse_selects_text_across_a_wrap_without_the_indent(core, dashboard):
    words = " ".join(f"w{n}" for n in range(40))
    await record_http(core, response=json.dumps({"a": {"text": f"語 {words}\nnext"}}).encode())
    await logged(core)
    async with dashboard() as user:
        await user.press("enter")
        await user.sees("w39")
        x, y = place_of(user, "next")
        await drag(user, place_of(user, "w30"), (x + 3, y))
        assert user.app.screen.get_selected_text() == words[words.index("w30") :] + "\nnext"
        await drag(user, (x, y - 3), (70, y))
        assert user.app.screen.get_selected_text().endswith(f"語 {words}\nnext")
        await user.pilot.double_click(offset=place_of(user, "w35"))
        assert user.app.screen.get_selected_text() == "w35"


async def test_a_growing_answer_leaves_the_cursor_where_the_reader_put_it(core, dashboard):
    exchange = await start_chat(core)
    exchange.feed(delta(content="".join(f"line {n}\n" for n in range(60))))
    async with dashboard() as user:
        await user.sees("running")
        await user.press("enter")
        exchange.feed(delta(content="more\n"))
        await user.sees("more")
        await user.press("g", "down", "down")
        exchange.feed(delta(content="later\n" * 50))
        await user.until(lambda: len(user.app.insights.detail.viewer.lines) > 110)
        assert "line 2 " in cursor(user)
        exchange.feed(delta("stop"))
        exchange.finish()
        await user.sees("Conversation")
        assert "line 2 " in cursor(user)


async def test_markup_and_control_characters_stay_text(core, dashboard):
    text = "[red]alarm[/red] \x1b[2J \x07"
    await record_http(core, response=json.dumps({text: text, "long": text * 20}).encode())
    await logged(core)
    async with dashboard() as user:
        await user.press("enter", "down")
        await user.sees('"[red]alarm[/red] ␛[2J ␇": ')
        await user.press("up")
        assert "\x1b" not in user.screen


async def test_a_huge_array_makes_only_the_nodes_that_are_seen(core, dashboard):
    await record_http(core, response=json.dumps({"data": [*range(300_000), "last"]}).encode())
    await logged(core)
    async with dashboard() as user:
        await user.press("enter", "right", "right", "G")
        await user.sees(".data[300000]")
        assert len(user.app.insights.detail.viewer.fold_at_cursor._children) < 200
