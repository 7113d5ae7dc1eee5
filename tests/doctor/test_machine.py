"""The settings, the log, the disk, the port and the terminal."""

import os
import shutil
import socket
import sys

import pytest

from mellow.base.home import Home
from mellow.core import open_core
from mellow.doctor import terminal
from mellow.ingest.server.keys import KeyRing
from tests.support.command import mellow
from tests.support.doctor import examine
from tests.support.logfiles import sql
from tests.support.traffic import record_http


@pytest.fixture
async def filled(home):
    async with open_core(home) as core:
        for _ in range(3):
            await record_http(core)
    return home


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_a_new_home_is_left_empty_and_nothing_untried_is_called_healthy(home, tmp_path):
    apart = Home(home.config_folder, tmp_path / "data")

    found = await examine(apart)

    assert not apart.data_folder.exists()
    assert found.states("Log") == {"log": "not tried", "chain": "not tried"}
    assert found["Server", "health"].state == found["Probe", "request"].state == "not tried"
    assert not found.examination.has_failed


async def test_a_sound_log_is_checked_and_not_changed(filled):
    before = files_in(filled.data_folder)

    found = await examine(filled)

    assert found["Log", "chain"].detail == "Intact: 3 records checked."
    after = files_in(filled.data_folder)
    assert {path: data for path, data in after.items() if data or path in before} == before


async def test_a_long_chain_is_left_to_verify(filled, monkeypatch):
    monkeypatch.setattr("mellow.doctor.files._CHAIN_RECORDS", 2)
    found = await examine(filled)
    assert found.states("Log") == {"log": "ok", "chain": "not tried"}


async def test_an_edited_record_fails_the_chain_but_not_the_log(filled):
    sql(filled, "UPDATE records SET status = 500 WHERE seq = 2")

    found = await examine(filled)

    assert found.states("Log") == {"log": "ok", "chain": "failed"}
    assert "#2" in found["Log", "chain"].detail


async def test_with_broken_settings_and_a_broken_log_the_rest_is_still_checked(home):
    home.settings_file.write_text("discover = false\n[server]\nprot = 1\n")
    home.log_file.write_bytes(b"not a database" * 100)

    found = await examine(home)

    assert found["This machine", "settings"].next_step == "Did you mean port?"
    assert found["This machine", "disk"].state != "not tried"
    assert found.states("Log") == {"log": "failed", "chain": "not tried"}
    assert "new log" in found["Log", "log"].next_step
    assert found["Providers", "providers"].state == found["Server", "port"].state == "not tried"
    assert home.log_file.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize(("free", "state"), [(2**20, "failed"), (2**27, "warning"), (2**34, "ok")])
async def test_the_disk_is_judged_by_its_room(home, monkeypatch, free, state):
    usage = shutil.disk_usage(home.data_folder)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    assert (await examine(home))["This machine", "disk"].state == state


async def test_the_holder_of_the_port_is_named_and_never_spoken_to(home):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        stranger.setblocking(False)
        port = stranger.getsockname()[1]
        home.settings_file.write_text(f"discover = false\n[server]\nport = {port}")

        found = await examine(home)

        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert found.states("Server") == {"port": "failed", "health": "not tried", "keys": "ok"}
    assert sys.platform != "linux" or f"pid {os.getpid()}" in found["Server", "port"].detail


async def test_the_users_own_server_is_asked_for_its_health(home, server, monkeypatch):
    KeyRing(home).create("old", ["read"], expires_us=1)
    monkeypatch.setenv("MELLOW_URL", "http://127.0.0.1:1")

    found = await examine(home)

    states = {"port": "ok", "health": "ok", "keys": "ok", "shell": "warning"}
    assert found.states("Server") == states
    assert found["Server", "keys"].detail == "1 access key, 1 expired."
    assert await server.log.count() == 0


@pytest.mark.parametrize(
    ("name", "size", "state"),
    [
        ("xterm-256color", (80, 24), "ok"),
        ("xterm", (60, 24), "warning"),
        ("dumb", (80, 24), "warning"),
    ],
)
def test_the_terminal_must_be_able_to_hold_the_dashboard(monkeypatch, name, size, state):
    monkeypatch.setenv("TERM", name)
    monkeypatch.setattr("locale.getencoding", lambda: "UTF-8")
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size(size))

    assert terminal.check_terminal().state == state


def test_the_clipboard_is_never_called_healthy(monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TERM_PROGRAM", "iTerm.app")
    assert terminal.check_clipboard().state == "not tried"

    monkeypatch.setenv("TERM_PROGRAM", "Apple_Terminal")
    assert terminal.check_clipboard().state == "warning"


@pytest.mark.slow
async def test_the_command_prints_every_stage_and_exits_with_1_for_a_failure(home):
    sound = await mellow("doctor")
    assert sound.status == 0
    assert sound.out.count("✓ settings") == sound.out.count("Probe") == 1
    assert max(map(len, sound.out.split("\n"))) <= 80

    home.settings_file.write_text("discover = no")
    broken = await mellow("doctor", "--json", "--redact")
    assert (broken.status, broken.json["ok"]) == (1, False)
    assert broken.json["checks"][0]["detail"].startswith("$MELLOW_HOME/config.toml: is not valid")
