import asyncio
import json
import shutil
from pathlib import Path

import pytest

from mellow.base.text import plain_text
from mellow.tui.pane import EditRequest, RequestPlace
from mellow.tui.pingmate.columns import AnswerColumn, pair_lines
from mellow.views.lines import paragraph
from tests.support.leaks import everything_in
from tests.support.settings import write_settings
from tests.support.traffic import record_chat, record_http
from tests.support.upstream import DONE, Upstream, delta
from tests.support.waiting import eventually, logged

SECRET = "sk-CANARY0123456789abcdef"
# An answer's text is no sign that a send has ended: it streams, and the original may have it too.
SENT = "Changes"


@pytest.fixture
async def chat(core, upstream):
    """A recorded model call that can be sent again."""
    body = b'{"z":1.0,  "seed":18446744073709551617,"model":"smol","messages":[%s]}' % (
        b'{"role":"system","content":"Be {{brief}}."}, {"role":"user","content":"France?"}'
    )
    url = f"{upstream.url}/v1/chat/completions"
    await record_chat(core, url=url, body=body, answer="It is Paris")
    return (await logged(core))[0]


async def test_edit_the_prompt_send_it_and_see_both_answers(core, dashboard, upstream, chat):
    upstream.answer = lambda call: call.say("It is", " Rome")
    async with dashboard() as user:
        await user.press("e")
        await user.replace_text('Say "Italy"\nnow', "escape", "r")

        await user.sees(SENT, "v1 of #1")
        await user.sees_in_a_line("It is Paris", "It is Rome")

    expected = chat.content.request.body.replace(b"France?", rb"Say \"Italy\"\nnow")
    assert [call.body for call in upstream.calls] == [expected]
    original, replay = (entry.record for entry in await logged(core, 2))
    assert (replay.source, replay.replay_of) == ("pingmate", original.id)


async def test_r_in_the_table_replays_the_very_bytes(dashboard, upstream, chat):
    async with dashboard() as user:
        await user.press("r")
        await user.sees(SENT)

    assert [call.body for call in upstream.calls] == [chat.content.request.body]


async def test_the_answer_streams_in_and_escape_cancels_it(core, dashboard, upstream, chat):
    closed = asyncio.Event()

    async def never_finish(call):
        await call.begin()
        await call.send(delta(content="So far so "))
        await call.closed_by_caller()
        closed.set()

    upstream.answer = never_finish
    async with dashboard() as user:
        await user.press("r")
        await user.sees("So far so", "esc cancel")
        await user.press("tab", "right", "left")
        await user.sees("So far so")
        await user.press("escape")

        await user.sees("cancelled")
        await eventually(closed.is_set)
    assert (await logged(core, 2))[1].record.outcome == "cancelled"


async def test_messages_and_parameters_can_be_added_and_dropped(dashboard, upstream, chat):
    async with dashboard() as user:
        await user.press("e", "escape", "a")
        await user.choose("assistant")
        await user.type("Sure", "escape", "up", "up", "x", "a")
        await user.choose("model parameter")
        await user.answer("temperature=0")
        await user.press("r")
        await user.sees("Hello there")

    sent = upstream.calls[0].json
    assert [(m["role"], m["content"]) for m in sent["messages"]] == [
        ("user", "France?"),
        ("assistant", "Sure"),
    ]
    assert (sent["temperature"], sent["seed"]) == (0, 18446744073709551617)


async def test_control_characters_survive_an_edit_of_their_field(core, dashboard, upstream):
    text = "a\x1b[2J\r\nb\u2028c␛\ud83d"
    await record_chat(core, text, url=f"{upstream.url}/v1/chat/completions")
    await logged(core)
    async with dashboard() as user:
        await user.press("e", "!", "ctrl+r")
        await user.sees(SENT)

    assert upstream.calls[0].json["messages"][0]["content"] == f"{text}!"


