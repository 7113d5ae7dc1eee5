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
from mellow.runtime.tools.entries import FunctionEntry, HttpEntry, McpEntry, OpenApiEntry, ToolEntry
from mellow.runtime.tools.functions import in_thread
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.openapi.operations import openapi_tools
from mellow.runtime.tools.toolbox import open_toolbox
from mellow.runtime.tools.variables import VARIABLE
from mellow.runtime.workspaces import remote_agents

START_TOOLS = "Try it with `mellow doctor --start-tools`."

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 10
_START_SECONDS = 70
_FIELDS_WITH_VARIABLES = ("url", "server", "headers", "mcp", "env")


async def check_files(context: CheckContext) -> AsyncGenerator[Check, None]:
    """Report the agents' files that cannot be read, or that there are no agents."""
    for problem in context.agent_problems:
        for line in split_lines(problem):
            yield Check.of_error("agent", line, "Correct the file.")
    if not context.agents and not context.agent_problems:
        yield Check("tools", "not tried", "there are no agents, so no tools or MCP servers.")


async def check_agent(context: CheckContext, agent: Agent) -> AsyncGenerator[Check, None]:
    """Check an agent's model, tools, requirements and channels."""
    yield await _check_model(context, agent)
    async with asyncio.TaskGroup() as group:
        tools = [group.create_task(check_tools(context, agent, one)) for one in agent.file.tools]
    for done in tools:
        yield done.result()
    for requirement in agent.file.requirements:
        if isinstance(requirement.check, str):
            yield await check_code(context, "check", requirement.check, agent.path)
    for channel in agent.file.channels:
        yield _check_channel(context, channel)


async def check_workspaces(context: CheckContext) -> AsyncGenerator[Check, None]:
    """Check that each workspace takes its key and publishes agents."""
    settings = context.settings
    if settings is None:
        yield Check("workspace", "not tried", NEEDS_SETTINGS)
    elif not settings.workspaces:
        yield Check("workspace", "not tried", "none is set up.")
    else:
        checks = [_check_workspace(context, settings, name) for name in settings.workspaces]
        for check in await asyncio.gather(*checks):
            yield check


async def check_tools(context: CheckContext, agent: Agent, entry: ToolEntry) -> Check:
    """Check one entry of an agent's `tools`."""
    folder = context.home.agents_folder
    fields = [getattr(entry, name, None) for name in _FIELDS_WITH_VARIABLES]
    variables = dict.fromkeys(VARIABLE.findall(repr(fields)))
    unset = [name for name in variables if not context.masker.read_variable(name)]
    if unset:
        stage = "MCP" if isinstance(entry, McpEntry) else "tool"
        detail = f"{_title(context, entry)} needs {', '.join(unset)}, which is not set."
        return Check(stage, "failed", detail, "Export it, then start Mellow again.")
    if isinstance(entry, HttpEntry):
        return await _check_reachable(context, entry.name, [entry.url])
    if isinstance(entry, FunctionEntry):
        return await check_code(context, "tool", entry.function, agent.path)
    if isinstance(entry, OpenApiEntry):
        return await _check_openapi(context, entry, folder)
    if isinstance(entry.mcp, list):
        launch = Launch.of(entry, folder, context.masker)
        if not _is_installed(launch):
            detail = f"There is no program {_title(context, entry)}."
            return Check("MCP", "failed", detail, f"Install it, or give its path in {agent.path}.")
        if not context.options.start_tools:
            detail = f"{_title(context, entry)} is installed, but starting it runs your code."
            return Check("MCP", "not tried", detail, START_TOOLS)
    return await _check_mcp_server(context, agent, entry)


async def check_code(context: CheckContext, stage: str, reference: str, near: Path | None) -> Check:
    """Check that the user's `module:name` imports, if running their code is allowed."""
    if not context.options.start_tools:
        return Check(stage, "not tried", f"importing {reference} runs your code.", START_TOOLS)
    try:
        # On a thread that cannot keep the process alive, since the import may never end.
        await in_thread(lambda: load_object(reference, near))
    except MellowError as error:
        advice = f"Correct the module, or its name in {near}."
        return Check(stage, "failed", f"{reference} cannot be loaded.", advice, str(error))
    return Check(stage, "ok", f"{reference} loads. It was not called.")


