"""Puts the real values back into a recorded response."""

import re
from collections.abc import Callable, Iterable, Sequence

from mellow.base import jsontext
from mellow.base.records import Entry, Headers, Payload, header
from mellow.base.text import as_text, one_line
from mellow.capture.masking import TOKEN, is_placeholder
from mellow.dialects.aws_events import readable, rewritten
from mellow.ingest.run.offline.escaping import (
    STREAMED_FRAGMENTS,
    MaskPosition,
    needs_escapes,
    open_string,
    position_after,
    unescape,
)
from mellow.ingest.run.offline.secrets import ReplaySecrets
from mellow.ingest.run.offline.sessions import is_session_header

_KEY_AT_THE_END = re.compile(r'"(\w+)"\s*:\s*"(?:[^"\\]++|\\.)*+\Z')
_EVENT_TYPE = re.compile(r'"type"\s*:\s*"([\w.]+\.delta)"')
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
        session_tokens: set[str],
        earlier_texts: Callable[[], Iterable[str]],
    ) -> None:
        """`session_tokens` are the masks of the tokens that a server issued at a login.

        `earlier_texts` gives what has been sent so far, where a value may stand in clear.
        """
        self.stand_ins: dict[str, str] = {}
        """Each mask that the program was given in place of its value, and where it was."""
        self._record = entry.record
        self._response = entry.content.response or Payload()
        self._secrets = secrets
        self._session_tokens = session_tokens
        self._earlier_texts = earlier_texts

    def headers(self) -> Headers:
        """The response's headers, unmasked."""
        return [(name, self._header(name, value)) for name, value in self._response.headers]

    def event(self, events: Sequence[bytes], number: int) -> bytes:
        """One of the events, unmasked. A body that is not a stream is a single event."""
        if b"__masked_" not in readable(events[number]):
            return events[number]
        return rewritten(events[number], lambda data: self._unmasked(data, events, number))

    def _unmasked(self, data: bytes, events: Sequence[bytes], number: int) -> bytes:
        text = data.decode("utf-8", "surrogateescape")

        def put_back(mask: re.Match[str]) -> str:
            secret = self._value(mask, "the body")
            if not needs_escapes(secret):
                return secret
            position = self._position(text[: mask.start()], events, number)
            return self._secrets.escaped(mask[0], secret, position)

        return TOKEN.sub(put_back, text).encode("utf-8", "surrogateescape")

    def _header(self, name: str, value: str) -> str:
        def put_back(mask: re.Match[str]) -> str:
            place = f"the {name.lower()} header"
            if is_session_header(name):
                # No search: a server may set a new cookie with every answer.
                secret = self._secrets.value_of(mask[0]) or self._stand_in(mask[0], place)
            else:
                secret = self._value(mask, place)
            return self._secrets.escaped(mask[0], secret, position_after(value[: mask.start()]))

        return TOKEN.sub(put_back, value)

    def _value(self, mask: re.Match[str], place: str) -> str:
        """What to put in a mask's place. Raises UnknownMask if nothing will do."""
        token = mask[0]
        secrets = self._secrets
        if secret := secrets.value_of(token):
            return secret
        if token not in secrets.placeholders:
            secret = secrets.find_respelled(token) or secrets.search(token, self._earlier_texts())
            if secret:
                return secret
        if token in self._session_tokens and self._record.kind != "model":
            return self._stand_in(token, place)
        credential = secrets.credential_for(token)
        if credential and self._may_echo(credential):
            return credential
        raise UnknownMask(token, place, mask.string[: mask.start()])

    def _stand_in(self, token: str, place: str) -> str:
        """Let a session credential's mask stand in for its value, and note that for the user."""
        self._secrets.placeholders.add(token)
        self.stand_ins.setdefault(token, place)
        return token

    def _may_echo(self, credential: str) -> bool:
        """Whether the credential that the program sends now may replace the recorded one."""
        # A server that turns a key down quotes the one that it was sent.
        if (self._record.status or 0) >= 400:
            return True
        # With the key of the masks, the hash has already shown that it is a different value.
        if self._secrets.has_mask_key or self._record.kind == "model":
            return False
        return not TOKEN.search(credential) and not is_placeholder(credential)

    def _position(self, before: str, events: Sequence[bytes], number: int) -> MaskPosition:
        """The position of a mask that follows `before` in event `number`."""
        if "x-www-form-urlencoded" in header(self._response.headers, "content-type"):
            return MaskPosition(depth=0, quoting="url")
        line = before.rpartition("\n")[2].removeprefix("data:")
        is_json = line.lstrip().startswith(("{", "[")) or jsontext.parse(events[number]) is not None
        if not is_json:
            return position_after(line)
        inner = open_string(line)
        if inner is None:
            return position_after(line)
        key = _KEY_AT_THE_END.search(line)
        if key and key[1] in STREAMED_FRAGMENTS:
            inner = _earlier_fragments(key[1], events, number) + inner
        # `inner` is the text of a JSON string, so the mask is at least one string deep.
        return position_after(inner, depth=1)


def _earlier_fragments(key: str, events: Sequence[bytes], number: int) -> str:
    """The start of a text that a model streams, such as a tool call's arguments, which are JSON."""
    event_type = _EVENT_TYPE.findall(as_text(readable(events[number])))
    fragments = []
    for text in map(as_text, map(readable, events[:number])):
        if _EVENT_TYPE.findall(text) == event_type:
            fragments += STREAMED_FRAGMENTS[key].findall(text)
    return "".join(map(unescape, fragments))
