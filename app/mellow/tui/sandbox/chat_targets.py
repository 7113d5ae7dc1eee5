"""What the Sandbox can chat with: agents, bare models, and agents in other workspaces."""

import asyncio
from contextlib import suppress
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.text import one_line, plural
from mellow.capture.masking import Asker
from mellow.core import Core
from mellow.runtime.agents import Agent, agent_paths
from mellow.runtime.approval import Approver
from mellow.runtime.events import Listener, RunResult, RunStarted
from mellow.runtime.memory.memory import ThreadSummary
from mellow.runtime.workspaces import RemoteAgent, remote_agents
from mellow.tui.model_picker import model_options
from mellow_widgets.dialogs import Option

ChatTarget = Agent | RemoteAgent

_RECALLED_THREADS = 10


async def default_target(core: Core) -> tuple[ChatTarget | None, list[str]]:
    """The default target, and any problems met on the way.

    It is the user's first agent, which needs no server to be asked, or else the first option.
    """
    agents, problems = core.runtime.agents()
    if agents:
        return agents[0], problems
    options, problems = await target_options(core)
    if not options:
        return None, problems
    return options[0].value, problems


async def target_options(core: Core) -> tuple[list[Option[ChatTarget]], list[str]]:
    """Every target as a picker's option, and the problems of those that failed to load."""
    agents, problems = core.runtime.agents()
    models, (remote, remote_problems) = await asyncio.gather(
        model_options(core), remote_agents(core.settings.current(), core.sender)
    )
    options = [Option[ChatTarget](agent, agent.title, describe(agent), "agent") for agent in agents]
    options += [Option(agent, agent.title, describe(agent), "workspace") for agent in remote]
    options += [Option(Agent.bare(model.label), model.label, tag=model.tag) for model in models]
    return options, problems + remote_problems


def broken_agent_files(core: Core) -> list[Path]:
    readable = {agent.path for agent in core.runtime.agents()[0]}
    return [path for path in agent_paths(core.home.agents_folder) if path not in readable]


async def resumable_threads(core: Core) -> list[tuple[ThreadSummary, ChatTarget]]:
    """The stored threads whose agent can be loaded. One that a script defined cannot."""
    threads = await asyncio.to_thread(core.runtime.memory.threads)
    targets: dict[str, ChatTarget] = {}
    if any("@" in thread.agent for thread in threads):
        remote, _ = await remote_agents(core.settings.current(), core.sender)
        targets = {agent.title: agent for agent in remote}
    for title in {thread.agent for thread in threads} - targets.keys():
        with suppress(UsageError):
            targets[title] = core.runtime.agent(title)
    return [(thread, targets[thread.agent]) for thread in threads if thread.agent in targets]


def recent_messages(core: Core) -> list[str]:
    """What the user wrote in the latest stored threads, the oldest first, with secrets masked."""
    memory = core.runtime.memory
    messages = []
    for thread in reversed(memory.threads()[:_RECALLED_THREADS]):
        events = memory.history(thread.id)
        messages += [event.message for event in events if isinstance(event, RunStarted)]
    return messages


def reloaded(core: Core, target: ChatTarget) -> ChatTarget:
    """Reads an agent's file again. If an edit broke it, the run will report that."""
    if isinstance(target, Agent) and target.path:
        with suppress(UsageError):
            return core.runtime.agent(target.title)
    return target


def describe(target: ChatTarget) -> str:
    """A short description: an agent's model, tools and prompt, or its workspace."""
    if isinstance(target, RemoteAgent):
        return f"runs in {target.workspace.name}, and asks for approvals there"
    file = target.file
    parts = [file.model] if target.name else []
    counts = (("tool", len(file.tools)), ("requirement", len(file.requirements)))
    parts += [plural(count, noun) for noun, count in counts if count]
    if "temperature" in file.parameters:
        parts.append(f"temperature {file.parameters['temperature']}")
    if file.instructions:
        parts.append(f"system: {one_line(file.instructions)}")
    return " · ".join(parts)


async def run_turn(
    core: Core,
    target: ChatTarget,
    text: str,
    thread_id: str | None,
    listener: Listener,
    approver: Approver,
    asker: Asker,
) -> RunResult:
    """Runs one turn with the target, here or in its workspace."""
    if isinstance(target, RemoteAgent):
        return await core.runtime.run_remote(
            target, text, source="sandbox", thread_id=thread_id, listener=listener
        )
    return await core.runtime.run(
        target,
        text,
        source="sandbox",
        thread_id=thread_id,
        listener=listener,
        approver=approver,
        asker=asker,
    )
