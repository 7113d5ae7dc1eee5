"""Changes that make an agent's request acceptable to a server that speaks one of OpenAI's APIs.

Servers and models differ in what they reject, and proxies hide which one is behind them. So an
adjustment is made when the server's own error asks for it, or at once for a host that is known.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from mellow.base.jsontext import Json
from mellow.dialects.conversation import Conversation, Message, Reasoning, other_fields

MAX_CHAT_TOOLS = 128

_OPENAI_HOSTS = ("api.openai.com", ".openai.azure.com")
_HOSTS_WITH_TOOL_LIMIT = (*_OPENAI_HOSTS, "api.groq.com")
_TOOLS_WITH_REASONING = re.compile(r"tools with reasoning_effort are not supported", re.I)
_UNKNOWN_FIELD = r"unsupported|extra_forbidden|not permitted|unrecognized|unknown (?:name|field)"


class Adjustment(NamedTuple):
    """A change to a request, and the error that asks for it."""

    description: str
    """Completes "Trying again …"."""
    rejection: re.Pattern[str]
    apply: Callable[[Conversation], Conversation]
    hosts: tuple[str, ...] = ()
    """Those that are known to need it."""


def _without_stream_options(conversation: Conversation) -> Conversation:
    return replace(conversation, parameters={"stream_options": False} | conversation.parameters)


def _without_reasoning_effort(conversation: Conversation) -> Conversation:
    if not conversation.tools:
        return conversation
    return replace(conversation, parameters={"reasoning_effort": "none"} | conversation.parameters)


def _with_max_completion_tokens(conversation: Conversation) -> Conversation:
    given = conversation.parameters
    if "max_tokens" not in given:
        return conversation
    renamed = {"max_completion_tokens": given["max_tokens"]}
    return replace(conversation, parameters=renamed | other_fields(given, ("max_tokens",)))


def _without_earlier_reasoning(conversation: Conversation) -> Conversation:
    if not any(isinstance(p, Reasoning) for m in conversation.messages for p in m.parts):
        return conversation
    messages = [
        Message(message.role, [part for part in message.parts if not isinstance(part, Reasoning)])
        for message in conversation.messages
    ]
    return replace(conversation, messages=messages)


def _without_encrypted_reasoning(conversation: Conversation) -> Conversation:
    return replace(conversation, parameters={"include": []} | conversation.parameters)


THROUGH_RESPONSES = Adjustment(
    "through the Responses API", re.compile(r"v1/responses"), lambda conversation: conversation
)
"""It changes how the request is written, which is the caller's to do."""

_ADJUSTMENTS = (
    Adjustment(
        "without asking for encrypted reasoning",
        re.compile(r"encrypted content is not supported|reasoning\.encrypted_content", re.I),
        _without_encrypted_reasoning,
    ),
    Adjustment(
        'with reasoning_effort = "none"',
        _TOOLS_WITH_REASONING,
        _without_reasoning_effort,
    ),
    Adjustment(
        "with max_tokens sent as max_completion_tokens",
        re.compile(r"use .?max_completion_tokens", re.I),
        _with_max_completion_tokens,
    ),
    Adjustment(
        "without stream_options",
        re.compile("stream_options"),
        _without_stream_options,
        hosts=("api.mistral.ai",),
    ),
    Adjustment(
        "without the reasoning of earlier answers",
        re.compile(
            rf"\A(?=.*(?:{_UNKNOWN_FIELD})).*\breasoning(?:_content|_details)?\b"
            "|invalid_encrypted_content",
            re.I | re.S,
        ),
        _without_earlier_reasoning,
    ),
)


def adjustments_for_host(host: str) -> list[Adjustment]:
    """The adjustments that a host is known to need."""
    return [adjustment for adjustment in _ADJUSTMENTS if host in adjustment.hosts]


def token_limit_for_host(host: str, limit: int) -> Json:
    """The parameter that limits an answer's length.

    OpenAI's newer models refuse the old name, and other servers ignore the new one.
    """
    if host.endswith(_OPENAI_HOSTS):
        return {"max_completion_tokens": limit}
    return {"max_tokens": limit}


def adjusted(conversation: Conversation, adjustments: Iterable[Adjustment]) -> Conversation:
    """The conversation with each adjustment applied."""
    for adjustment in adjustments:
        conversation = adjustment.apply(conversation)
    return conversation


def adjustment_after(rejected: Conversation, error: str) -> Adjustment | None:
    """The adjustment that a server's error asks for, if any. The user's parameters always win."""
    for adjustment in _ADJUSTMENTS:
        if adjustment.rejection.search(error) and adjustment.apply(rejected) != rejected:
            return adjustment
    return None


def advice_after(rejected: Conversation, error: str) -> str | None:
    """What the user can change in the agent's file, where no adjustment helps."""
    if _TOOLS_WITH_REASONING.search(error):
        return (
            'Set reasoning_effort = "none" under `parameters` in the agent\'s file, '
            "or choose another model."
        )
    if len(rejected.tools) > MAX_CHAT_TOOLS and re.search("tools|function", error, re.I):
        return _fewer_tools(rejected)
    return None


def known_rejection(conversation: Conversation, host: str) -> str | None:
    """Why this host is certain to reject the request, if it is."""
    if len(conversation.tools) > MAX_CHAT_TOOLS and host.endswith(_HOSTS_WITH_TOOL_LIMIT):
        return f"{host} takes at most {MAX_CHAT_TOOLS} tools. {_fewer_tools(conversation)}"
    return None


def _fewer_tools(conversation: Conversation) -> str:
    return (
        f"The agent has {len(conversation.tools)} tools. "
        'Offer fewer with only = ["…"] in its openapi or mcp entries.'
    )