async def test_a_call_goes_to_another_provider_without_the_first_ones_key(
    core, home, dashboard, upstream, monkeypatch
):
    monkeypatch.setenv("OTHER_KEY", "other-key-123456")
    async with Upstream() as other:
        write_settings(
            home, f'[providers.other]\nbase_url = "{other.url}/v1"\napi_key_env = "OTHER_KEY"'
        )
        await record_chat(core, headers=[("Authorization", f"Bearer {SECRET}")])
        await logged(core)
        async with dashboard((160, 48)) as user:
            await user.press("e", "escape")
            await user.press("m")
            await user.choose("other")
            await user.sees("other/smol ▾")
            await user.press("r")
            await user.sees(SENT)

    assert other.calls[0].header("authorization") == "Bearer other-key-123456"


async def test_a_request_that_may_change_something_asks_the_first_time(core, dashboard, upstream):
    upstream.answer = lambda call: call.reply({"deleted": True})
    await record_http(core, f"{upstream.url}/orders/7", method="DELETE")
    await logged(core)
    async with dashboard() as user:
        await user.press("r")
        await user.sees("Send this again?", "DELETE")
        await user.press("enter", "n")
        assert upstream.calls == []

        await user.press("r", "y")
        await user.sees('"deleted": true', SENT)
        await user.press("r")
        await user.sees("v2 of #1")
        await user.until(lambda: len(upstream.calls) == 2)


async def test_a_secret_goes_to_another_origin_only_after_a_yes(core, dashboard, upstream):
    upstream.answer = lambda call: call.reply({"ok": 1})
    await record_http(core, headers=[("X-Api-Key", SECRET)])
    await logged(core)
    async with dashboard() as user:
        await user.press("e")
        await user.replace_text(f"{upstream.url}/stock", "ctrl+r")
        await user.sees("Send a secret to another server?")
        await user.press("n")
        assert upstream.calls == []

        await user.press("ctrl+r", "y")
        await user.sees('"ok": 1')
        assert SECRET not in user.screen
    assert upstream.calls[0].header("x-api-key") == SECRET


async def test_a_secret_that_is_not_known_here_is_asked_for(core, dashboard, upstream):
    upstream.answer = lambda call: call.reply({"ok": 1})
    await record_http(core, upstream.url, headers=[("Authorization", "Bearer short")])
    await logged(core)
    async with dashboard() as user:
        await user.press("r")
        await user.sees("A secret is needed")
        await user.type("typed-in")
        assert "typed-in" not in user.screen
        await user.press("enter")
        await user.sees('"ok": 1')

    assert upstream.calls[0].header("authorization") == "Bearer typed-in"


async def test_a_withheld_request_says_why_it_cannot_be_sent(core, home, dashboard):
    write_settings(home, '[log]\ncontent = "metadata"')
    await record_chat(core)
    await logged(core)
    async with dashboard() as user:
        await user.type("/kind:model", "enter", "r")

        await user.reads("The content policy withheld this request, and it cannot come back.")


async def test_a_draft_survives_a_quit_in_mid_word_without_its_secret(
    home, dashboard, upstream, chat
):
    async with dashboard() as user:
        await user.press("e")
        await user.type(f" {SECRET} and Ital")
    assert SECRET.encode() not in b"".join(
        p.read_bytes() for p in home.data_folder.glob("drafts/*")
    )

    async with dashboard() as user:
        await user.press("3")
        await user.sees("Ital", "edited from #1")
        await user.press("r")
        await user.sees("Hello there")
    assert upstream.calls[0].json["messages"][-1]["content"] == f"France? {SECRET} and Ital"


async def test_text_that_does_not_fit_is_explained_and_kept(dashboard, upstream, chat):
    async with dashboard() as user:
        await user.press("e", "escape", "right", "right", "enter")
        await user.replace_text("{oops", "enter")

        await user.sees("not valid JSON", "{oops")
        await user.press("escape", "y")
        await user.lacks("{oops")


