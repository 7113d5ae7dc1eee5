"""An agent's tools and MCP servers. No tool is ever called."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

from mellow.capture import network
from mellow.capture.context import Context
from mellow.capture.relaying import connection_problem
from mellow.doctor.check import Check
from mellow.doctor.code import START_TOOLS, check_code
from mellow.doctor.visit import Visit
from mellow.errors import MellowError
from mellow.runtime.agents import Agent
from mellow.runtime.run import Run
from mellow.runtime.tools.connections import Connections
from mellow.runtime.tools.entries import FunctionEntry, HttpTool, McpEntry, OpenApiEntry, ToolEntry
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.openapi.operations import openapi_tools
from mellow.runtime.tools.toolbox import open_toolbox
from mellow.runtime.tools.variables import VARIABLE
from mellow.text import one_line, plural

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 10
_START_SECONDS = 70
_TAKE_VARIABLES = ("url", "server", "headers", "mcp", "env")


async def check_tools(visit: Visit, agent: Agent, entry: ToolEntry) -> Check:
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


def _title(visit: Visit, entry: ToolEntry) -> str:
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


async def _document(visit: Visit, entry: OpenApiEntry, folder: Path) -> Check:
    title = _title(visit, entry)
    try:
        tools = await asyncio.to_thread(openapi_tools, entry, folder, visit.masker)
    except MellowError as error:
        advice = "Correct the document, or its entry in the agent's file."
        return Check("tool", "failed", f"{title} cannot be used.", advice, str(error))
    urls = [tool.endpoint.url for tool in tools]
    return await _reach(visit, f"{title}, {plural(len(tools), 'tool')}", urls)


async def _reach(visit: Visit, title: str, urls: Sequence[str]) -> Check:
    """It only connects: even a GET may do something."""
    origins = list(dict.fromkeys(map(visit.origin, urls)))
    if not origins:
        return Check("tool", "not tried", f"{title} offers nothing to try.")
    for origin in origins:
        try:
            proxy = network.proxy_for(origin)
            is_forwarded = proxy is not None and proxy.forwards(origin)
            protocol = asyncio.Protocol()
            connection = await network.connect(
                origin, proxy, protocol, tunnel=not is_forwarded, timeout=_CONNECT_SECONDS
            )
            if origin.scheme == "https":
                context = await network.tls_context()
                connection = await network.start_tls(connection, protocol, origin.host, context)
        except (OSError, ValueError) as error:
            advice = "Start its server, or correct the URL in the agent's file."
            if isinstance(error, network.ProxyFailure):
                advice = "Check the proxy, or name the tool's host in no_proxy."
            return Check("tool", "failed", f"{title}: {connection_problem(origin, error)}", advice)
        connection.abort()
        if is_forwarded:
            reason = f"{title} is reached through a proxy, and only a request would try it."
            return Check("tool", "not tried", reason)
    places = ", ".join(origin.authority for origin in origins)
    return Check("tool", "ok", f"{title}: {places} is listening. It was not called.")


async def _mcp_server(visit: Visit, agent: Agent, entry: McpEntry) -> Check:
    title, connections = _title(visit, entry), Connections()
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
