"""Workspaces: the agents of another Mellow server, listed from here and run there."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from mellow.base import jsontext
from mellow.base.errors import MellowError
from mellow.base.records import Record, Source, new_id, new_trace_id
from mellow.base.settings import Settings, WorkspaceSettings
from mellow.base.text import plural, well_formed
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.sender import OnChunk, Sender
from mellow.capture.step import Step
from mellow.dialects.framing import ServerSentEvents
from mellow.runtime.events import RUN_EVENTS, Listener, RunEvent, RunResult, RunStarted, Wire
from mellow.runtime.protocol import AgentList, Complete, Identity, RunRequest, as_json

_UNCOMPRESSED = ("Accept-Encoding", "identity")

W = TypeVar("W", bound=Wire)

_LISTING_SECONDS = 5
# A running server says something at least every 15 seconds.
_RUN_SILENCE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Workspace:
    """Another Mellow server, as the settings name it."""

    name: str
    server: WorkspaceSettings

    async def request(
        self,
        sender: Sender,
        context: Context,
        path: str,
        body: bytes = b"",
        *,
        timeout: float,
        on_chunk: OnChunk | None = None,
    ) -> bytes:
        """Sends a GET, or a POST if there is a body, and returns the response's body.

        `timeout` is the seconds that the server may stay silent. Raises MellowError.
        """
        headers = [("Authorization", f"Bearer {self._key(sender)}"), _UNCOMPRESSED]
        method = "GET"
        if body:
            method = "POST"
            headers.append(("Content-Type", "application/json"))
        request = Request(method, self.server.url + path, headers, body)
        sent = await sender.send(
            context, request, timeout=timeout, kind="workspace", on_chunk=on_chunk
        )
        if sent.entry.record.outcome != "ok":
            raise self._failure_of(sent.entry.record)
        return sent.body

    def failure(self, predicate: str) -> MellowError:
        """An error whose message is the workspace's name followed by `predicate`."""
        return MellowError(f"The workspace {self.name} {predicate}")

    def not_mellow(self) -> MellowError:
        """The error for a server that does not answer as Mellow does."""
        return self.failure(
            f"does not answer as a Mellow server would. Check workspaces.{self.name}.url."
        )

    def _key(self, sender: Sender) -> str:
        variable = self.server.api_key_env
        if key := sender.capture.caught_up_masker().read_variable(variable):
            return key
        raise self.failure(f"has no key: {variable} is not set. Export it before you start Mellow.")

    def _failure_of(self, record: Record) -> MellowError:
        error_text = (record.error or "").removeprefix("Mellow: ")
        if record.status is None:
            return self.failure(f"cannot be reached. {error_text}")
        if record.outcome == "truncated":
            return self.failure(f"broke off. {error_text}")
        if record.status == 401:
            return self.failure(f"refused the key in {self.server.api_key_env}. {error_text}")
        # Mellow's own errors start with its name.
        if error_text == record.error and record.status == 404:
            return self.not_mellow()
        return self.failure(f"refused the request. {error_text}")


@dataclass(frozen=True, slots=True)
class RemoteAgent:
    """An agent that a workspace publishes."""

    workspace: Workspace
    name: str
    description: str

    @property
    def title(self) -> str:
        return f"{self.name}@{self.workspace.name}"


async def remote_agents(settings: Settings, sender: Sender) -> tuple[list[RemoteAgent], list[str]]:
    """Every workspace's published agents, and for each workspace that has none, the reason."""
    workspaces = [Workspace(name, server) for name, server in settings.workspaces.items()]
    found = await asyncio.gather(*(_list_agents(workspace, sender) for workspace in workspaces))
    agents = [agent for some, _ in found for agent in some]
    return agents, [problem for _, problem in found if problem]


async def _list_agents(
    workspace: Workspace, sender: Sender
) -> tuple[list[RemoteAgent], str | None]:
    """A workspace's published agents, or the reason why there are none. It is recorded."""
    context = Context("system", new_trace_id())
    step = await sender.capture.step(context, "workspace", workspace.name, role="agent-list")
    try:
        agents = await _fetch_published(workspace, sender, step.context)
        step.finish("ok", ", ".join([agent.name for agent in agents]))
    except MellowError as error:
        return [], step.finish("failed", str(error)).record.error
    finally:
        step.finish("cancelled", "Cancelled by the user.")
    return agents, None


