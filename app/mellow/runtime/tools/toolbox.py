"""Loads the tools of one run, and runs the calls that the model asks for."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from mellow.base.errors import UsageError
from mellow.base.user_code import load_object
from mellow.capture.context import Context
from mellow.dialects.conversation import ToolCall, ToolResult, ToolSpec
from mellow.runtime.run import Run
from mellow.runtime.tools.definitions import ToolDefinition, definitions_for
from mellow.runtime.tools.entries import FunctionEntry, HttpEntry, McpEntry, OpenApiEntry, ToolEntry
from mellow.runtime.tools.functions import function_tool
from mellow.runtime.tools.http_tools import http_tool
from mellow.runtime.tools.invocation import Invocation, ToolRunState
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.openapi.operations import openapi_tools
from mellow.runtime.tools.permission import Permissions
from mellow.runtime.tools.recorded_calls import KnownResult, KnownResultInvocation
from mellow.runtime.tools.repeats import Repeats
from mellow.runtime.tools.tool import AbsentTool, BadCall, Tool

_T = TypeVar("_T")


class Toolbox:
    """The tools of one run."""

    def __init__(self, state: ToolRunState) -> None:
        self.tools = list(state.tools.values())
        self.specs = [definition.spec for definition in state.definitions.values()]
        """The tools as the model sees them."""
        self.known_results: dict[str | None, KnownResult] = {}
        """By call id, the results that a fork already has. Those calls are not made."""
        self._state = state

    async def run_all(
        self, context: Context, calls: Sequence[ToolCall], results: list[ToolResult]
    ) -> None:
        """Runs the calls concurrently, and appends their results to `results`.

        Each gets a result even if the run is cancelled, since providers refuse a call with none.
        """
        invocations = [self._invocation(call) for call in calls]
        try:
            await _gather(invocation.perform(context) for invocation in invocations)
        finally:
            results += [invocation.tool_result for invocation in invocations]
            executed = (invocation.executed for invocation in invocations)
            self._state.run.executed_tools.extend(filter(None, executed))

    def may_have_effects(self, calls: Sequence[ToolCall]) -> bool:
        tools = self._state.tools
        return any(call.name in tools and not tools[call.name].is_read_only for call in calls)

    def begin_retry(self) -> None:
        """From now on, a tool that has run is not run again unless it is read-only."""
        self._state.side_effects.begin_retry()

    def remember(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> None:
        """Notes the side effects of calls that were made before this run was forked."""
        for call, result in zip(calls, results, strict=False):
            self._state.remember(call, result)

    def _invocation(self, call: ToolCall) -> Invocation:
        if known := self.known_results.pop(call.id, None):
            return KnownResultInvocation(self._state, call, known)
        return Invocation(self._state, call)


async def open_toolbox(
    run: Run,
    context: Context,
    connections: McpPool,
    extra: Sequence[Tool] = (),
    *,
    recorded: Sequence[ToolSpec] = (),
    repeats: Repeats | None = None,
    for_gemini: bool = False,
) -> Toolbox:
    """Loads the agent's tools and the `extra` ones. Raises MellowError.

    A fork also passes the tools that were `recorded`, and the calls that it could repeat.
    """
    entries = run.agent.file.tools
    launches = [_launch(run, entry) for entry in entries if isinstance(entry, McpEntry)]
    await connections.close_unused(run.agent.path, launches)
    groups = await _gather(_load_tools(run, context, connections, entry) for entry in entries)
    tools: dict[str, Tool] = {}
    for tool in [*(tool for group in groups for tool in group), *extra]:
        name = tool.spec.name
        if name in tools:
            raise UsageError(
                f"{run.agent.title} has two tools named {name}. "
                'Rename one, or give an openapi or mcp entry a prefix, such as prefix = "shop_".'
            )
        tools[name] = tool
    offered = definitions_for([tool.spec for tool in tools.values()], for_gemini=for_gemini)
    definitions = {definition.spec.name: definition for definition in offered}
    tools = dict(zip(definitions, tools.values(), strict=True))
    for spec in recorded:
        if spec.name not in tools:
            tools[spec.name] = AbsentTool(spec)
            definitions[spec.name] = ToolDefinition(spec)
    entry_of_tool = {}
    for entry, group in zip(entries, groups, strict=True):
        for tool in group:
            entry_of_tool[tool.spec.name] = entry
    permissions = Permissions(run, entry_of_tool, repeats)
    return Toolbox(ToolRunState(run, tools, definitions, permissions))


async def _load_tools(
    run: Run, context: Context, connections: McpPool, entry: ToolEntry
) -> Sequence[Tool]:
    folder = _folder(run)
    masker = run.capture.caught_up_masker()
    if isinstance(entry, HttpEntry):
        return [http_tool(entry, folder, masker)]
    # Importing and parsing can take seconds, in which the screen would stand still.
    if isinstance(entry, FunctionEntry):
        return [await asyncio.to_thread(_load_function, entry, run.agent.path)]
    if isinstance(entry, OpenApiEntry):
        return await asyncio.to_thread(openapi_tools, entry, folder, masker)
    await asyncio.to_thread(import_module, "mellow.runtime.tools.mcp.tools")
    from mellow.runtime.tools.mcp.tools import mcp_tools

    return await mcp_tools(entry, _launch(run, entry), connections, run.capture, context)


def _load_function(entry: FunctionEntry, agent_path: Path | None) -> Tool:
    if not callable(function := load_object(entry.function, agent_path)):
        raise UsageError(f"{entry.function} is not a function. Name one.")
    return function_tool(
        function,
        name=entry.tool_name,
        description=entry.description,
        approval=entry.approval or "ask",
        read_only=bool(entry.read_only),
        timeout=entry.timeout,
    )


def _launch(run: Run, entry: McpEntry) -> Launch:
    try:
        return Launch.of(entry, _folder(run), run.capture.caught_up_masker())
    except BadCall as error:
        raise UsageError(str(error)) from None


def _folder(run: Run) -> Path:
    """Where relative paths start. It is never the current directory."""
    if run.agent.path:
        return run.agent.path.parent
    return run.home.config_folder


async def _gather(jobs: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """Runs the jobs concurrently, and returns their results in order.

    If one fails, the others are cancelled and waited for, and its error is raised unwrapped.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
