"""The words in recorded bytes, without the JSON around them.

The search index is built from this text, and forgets a record only when given the very same text
again. A change to what these functions return therefore needs a migration that rebuilds the index.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mellow.base import jsontext
from mellow.base.text import as_text, is_binary, well_formed

_PLUMBING_KEYS = frozenset(
    {"role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "cache_control", "signature"}
    | {"thoughtSignature", "encrypted_content", "extra_content", "media_type", "mimeType"}
)
_ARGUMENT_KEYS = frozenset({"input", "arguments", "args", "response"})
_SEARCHED_BYTES = 4 * 2**20
_LONGEST_WORD = 512
_LONGEST_REMEMBERED = 16 * 2**10


def message_prose(data: bytes) -> str:
    """What a message says, in any dialect. `data` is its JSON, perhaps after a comma."""
    return (_recent_prose if len(data) <= _LONGEST_REMEMBERED else _prose)(data)


def _prose(data: bytes) -> str:
    return well_formed("\n".join(_strings(jsontext.parse(data.lstrip(b", \t\r\n")))))


# A new message is read for its summary, for its links and for the index.
_recent_prose = lru_cache(maxsize=512)(_prose)


def body_prose(data: bytes) -> str:
    return "" if is_binary(data) else plain(as_text(data[:_SEARCHED_BYTES]))


def plain(text: str) -> str:
    """Without escapes, so that `\\nword` is found as `word`."""
    return well_formed(jsontext.unescape(text)) if "\\" in text else text


def _strings(message: Any) -> Iterator[str]:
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
                if key in _ARGUMENT_KEYS and isinstance(inner, dict):
                    waiting.append(jsontext.dumps(inner))
                elif key not in _PLUMBING_KEYS:
                    waiting.append(inner)


def _is_encoded_data(text: str) -> bool:
    return len(text) > _LONGEST_WORD and " " not in text and '"' not in text and text.isascii()
