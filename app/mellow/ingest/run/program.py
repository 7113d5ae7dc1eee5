"""The user's program. It shares Mellow's terminal and process group, so keys reach it directly."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress

from mellow.base.errors import MellowError
from mellow.base.units import now
from mellow.store.locks import suspend

_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_FORWARDED_SIGNALS = (
    *_KEYBOARD_SIGNALS,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


class CannotStart(MellowError):
    """The command could not be started. The exit status is the one that a shell would give."""

    def __init__(self, name: str, error: OSError) -> None:
        super().__init__(f"Cannot start {name}: {error.strerror}. Check its path, or install it.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


class Program:
    """The child process, which starts when this is made.

    From then on, signals are forwarded to it, and none that can be caught ends Mellow.
    """

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], starter: Executor | None
    ) -> None:
        """`starter` is a thread whose restrictions the program is to inherit."""
        self.command = command
        self.started_us = now()
        self.status: int | None = None
        """Negative if a signal ended it."""
        self._process: subprocess.Popen[bytes] | None = None
        self._early_signals: list[int] = []
        self._is_asked_to_suspend = False
        for number in _FORWARDED_SIGNALS:
            # One that is ignored, as under nohup, stays so for the program.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._forward_signal)

        def start() -> subprocess.Popen[bytes]:
            # It keeps what the shell opened for it, as in `3<file`. Python's own files close.
            return subprocess.Popen(command, env=environment, close_fds=False)

        try:
            process = starter.submit(start).result() if starter else start()
        except OSError as error:
            raise CannotStart(command[0], error) from None
        self._pid = process.pid
        self._process = process
        for early in self._early_signals:
            self.signal(early)

    def signal(self, number: int) -> None:
        """Send the program a signal, unless it has ended."""
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self._pid, number)

    async def wait(self) -> int:
        """Wait for the program to end, and return its status.

        While the program is suspended Mellow is too, so that the shell gets its prompt back.
        """
        while True:
            _, wait_status = await asyncio.to_thread(os.waitpid, self._pid, os.WUNTRACED)
            if not os.WIFSTOPPED(wait_status):
                self.status = os.waitstatus_to_exitcode(wait_status)
                assert self._process
                self._process.returncode = self.status
                return self.status
            if self._is_asked_to_suspend or os.WSTOPSIG(wait_status) == signal.SIGTSTP:
                suspend()
                self._is_asked_to_suspend = False
                self.signal(signal.SIGCONT)

    def _forward_signal(self, number: int, _: object) -> None:
        if number == signal.SIGTSTP:
            self._is_asked_to_suspend = True
        if self._process is None:
            self._early_signals.append(number)
        # The terminal has sent it Ctrl-C already, and a second would cut its clean-up short.
        elif number not in _KEYBOARD_SIGNALS or not is_in_foreground():
            self.signal(number)


def is_in_foreground() -> bool:
    """Whether this process group is the terminal's foreground one, which gets Ctrl-C."""
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
