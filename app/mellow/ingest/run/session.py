"""Records one run as a trace: a root record for the program, and its requests under it."""

import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from mellow.base.home import Home
from mellow.base.labels import Labels
from mellow.base.records import Kind, Outcome, Record, Role
from mellow.base.text import well_formed
from mellow.base.units import now
from mellow.capture.context import Context
from mellow.capture.masking import masked_command
from mellow.capture.step import Step
from mellow.core import Core, open_core
from mellow.ingest.run.endpoint import ProxyEndpoint
from mellow.ingest.run.live import LiveResponder
from mellow.ingest.run.program import Program
from mellow.ingest.run.proxy import proxying
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.run_token import RunToken
from mellow.store.errors import LogError
from mellow.store.read.traces import records_in_trace, warnings_of

if TYPE_CHECKING:
    from mellow.ingest.run.offline.guard import Guard
    from mellow.ingest.run.offline.playback import Playback
    from mellow.ingest.run.offline.recording import Recording

_CANCELLED_STATUSES = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP)


@dataclass(frozen=True, slots=True)
class RunSummary:
    """What `mellow run` reports once the program has ended."""

    status: int
    """The program's exit status. It is negative if a signal ended it."""
    trace_id: str
    calls: Sequence[Record]
    """Its requests, with the versions that breakpoints kept, which hold the tokens and the cost."""
    warnings: int
    problems: Sequence[str]
    playback: "Playback | None"
    is_logged: bool = True


@dataclass(frozen=True, slots=True)
class _RootContext(Context):
    """Gives the root record its labels, and the id that the program was handed at its start."""

    root_id: str = field(kw_only=True)
    labels: Labels = field(kw_only=True)

    def new_record(self, kind: Kind, summary: str) -> Record:
        record = Context.new_record(self, kind, summary)
        return record._replace(id=self.root_id, labels=self.labels.stored())


async def record_program(
    home: Home,
    endpoint: ProxyEndpoint,
    program: Program,
    trace_id: str,
    root_id: str,
    recording: "Recording | None",
    guard: "Guard | None",
    labels: Labels,
) -> RunSummary:
    """Proxy and record a program that has been started, until it ends."""
    async with open_core(home) as core:
        command = masked_command(
            list(map(well_formed, program.command)), core.capture.caught_up_masker()
        )
        role: Role | None = None
        original = None
        if recording:
            role = "replay"
            original = recording.root_id
        if labels.case:
            labels = replace(labels, case=core.capture.caught_up_masker().text(labels.case))
        root = _RootContext("run", trace_id, replay_of=original, root_id=root_id, labels=labels)
        root_step = await core.capture.step(
            root, "run", command, command, started_us=program.started_us, role=role
        )
        context = Context("run", trace_id, root_id)
        async with intercepting(core, endpoint, context, recording, guard) as playback:
            status = await program.wait()
        _finish(root_step, status, playback.failure if playback else None)
        with suppress(LogError):  # It is reported below, as the recorder's problem.
            await core.recorder.settled(root_step.record)
        records = await records_in_trace(core.log, trace_id, 0)
        calls = [record for record in records if record.method and record.source != "otlp"]
        warned = await warnings_of(core.log, calls)
    problems = [problem for problem in (core.warning, core.recorder.problem) if problem]
    problems += [record.error for record in records if record.kind == "system" and record.error]
    return RunSummary(
        status=status,
        trace_id=trace_id,
        calls=calls,
        warnings=len(warned),
        problems=problems,
        playback=playback,
        is_logged=not core.recorder.problem,
    )


@asynccontextmanager
async def intercepting(
    core: Core,
    endpoint: ProxyEndpoint,
    context: Context,
    recording: "Recording | None",
    guard: "Guard | None",
) -> AsyncIterator["Playback | None"]:
    """Serve the proxy from the real servers, or from `recording`. Yields the playback, if any."""
    relay = Relay(core, RunToken(core.home, endpoint.folder))
    providers = [*core.catalogue.declared(), *core.catalogue.candidates()]
    live = LiveResponder(core.capture, context, relay, providers)
    async with AsyncExitStack() as stack:
        stack.callback(relay.pool.close)
        playback = None
        if recording and guard:
            from mellow.ingest.run.offline.playback import Playback

            playback = Playback(recording, live, guard)
            await stack.enter_async_context(guard.watching(playback.note_escape))
        async with proxying(endpoint, core.capture, context, relay, playback or live):
            yield playback


def _finish(root_step: Step, status: int, replay_failure: str | None) -> None:
    """Finish the root record with the way that the program ended."""
    if status not in _CANCELLED_STATUSES:
        root_step.set_verdict(status == 0 and not replay_failure, "exit status")
    if replay_failure:
        root_step.finish("failed", replay_failure, ended_us=now())
        return
    if status == 0:
        root_step.finish("ok", "exit 0", gist="", ended_us=now())
        return
    result = f"exit {status}"
    if status < 0:
        result = f"signal {-status} ({signal.strsignal(-status)})"
    outcome: Outcome = "cancelled" if status in _CANCELLED_STATUSES else "failed"
    root_step.finish(outcome, result, gist=result, ended_us=now())
