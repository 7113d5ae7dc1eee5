"""Checks each agent: its file, model, tools, MCP servers and workspaces. No tool is called."""

import asyncio
import shutil
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path

from mellow.base.errors import MellowError
from mellow.base.settings import Settings
from mellow.base.text import one_line, plural, shell_word, split_lines
from mellow.base.user_code import load_object
from mellow.capture.context import Context
from mellow.capture.http import policy
from mellow.capture.http.rules import connection_problem
from mellow.doctor.check import Check
from mellow.doctor.context import NEEDS_SETTINGS, CheckContext
from mellow.runtime.agents import Agent
from mellow.runtime.channels import Channel
from mellow.runtime.run import Run
from mellow.runtime.tools.entries import FunctionEntry, HttpTool, McpEntry, OpenApiEntry, ToolEntry
from mellow.runtime.tools.functions import in_thread
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.openapi.operations import openapi_tools
from mellow.runtime.tools.toolbox import open_toolbox
from mellow.runtime.tools.variables import VARIABLE
from mellow.runtime.workspaces import remote_agents

START_TOOLS = "`mellow doctor --start-tools`, or P in the dashboard."

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 10
_START_SECONDS = 70
_TAKE_VARIABLES = ("url", "server", "headers", "mcp", "env")


async def check_code(visit: CheckContext, stage: str, reference: str, near: Path | None) -> Check:
    if not visit.wishes.start_tools:
        return Check(stage, "not tried", f"importing {reference} runs your code.", START_TOOLS)
    try:
        # On a thread that cannot keep the process alive, since the import may never end.
        await in_thread(lambda: load_object(reference, near))
    except MellowError as error:
        advice = f"Correct the module, or its name in {near}."
        return Check(stage, "failed", f"{reference} cannot be loaded.", advice, str(error))
    return Check(stage, "ok", f"{reference} loads. It was not called.")


async def check_tools(visit: CheckContext, agent: Agent, entry: ToolEntry) -> Check:
    """Of one entry in the agent's file."""
    folder = visit.home.agents_folder
    wanted = VARIABLE.findall(repr([getattr(entry, name, None) for name in _TAKE_VARIABLES]))
    if unset := [name for name in dict.fromkeys(wanted) if not visit.masker.read_variable(name)]:
        stage = "MCP" if isinstance(entry, McpEntry) else "tool"
        lacking = f"{_title(visit, entry)} needs {', '.join(unset)}, which is not set."
        return Check(stage, "failed", lacking, "Export it, then start Mellow again.")
    if isinstance(entry, HttpTool):
        return await _reach(visit, entry.name, [entry.url])
    if isinstance(entry, FunctionEntry):
        return await check_code(visit, "tool", entry.function, agent.path)
    if isinstance(entry, OpenApiEntry):
        return await _document(visit, entry, folder)
    if isinstance(entry.mcp, list):
        launch = Launch.of(entry, folder, visit.masker)
        if not _can_find(launch):
            missing = f"There is no program {_title(visit, entry)}."
            return Check("MCP", "failed", missing, f"Install it, or give its path in {agent.path}.")
        if not visit.wishes.start_tools:
            unstarted = f"{_title(visit, entry)} is installed, but starting it runs your code."
            return Check("MCP", "not tried", unstarted, START_TOOLS)
    return await _mcp_server(visit, agent, entry)


def _title(visit: CheckContext, entry: ToolEntry) -> str:
    """Never a whole URL or command, which may hold a secret."""
    if isinstance(entry, McpEntry):
        is_url = isinstance(entry.mcp, str)
        return str(visit.origin(str(entry.mcp))) if is_url else Path(entry.mcp[0]).name
    if isinstance(entry, OpenApiEntry):
        return Path(entry.openapi).name
    return entry.name if isinstance(entry, HttpTool) else entry.tool_name


def _can_find(launch: Launch) -> bool:
    program = str(launch.folder / launch.target[0]) if "/" in launch.target[0] else launch.target[0]
    return shutil.which(program, path=dict(launch.settings).get("PATH")) is not None


async def _document(visit: CheckContext, entry: OpenApiEntry, folder: Path) -> Check:
    title = _title(visit, entry)
    try:
        tools = await asyncio.to_thread(openapi_tools, entry, folder, visit.masker)
    except MellowError as error:
        advice = "Correct the document, or its entry in the agent's file."
        return Check("tool", "failed", f"{title} cannot be used.", advice, str(error))
    urls = [tool.endpoint.url for tool in tools]
    return await _reach(visit, f"{title}, {plural(len(tools), 'tool')}", urls)


