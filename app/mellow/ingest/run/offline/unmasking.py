"""Puts the real values back into a recorded response."""

import re
from collections.abc import Callable, Iterable, Sequence

from mellow.base import jsontext
from mellow.base.records import Entry, Headers, Payload, header
from mellow.base.text import as_text, one_line
from mellow.capture.masking import TOKEN, is_placeholder
from mellow.ingest.run.offline.credentials import is_issued_in
from mellow.ingest.run.offline.escaping import (
    MaskPosition,
    needs_escapes,
    open_string,
    position_after,
    unescape,
)
from mellow.ingest.run.offline.secrets import ReplaySecrets

_KEY_AT_THE_END = re.compile(r'"(\w+)"\s*:\s*"(?:[^"\\]++|\\.)*+\Z')
_EVENT_TYPE = re.compile(r'"type"\s*:\s*"([\w.]+\.delta)"')
_STREAMED_FIELDS = ("arguments", "partial_json", "delta", "content", "text")
_CONTEXT_CHARACTERS = 40


class UnknownMask(Exception):
    """A response holds a mask whose value is not known."""

    def __init__(self, token: str, place: str, before: str) -> None:
        lead = one_line(before[-_CONTEXT_CHARACTERS:])
        message = f"{token} in {place}"
        if lead:
            message += f", after `{lead}`"
        super().__init__(message)
        self.token = token


class ResponseUnmasker:
    """Unmasks one recorded response: a stream event by event, as values become known."""

    def __init__(
        self,
        entry: Entry,
        secrets: ReplaySecrets,
        issued: set[str],
        earlier_texts: Callable[[], Iterable[str]],
    ) -> None:
        self._record = entry.record
        self._response = entry.content.response or Payload()
        self._secrets = secrets
        self._issued = issued
        self._earlier_texts = earlier_texts

    def headers(self) -> Headers:
        return [(name, self._header(name, value)) for name, value in self._response.headers]

    def event(self, events: Sequence[bytes], number: int) -> bytes:
        """One of the events, unmasked. A body that is not a stream is a single event."""
        if b"__masked_" not in events[number]:
            return events[number]
        text = events[number].decode("utf-8", "surrogateescape")

        def put_back(mask: re.Match[str]) -> str:
            secret = self._value(mask, "the body", may_stay=False)
            if not needs_escapes(secret):
                return secret
            position = self._position(text[: mask.start()], events, number)
            return self._secrets.escaped(mask[0], secret, position)

        return TOKEN.sub(put_back, text).encode("utf-8", "surrogateescape")

    def _header(self, name: str, value: str) -> str:
        def put_back(mask: re.Match[str]) -> str:
            secret = self._value(mask, f"the {name.lower()} header", may_stay=is_issued_in(name))
            return self._secrets.escaped(mask[0], secret, position_after(value[: mask.start()]))

        return TOKEN.sub(put_back, value)

    def _value(self, mask: re.Match[str], place: str, *, may_stay: bool) -> str:
        """What to put in a mask's place. Raises UnknownMask if nothing will do.

        With `may_stay`, the program may be given the mask itself.
        """
        token = mask[0]
        secrets = self._secrets
        is_from_a_model = self._record.kind == "model"
        if secret := secrets.value_of(token):
            return secret
        if may_stay or (token in self._issued and not is_from_a_model):
            secrets.placeholders.add(token)
            return token
        if secret := secrets.search(token, self._earlier_texts()):
            return secret
        if credential := secrets.credential_for(token):
            # A server that turns a key down quotes the one that it was sent.
            if (self._record.status or 0) >= 400:
                return credential
            is_real = not TOKEN.search(credential) and not is_placeholder(credential)
            if is_real and not secrets.is_own and not is_from_a_model:
                return credential
        raise UnknownMask(token, place, mask.string[: mask.start()])

    def _position(self, before: str, events: Sequence[bytes], number: int) -> MaskPosition:
        """The position of a mask that follows `before` in event `number`."""
        if "x-www-form-urlencoded" in header(self._response.headers, "content-type"):
            return MaskPosition(0, "url")
        line = before.rpartition("\n")[2].removeprefix("data:")
        is_json = line.lstrip().startswith(("{", "[")) or jsontext.parse(events[number]) is not None
        if not is_json:
            return position_after(line)
        inner = open_string(line)
        if inner is None:
            return position_after(line)
        key = _KEY_AT_THE_END.search(line)
        if key and key[1] in _STREAMED_FIELDS:
            inner = _earlier_fragments(key[1], events, number) + inner
        return position_after(inner, 1)


def _earlier_fragments(key: str, events: Sequence[bytes], number: int) -> str:
    """The start of a text that a model streams, such as a tool call's arguments, which are JSON."""
    fragment = re.compile(rf'"{key}"\s*:\s*"((?:[^"\\]++|\\.)*+)"')
    event_type = _EVENT_TYPE.findall(as_text(events[number]))
    fragments = []
    for text in map(as_text, events[:number]):
        if _EVENT_TYPE.findall(text) == event_type:
            fragments += fragment.findall(text)
    return "".join(map(unescape, fragments))
