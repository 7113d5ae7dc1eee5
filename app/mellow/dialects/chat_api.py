"""Writes the model requests of Mellow's own agents."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.dialects.conversation import Conversation, Message, other_fields

_PLACEHOLDER = os.urandom(16).hex()


class ChatApi(ABC):
    """How Mellow's own agents ask a provider for an answer."""

    path: ClassVar[str]
    history_key: ClassVar[str]

    @abstractmethod
    def write_request(self, conversation: Conversation) -> Json:
        """A request for a streamed answer."""

    def write_unstreamed_request(self, conversation: Conversation) -> Json:
        """A request for a whole answer. This default is for an API with a `stream` flag."""
        request = self.write_request(conversation) | {"stream": False}
        return other_fields(request, ("stream_options",))

    def read_parameters(self, sent: Json) -> Json:
        """The parameters of a recorded request, as an agent's file would give them.

        What `write_request` adds by itself is left out, so that they suit another API too.
        """
        given = {}
        for key, value in sent.items():
            without = Conversation("", (), (), other_fields(sent, (key,)))
            if key != "stream" and (key, value) not in self.write_request(without).items():
                given[key] = value
        return given


class BodyWriter:
    """Writes the request bodies of one run, and encodes the history that they repeat only once."""

    def __init__(self, api: ChatApi) -> None:
        self._api = api
        self._messages: list[Message] = []
        self._encoded: list[bytes] = []

    def write(self, conversation: Conversation) -> bytes:
        messages = list(conversation.messages)
        if not self._can_append(messages):
            self._messages = []
            self._encoded = []
        encoded = self._encode(messages[len(self._messages) :])
        if encoded:
            self._encoded.append(encoded)
        self._messages = messages

        # An API may take the system messages apart from the others.
        system = [message for message in messages if message.role == "system"]
        request = self._api.write_request(replace(conversation, messages=system))
        request[self._api.history_key] = _PLACEHOLDER
        before, _, after = jsontext.dumps(request).partition(f'"{_PLACEHOLDER}"')
        return b"%s[%s]%s" % (before.encode(), b",".join(self._encoded), after.encode())

    def _can_append(self, messages: list[Message]) -> bool:
        """Whether the messages that are encoded already stay as they are."""
        count = len(self._messages)
        # Lists compare their items by identity first, so an unchanged history costs little.
        if messages[:count] != self._messages:
            return False
        if count in (0, len(messages)):
            return True
        # An API may join neighbours that are on the same side of the conversation.
        return messages[count - 1].role in ("user", "tool") and messages[count].role == "assistant"

    def _encode(self, messages: Sequence[Message]) -> bytes:
        written = self._api.write_request(Conversation("", messages))[self._api.history_key]
        return jsontext.dumps(written)[1:-1].encode()
