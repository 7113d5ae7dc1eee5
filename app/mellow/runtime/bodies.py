"""Writes a run's model requests, and encodes the history that they repeat only once."""

import os
from collections.abc import Sequence
from dataclasses import replace

from mellow.base import jsontext
from mellow.dialects.conversation import Conversation, Message
from mellow.dialects.dialect import ChatApi

_PLACE = os.urandom(16).hex()


class BodyWriter:
    def __init__(self, api: ChatApi) -> None:
        self._api = api
        self._settled: list[Message] = []
        self._encoded: list[bytes] = []

    def write(self, conversation: Conversation) -> bytes:
        messages = list(conversation.messages)
        # Lists compare their items by identity first, so an unchanged history costs little.
        if messages[: len(self._settled)] != self._settled:
            self._settled, self._encoded = [], []
        fresh = messages[len(self._settled) :]
        if self._settled and fresh and not _stand_apart(self._settled[-1], fresh[0]):
            self._settled, self._encoded, fresh = [], [], messages
        self._settled = messages
        self._encoded += filter(None, [self._encode(fresh)])
        # Anthropic takes the system messages apart from the others.
        system = [message for message in messages if message.role == "system"]
        frame = self._api.write_request(replace(conversation, messages=system))
        before, _, after = jsontext.dumps(frame | {"messages": _PLACE}).partition(f'"{_PLACE}"')
        return b"%s[%s]%s" % (before.encode(), b",".join(self._encoded), after.encode())

    def _encode(self, messages: Sequence[Message]) -> bytes:
        written = self._api.write_request(Conversation("", messages))["messages"]
        return jsontext.dumps(written)[1:-1].encode()


def _stand_apart(last: Message, following: Message) -> bool:
    """Anthropic joins neighbours that are on the same side of the conversation."""
    return last.role in ("user", "tool") and following.role == "assistant"
