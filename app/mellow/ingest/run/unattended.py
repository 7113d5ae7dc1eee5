"""Runs recorded programs again with no terminal, several at once on one core."""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Literal

from mellow.base.labels import Labels
from mellow.base.records import Headers, Outcome, new_id
from mellow.base.text import as_text
from mellow.base.units import now
from mellow.capture.context import RUN_VARIABLE, Context
from mellow.core import Core
from mellow.ingest.run.command import Command
from mellow.ingest.run.endpoint import ProxyEndpoint, open_endpoint
from mellow.ingest.run.offline.guard import Guard
from mellow.ingest.run.offline.playback import LiveRules, Playback
from mellow.ingest.run.offline.recording import Recording
from mellow.ingest.run.program import CannotStart
from mellow.ingest.run.session import ending_of, intercepting, start_root, wait_until_logged

Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, bytes], None]
"""Gets the program's output as it comes, unmasked."""

OUTPUT_BYTES = 64 * 1024
"""How much is kept of the end of each stream."""
_GRACE_SECONDS = 2
_READS_AFTER_THE_END = 32


@dataclass(frozen=True, slots=True)
class Ended:
    """How an unattended program ended. Its texts are masked."""

    outcome: Outcome
    reason: str
    status: int
    stdout: str
    stderr: str
    playback: Playback


class Launcher:
    """Starts programs under the proxy. Certificates are made once for each that runs at a time."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._folders = ExitStack()
        self._idle: list[ProxyEndpoint] = []

    def close(self) -> None:
        self._folders.close()

    async def run(
        self,
        command: Command,
        recording: Recording,
        rules: LiveRules,
        trace_id: str,
        labels: Labels,
        *,
        details: Headers = (),
        seconds: float | None = None,
        on_output: OnOutput | None = None,
    ) -> Ended:
        """Runs a command to its end, and returns once its trace is in the log.

        The program is stopped at its first refused request, after `seconds`, or if this is
        cancelled. `details` are kept with the command. Raises CannotStart.
        """
        core = self._core
        root_id = new_id()
        await core.bus.wait_for_capacity()
        with self._endpoint() as endpoint, closing(Guard(endpoint, recording)) as guard:
            environment = endpoint.environment(os.environ)
            environment[RUN_VARIABLE] = f"00-{trace_id}-{root_id}-01"
            program = _Program(command, environment, guard.starter(), on_output)
            root = None
            try:
                root = await start_root(
                    core, command, trace_id, root_id, now(), recording, "fork", labels, details
                )
                context = Context("run", trace_id, root_id)
                async with intercepting(core, endpoint, context, recording, guard, rules) as played:
                    assert played
                    try:
                        is_in_time = await program.wait(played.has_refused, seconds)
                    finally:
                        await program.stop()
            except BaseException:
                program.signal(signal.SIGKILL)
                if root:
                    root.finish("cancelled", "Cancelled by the user.")
                    await wait_until_logged(core, root)
                raise
            finally:
                program.close()
        outcome, reason = ending_of(program.status)
        if played.misses:
            outcome = "denied"
            reason = f"Blocked: {played.misses[0].request}"
        elif not is_in_time:
            outcome = "failed"
            reason = f"Stopped after {seconds:g} s"
        if outcome != "cancelled":
            root.set_verdict(None if played.misses else outcome == "ok", "exit status")
        masker = core.capture.caught_up_masker()
        stdout = masker.text(program.output("stdout"))
        stderr = masker.text(program.output("stderr"))
        sections = [reason, stdout.rstrip(), stderr.strip() and f"stderr:\n{stderr.rstrip()}"]
        gist = "" if outcome == "ok" else reason
        root.finish(outcome, "\n\n".join(filter(None, sections)), gist=gist, ended_us=now())
        await wait_until_logged(core, root)
        return Ended(outcome, reason, program.status, stdout, stderr, played)

    @contextmanager
    def _endpoint(self) -> Iterator[ProxyEndpoint]:
        """An endpoint with a port and credentials of its own, so that no run hears another's."""
        if not self._idle:
            self._idle.append(self._folders.enter_context(open_endpoint(self._core.home)))
        shared = self._idle.pop()
        try:
            with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
                credentials = f"mellow:{os.urandom(16).hex()}"
                yield replace(shared, listener=listener, credentials=credentials)
        finally:
            self._idle.append(shared)


