"""Makes tools of what an MCP server lists, and records each request that is made to it."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from mcp import types

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import MellowError, UsageError
from mellow.base.jsontext import Json
from mellow.base.records import Role
from mellow.base.text import well_formed
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.masking import Masker, masked_command
from mellow.capture.mcp import finish_with_result
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.run import finished_on_error
from mellow.runtime.tools.entries import McpEntry, Policy
from mellow.runtime.tools.mcp.connection import McpConnection
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.selection import select_tools
from mellow.runtime.tools.tool import CallSite, ToolFailed


@dataclass(frozen=True, slots=True)
class McpTool:
    """One tool of an MCP server."""

    spec: ToolSpec
    approval: Policy
    is_read_only: bool
    own_name: str
    entry: McpEntry
    title: str
    connection: McpConnection

    def action(self, arguments: Json) -> str:
        return f"Call {self.own_name} on the MCP server {self.title}"

    async def call(self, arguments: Json, site: CallSite) -> str:
        # The SDK would drop the connection over half a surrogate pair.
        arguments = json.loads(well_formed(json.dumps(arguments, ensure_ascii=False)))
        request = {
            "method": "tools/call",
            "params": {"name": self.own_name, "arguments": arguments},
        }
        step = await _start_step(
            site.run.capture, site.context, self.entry, self.own_name, "tool-call", request
        )
        with finished_on_error(step):
            try:
                result = await self.connection.call_tool(
                    self.own_name, arguments, self.entry.timeout
                )
            except ToolFailed as error:
                site.made_request(step.finish("failed", str(error)))
                raise
            answer = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
        site.made_request(finish_with_result(step, answer))
        if result.is_error:
            raise ToolFailed(_text_of(result))
        return _text_of(result)


async def mcp_tools(
    entry: McpEntry, launch: Launch, connections: McpPool, capture: Capture, context: Context
) -> list[McpTool]:
    """Connects to an entry's server, and returns the tools that it selects. Raises MellowError."""
    settings = {name: capture.caught_up_masker().token(value) for name, value in launch.settings}
    server = entry.mcp
    if isinstance(server, str):
        title = server
    else:
        title = masked_command(server, capture.caught_up_masker())
        server = shlex.split(title)
    request = {"method": "tools/list", "server": server, "settings": settings}
    step = await _start_step(capture, context, entry, f"tools/list {title}", "tool-list", request)
    with finished_on_error(step):
        try:
            connection, listed = await _connect_and_list(
                connections, launch, capture.caught_up_masker(), entry.timeout
            )
        except ToolFailed as error:
            step.finish("failed", str(error))
            raise MellowError(f"The MCP server {title} cannot be used. {error}") from None
    step.finish("ok", ", ".join(tool.name for tool in listed))
    try:
        choices = select_tools(entry, [tool.name for tool in listed])
    except UsageError as error:
        raise UsageError(f"The MCP server {title} {error}") from None
    # A server's hints about its tools, such as readOnlyHint, are not trusted.
    tools = []
    for choice in choices:
        tool = listed[choice.position]
        tools.append(
            McpTool(
                spec=ToolSpec(choice.name, tool.description or "", tool.input_schema),
                approval=choice.approval or "ask",
                is_read_only=choice.is_read_only,
                own_name=tool.name,
                entry=entry,
                title=title,
                connection=connection,
            )
        )
    return tools


async def _connect_and_list(
    connections: McpPool, launch: Launch, masker: Masker, timeout: float
) -> tuple[McpConnection, list[types.Tool]]:
    """Returns a working connection and its tools, and reconnects if the old one is dead.

    Listing on each run also picks up new tools.
    """
    connection = connections.connect(launch, masker)
    if connection.has_started:
        try:
            return connection, await connection.list_tools(timeout)
        except ToolFailed:
            if connection.requests_in_flight and not connection.has_ended:
                raise  # It is only busy with another run's call.
            await connection.close()
        connection = connections.connect(launch, masker)
    return connection, await connection.list_tools(timeout)


async def _start_step(
    capture: Capture, context: Context, entry: McpEntry, label: str, role: Role, request: Json
) -> Step:
    step = await capture.step(context, "mcp", label, jsontext.dumps(request), role=role)
    if isinstance(entry.mcp, str):
        origin = origin_of(entry.mcp)
        step.record = step.record._replace(
            host=origin.authority, locality="local" if origin.is_local else "cloud"
        )
    return step


def _text_of(result: types.CallToolResult) -> str:
    """The result's text, and its structured content unless the text already says the same."""
    texts = [_block_text(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not _is_in_texts(structured, texts):
        texts.append(jsontext.dumps(structured))
    return "\n".join(texts)


def _is_in_texts(structured: Any, texts: list[str]) -> bool:
    """Whether the text blocks already hold the structured content."""
    values = [structured]
    # The SDKs wrap a value that is no object, and give each item of a list a text of its own.
    if isinstance(structured, dict) and list(structured) == ["result"]:
        values.append(structured["result"])
    parsed = [jsontext.parse(text) for text in texts]
    forms = [*texts, *(value for value in parsed if value is not None), texts, parsed]
    return bool(texts) and any(value in forms for value in values)


def _block_text(block: types.ContentBlock) -> str:
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(inner, types.TextContent | types.TextResourceContents):
        return inner.text
    if isinstance(inner, types.ResourceLink):
        return f"[{inner.name}: {inner.uri}]"
    return f"[{inner.mime_type or 'binary'} data, which is not passed on]"