async def _reach(visit: CheckContext, title: str, urls: Sequence[str]) -> Check:
    """It only connects: even a GET may do something."""
    origins = list(dict.fromkeys(map(visit.origin, urls)))
    if not origins:
        return Check("tool", "not tried", f"{title} offers nothing to try.")
    for origin in origins:
        try:
            proxy = policy.proxy_for(origin)
            is_forwarded = proxy is not None and proxy.forwards(origin)
            protocol = asyncio.Protocol()
            connection = await policy.connect(
                origin, proxy, protocol, tunnel=not is_forwarded, timeout=_CONNECT_SECONDS
            )
            if origin.scheme == "https":
                context = await policy.tls_context()
                connection = await policy.start_tls(connection, protocol, origin.host, context)
        except (OSError, ValueError) as error:
            advice = "Start its server, or correct the URL in the agent's file."
            if isinstance(error, policy.ProxyFailure):
                advice = "Check the proxy, or name the tool's host in no_proxy."
            return Check("tool", "failed", f"{title}: {connection_problem(origin, error)}", advice)
        connection.abort()
        if is_forwarded:
            reason = f"{title} is reached through a proxy, and only a request would try it."
            return Check("tool", "not tried", reason)
    places = ", ".join(origin.authority for origin in origins)
    return Check("tool", "ok", f"{title}: {places} is listening. It was not called.")


async def _mcp_server(visit: CheckContext, agent: Agent, entry: McpEntry) -> Check:
    title, connections = _title(visit, entry), McpPool()
    alone = agent._replace(file=agent.file.model_copy(update={"tools": [entry]}))
    advice = f"Check its entry in {agent.path}, and try the server by itself."
    seconds = _ANSWER_SECONDS if isinstance(entry.mcp, str) else _START_SECONDS
    try:
        async with asyncio.timeout(seconds):
            run = Run(alone, visit.home, visit.sender)
            tools = (await open_toolbox(run, Context("system"), connections)).specs
    except TimeoutError:
        return Check("MCP", "failed", f"{title} listed no tools within {seconds} s.", advice)
    except MellowError as error:
        said = str(error).partition(" cannot be used. ")[2] or str(error)
        return Check("MCP", "failed", f"{title} cannot be used.", advice, said)
    finally:
        await connections.close()
    offered = f"{title} offers {plural(len(tools), 'tool')}. None was called."
    return Check("MCP", "ok", offered, quoted=one_line(", ".join(t.name for t in tools)) or None)


async def check_files(visit: CheckContext) -> AsyncGenerator[Check, None]:
    """Says nothing if there are agents and all can be read."""
    for problem in visit.agent_problems:
        for line in split_lines(problem):
            yield Check.of_error("agent", line, "Correct the file.")
    if not visit.agents and not visit.agent_problems:
        yield Check("tools", "not tried", "there are no agents, so no tools or MCP servers.")


async def check_agent(visit: CheckContext, agent: Agent) -> AsyncGenerator[Check, None]:
    yield await _model(visit, agent)
    async with asyncio.TaskGroup() as group:
        tools = [group.create_task(check_tools(visit, agent, one)) for one in agent.file.tools]
    for done in tools:
        yield done.result()
    for requirement in agent.file.requirements:
        if isinstance(requirement.check, str):
            yield await check_code(visit, "check", requirement.check, agent.path)
    for channel in agent.file.channels:
        yield _channel(visit, channel)


async def _model(visit: CheckContext, agent: Agent) -> Check:
    if visit.settings is None:
        return Check("model", "not tried", NEEDS_SETTINGS)
    name, _, model = agent.file.model.partition("/")
    if (listing := await visit.listing_named(name)) is None:
        advice = f"Start it, add it to the settings, or change model in {agent.path}."
        return Check("model", "failed", f"There is no provider {name}.", advice)
    if listing.problem:
        return Check("model", "not tried", f"{name} did not list its models.")
    if listing.offers(model):
        return Check("model", "ok", f"{name} lists {model}.")
    # llama.cpp answers to any name, and hosted providers have aliases that they do not list.
    command = f"mellow doctor --model {shell_word(agent.file.model)}"
    advice = f"`{command}` shows whether it answers anyway."
    return Check("model", "warning", f"{name} does not list {model}.", advice)


def _channel(visit: CheckContext, channel: Channel) -> Check:
    if (variable := channel.url_env) and not visit.masker.read_variable(variable):
        unset = f"{channel.title} takes its URL from {variable}, which is not set."
        return Check("channel", "failed", unset, f"Export {variable}, then start Mellow again.")
    return Check("channel", "not tried", f"trying {channel.title} would deliver a message.")


async def check_workspaces(visit: CheckContext) -> AsyncGenerator[Check, None]:
    if (settings := visit.settings) is None:
        yield Check("workspace", "not tried", NEEDS_SETTINGS)
    elif not settings.workspaces:
        yield Check("workspace", "not tried", "none is set up.")
    else:
        for check in await asyncio.gather(*(_one(visit, settings, n) for n in settings.workspaces)):
            yield check


async def _one(visit: CheckContext, settings: Settings, name: str) -> Check:
    server = settings.workspaces[name]
    where = f"{name} at {visit.origin(server.url)}"
    alone = settings.model_copy(update={"workspaces": {name: server}})
    agents, problems = await remote_agents(alone, visit.sender)
    if agents:
        found = f"{where} takes the key, and publishes {plural(len(agents), 'agent')}."
        return Check("workspace", "ok", found, quoted=", ".join(one.name for one in agents))
    # The first sentence is Mellow's own. The rest may be the other server's.
    cause, _, said = problems[0].removeprefix(f"The workspace {name} ").partition(". ")
    advice = f"Check workspaces.{name}.url, and that {server.api_key_env} holds a key from there."
    if "published" in cause:
        advice, said = said, ""
    return Check("workspace", "failed", f"{where} {cause}.", advice, said or None)
