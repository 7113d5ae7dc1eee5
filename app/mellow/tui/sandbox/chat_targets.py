"""What the Sandbox can chat with: agents, bare models, and agents in other workspaces."""

import asyncio
from contextlib import suppress
from importlib import import_module

from mellow.base.errors import UsageError
from mellow.base.text import plural
from mellow.capture.masking import Asker
from mellow.core import Core
from mellow.runtime.agents import Agent
from mellow.runtime.approval import Approver
from mellow.runtime.events import Listener, RunResult
from mellow.runtime.memory.memory import ThreadSummary
from mellow.runtime.workspaces import RemoteAgent, remote_agents
from mellow_widgets.dialogs import Option

ChatTarget = Agent | RemoteAgent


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
    await asyncio.to_thread(import_module, "httpx")
    listings, (remote, remote_problems) = await asyncio.gather(
        core.catalogue.listings(max_age=5), remote_agents(core.settings.current(), core.sender)
    )
    options = [Option[ChatTarget](agent, agent.title, describe(agent), "agent") for agent in agents]
    options += [Option(agent, agent.title, describe(agent), "workspace") for agent in remote]
    # Local models first: the first option is the default, and should cost nothing.
    for listing in sorted(listings, key=lambda listing: not listing.provider.origin.is_local):
        where = "local" if listing.provider.origin.is_local else "↗cloud"
        for model in sorted(listing.models, key=lambda model: "embed" in model):
            name = f"{listing.provider.name}/{model}"
            options.append(Option(Agent.bare(name), name, tag=where))
    return options, problems + remote_problems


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


def reloaded(core: Core, target: ChatTarget) -> ChatTarget:
    """Reads an agent's file again. If an edit broke it, the run will report that."""
    if isinstance(target, Agent):
        with suppress(UsageError):
            return core.runtime.agent(target.title)
    return target


def describe(target: ChatTarget) -> str:
    """A short description: an agent's model, tools and requirements, or its workspace."""
    if isinstance(target, RemoteAgent):
        return f"runs in {target.workspace.name}, and asks for approvals there"
    if target.name is None:
        return ""
    file = target.file
    counts = (("tool", len(file.tools)), ("requirement", len(file.requirements)))
    return " · ".join([file.model, *(plural(count, noun) for noun, count in counts if count)])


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
