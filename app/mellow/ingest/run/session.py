"""One run as a trace: a record for the program's life, and its requests under it."""

import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mellow.analysis.traces.totals import REPLAY_TITLE
from mellow.base.home import Home
from mellow.base.records import Kind, Outcome, Record
from mellow.base.text import well_formed
from mellow.base.units import now
from mellow.capture.context import Context
from mellow.capture.masking.commands import masked_command
from mellow.capture.step import Step
from mellow.core import Core, open_core
from mellow.ingest.run.endpoint import ProxyEndpoint
from mellow.ingest.run.live import LiveResponder
from mellow.ingest.run.program import Program
from mellow.ingest.run.proxy import proxying
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.run_token import RunToken
from mellow.store.database import LogError
from mellow.store.read.traces import records_in_trace, warnings_of

if TYPE_CHECKING:
    from mellow.ingest.run.offline.guard import Guard
    from mellow.ingest.run.offline.playback import Playback
    from mellow.ingest.run.offline.recording import Recording

_ASKED_TO_END = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP)


@dataclass(frozen=True, slots=True)
class RunSummary:
    status: int
    """The program's. It is negative if a signal ended it."""
    trace_id: str
    calls: Sequence[Record]
    """With the versions that breakpoints kept, which hold the tokens and the cost."""
    warnings: int
    problems: Sequence[str]
    playback: "Playback | None"
    is_logged: bool = True


@dataclass(frozen=True, slots=True)
class _Root(Context):
    """The program was told its root record's id before there was a log to make one."""

    root_id: str = field(kw_only=True)

    def new_record(self, kind: Kind, summary: str) -> Record:
        return Context.new_record(self, kind, summary)._replace(id=self.root_id)


async def record_program(
    home: Home,
    entrance: ProxyEndpoint,
    program: Program,
    trace_id: str,
    root_id: str,
    recording: "Recording | None",
    guard: "Guard | None",
) -> RunSummary:
    async with open_core(home) as core:
        shown = masked_command(list(map(well_formed, program.command)), core.capture.masker)
        title = REPLAY_TITLE + shown if recording else shown
        original = recording.root_id if recording else None
        root = _Root("run", trace_id, replay_of=original, root_id=root_id)
        life = await core.capture.step(root, "run", title, shown, started_us=program.started_us)
        context = Context("run", trace_id, root_id)
        async with intercepting(core, entrance, context, recording, guard) as playback:
            status = await program.wait()
        _finish(life, status, playback.failure if playback else None)
        with suppress(LogError):  # It is among the problems.
            await core.recorder.settled(life.record)
        records = await records_in_trace(core.log, trace_id, 0)
        calls = [record for record in records if record.method and record.source != "otlp"]
        warned = await warnings_of(core.log, calls)
    problems = [problem for problem in (core.warning, core.recorder.problem) if problem]
    problems += [record.error for record in records if record.kind == "system" and record.error]
    return RunSummary(
        status, trace_id, calls, len(warned), problems, playback, not core.recorder.problem
    )


@asynccontextmanager
async def intercepting(
    core: Core,
    entrance: ProxyEndpoint,
    context: Context,
    recording: "Recording | None",
    guard: "Guard | None",
) -> AsyncIterator["Playback | None"]:
    relay = Relay(core, RunToken(core.home, entrance.folder))
    providers = [*core.catalogue.declared(), *core.catalogue.candidates()]
    live = LiveResponder(core.capture, context, relay, providers)
    async with AsyncExitStack() as stack:
        stack.callback(relay.pool.close)
        playback = None
        if recording and guard:
            from mellow.ingest.run.offline.playback import Playback

            playback = Playback(recording, live, guard)
            await stack.enter_async_context(guard.watching(playback.note_escape))
        async with proxying(entrance, core.capture, context, relay, playback or live):
            yield playback


def _finish(life: Step, status: int, replay_failure: str | None) -> None:
    told = f"exit {status}" if status >= 0 else f"signal {-status} ({signal.strsignal(-status)})"
    outcome: Outcome = "cancelled" if status in _ASKED_TO_END else "failed" if status else "ok"
    if replay_failure:
        life.finish("failed", replay_failure, ended_us=now())
    else:
        life.finish(outcome, told, gist=told if status else "", ended_us=now())
