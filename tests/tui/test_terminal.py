"""The installed program in tmux, where keys are bytes and links drop."""

import asyncio
import socket
import sys

import httpx
import pytest

from mellow.ingest.server.control import find_server
from mellow.replay.pingmate.drafts import Drafts
from tests.support.command import MELLOW, mellow
from tests.support.main_job import record_find_edit_replay_and_chat
from tests.support.terminal import Terminal, needs_tmux
from tests.support.traffic import record_chat
from tests.support.waiting import eventually, logged

pytestmark = [pytest.mark.slow, needs_tmux]

TUI = [*MELLOW, "tui"]


@pytest.fixture(autouse=True)
async def no_server_is_left(home):
    yield
    if await find_server(home):
        await mellow("stop")


async def test_the_main_job(upstream):
    upstream.answer = lambda call: call.say("You asked: ", call.json["messages"][-1]["content"])

    _, italy, _ = await record_find_edit_replay_and_chat("smol")

    assert italy == "You asked: What is the capital of Italy?"


async def test_the_demo_is_corrected_in_six_keys_and_leaves_the_users_log_alone(home):
    with Terminal(TUI) as terminal:
        await terminal.sees("No model was found")
        await terminal.press("D")
        await terminal.sees("scripted demo", "There are no unit", "w says why")
        await terminal.press("w", "e")
        terminal.type("AB-100")
        await terminal.press("Enter", "r")
        await terminal.sees('"units": 42')
        await terminal.press("f")
        await terminal.sees("The new answer: There are 42 units of AB-100")
        await terminal.press("q")
        await terminal.sees("No model was found", "● rec")

    assert (await mellow("log", "--count")).json == 0


async def test_the_users_gateway_records_into_their_log_during_the_demo(home, upstream):
    with Terminal(TUI) as terminal:
        await terminal.sees("● rec")
        gateway = (await find_server(home)).peer
        await terminal.press("D")
        await terminal.sees("scripted demo", "There are no unit")
        async with httpx.AsyncClient() as client:
            await client.post(f"{gateway.url}/v1/chat/completions", json={})
        await terminal.press("q")
        await terminal.sees("1 event", "● rec")
        assert (await find_server(home)).peer.pid == gateway.pid
        await terminal.press("C-c", "C-c")
        await terminal.sees("ended with 0")

    assert await find_server(home) is None
    assert (await mellow("log", "--json")).json["source"] == "gateway"


async def test_a_dropped_link_leaves_the_server_recording_and_the_draft_on_disk(
    core, home, upstream
):
    await record_chat(core)
    await logged(core)
    with Terminal(TUI) as terminal:
        await terminal.sees("● rec", "Hello there")
        terminal.type("e and more")
        await terminal.sees("Hi and more")
        terminal.hang_up()
        await eventually(lambda: all(peer.role == "server" for peer in core.bridge.peers))

    async with httpx.AsyncClient() as client:
        await client.post(f"{(await find_server(home)).peer.url}/v1/chat/completions", json={})
    assert len(await logged(core, 2)) == 2
    with Terminal(TUI) as terminal:
        await terminal.sees("2 events")
        await terminal.press("3")
        await terminal.sees("Hi and more")
        await terminal.press("q")
        await terminal.sees("ended with 0")
    assert await find_server(home), "A server that the dashboard did not start is not its to stop."


async def test_a_link_that_drops_in_mid_paint_ends_the_dashboard(core):
    with Terminal(TUI, (160, 48)) as terminal:
        await terminal.sees("● rec")
        await terminal.press("2", "1", "?", "Escape", "3", "1", "6", "1")
        terminal.hang_up()
        await eventually(lambda: all(peer.role == "server" for peer in core.bridge.peers))
    assert [peer.role for peer in core.bridge.peers] == ["server"]


async def test_quitting_asks_while_a_call_is_in_flight(home, upstream):
    upstream.answer = lambda call: call.closed_by_caller()
    with Terminal(TUI) as terminal:
        await terminal.sees("● rec")
        url = (await find_server(home)).peer.url
        async with httpx.AsyncClient(timeout=None) as client:
            call = asyncio.create_task(client.post(f"{url}/v1/chat/completions", json={}))
            await terminal.sees("1 running")
            await terminal.press("q")
            await terminal.sees("This ends 1 call in flight.")
            await terminal.press("y")
            await terminal.sees("ended with 0")
            await asyncio.gather(call, return_exceptions=True)

    assert (await mellow("log", "--json")).json["outcome"] == "cancelled"


