"""A real terminal: a tmux server of the test's own."""

import asyncio
import os
import shlex
import shutil
import subprocess
import tempfile

import pytest

from tests.support.waiting import eventually

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


class Terminal:
    def __init__(self, command, size=(80, 24), folder="/", *, replaces_shell=False):
        line = shlex.join(map(str, command))
        self._script = f"{line}; echo ended with $?; sleep 600"
        if replaces_shell:
            self._script = f"exec {line}"
        self._size, self._folder = size, folder

    def __enter__(self):
        self._sockets = tempfile.mkdtemp(prefix="tmux-", dir="/tmp")
        width, height = self._size
        self.tmux("new-session", "-d", "-x", width, "-y", height, "-c", self._folder, self._script)
        return self

    def __exit__(self, *_):
        self.hang_up()
        shutil.rmtree(self._sockets)

    def tmux(self, *arguments, check=True):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._sockets}/s", *map(str, arguments)]
        environment = os.environ | {
            "LANG": "C.UTF-8",
            "SHELL": "/bin/sh",
            "COLUMNS": "",
            "LINES": "",
        }
        return subprocess.run(command, env=environment, check=check, capture_output=True).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p").decode()

    def hang_up(self):
        self.tmux("kill-server", check=False)

    async def press(self, *keys):
        for key in keys:
            self.tmux("send-keys", key)
            if key == "Escape":
                await asyncio.sleep(0.3)  # Or the next key would be read as part of a sequence.

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def send_bytes(self, data):
        self.tmux("send-keys", "-H", *data.hex(" ").split())

    async def sees(self, *texts):
        return await self.until(lambda screen: all(text in screen for text in texts), texts)

    async def until(self, check, wanted="the condition"):
        async def look():
            await asyncio.sleep(0.04)
            return check(self.screen)

        try:
            return await eventually(look)
        except TimeoutError:
            raise AssertionError(f"Waited in vain for {wanted}:\n{self.screen}") from None
