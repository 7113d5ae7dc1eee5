"""Starts the programs under test, each apart from the user's own settings and keys."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Literal

from mellow.base.home import Home

MELLOW = (sys.executable, "-m", "mellow")
PATIENCE = 60
_ROOT = Path(__file__).parents[1]

Process = subprocess.Popen[bytes]


class BenchmarkError(Exception):
    """A run that went wrong gives no figure."""


def environment(folder: Path) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MELLOW_HOME": str(folder),
        "TERM": "xterm-256color",
        "LANG": "C.UTF-8",
    }


def mellow(home: Home, *arguments: object, may_find_fault: bool = False) -> bytes:
    """What the command printed."""
    command, folder = [*MELLOW, *map(str, arguments)], home.data_folder
    done = subprocess.run(
        command, env=environment(folder), cwd=folder, input=b"", capture_output=True
    )
    found_fault = may_find_fault and done.returncode == 1 and done.stdout
    if done.returncode and not found_fault:
        raise BenchmarkError(f"{' '.join(command[2:])}: {(done.stderr or done.stdout).decode()}")
    return done.stdout


def count(home: Home, condition: str = "kind:model outcome:ok") -> int:
    return int(mellow(home, "log", condition, "--count"))


def serving(home: Home) -> AbstractContextManager[tuple[int, Process]]:
    return listening([*MELLOW, "serve", "--quiet", "--port"], home.data_folder)


@contextmanager
def listening(command: Sequence[str], folder: Path) -> Iterator[tuple[int, Process]]:
    """Runs a server on a free loopback port, which goes last, as `PORT` or `--port=PORT`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    *first, last = command
    ending = [f"{last}{port}"] if last.endswith("=") else [last, str(port)]
    with (said := folder / f"server-{port}.txt").open("wb") as file:
        process = subprocess.Popen(
            [*first, *ending], env=environment(folder), cwd=_ROOT, stdout=file, stderr=file
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{' '.join(command)} did not start. {said.read_text()}")
            time.sleep(0.05)
        yield port, process
    finally:
        end(process)


def end(process: Process) -> None:
    process.terminate()
    try:
        process.wait(PATIENCE)
    finally:
        process.kill()


def megabytes(pid: int, measure: Literal["VmHWM", "VmRSS"] = "VmHWM") -> float:
    """The most that was resident so far, or what is now; 0 once the process has ended."""
    found = re.search(rf"{measure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _accepts(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
