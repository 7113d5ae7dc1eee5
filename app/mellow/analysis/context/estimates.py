"""Estimates tokens without a tokenizer. Most providers publish none, and each has its own."""

import re
from math import ceil

from mellow.base import jsontext
from mellow.dialects.conversation import (
    Attachment,
    Media,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
    ToolSpec,
)

MESSAGE_OVERHEAD = 4
"""The tokens that mark a message's role and its end."""

# Tokenizers cut text in much the same places: at words, every three digits, and at punctuation.
_TOKEN = re.compile(
    r" ?(?:[A-Z]?[a-z]{1,10}|[A-Z]{1,3}|[\u00c0-\u07ff]{1,3})"
    r"|[0-9]{1,3}"
    r"| ?(?:[-=_*#.~]{4,16}|[!-/:-@\[-`{-~]{1,3})\n?"
    r"|\s{1,16}|."
)
_SAMPLES = 16
_SAMPLE_LENGTH = 4096
_CALL_OVERHEAD = 8
_PIXELS_PER_TOKEN = 750
_LARGEST_IMAGE = 1600
"""Providers scale a larger image down to about this many tokens."""
_USUAL_IMAGE = 1100
_FILE_BYTES_PER_TOKEN = 40
_ENCRYPTED_LETTERS_PER_TOKEN = 6


def text_tokens(text: str) -> int:
    """About how many tokens the text has. A long one is judged by samples from all along it."""
    if len(text) <= _SAMPLES * _SAMPLE_LENGTH:
        return len(_TOKEN.findall(text))
    starts = [index * len(text) // _SAMPLES for index in range(_SAMPLES)]
    sample = "".join([text[start : start + _SAMPLE_LENGTH] for start in starts])
    return text_tokens(sample) * len(text) // len(sample)


def tool_tokens(tool: ToolSpec) -> int:
    return text_tokens(f"{tool.name} {tool.description} {jsontext.dumps(tool.schema)}")


def part_tokens(part: Part) -> int:
    """About how many tokens one part of a message has."""
    match part:
        case ToolCall():
            return _CALL_OVERHEAD + text_tokens(f"{part.name} {part.arguments} {part.result}")
        case ToolResult():
            return _CALL_OVERHEAD + text_tokens(part.text)
        case Reasoning():
            return max(text_tokens(part.text), _encrypted_tokens(part.extra))
        case Attachment(repeats_result=True):
            return 0
        case Attachment(media=Media() as media):
            return _media_tokens(media, part.label)
        case Attachment():
            known = text_tokens(part.text) or _encrypted_tokens(part.block)
            return known or text_tokens(jsontext.dumps(part.block))
    return text_tokens(part.text)


def _encrypted_tokens(block: jsontext.Json) -> int:
    """The provider decrypts such a block, and the model reads what was in it."""
    return len(jsontext.string(block.get("encrypted_content"))) // _ENCRYPTED_LETTERS_PER_TOKEN


def _media_tokens(media: Media, label: str) -> int:
    if media.media_type.startswith("text/"):
        return text_tokens((media.data() or b"").decode(errors="replace"))
    if label != "image" and not media.media_type.startswith("image/"):
        return max(_USUAL_IMAGE, (media.size or 0) // _FILE_BYTES_PER_TOKEN)
    start = Media(encoded=media.encoded[:32]).data() or b""
    if not start.startswith(b"\x89PNG"):
        return _USUAL_IMAGE
    pixels = int.from_bytes(start[16:20]) * int.from_bytes(start[20:24])
    return min(_LARGEST_IMAGE, ceil(pixels / _PIXELS_PER_TOKEN))
