"""Edits, focus and running work survive the odd orders in which people press keys."""

import asyncio
import json

import pytest

from mellow.replay.pingmate.drafts import Drafts
from mellow.tui.pingmate.workbench import Workbench
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged


@pytest.fixture(autouse=True)
async def chat(core, upstream):
    await record_chat(core, url=f"{upstream.url}/v1/chat/completions")
    await logged(core)


def kept_drafts(core):
    return [kept.draft for kept in Drafts(core.home, core.capture.caught_up_masker()).all()]


def kept_prompts(core):
    return {json.loads(draft.body)["messages"][0]["content"] for draft in kept_drafts(core)}


async def test_text_that_does_not_fit_stays_with_its_own_field(core, dashboard):
    async with dashboard() as user:
        await user.press("e", "escape", "left", "enter", "x", "shift+tab", "G", "enter", "z")
        await user.sees("xz")

    assert kept_prompts(core) == {"Hi"}


async def test_a_plain_replay_and_its_edits_leave_an_earlier_draft_alone(core, dashboard):
    async with dashboard() as user:
        await user.press("e", "1", "escape", "1", "r")
        await user.sees("Changes")
        await user.press("enter", "2")

    assert kept_prompts(core) == {"Hi1", "Hi2"}


async def test_two_dashboards_keep_both_their_drafts(core, dashboard):
    async with dashboard() as first:
        await first.press("e")
        async with dashboard() as second:
            await second.press("e", "2")
        await first.press("1")

    assert kept_prompts(core) == {"Hi1", "Hi2"}


async def test_a_curl_command_in_the_url_field_leaves_no_secret_on_disk(home, dashboard):
    async with dashboard() as user:
        await user.press("3", "n")
        await user.paste("curl http://127.0.0.1:9/x -u bob:CANARYpass -b sid=CANARYcookie -d a")
        user.app.pane.workbench.autosave_now()
        assert not list(home.drafts_folder.glob("*"))
        await user.press("enter")
        await user.sees("POST ▾  http://127.0.0.1:9/x")

    [draft] = home.drafts_folder.glob("*")
    assert b"CANARY" not in draft.read_bytes()


async def test_a_deleted_record_leaves_pingmate_and_does_not_return_as_a_draft(core, dashboard):
    async with dashboard() as user:
        await user.press("e", "!")
        await core.clear()

        await user.sees("new request")
        await user.lacks("Hi!", "Hello there")
    assert kept_drafts(core) == []


async def test_opening_another_request_asks_before_it_cancels_a_send(dashboard, upstream):
    upstream.answer = lambda call: call.closed_by_caller()
    async with dashboard() as user:
        await user.press("r")
        await user.sees("esc cancel")
        await user.press("n")
        await user.sees("Cancel the send?")
        await user.press("n")

        await user.sees("running", "esc cancel")


async def test_a_watch_can_be_stopped_after_its_request_was_saved(core, dashboard, upstream):
    await record_http(core, upstream.url)
    await logged(core, 2)
    async with dashboard() as user:
        await user.press("e", "escape", "W")
        await user.answer("1h")
        await user.press("s")
        await user.answer("probe")
        await user.press("W")

        await user.until(lambda: not user.app.source.watches)


async def test_the_keys_work_after_turning_the_page_that_had_the_focus(dashboard):
    async with dashboard() as user:
        await user.press("r")
        await user.sees("Changes")
        await user.press("tab", "right", "right", "right")

        await user.sees("HTTP 200")


@pytest.mark.parametrize(
    ("keys", "seen"),
    [
        (["z", "enter"], "Overview"),
        (["enter", "z", "escape"], "question → answer"),
        (["z", "!"], "No record"),
    ],
)
async def test_a_zoom_gives_way_to_the_pane_that_is_needed(dashboard, keys, seen):
    async with dashboard() as user:
        await user.press(*keys)

        await user.sees(seen, "esc " if keys[-1] != "escape" else "enter open")


async def test_a_mistyped_home_folder_is_a_message(dashboard):
    async with dashboard() as user:
        await user.press("e", "escape", "s")
        await user.answer("~nobody9/x.http")

        await user.sees("There is no folder")


@pytest.fixture
def slow_to_open(dashboard, monkeypatch):
    """PingMate opens a request only once the returned event is set."""
    may_open = asyncio.Event()

    async def open_record(*arguments, open_record=Workbench.open_record, **options):
        await may_open.wait()
        await open_record(*arguments, **options)

    monkeypatch.setattr(Workbench, "open_record", open_record)
    monkeypatch.setattr("mellow.tui.keygate._STALL_SECONDS", 0.01)
    return may_open


async def test_text_typed_ahead_of_a_slow_editor_never_runs_as_commands(
    core, dashboard, upstream, slow_to_open
):
    async with dashboard() as user:
        user.type_ahead("e", *" rq")
        await user.sees("Still working")
        slow_to_open.set()
        await user.sees("Hi rq")

    assert upstream.calls == []


async def test_ctrl_c_quits_while_keys_wait(dashboard, slow_to_open):
    async with dashboard() as user:
        user.type_ahead("e", "x")
        await user.until(lambda: user.app.query("PingMate") and user.app.gate._is_stalled)
        await user.press("ctrl+c")
        await user.sees("Ctrl+C again")
        await user.press("ctrl+c")

        await user.has_quit()


async def test_what_was_typed_just_before_a_hang_up_is_kept(core, dashboard):
    async with dashboard() as user:
        user.type_ahead("e", *" and more")
        user.app.hang_up()
        await user.has_quit()

    assert kept_prompts(core) == {"Hi and more"}
