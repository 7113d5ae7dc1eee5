"""The tools of one run."""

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
from mellow.runtime.tools.definitions import ToolDefinition, offers_for
from mellow.runtime.tools.entries import FunctionEntry, HttpTool, McpEntry, OpenApiEntry, ToolEntry
from mellow.runtime.tools.functions import function_tool
from mellow.runtime.tools.http_tools import http_action
from mellow.runtime.tools.invocation import Invocation, Shared
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.openapi.operations import openapi_tools
from mellow.runtime.tools.permission import Permissions
from mellow.runtime.tools.recorded_calls import Settled, SettledInvocation
from mellow.runtime.tools.repeats import AbsentTool, Repeats
from mellow.runtime.tools.tool import BadCall, Tool

_T = TypeVar("_T")


class Toolbox:
    def __init__(self, shared: Shared) -> None:
        self.tools = list(shared.tools.values())
        self.specs = [offer.spec for offer in shared.offers.values()]
        """As the model sees them."""
        self.settled: dict[str | None, Settled] = {}
        """By id, those of the next calls that are not to be made."""
        self._shared = shared

    async def run_all(
        self, context: Context, calls: Sequence[ToolCall], results: list[ToolResult]
    ) -> None:
        """Adds one result for each call, even when cancelled: providers refuse a call with none."""
        invocations = [self._invocation(call) for call in calls]
        try:
            await _together(invocation.perform(context) for invocation in invocations)
        finally:
            results += [invocation.told for invocation in invocations]
            executed = (invocation.executed for invocation in invocations)
            self._shared.run.executed_tools.extend(filter(None, executed))

    def may_have_effects(self, calls: Sequence[ToolCall]) -> bool:
        tools = self._shared.tools
        return any(call.name in tools and not tools[call.name].is_read_only for call in calls)

    def begin_retry(self) -> None:
        """From now on, a tool that has run is not run again unless it is read-only."""
        self._shared.side_effects.begin_retry()

    def remember(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> None:
        for call, result in zip(calls, results, strict=False):
            self._shared.remember(call, result)

    def _invocation(self, call: ToolCall) -> Invocation:
        if settled := self.settled.pop(call.id, None):
            return SettledInvocation(self._shared, call, settled)
        return Invocation(self._shared, call)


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
    """A fork gives the tools and the calls that were `recorded`. Raises MellowError."""
    entries = run.agent.file.tools
    launches = [_launch(run, entry) for entry in entries if isinstance(entry, McpEntry)]
    await connections.keep_for(run.agent.path, launches)
    groups = await _together(_tools_of(run, context, connections, entry) for entry in entries)
    tools: dict[str, Tool] = {}
    for tool in [*(tool for group in groups for tool in group), *extra]:
        if (name := tool.spec.name) in tools:
            raise UsageError(
                f"{run.agent.title} has two tools named {name}. "
                'Rename one, or give an openapi or mcp entry a prefix, such as prefix = "shop_".'
            )
        tools[name] = tool
    offered = offers_for([tool.spec for tool in tools.values()], for_gemini=for_gemini)
    offers = {offer.spec.name: offer for offer in offered}
    tools = dict(zip(offers, tools.values(), strict=True))
    for spec in recorded:
        if spec.name not in tools:
            tools[spec.name] = AbsentTool(spec)
            offers[spec.name] = ToolDefinition(spec)
    sources = {t.spec.name: one for one, group in zip(entries, groups, strict=True) for t in group}
    return Toolbox(Shared(run, tools, offers, Permissions(run, sources, repeats)))


async def _tools_of(
    run: Run, context: Context, connections: McpPool, entry: ToolEntry
) -> Sequence[Tool]:
    folder, masker = _folder(run), run.capture.masker
    if isinstance(entry, HttpTool):
        return [http_action(entry, folder, masker)]
    # Importing and parsing can take seconds, in which the screen would stand still.
    if isinstance(entry, FunctionEntry):
        return [await asyncio.to_thread(_function, entry, run.agent.path)]
    if isinstance(entry, OpenApiEntry):
        return await asyncio.to_thread(openapi_tools, entry, folder, masker)
    await asyncio.to_thread(import_module, "mellow.runtime.tools.mcp.tools")
    from mellow.runtime.tools.mcp.tools import mcp_tools

    return await mcp_tools(entry, _launch(run, entry), connections, run.capture, context)


def _function(entry: FunctionEntry, near: Path | None) -> Tool:
    if not callable(function := load_object(entry.function, near)):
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
        return Launch.of(entry, _folder(run), run.capture.masker)
    except BadCall as error:
        raise UsageError(str(error)) from None


def _folder(run: Run) -> Path:
    """Where relative paths start. It is never the current directory."""
    return run.agent.path.parent if run.agent.path else run.home.config_folder


async def _together(jobs: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """If one fails, the others are cancelled and waited for, and its error is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