class _Program:
    """A child in a session of its own, with no input. The end of its output is kept."""

    def __init__(
        self,
        command: Command,
        environment: Mapping[str, str],
        starter: Executor,
        on_output: OnOutput | None,
    ) -> None:
        if command.folder:
            environment = {**environment, "PWD": command.folder}

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command.words,
                cwd=command.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )

        try:
            self._process = process = starter.submit(start).result()
        except OSError as error:
            raise CannotStart(command.words[0], error) from None
        assert process.stdout
        assert process.stderr
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._pipes: dict[Stream, IO[bytes]] = {"stdout": process.stdout, "stderr": process.stderr}
        self._kept = {stream: bytearray() for stream in self._pipes}
        self._ended = self._loop.run_in_executor(starter, process.wait)
        for stream, pipe in self._pipes.items():
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._read, stream)

    @property
    def status(self) -> int:
        return self._process.returncode

    def output(self, stream: Stream) -> str:
        kept = bytes(self._kept[stream])
        if len(kept) <= OUTPUT_BYTES:
            return as_text(kept)
        # A secret that was cut in two would not be masked, so the line that was cut goes too.
        return "…\n" + as_text(kept[1:].partition(b"\n")[2] or kept.partition(b" ")[2])

    async def wait(self, interruption: asyncio.Event, seconds: float | None) -> bool:
        """Waits for the end or the interruption. False if the time ran out first."""
        interrupted = asyncio.ensure_future(interruption.wait())
        awaited: list[asyncio.Future[object]] = [self._ended, interrupted]  # type: ignore[list-item]
        try:
            done, _ = await asyncio.wait(awaited, timeout=seconds, return_when="FIRST_COMPLETED")
        finally:
            interrupted.cancel()
        return bool(done)

    async def stop(self) -> None:
        """Ends the program and all that it started: by asking first, if it still runs."""
        groups = {self._process.pid}
        try:
            if not self._ended.done():
                groups |= await asyncio.to_thread(_groups_under, self._process.pid)
                _signal_groups(groups, signal.SIGTERM)
                await asyncio.wait([self._ended], timeout=_GRACE_SECONDS)
        finally:
            _signal_groups(groups, signal.SIGKILL)
        await asyncio.wait([self._ended])

    def signal(self, number: int) -> None:
        if not self._ended.done():
            _signal_groups({self._process.pid}, number)

    def close(self) -> None:
        for stream, pipe in self._pipes.items():
            # A daemon that it left behind could write for ever.
            for _ in range(_READS_AFTER_THE_END):
                if not self._read(stream):
                    break
            self._loop.remove_reader(pipe.fileno())
            pipe.close()

    def _read(self, stream: Stream) -> bool:
        descriptor = self._pipes[stream].fileno()
        try:
            data = os.read(descriptor, OUTPUT_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(descriptor)
            return False
        kept = self._kept[stream]
        kept += data
        del kept[: -OUTPUT_BYTES - 1]
        if self._on_output:
            self._on_output(stream, data)
        return True


def _signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _groups_under(pid: int) -> set[int]:
    """The process groups of a process's descendants. Coding agents give each shell its own."""
    try:
        listing = subprocess.run(
            ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="],
            capture_output=True,
            check=False,
        )
    except OSError:
        return set()
    rows = [tuple(map(int, line.split())) for line in listing.stdout.splitlines()]
    family = [pid]
    groups = set()
    for member in family:
        for child, parent, group in rows:
            if parent == member:
                family.append(child)
                groups.add(group)
    return groups
