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

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class CannotStart(MellowError):
    def __init__(self, name: str, error: OSError) -> None:
        super().__init__(f"Cannot start {name}: {error.strerror}. Check its path, or install it.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


class Program:
    """Starts when it is made. From then on no signal that can be caught ends Mellow."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], starter: Executor | None
    ) -> None:
        """`starter` is a thread whose restrictions the program is to inherit."""
        self.command = command
        self.started_us = now()
        self.status: int | None = None
        """Negative if a signal ended it."""
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._is_asked_to_stop = False
        for number in _PASSED_ON:
            # One that is ignored, as under nohup, stays so for the program.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._pass_on)

        def start() -> subprocess.Popen[bytes]:
            # It keeps what the shell opened for it, as in `3<file`. Python's own files close.
            return subprocess.Popen(command, env=environment, close_fds=False)

        try:
            process = starter.submit(start).result() if starter else start()
        except OSError as error:
            raise CannotStart(command[0], error) from None
        self._pid = process.pid
        self._process = process
        for early in self._early:
            self.signal(early)

    def signal(self, number: int) -> None:
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self._pid, number)

    async def wait(self) -> int:
        """While the program is suspended Mellow is too, so that the shell gets its prompt back."""
        while True:
            _, news = await asyncio.to_thread(os.waitpid, self._pid, os.WUNTRACED)
            if not os.WIFSTOPPED(news):
                self.status = os.waitstatus_to_exitcode(news)
                assert self._process
                self._process.returncode = self.status
                return self.status
            if self._is_asked_to_stop or os.WSTOPSIG(news) == signal.SIGTSTP:
                suspend()
                self._is_asked_to_stop = False
                self.signal(signal.SIGCONT)

    def _pass_on(self, number: int, _: object) -> None:
        self._is_asked_to_stop |= number == signal.SIGTSTP
        if self._process is None:
            self._early.append(number)
        # A second Ctrl-C would cut the program's own clean-up short.
        elif number not in _FROM_KEYS or not has_the_keyboard():
            self.signal(number)


def has_the_keyboard() -> bool:
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