async def test_undo_redo_and_revert(dashboard, chat):
    async with dashboard() as user:
        await user.press("e", "x", "escape", "X")
        await user.lacks("France?x", "edited from")
        await user.press("U")
        await user.sees("France?x")
        await user.press("ctrl+y")
        await user.lacks("France?x")


async def test_a_new_multipart_request_with_a_file(dashboard, upstream, tmp_path):
    upstream.answer = lambda call: call.reply({"ok": 1})
    (tmp_path / "a.bin").write_bytes(b"\0{{name}}\xff")
    async with dashboard((160, 48)) as user:
        await user.press("3", "n")
        await user.type(f"{upstream.url}/upload", "enter", "t")
        await user.choose("post")
        await user.press("right", "right", "enter")
        await user.choose("multipart")
        await user.press("a")
        await user.choose("file")
        await user.type("doc", "tab")
        await user.type(f"{tmp_path}/a.b", "enter")
        await user.sees("There is no file")
        await user.type("in", "enter")
        await user.press("r")
        await user.sees('"ok": 1')

    [call] = upstream.calls
    assert call.method == "POST"
    assert b'name="doc"; filename="a.bin"' in call.body
    assert b"\r\n\r\n\0{{name}}\xff\r\n" in call.body


async def test_a_pasted_curl_command_is_saved_picked_and_sent_with_variables(
    home, dashboard, upstream
):
    upstream.answer = lambda call: call.reply({"ok": 1})
    home.requests_folder.mkdir()
    environments = {"dev": {"sku": "a b&c"}}
    (home.requests_folder / "http-client.env.json").write_text(json.dumps(environments))
    async with dashboard() as user:
        await user.press("3")
        await user.paste(f"curl '{upstream.url}/stock?sku=1' \\\r  -H 'X-A: 1' --http2")
        await user.sees("Ignored: --http2", "?sku")
        await user.press("enter")
        await user.replace_text("{{sku}}", "enter", "s")
        await user.answer("Stock check")
        await user.sees("Saved to")
    assert "sku={{sku}}" in (home.requests_folder / "Stock-check.http").read_text()

    async with dashboard() as user:
        await user.press("3", "p")
        await user.choose("stock check")
        await user.press("r")
        await user.sees("{{sku}} needs a value")
        await user.press("escape", "V")
        await user.choose("dev")
        await user.press("r")
        await user.sees('"ok": 1')
    assert [call.target for call in upstream.calls] == ["/stock?sku=a%20b%26c"]


async def test_a_file_that_a_pasted_command_names_is_read_only_after_a_yes(dashboard, tmp_path):
    (tmp_path / "private.txt").write_text("for my eyes")
    async with dashboard() as user:
        await user.press("3", "c")
        await user.paste(f"curl http://127.0.0.1:9/x -d @{tmp_path}/private.txt")
        await user.press("enter")
        await user.sees("Read these files?")
        await user.press("n")

        assert user.app.pane.editor.draft.body == b""


async def test_repeating_counts_the_distinct_answers(dashboard, upstream, chat):
    answers = iter(["Paris", "Lyon", "Paris"])
    upstream.answer = lambda call: call.stream(delta("stop", content=next(answers)), DONE)
    async with dashboard() as user:
        await user.press("e", "escape", "R")
        await user.answer("3")

        await user.sees("3 of 3 sends ok · 2 distinct answers", "2× 200", "1× 200", "p95")


async def test_a_watch_reports_uptime_and_says_when_the_server_goes_down(core, dashboard, upstream):
    upstream.answer = lambda call: call.reply({}, 200 if len(upstream.calls) == 1 else 503)
    await record_http(core, upstream.url)
    await logged(core)
    async with dashboard((160, 48)) as user:
        await user.press("e", "escape", "W")
        await user.answer("1s")

        await user.sees("✗ down", "checks ok", "is down: HTTP 503")
        await user.press("W")
        await user.sees("Stopped watching")


