"""pytest's end of the pipe to the proxy's process."""

import json
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

from mellow.base.errors import MellowError

_EXIT_SECONDS = 10


class ProxyClient:
    """Starts `proxy_process.py` on first use, and again if a command was interrupted."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        """Those that lead a program to the proxy."""
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Starts the process, and does not wait for it."""
        self.variables = {}
        self._errors = TemporaryFile()  # noqa: SIM115 (`close` closes it)
        # In a session of its own, Ctrl+C does not reach it. It ends when its input does.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mellow.testing.proxy_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )

    def ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        """Calls a method of `proxy_process.Proxy`. Raises MellowError if that does."""
        if not self._process:
            self.start()
        assert self._process
        assert self._process.stdin
        try:
            if not self.variables:
                self.variables = self._answer()
            with suppress(BrokenPipeError):  # The missing answer says why.
                self._process.stdin.write(
                    f"{json.dumps({'command': command, **arguments})}\n".encode()
                )
                self._process.stdin.flush()
            answer = self._answer()
        except BaseException:
            self.close()  # Its answer would be taken for the next command's.
            raise
        if "error" in answer:
            raise MellowError(answer["error"])
        return answer

    def close(self) -> None:
        process = self._process
        if not process:
            return
        self._process = None
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.close()
        try:
            process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        process.stdout.close()
        self._errors.close()

    def _answer(self) -> dict[str, Any]:
        assert self._process
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            self._errors.seek(0)
            errors = self._errors.read().decode(errors="replace")
            raise MellowError(f"Mellow's proxy has stopped.\n{errors}".strip())
        answer: dict[str, Any] = json.loads(line)
        return answer
