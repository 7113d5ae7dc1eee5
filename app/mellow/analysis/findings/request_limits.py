"""What a model request allowed. It takes the whole request to tell, so few are read."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

from mellow.base.errors import MellowError
from mellow.base.jsontext import Json, mapping
from mellow.base.records import Entry, Record
from mellow.dialects.conversation import ToolSpec, token_count
from mellow.dialects.reading import conversation_of
from mellow.store.read.reader import LogReader

_LIMITS = (
    "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict",
)  # fmt: skip
_FREE_CHOICES = (None, "auto", "none", "AUTO", "NONE", "allowed_tools")


class RequestLimits(NamedTuple):
    tools: Mapping[str, ToolSpec]
    forces_a_call: bool
    """As clients do to get their answer as a tool's arguments."""
    token_limit: int | None


async def read_offer(log: LogReader, record: Record) -> RequestLimits | None:
    entry = await whole_entry(log, record)
    return await asyncio.to_thread(_offer_in, entry) if entry else None


async def whole_entry(log: LogReader, record: Record) -> Entry | None:
    """None if it was pruned just now, or is damaged."""
    try:
        return await log.entry(record)
    except MellowError:
        return None


def _offer_in(entry: Entry) -> RequestLimits | None:
    if (conversation := conversation_of(entry)) is None:
        return None
    given = conversation.parameters
    settings = given | mapping(given.get("options")) | mapping(given.get("generationConfig"))
    limit = next(filter(None, (token_count(settings.get(key)) for key in _LIMITS)), None)
    tools = {tool.name: tool for tool in conversation.tools}
    return RequestLimits(tools, _tool_choice(given) not in _FREE_CHOICES, limit)


def _tool_choice(parameters: Json) -> Any:
    gemini = mapping(mapping(parameters.get("toolConfig")).get("functionCallingConfig"))
    choice = parameters.get("tool_choice", gemini.get("mode"))
    return choice.get("type") if isinstance(choice, dict) else choice