async def test_the_versions_of_a_request_outlive_the_dashboard(core, dashboard, upstream, chat):
    async with dashboard() as user:
        await user.press("r")
        await user.sees(SENT)
    await logged(core, 2)
    async with dashboard() as user:
        await user.press("g", "e", "escape", "v", "g")
        await user.sees("v1 no change", "original as recorded")
        await user.press("enter")

        await user.sees("Hello there", "v1 of #1")


async def test_a_request_is_copied_with_its_secret_as_a_variable(core, dashboard, tmp_path):
    await record_http(core, headers=[("Authorization", f"Bearer {SECRET}")])
    await logged(core)
    async with dashboard() as user:
        await user.press("y")
        await user.choose("curl")
        await user.sees("If nothing pastes")
        await user.press("Y")
        await user.choose("curl")
        await user.answer(str(tmp_path / "request.sh"))
        await user.sees("Saved")

        assert user.app.clipboard == (tmp_path / "request.sh").read_text()
        assert user.app.clipboard.startswith("curl")
        assert "$" in user.app.clipboard and SECRET not in user.app.clipboard


async def test_the_timing_page_has_a_bar_for_each_phase(dashboard, chat):
    async with dashboard((160, 48)) as user:
        await user.press("r")
        await user.sees(SENT)
        await user.press("tab", "left")

        await user.sees("connect", "first byte", "body", "█")


@pytest.fixture
def two_models(upstream):
    """Each model answers with its name and the last message."""
    upstream.models = ["smol", "big"]
    upstream.answer = lambda call: call.say(
        f"{call.json['model']} heard {call.json['messages'][-1]['content']}"
    )


async def has_sent(user, upstream, count):
    await user.until(lambda: len(upstream.calls) == count)
    await user.sees(" Send ")


async def test_five_versions_on_two_models_and_back_to_the_third(
    dashboard, size, upstream, two_models, chat
):
    async with dashboard(size) as user:
        await user.press("e", "1", "ctrl+g")
        await user.sees("1 of 2 checked")
        await user.type("big ", "enter")
        for number in range(2, 6):
            await has_sent(user, upstream, 2 * number - 2)
            await user.press(str(number), "ctrl+r")
        await user.sees_in_a_line("smol heard France?12345", "big heard France?12345")
        await has_sent(user, upstream, 10)

        await user.press("escape", "v", "down", "down")
        await user.sees("▸ v3", "v3: user France?12→France?123")
        await user.sees_in_a_line("smol heard", "big heard")
        await user.press("enter", "r")
        await has_sent(user, upstream, 12)

    sent = {
        (call.json["model"], call.json["messages"][-1]["content"]) for call in upstream.calls[10:]
    }
    assert sent == {("smol", "France?123"), ("big", "France?123")}


async def test_a_version_from_an_earlier_day_still_goes_to_both_models(
    core, dashboard, upstream, two_models, chat
):
    async with dashboard() as user:
        await user.press("e", "1", "ctrl+g")
        await user.type("big ", "enter")
        await has_sent(user, upstream, 2)
    await logged(core, 3)
    async with dashboard() as user:
        await user.press("3")
        await user.sees("2 models")
        await user.press("r")
        await has_sent(user, upstream, 4)

    assert [call.json["model"] for call in upstream.calls[2:]] == ["smol", "big"]


async def test_any_two_versions_are_compared_word_by_word(dashboard, upstream, two_models, chat):
    async with dashboard((160, 48)) as user:
        await user.press("e")
        for count, text in enumerate(["red apples", "ripe pears", "red plums"], 1):
            await user.replace_text(text, "ctrl+r")
            await has_sent(user, upstream, count)
        await user.press("escape", "v", "down", "down", "d", "up", "up")

        await user.sees("v1 → v3")
        await user.sees_in_a_line("smol heard red apples", "smol heard red plums")


def test_only_the_changed_words_are_marked_and_shared_lines_stand_level():
    before = AnswerColumn([], paragraph("One red apple\nGone\nEnd"))
    after = AnswerColumn([], paragraph("One red plum\nEnd"))

    rows = pair_lines(before, after, 40)

    marked = [(text, tone) for row in rows for text, tone in row if tone in ("added", "removed")]
    assert marked == [("apple", "removed"), ("plum", "added"), ("Gone", "removed")]
    assert plain_text(rows[-1]).split() == ["End", "│", "End"]