def _title(context: CheckContext, entry: ToolEntry) -> str:
    """A short name for an entry. It is never a whole URL or command, which may hold a secret."""
    if isinstance(entry, McpEntry):
        if isinstance(entry.mcp, str):
            return str(context.origin(entry.mcp))
        return Path(entry.mcp[0]).name
    if isinstance(entry, OpenApiEntry):
        return Path(entry.openapi).name
    if isinstance(entry, HttpEntry):
        return entry.name
    return entry.tool_name


def _is_installed(launch: Launch) -> bool:
    program = launch.target[0]
    if "/" in program:
        program = str(launch.folder / program)
    return shutil.which(program, path=dict(launch.settings).get("PATH")) is not None


async def _check_openapi(context: CheckContext, entry: OpenApiEntry, folder: Path) -> Check:
    title = _title(context, entry)
    try:
        tools = await asyncio.to_thread(openapi_tools, entry, folder, context.masker)
    except MellowError as error:
        advice = "Correct the document, or its entry in the agent's file."
        return Check("tool", "failed", f"{title} cannot be used.", advice, str(error))
    urls = [tool.endpoint.url for tool in tools]
    return await _check_reachable(context, f"{title}, {plural(len(tools), 'tool')}", urls)


async def _check_reachable(context: CheckContext, title: str, urls: Sequence[str]) -> Check:
    """Check that a tool's servers accept a connection. Even a GET could have an effect."""
    origins = list(dict.fromkeys(map(context.origin, urls)))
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
                tls = await policy.tls_context()
                connection = await policy.start_tls(connection, protocol, origin.host, tls)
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


async def _check_mcp_server(context: CheckContext, agent: Agent, entry: McpEntry) -> Check:
    """Connect to an MCP server, starting it if need be, and list its tools."""
    title = _title(context, entry)
    connections = McpPool()
    alone = agent._replace(file=agent.file.model_copy(update={"tools": [entry]}))
    advice = f"Check its entry in {agent.path}, and try the server by itself."
    seconds = _ANSWER_SECONDS if isinstance(entry.mcp, str) else _START_SECONDS
    try:
        async with asyncio.timeout(seconds):
            run = Run(alone, context.home, context.sender)
            tools = (await open_toolbox(run, Context("system"), connections)).specs
    except TimeoutError:
        return Check("MCP", "failed", f"{title} listed no tools within {seconds} s.", advice)
    except MellowError as error:
        quoted = str(error).partition(" cannot be used. ")[2] or str(error)
        return Check("MCP", "failed", f"{title} cannot be used.", advice, quoted)
    finally:
        await connections.close()
    detail = f"{title} offers {plural(len(tools), 'tool')}. None was called."
    return Check("MCP", "ok", detail, quoted=one_line(", ".join(t.name for t in tools)) or None)


async def _check_model(context: CheckContext, agent: Agent) -> Check:
    if context.settings is None:
        return Check("model", "not tried", NEEDS_SETTINGS)
    name, _, model = agent.file.model.partition("/")
    listing = await context.listing_named(name)
    if listing is None:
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


def _check_channel(context: CheckContext, channel: Channel) -> Check:
    variable = channel.url_env
    if variable and not context.masker.read_variable(variable):
        unset = f"{channel.title} takes its URL from {variable}, which is not set."
        return Check("channel", "failed", unset, f"Export {variable}, then start Mellow again.")
    return Check("channel", "not tried", f"trying {channel.title} would deliver a message.")


async def _check_workspace(context: CheckContext, settings: Settings, name: str) -> Check:
    server = settings.workspaces[name]
    where = f"{name} at {context.origin(server.url)}"
    alone = settings.model_copy(update={"workspaces": {name: server}})
    agents, problems = await remote_agents(alone, context.sender)
    if agents:
        found = f"{where} takes the key, and publishes {plural(len(agents), 'agent')}."
        return Check("workspace", "ok", found, quoted=", ".join(one.name for one in agents))
    # The first sentence is Mellow's own. The rest may be the other server's.
    cause, _, quoted = problems[0].removeprefix(f"The workspace {name} ").partition(". ")
    advice = f"Check workspaces.{name}.url, and that {server.api_key_env} holds a key from there."
    if "published" in cause:
        advice = quoted
        quoted = ""
    return Check("workspace", "failed", f"{where} {cause}.", advice, quoted or None)
