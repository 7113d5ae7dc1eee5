"""The process that runs the proxy for pytest. It takes JSON Lines of commands on stdin.

In pytest's own process, a test's frozen clock, mocks and blocked sockets would reach Mellow too. It
has a scratch home, so a test's result never depends on the user's.
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvloop

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.ignore_rules import IgnoreRules
from mellow.base.jsontext import Json
from mellow.base.labels import Labels
from mellow.base.records import Entry, new_id, new_trace_id
from mellow.base.text import one_line, plain_text, plural, visible
from mellow.base.units import now
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.masking import Masker
from mellow.core import Core, open_core
from mellow.formats.export import Selection, export
from mellow.ingest.run.command import Command
from mellow.ingest.run.endpoint import ProxyEndpoint, open_endpoint
from mellow.ingest.run.offline.guard import Guard
from mellow.ingest.run.offline.loading import entries_of_file, recording_of
from mellow.ingest.run.offline.playback import Playback
from mellow.ingest.run.offline.recording import Recording
from mellow.ingest.run.session import intercepting, start_root, wait_until_logged
from mellow.testing.recording_file import save_recording
from mellow.views.run_report import miss_lines

_LONGEST_COMMAND = 2**26
_MOST_NAMED = 3


class Proxy:
    """Serves one endpoint: for a test's recording, and between tests as a plain relay.

    A server that a session fixture started keeps the proxy's address while unmarked tests run.
    """

    def __init__(self, core: Core, endpoint: ProxyEndpoint) -> None:
        self._core = core
        self._endpoint = endpoint
        self._serving = AsyncExitStack()
        self._playback: Playback | None = None
        self._reported = 0
        self._recorder: Core | None = None
        self._recorded: list[Entry] = []

    async def relay(self) -> None:
        """Ends what it was doing, and passes requests on unrecorded."""
        await self.close()
        serving = intercepting(self._unrecorded(), self._endpoint, Context("run"), None, None)
        await self._serving.enter_async_context(serving)

    async def close(self) -> None:
        await self._serving.aclose()

    async def replay(
        self, path: str | None, ignore: list[str], asks_model: bool, environment: dict[str, str]
    ) -> Json:
        """Starts to answer from a recording. With no path, every request is refused."""
        recording = _recording_at(path, ignore)
        if asks_model and path:
            recording = recording.for_trial(0, {})
        await self.close()
        _use_environment(environment)
        guard = self._serving.enter_context(closing(Guard(self._endpoint, recording)))
        serving = intercepting(self._unrecorded(), self._endpoint, Context("run"), recording, guard)
        self._playback = await self._serving.enter_async_context(serving)
        self._reported = 0
        return {"keys": recording.stand_in_keys()}

    async def record(self, test: str, ignore: list[str], environment: dict[str, str]) -> Json:
        """Starts to record."""
        IgnoreRules.parse(ignore)
        await self.close()
        _use_environment(environment)
        self._playback = None
        await self._serving.enter_async_context(self._recording(test))
        return {}

    async def check(self, environment: dict[str, str]) -> Json:
        """Returns the requests that were refused since the last check, as lines of text."""
        if self._recorder:
            # A fixture or the test may have set a secret, which it unsets before the end.
            masker = self._recorder.capture.caught_up_masker()
            for secret in Masker(b"", environment).known:
                masker.known.pin(secret)
        playback = self._playback
        if not playback:
            return {"refused": []}
        playback.guard.read_escapes()
        misses = playback.misses[self._reported :]
        lines = [plain_text(line) for miss in misses for line in miss_lines(miss, _as_marker)]
        unlisted = playback.refused - self._reported - len(misses)
        if unlisted:
            lines += [f"mellow: {plural(unlisted, 'more request')} refused.", ""]
        self._reported = playback.refused
        is_model = any(miss.could_go_live and miss.asked.record.kind == "model" for miss in misses)
        return {"refused": list(map(visible, lines)), "is_model": is_model}

    async def end(self, environment: dict[str, str]) -> Json:
        """Ends a replay or a recording. Returns what `check` does, and what was not asked for."""
        result = await self.check(environment)
        if self._playback and not self._playback.refused:
            result["unused"] = _unused(self._playback)
        self._playback = None
        await self.relay()
        return result

    async def save(self, path: str) -> Json:
        """Writes what was recorded last."""
        return {"saved": save_recording(Path(path), self._recorded)}

    def _unrecorded(self) -> Core:
        """The core with a new masker, so that no test depends on the secrets of earlier ones."""
        masker = Masker(os.urandom(32), os.environ)
        return replace(self._core, capture=Capture.unrecorded(masker))

    @asynccontextmanager
    async def _recording(self, test: str) -> AsyncIterator[None]:
        """Records into a log of its own, and at the end reads the trace back from an export."""
        self._recorded = []
        trace_id = new_trace_id()
        root_id = new_id()
        async with _scratch_core() as core:
            command = Command(["pytest", test], None)
            root = await start_root(core, command, trace_id, root_id, now(), None, None, Labels())
            context = Context("run", trace_id, root_id)
            self._recorder = core
            try:
                async with intercepting(core, self._endpoint, context, None, None):
                    yield
            finally:
                self._recorder = None
            root.finish("ok", "", ended_us=now())
            await wait_until_logged(core, root)
            if core.recorder.problem:
                raise MellowError(core.recorder.problem)
            # An export masks the secrets that became known only after they were recorded.
            path = core.home.data_file("export.jsonl")
            await export(core, Selection(f"trace:{trace_id}"), path)
            self._recorded = entries_of_file(path)


@asynccontextmanager
async def _scratch_core() -> AsyncIterator[Core]:
    with TemporaryDirectory(prefix="mellow-") as folder:
        home = Home.at(Path(folder))
        home.settings_file.write_text("discover = false\n")
        async with open_core(home) as core:
            yield core


def _use_environment(environment: Mapping[str, str]) -> None:
    """Takes on the test's variables, which name its secrets and the user's own proxy."""
    if environment != os.environ:
        os.environ.clear()
        os.environ.update(environment)


def _recording_at(path: str | None, ignore: Sequence[str]) -> Recording:
    rules = IgnoreRules.parse(ignore)
    entries = entries_of_file(Path(path)) if path else []
    if any(entry.record.withheld for entry in entries):
        raise MellowError(f"{path} was exported without its content, so it cannot be replayed.")
    entries.sort(key=lambda entry: entry.record.started_us)
    return recording_of(entries, None, is_file=True, has_mask_key=False, ignore=rules)


def _as_marker(rules: Sequence[str]) -> str:
    return f"@pytest.mark.mellow(ignore={json.dumps(list(rules), ensure_ascii=False)})"


def _unused(playback: Playback) -> str:
    """A sentence on the recorded requests that the test did not make, if there are any."""
    if playback.recording.is_trial:
        return ""
    # The test's own server has another port in each run, and answers for itself.
    unused = [
        record
        for record in playback.recording.unused
        if not (playback.own_server_calls and record.locality == "local" and record.kind != "model")
    ]
    if not unused:
        return ""
    names = ", ".join(one_line(record.summary, 60) for record in unused[:_MOST_NAMED])
    return f"{plural(len(unused), 'recorded request')} not made: {names}"


def _send(answer: Json) -> None:
    print(json.dumps(answer), flush=True)


async def _serve() -> None:
    commands = asyncio.StreamReader(_LONGEST_COMMAND)
    protocol = asyncio.StreamReaderProtocol(commands)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with _scratch_core() as core:
        with open_endpoint(core.home) as endpoint:
            proxy = Proxy(core, endpoint)
            try:
                await proxy.relay()
                _send(endpoint.environment({}))
                while line := await commands.readline():
                    _send(await _run_command(proxy, json.loads(line)))
            finally:
                await proxy.close()


async def _run_command(proxy: Proxy, command: dict[str, Any]) -> Json:
    try:
        answer: Json = await getattr(proxy, command.pop("command"))(**command)
    except MellowError as error:
        await proxy.relay()
        return {"error": str(error)}
    return answer


if __name__ == "__main__":
    uvloop.run(_serve())
