"""Rebuilds the history that a provider kept for a model call, from the earlier calls in the log."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Record
from mellow.capture.linking import chat_dialect, previous_response_id, stored_conversation_id
from mellow.dialects.conversation import Conversation, Message, Text
from mellow.dialects.dialect import Dialect
from mellow.dialects.reading import conversation_of, reply_of
from mellow.store.filters import KEYS_BY_NAME, AllOf, Filter, Matches
from mellow.store.read.reader import LogReader

_MODEL_CALLS = Matches(KEYS_BY_NAME["kind"], "model")
_MOST_CALLS = 1000


@dataclass(frozen=True, slots=True)
class KeptHistory:
    """The messages that a request left out, because the provider has them."""

    messages: Sequence[Message] = ()
    records: Sequence[Record] = ()
    """Those that the messages come from, oldest first."""
    missing: str = ""
    """The id of the response or the conversation whose messages the log lacks, if any."""

    def joined_with(self, conversation: Conversation) -> tuple[Conversation, range]:
        """The conversation as the model read it, and the indexes of the kept messages in it."""
        messages = list(conversation.messages)
        start = len(messages) - len(_without_instructions(messages))
        messages[start:start] = self.messages
        return replace(conversation, messages=messages), range(start, start + len(self.messages))

    def as_json(self) -> Json:
        return {"records": [record.id for record in self.records], "missing": self.missing or None}


async def whole_conversation(log: LogReader, entry: Entry) -> Conversation | None:
    """A model request with all of its history, also what it only names. None for other records."""
    conversation = await asyncio.to_thread(conversation_of, entry)
    if conversation is None:
        return None
    return (await kept_history(log, entry)).joined_with(conversation)[0]


async def kept_history(log: LogReader, entry: Entry) -> KeptHistory:
    """What the provider put before a request's own messages. Empty for most requests."""
    dialect = chat_dialect(entry.record)
    if dialect is None or not dialect.keeps_history:
        return KeptHistory()
    earlier: list[Entry] = []
    missing = ""
    while response_id := previous_response_id(dialect, entry.content):
        previous = await call_with_response_id(log, dialect, entry.record, response_id)
        if previous is None or len(earlier) >= _MOST_CALLS:
            missing = response_id
            break
        earlier.append(previous)
        entry = previous
    if conversation_id := stored_conversation_id(dialect, entry.content):
        found = [one async for one in _additions_to(log, dialect, entry.record, conversation_id)]
        earlier += found
        if not found or found[-1].record.kind == "model":  # The log lacks its creation.
            missing = conversation_id
    earlier.reverse()
    messages = await asyncio.to_thread(_messages_in, dialect, earlier)
    return KeptHistory(messages, [one.record for one in earlier], missing)


async def call_with_response_id(
    log: LogReader, dialect: Dialect, later: Record, response_id: str
) -> Entry | None:
    """The latest call before `later` whose response has this id."""
    in_dialect = Matches(KEYS_BY_NAME["url"], dialect.continuation_url)
    quoted = jsontext.dumps(response_id).encode()
    async for entry in _mentions(log, response_id, later, _MODEL_CALLS, in_dialect):
        content = entry.content
        # Another branch from the same response names it too, in its request.
        is_branch = content.request and quoted in content.request.body
        if content.response and quoted in content.response.body and not is_branch:
            return entry
    return None


async def _additions_to(
    log: LogReader, dialect: Dialect, later: Record, conversation_id: str
) -> AsyncIterator[Entry]:
    """The requests that added to a stored conversation before `later`, newest first."""
    found: list[Entry] = []
    calls = (_MODEL_CALLS, Matches(KEYS_BY_NAME["url"], dialect.continuation_url))
    async for entry in _mentions(log, conversation_id, later, *calls):
        if stored_conversation_id(dialect, entry.content) == conversation_id:
            found.append(entry)
    writes = Matches(KEYS_BY_NAME["url"], dialect.conversations_url)
    async for entry in _mentions(log, conversation_id, later, writes):
        if (entry.record.url or "").partition("?")[0].endswith(dialect.conversations_url):
            found.append(entry)
            break
    items = Matches(KEYS_BY_NAME["url"], f"{dialect.conversations_url}/{conversation_id}/items")
    found += [await log.entry(r) for r in await log.page(items, limit=_MOST_CALLS, beyond=later)]
    for entry in sorted(found, key=lambda one: one.record.started_us, reverse=True):
        record = entry.record
        is_added = record.method == "POST" and record.outcome == "ok"
        if is_added and _is_of_the_same_run(record, later):
            yield entry


def _is_of_the_same_run(record: Record, later: Record) -> bool:
    """False between a recording and its offline replay, which repeats the conversation's id."""
    is_offline = any(one.source == "run" and one.replay_of for one in (record, later))
    return not is_offline or record.trace_id == later.trace_id


async def _mentions(
    log: LogReader, text: str, later: Record, *conditions: Filter
) -> AsyncIterator[Entry]:
    """The entries before `later` that have this text in a body, newest first."""
    condition = AllOf((*conditions, Matches(KEYS_BY_NAME["body"], text)))
    for _ in range(_MOST_CALLS):
        found = await log.page(condition, limit=1, beyond=later)
        if not found:
            return
        later = found[0]
        yield await log.entry(later)


def _messages_in(dialect: Dialect, entries: Sequence[Entry]) -> list[Message]:
    messages: list[Message] = []
    for entry in entries:
        if conversation := conversation_of(entry):
            messages += _without_instructions(conversation.messages)
        elif entry.content.request:
            request = jsontext.mapping(jsontext.parse(entry.content.request.body))
            messages += dialect.read_request({dialect.history_key: request.get("items")}).messages
        reply = reply_of(entry)
        if reply and reply.message.parts:
            messages.append(reply.message)
    return messages


def _without_instructions(messages: Sequence[Message]) -> Sequence[Message]:
    """Instructions that stand outside the history count for their own request only."""
    if not messages or messages[0].role != "system":
        return messages
    if any(isinstance(part, Text) and len(part.path) == 1 for part in messages[0].parts):
        return messages[1:]
    return messages
