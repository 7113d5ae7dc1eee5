"""Records one run as a trace: a root record for the program, and its requests under it."""

import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from mellow.base.home import Home
from mellow.base.labels import Labels
from mellow.base.records import Headers, Kind, Outcome, Record, Role
from mellow.base.units import now
from mellow.capture.context import Context
from mellow.capture.step import Step
from mellow.core import Core, open_core
from mellow.ingest.run.command import Command, present_folder
from mellow.ingest.run.endpoint import ProxyEndpoint
from mellow.ingest.run.live import LiveResponder
from mellow.ingest.run.program import Program
from mellow.ingest.run.proxy import proxying
from mellow.ingest.run.spans import SpanCollector
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.run_token import RunToken
from mellow.store.errors import LogError
from mellow.store.read.traces import records_in_trace, warnings_of

if TYPE_CHECKING:
    from mellow.ingest.run.offline.guard import Guard
    from mellow.ingest.run.offline.playback import LiveRules, Playback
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
    rules: "LiveRules | None" = None,
) -> RunSummary:
    """Proxy and record a program that has been started, until it ends."""
    async with open_core(home) as core:
        command = Command(program.command, present_folder())
        role: Role | None = "replay" if recording else None
        root = await start_root(
            core, command, trace_id, root_id, program.started_us, recording, role, labels
        )
        context = Context("run", trace_id, root_id)
        async with intercepting(core, endpoint, context, recording, guard, rules) as playback:
            status = await program.wait()
        _finish(root, status, playback.failure if playback else None)
        await wait_until_logged(core, root)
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


async def start_root(
    core: Core,
    command: Command,
    trace_id: str,
    root_id: str,
    started_us: int,
    recording: "Recording | None",
    role: Role | None,
    labels: Labels,
    details: Headers = (),
) -> Step:
    """Start the record of the program itself, which keeps its command."""
    line, headers = command.recorded(core.capture.caught_up_masker())
    original = recording.root_id if recording else None
    if labels.case:
        labels = replace(labels, case=core.capture.caught_up_masker().text(labels.case))
    context = _RootContext("run", trace_id, replay_of=original, root_id=root_id, labels=labels)
    return await core.capture.step(
        context, "run", line, line, started_us=started_us, role=role, details=[*headers, *details]
    )


async def wait_until_logged(core: Core, root: Step) -> None:
    """Wait for a finished run to be in the log. A failure shows as the recorder's problem."""
    with suppress(LogError):
        await core.recorder.settled(root.record)


@asynccontextmanager
async def intercepting(
    core: Core,
    endpoint: ProxyEndpoint,
    context: Context,
    recording: "Recording | None",
    guard: "Guard | None",
    rules: "LiveRules | None" = None,
) -> AsyncIterator["Playback | None"]:
    """Serve the proxy from the real servers, or from `recording`. Yields the playback, if any."""
    token = RunToken(core.home, endpoint.folder)
    relay = Relay(core, token)
    providers = core.catalogue.possible()
    live = LiveResponder(core.capture, context, relay, providers)
    async with AsyncExitStack() as stack:
        stack.callback(relay.pool.close)
        playback = None
        if recording and guard:
            from mellow.ingest.run.offline.playback import Playback

            playback = Playback(recording, live, guard, core.log, rules)
            await stack.enter_async_context(guard.watching(playback.note_escape))
        responder = SpanCollector(core, context, playback or live, token, is_replay=bool(playback))
        async with proxying(endpoint, core.capture, context, relay, responder):
            yield playback


def _finish(root_step: Step, status: int, replay_failure: str | None) -> None:
    """Finish the root record with the way that the program ended."""
    if status not in _CANCELLED_STATUSES:
        root_step.set_verdict(status == 0 and not replay_failure, "exit status")
    if replay_failure:
        root_step.finish("failed", replay_failure, ended_us=now())
        return
    outcome, result = ending_of(status)
    root_step.finish(outcome, result, gist="" if status == 0 else result, ended_us=now())


def ending_of(status: int) -> tuple[Outcome, str]:
    """The outcome of a program that ended with this status, and the words for it."""
    if status == 0:
        return "ok", "exit 0"
    if status > 0:
        return "failed", f"exit {status}"
    outcome: Outcome = "cancelled" if status in _CANCELLED_STATUSES else "failed"
    return outcome, f"signal {-status} ({signal.strsignal(-status)})"