def test_a_line_above_one_answer_does_not_shift_the_other():
    before = AnswerColumn([], paragraph("Warning\nStart\nEnd"))
    after = AnswerColumn([], paragraph("Start\nEnd"))

    rows = [plain_text(row).split() for row in pair_lines(before, after, 40)]

    assert rows == [["Warning", "│"], ["Start", "│", "Start"], ["End", "│", "End"]]


async def test_sending_does_not_change_the_mode(dashboard, upstream, chat):
    async with dashboard() as user:
        await user.press("e", "ctrl+r")
        await user.sees(SENT, "EDITING", "^r send", "^f find")
        await user.type(" Use French.")
        await user.sees("France? Use French.", "edited from v1")
        await user.press("escape")

        await user.lacks("EDITING")
        await user.sees(" r send")
    assert len(upstream.calls) == 1


RULES = "\n".join(f"Rule {number}: keep the refund under {number} euros." for number in range(500))


@pytest.fixture
async def long_prompt(core, upstream):
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": "Hi"}]
    body = json.dumps({"model": "smol", "messages": messages}).encode()
    await record_chat(core, url=f"{upstream.url}/v1/chat/completions", body=body)
    return (await logged(core))[0].record


async def test_a_long_prompt_opens_at_its_start_and_can_be_searched(
    dashboard, upstream, long_prompt
):
    async with dashboard() as user:
        await user.press("e", "escape", "up", "enter", "!")
        await user.sees("!Rule 0:", "Rule 8:")
        await user.press("ctrl+z", "ctrl+f")
        await user.type("UNDER 49")
        await user.sees("1 of 11")
        await user.press("enter", "enter", "up")
        await user.sees("2 of 11", "Rule 490:")
        await user.press("escape", "9", "ctrl+r")
        await user.sees(SENT)

    assert upstream.calls[0].json["messages"][0]["content"] == RULES.replace("r 490 ", "r 4990 ")


async def test_a_request_opens_on_a_given_passage(dashboard, long_prompt):
    async with dashboard() as user:
        place = RequestPlace(message=0, passage="refund under 300 euros")
        user.app.post_message(EditRequest(long_prompt, place=place))
        await user.sees("EDITING", "Rule 300: keep the refund")
        await user.type("change")

        await user.sees("Rule 300: keep the change.")


async def test_after_a_chat_the_list_has_the_requests_of_all_its_turns(
    dashboard, size, upstream, two_models
):
    async with dashboard(size) as user:
        await user.press("4")
        for question in ("Apples?", "Pears?"):
            await user.type(question, "enter")
            await user.has_its_answer(f"heard {question}")
        await user.press("escape", "3")
        await user.sees("Sandbox chat", "model Apples?", "model Pears?")
        await user.press("up", "enter", "r")
        await has_sent(user, upstream, 3)

    assert upstream.calls[2].body == upstream.calls[0].body


async def test_the_url_bar_works_with_the_mouse(dashboard, upstream):
    upstream.answer = lambda call: call.reply({"ok": 1})
    async with dashboard() as user:
        await user.press("3")
        await user.click_on("Type a URL")
        await user.sees("EDITING")
        await user.type(upstream.url)
        await user.click_on("GET ▾")
        await user.choose("put")
        await user.sees("PUT ▾")
        await user.click_on("Send")
        await user.sees('"ok": 1')

    assert upstream.calls[0].method == "PUT"


async def test_a_response_can_be_searched(core, dashboard, upstream):
    upstream.answer = lambda call: call.reply([{"sku": f"SKU-{n:05}"} for n in range(3000)])
    await record_http(core, upstream.url)
    await logged(core)
    async with dashboard() as user:
        await user.press("r")
        await user.sees(SENT)
        await user.press("tab", "/")
        await user.type("sku-02999", "enter")

        await user.sees("SKU-02999", "1 of 1")


