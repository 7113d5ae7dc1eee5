"""Runs a full-screen program on a real pseudo-terminal."""

import os
import random
import re
import select
import subprocess
import termios
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle, islice
from pathlib import Path

from benchmarks.processes import MELLOW, PATIENCE, BenchmarkError, end, environment
from mellow.base.home import Home

_ESCAPE_CODE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")
_SIZE = (40, 160)
_LETTERS = "ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟ"  # In no other text on the screen.
_BACKSPACE = "\x7f"

# A bare Esc could be the start of another key's code, so this is its unambiguous form.
ESCAPE, PAGE_UP, QUIT = "\x1b[27u", "\x1b[5~", "\x11"
EMPTY_DASHBOARD = ("Insights",)
DASHBOARD_WITH_ROWS = ("question", "/stock?sku=ab-")


class Terminal:
    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._screen, self._program_side = os.openpty()
        termios.tcsetwinsize(self._screen, _SIZE)
        self._painted = b""
        self.bytes_sent = 0
        self.began = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            env=environment(folder),
            cwd=folder,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._program_side),
            start_new_session=True,
        )

    def press(self, keys: str) -> None:
        self._painted = b""
        os.write(self._screen, keys.encode())

    def milliseconds(self, keys: str, *texts: str) -> float:
        """From the keys until all the texts have been painted."""
        began = time.perf_counter()
        self.press(keys)
        self.wait_for(texts)
        return 1000 * (time.perf_counter() - began)

    def settled(self, keys: str, *texts: str) -> float:
        """The same, but lets the painting end, so that it cannot pass for the next key's."""
        taken = self.milliseconds(keys, *texts)
        self.watch(0.1)
        return taken

    def key_times(self, keys: int) -> list[float]:
        """Types into the focused field, a letter at a time, and rubs each out again."""
        times = []
        for letter in islice(cycle(_LETTERS), keys):
            times.append(self.milliseconds(letter, letter))
            self.press(_BACKSPACE)
            # An uneven pause, so that the keys do not fall in step with the program's timers.
            self.watch(random.uniform(0.1, 0.2))
        return times

    def watch(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.watch_until(lambda: time.monotonic() > until)

    def wait_for(self, texts: Sequence[str]) -> None:
        """Returns once all of them have been painted since the last key."""
        self.watch_until(lambda: all(map(self._text().__contains__, texts)))

    def watch_until(self, is_done: Callable[[], bool]) -> None:
        """Keeps reading meanwhile: a program stalls if nothing takes what it paints."""
        deadline = time.monotonic() + PATIENCE
        while True:
            has_ended = self.process.poll() is not None
            if is_done():
                return
            if has_ended or time.monotonic() > deadline:
                raise BenchmarkError(
                    f"The screen stopped at: {' '.join(self._text().split())[-1000:]}"
                )
            if select.select([self._screen], [], [], 0.02)[0]:
                painted = os.read(self._screen, 2**16)
                self.bytes_sent += len(painted)
                self._painted = self._painted[-(2**17) :] + painted

    def close(self) -> None:
        end(self.process)
        os.close(self._screen)
        os.close(self._program_side)

    def _text(self) -> str:
        return _ESCAPE_CODE.sub(b"", self._painted).decode(errors="replace")


@contextmanager
def on_terminal(command: Sequence[str], folder: Path, quit_key: str) -> Iterator[Terminal]:
    terminal = Terminal(command, folder)
    try:
        yield terminal
        terminal.press(quit_key)
        terminal.watch_until(lambda: terminal.process.poll() is not None)
    finally:
        terminal.close()


def dashboard(home: Home) -> AbstractContextManager[Terminal]:
    return on_terminal([*MELLOW, "tui"], home.data_folder, QUIT)
