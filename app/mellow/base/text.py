"""Text for people: styled spans, and making recorded text safe to show in a terminal."""

import re
import shlex
from collections.abc import Sequence
from typing import Literal

Tone = Literal[
    "plain", "strong", "muted", "accent", "key", "literal", "good", "warning", "bad", "added",
    "removed", "selected", "faint", "emphasis", "heading", "current",
]  # fmt: skip
"""A named style. The dashboard and the commands each map it to colours."""
Span = tuple[str, Tone]
Line = Sequence[Span]

_DIRECTION_OVERRIDES = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_STAND_INS = {
    **{code: chr(0x2400 + code) for code in range(0x20)},
    0x7F: "␡",
    **{code: f"\\x{code:02x}" for code in range(0x80, 0xA0)},
    **{code: f"\\u{code:04x}" for code in (0x2028, 0x2029, *_DIRECTION_OVERRIDES)},
    **dict.fromkeys(range(0xD800, 0xE000), "\ufffd"),
    ord("\t"): "    ",
}
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """One line of text, with a printable stand-in for each control character."""
    return text if text.isprintable() else text.translate(_STAND_INS)


def visible_lines(text: str) -> str:
    """Like `visible`, but line breaks stay."""
    return "\n".join(map(visible, split_lines(text)))


def visible_json(text: str) -> str:
    """The same JSON, with an escape for each control character that JSON leaves raw."""
    if text.isascii() and "\x7f" not in text:
        return text
    return _RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def shell_word(text: str) -> str:
    """Quotes text as one shell word, for a command that a message shows between backticks."""
    if text.isprintable() and "`" not in text:
        return shlex.quote(text)
    data = well_formed(text).encode()
    escaped = re.sub(rb"[^\w ./:-]", lambda found: b"\\x%02x" % found[0][0], data)
    return f"$'{escaped.decode()}'"


def split_lines(text: str) -> list[str]:
    # str.splitlines would also break at U+2028 and other characters that are data here.
    return text.replace("\r\n", "\n").split("\n")


def one_line(text: str, limit: int = 160) -> str:
    """Collapses white space, and cuts the text to `limit` characters with an ellipsis."""
    # Only the start is looked at, since the text may be a whole body.
    flat = text[: limit + 32]
    if flat.isprintable() and "  " not in flat:
        flat = flat.strip()
    else:
        flat = " ".join(flat.split())
    if len(flat) <= limit and len(text) > limit + 32:  # Much of it was white space.
        flat = " ".join(text[: limit * 4].split())
    if len(flat) > limit or len(text) > limit * 4:
        return flat[: limit - 1].rstrip() + "…"
    return flat


def well_formed(text: str) -> str:
    """Joins surrogate halves that arrived apart, and replaces lone ones, which SQLite refuses."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def as_text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:1024]


def plain_text(line: Line) -> str:
    return "".join([text for text, _ in line])


def plural(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 record" or "1,200 records"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Lists the first names and counts the rest, such as "a, b, c and 2 more"."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed


def common_prefix_length(one: str, other: str) -> int:
    """How many characters the texts share at their start."""
    at = 0
    end = min(len(one), len(other))
    for step in (65536, 256, 1):  # Comparing slices is far quicker than comparing characters.
        while at + step <= end and one[at : at + step] == other[at : at + step]:
            at += step
    return at