async def test_a_port_in_use_is_explained_and_the_dashboard_still_works(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        home.settings_file.write_text(f"discover = false\nserver.port = {port}")
        with Terminal(TUI) as terminal:
            await terminal.sees("not recording", f"Port {port} is in use")
            await terminal.press("3")
            await terminal.sees("new request")


async def test_a_field_opens_in_the_users_editor(core, monkeypatch, tmp_path):
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho ", said the editor" >> "$1"')
    editor.chmod(0o700)
    monkeypatch.setenv("VISUAL", str(editor))
    await record_chat(core)
    await logged(core)
    with Terminal(TUI) as terminal:
        await terminal.sees("Hello there")
        await terminal.press("e", "Escape", "E")

        await terminal.sees("Hi, said the editor", "edited from #1", "● rec")


async def test_a_copy_reaches_tmux(core, monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "as over ssh")
    await record_chat(core)
    await logged(core)
    with Terminal(TUI) as terminal:
        await terminal.sees("Hello there")
        terminal.type("yanswer\r")
        await terminal.sees("If nothing pastes")

        assert terminal.tmux("show-buffer") == b"Hello there"
        await terminal.sees("● rec")  # A server that is still starting could not be stopped.


async def test_an_export_opens_without_touching_the_log(core, home, tmp_path, monkeypatch):
    await record_chat(core, answer="From a colleague")
    await logged(core)
    await mellow("export", "kind:model", "-o", tmp_path / "a.jsonl")
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "elsewhere"))
    with Terminal([*TUI, tmp_path / "a.jsonl"]) as terminal:
        await terminal.sees("a.jsonl · read-only", "From a colleague")
        await terminal.press("v")
        await terminal.sees("integrity")

    assert not (tmp_path / "elsewhere").exists()


async def test_the_end_of_input_ends_a_dashboard_that_gets_no_signal(core):
    await record_chat(core)
    await logged(core)
    # As under make: the parent gets the hang-up, passes nothing on, and waits.
    parent = (
        "import signal, subprocess, sys\n"
        "signal.signal(signal.SIGHUP, lambda *_: None)\n"
        "subprocess.run(sys.argv[1:])"
    )
    with Terminal([sys.executable, "-c", parent, *TUI], replaces_shell=True) as terminal:
        await terminal.sees("● rec", "Hello there")
        terminal.type("e and more")
        await terminal.sees("Hi and more")
        terminal.hang_up()
        await eventually(lambda: [peer.role for peer in core.bridge.peers] == ["server"])

    [kept] = Drafts(core.home, core.capture.caught_up_masker()).all()
    assert b"Hi and more" in kept.draft.body


async def test_bytes_that_are_no_keys_leave_the_dashboard_working():
    latin_1, old_mouse_report, garbled = b"caf\xe9 ", b"\x1b[M \xc3\xa9", b"\x1b[4855296u"
    with Terminal(TUI) as terminal:
        await terminal.sees("● rec")
        terminal.send_bytes(b"/" + latin_1 + old_mouse_report + garbled)
        await terminal.sees("caf\ufffd")
        terminal.type("été")
        await terminal.sees("caf\ufffd été")
        await terminal.press("Escape", "q")
        await terminal.sees("ended with 0")


@pytest.mark.parametrize(("key", "status", "calls"), [("s", 200, 1), ("f", 400, 0)])
async def test_a_request_held_in_the_gateway_ends_as_the_quit_dialog_says(
    home, upstream, key, status, calls
):
    with Terminal(TUI) as terminal:
        await terminal.sees("● rec")
        terminal.type("B\r")
        await terminal.sees("1 breakpoint")
        url = (await find_server(home)).peer.url
        async with httpx.AsyncClient(timeout=None) as client:
            call = asyncio.create_task(client.post(f"{url}/v1/chat/completions", json={}))
            await terminal.sees("1 held")
            await terminal.press("q")
            await terminal.sees("Quit with 1 call held?")
            assert "in flight" not in terminal.screen
            await terminal.press(key)
            await terminal.sees("ended with 0")

            assert (await call).status_code == status
    assert sum(call.method == "POST" for call in upstream.calls) == calls