async def _fetch_published(
    workspace: Workspace, sender: Sender, context: Context
) -> list[RemoteAgent]:
    async def fetch(path: str, model: type[W]) -> W:
        body = await workspace.request(sender, context, path, timeout=_LISTING_SECONDS)
        try:
            return model.model_validate_json(sender.capture.caught_up_masker().data(body)[0])
        except ValidationError:
            raise workspace.not_mellow() from None

    await fetch("/v1/identity", Identity)
    listing = await fetch("/v1/agents", AgentList)
    if published := [agent for agent in listing.agents if agent.published]:
        return [RemoteAgent(workspace, agent.name, agent.description) for agent in published]
    problem = (
        f"has {plural(len(listing.agents), 'agent')}, and none is published. "
        "Set published = true in an agent's file there."
    )
    if listing.problems:
        problem += f" It cannot read {plural(len(listing.problems), 'agent file')}."
    raise workspace.failure(problem)


async def run_remote(
    sender: Sender,
    agent: RemoteAgent,
    message: str,
    *,
    source: Source,
    thread_id: str | None = None,
    listener: Listener | None = None,
) -> RunResult:
    """Asks a workspace's agent, like `Runtime.run`.

    Events and the result carry the ids of local records. One of those names the remote trace.
    """
    context = Context(source, new_trace_id(), agent=agent.title)
    step = await sender.capture.step(context, "run", f"{agent.title}: {message}", message)
    run = _RemoteRun(sender, agent, step, thread_id or new_id(), listener)
    try:
        result = await run.perform(well_formed(message))
        step.finish(result.outcome, result.error or result.text)
    finally:
        step.finish("cancelled", "Cancelled by the user.")
    return result


class _RemoteRun:
    """Streams one run from a workspace, and passes its events on to the listener."""

    def __init__(
        self,
        sender: Sender,
        agent: RemoteAgent,
        step: Step,
        thread_id: str,
        listener: Listener | None,
    ) -> None:
        self._sender = sender
        self._agent = agent
        self._step = step
        self._listener = listener or (lambda _: None)
        self._ids = {
            "record_id": step.record.id,
            "trace_id": step.record.trace_id,
            "thread_id": thread_id,
        }
        self._frames = ServerSentEvents()
        self._result: RunResult | None = None

    async def perform(self, message: str) -> RunResult:
        masker = self._sender.capture.caught_up_masker()
        started = {"agent": self._agent.title, "message": message}
        self._listener(RunStarted.model_validate(self._ids | started))
        problem = self._agent.workspace.failure("ended the stream before the run was complete.")
        try:
            await self._stream(message)
        except MellowError as error:
            problem = error
        if self._result:
            reason = self._result.error
            if reason:
                reason = masker.text(reason)
            return self._result.model_copy(update=self._ids | {"error": reason})
        failure = {"text": "", "outcome": "failed", "error": masker.text(str(problem))}
        return RunResult.model_validate(self._ids | failure)

    async def _stream(self, message: str) -> None:
        request = RunRequest.model_construct(message=message, thread_id=self._ids["thread_id"])
        await self._agent.workspace.request(
            self._sender,
            self._step.context,
            f"/v1/agents/{quote(self._agent.name, safe='')}/run",
            as_json(request),
            timeout=_RUN_SILENCE_SECONDS,
            on_chunk=self._read,
        )

    async def _read(self, exchange: Record, chunk: bytes) -> None:
        for frame in self._frames.feed(chunk):
            message = jsontext.mapping(jsontext.parse(frame.data))
            event = jsontext.mapping(message.get("event"))
            # Another version of Mellow may send events that this one cannot read.
            with suppress(ValidationError):
                if message.get("type") == "complete":
                    self._result = Complete.model_validate(message).data
                elif kind := RUN_EVENTS.get(jsontext.string(event.get("type"))):
                    await self._forward_event(kind.model_validate(event.get("payload")), exchange)

    async def _forward_event(self, event: RunEvent, exchange: Record) -> None:
        if isinstance(event, RunStarted):
            # Recorded at once, so that a run that is cut short can be found there too.
            summary = f"Remote trace in {self._agent.workspace.name}"
            link = await self._sender.capture.step(self._step.context, "workspace", summary)
            link.finish("ok", event.trace_id)
        else:
            self._listener(event.model_copy(update={"record_id": exchange.id}))
