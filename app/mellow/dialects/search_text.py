"""The words in recorded bytes, without the JSON around them.

The search index is built from this text, and forgets a record only when given the very same text
again. A change to what these functions return therefore needs a migration that rebuilds the index.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.text import as_text, is_binary, well_formed

_SEARCHED_BYTES = 4 * 2**20
_LONGEST_WORD = 512
_LONGEST_CACHED = 16 * 2**10


class SearchKeys(NamedTuple):
    """The keys of a message's JSON that are not searched as plain text."""

    skipped: frozenset[str]
    arguments: frozenset[str]
    """These hold objects that a model or a tool wrote, so the keys inside count as words too."""

    @staticmethod
    def adding(skipped: Iterable[str], arguments: Iterable[str]) -> "SearchKeys":
        """The common keys and a dialect's own."""
        return SearchKeys(
            COMMON_KEYS.skipped.union(skipped), COMMON_KEYS.arguments.union(arguments)
        )


# Existing logs were indexed with these keys for every dialect. Do not change them: a new dialect
# names its own, which apply only to its own records.
COMMON_KEYS = SearchKeys(
    skipped=frozenset(
        {"role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "cache_control"}
        | {"signature", "thoughtSignature", "encrypted_content", "extra_content"}
        | {"media_type", "mimeType"}
    ),
    arguments=frozenset({"input", "arguments", "args", "response"}),
)


def message_prose(data: bytes, keys: SearchKeys) -> str:
    """The words of a message. `data` is its JSON, perhaps after a comma."""
    if len(data) <= _LONGEST_CACHED:
        return _cached_prose(data, keys)
    return _prose(data, keys)


def _prose(data: bytes, keys: SearchKeys) -> str:
    message = jsontext.parse(data.lstrip(b", \t\r\n"))
    return well_formed("\n".join(_strings(message, keys)))


# A new message is read for its summary, for its links and for the index.
_cached_prose = lru_cache(maxsize=512)(_prose)


def body_prose(data: bytes) -> str:
    """The words of a body that is not a model call's."""
    return "" if is_binary(data) else plain(as_text(data[:_SEARCHED_BYTES]))


def plain(text: str) -> str:
    """Text without its JSON escapes, so that `\\nword` is found as `word`."""
    return well_formed(jsontext.unescape(text)) if "\\" in text else text


def _strings(message: Any, keys: SearchKeys) -> Iterator[str]:
    """The searchable strings of a message, in order."""
    waiting = [message]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            if not _is_encoded_data(value):
                yield plain(value) if value.startswith(("{", "[")) else value
        elif isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(value, dict):
            for key, inner in reversed(value.items()):
                if key in keys.arguments and isinstance(inner, dict):
                    waiting.append(jsontext.dumps(inner))
                elif key not in keys.skipped:
                    waiting.append(inner)


def _is_encoded_data(text: str) -> bool:
    """Whether a text looks like base64, which nobody searches for."""
    return len(text) > _LONGEST_WORD and " " not in text and '"' not in text and text.isascii()