async def test_find_goes_on_to_the_result_and_an_address_needs_no_scheme(dashboard, upstream):
    upstream.answer = lambda call: call.reply([{"sku": f"SKU-{n:05}"} for n in range(3000)])
    async with dashboard() as user:
        await user.press("3", "n")
        await user.type(f"127.0.0.1:{upstream.port}/skus", "enter", "r")
        await user.sees("SKU-00000", " Send ")
        await user.press("/")
        await user.answer("sku-02999")

        await user.sees("SKU-02999", "1 of 1")


async def test_a_found_rule_is_edited_in_place_and_a_restore_shows_that_place(
    dashboard, upstream, long_prompt
):
    async with dashboard() as user:
        await user.type('/"under 300 euros"', "enter")
        await user.sees("1 event", 'body:"…" also finds')
        await user.press("e")
        await user.sees("EDITING", "Rule 300:")
        for number in (1, 2):
            await user.press(str(number), "ctrl+r")
            await has_sent(user, upstream, number)
        await user.press("3", "escape", "[")
        await user.sees("v1 of #1", "Rule 300: keep the refund 1.")
        await user.press("U")

        await user.sees("edited from v2", "Rule 300: keep the refund 123.")


async def test_a_saved_request_keeps_its_secret_until_the_dashboard_closes(
    home, dashboard, upstream
):
    upstream.answer = lambda call: call.reply({"ok": 1})
    async with dashboard() as user:
        await user.press("3")
        await user.paste(f"curl {upstream.url} -H 'Authorization: Bearer hunter2'")
        await user.press("s")
        await user.answer("echo")
        await user.press("n", "escape", "p")
        await user.choose("saved echo")
        await user.press("r")
        await has_sent(user, upstream, 1)

    async with dashboard() as user:
        await user.press("3", "p")
        await user.choose("saved echo")
        await user.press("r")
        await user.reads("never written to disk")
        await user.type("hunter3")
        assert "hunter3" not in user.screen
        await user.press("enter")
        await has_sent(user, upstream, 2)
        await user.press("r")
        await has_sent(user, upstream, 3)

    tokens = [call.header("authorization") for call in upstream.calls]
    assert tokens == ["Bearer hunter2", "Bearer hunter3", "Bearer hunter3"]
    assert b"hunter" not in everything_in(home)


async def test_a_postman_collection_is_imported_and_sent(dashboard, upstream, tmp_path):
    upstream.answer = lambda call: call.reply({"ok": 1})
    collection = {
        "info": {"name": "Shop"},
        "auth": {"type": "bearer", "bearer": [{"key": "token", "value": SECRET}]},
        "event": [{"script": {"exec": ["pm.x()"]}}],
        "variable": [{"key": "base", "value": upstream.url}],
        "item": [{"name": "Stock", "request": "{{base}}/stock?sku={{sku}}"}],
    }
    (tmp_path / "shop.json").write_text(json.dumps(collection))
    async with dashboard() as user:
        await user.press("3", "I")
        await user.type(f"{tmp_path}/shop.json", "enter")
        await user.sees("Imported 1 request", "Left out: scripts, in Stock.", "GET Stock")
        await user.press("r")
        await user.answer("A 1")
        await user.sees('"ok": 1')

    [call] = upstream.calls
    assert (call.target, call.header("authorization")) == ("/stock?sku=A%201", f"Bearer {SECRET}")


async def test_a_draft_of_the_released_version_opens_with_its_half_typed_text(home, dashboard):
    home.drafts_folder.mkdir()
    stored = Path(__file__).with_name("draft_of_version_1.json")
    shutil.copy(stored, home.drafts_folder / "record-7.json")
    async with dashboard() as user:
        await user.press("3")
        await user.sees("EDITING", "─ tools", '[{"half')
        await user.press("escape", "y", "left", "left")

        await user.sees("Kept")
