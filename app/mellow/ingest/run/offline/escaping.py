"""How a secret must be written at a mask's place, and how else it may be spelled."""

import base64
import html
import json
import re
from typing import Literal, NamedTuple
from urllib.parse import quote, quote_plus, unquote

Quoting = Literal["plain", "quoted", "url"]

STREAMED_FRAGMENTS = {
    name: re.compile(rf'"{name}"\s*:\s*"((?:[^"\\]++|\\.)*+)"')
    for name in ("arguments", "partial_json", "delta", "content", "text", "input")
}
"""For each field that models stream in pieces, a pattern that finds one piece, still escaped."""

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9._~-]*")
_STRING = re.compile(r'"((?:[^"\\]++|\\.?)*+)("?)', re.S)
_STARTS_AS_JSON = re.compile(r'\s*(?:\[\s*)*(?:\{\s*"|\[\s*")')
_IN_A_URL = re.compile(r"(?:[?&][\w.%\[\]-]+=[^\s\"'&]*|://[^\s/\"'@]*)\Z")
_ONE_QUOTE = re.compile(r'(?<!"")"\Z')
_BREAKS_A_QUOTE = re.compile(r'["\x00-\x1f]')
_LOOK_BACK = 2048


class MaskPosition(NamedTuple):
    """What surrounds a mask, which decides how its secret is escaped."""

    depth: int
    """How many JSON strings are around it."""
    quoting: Quoting
    """What is around it in the text of the innermost one."""


def needs_escapes(secret: str) -> bool:
    return not _NEVER_ESCAPED.fullmatch(secret)


def open_string(json_start: str) -> str | None:
    """If this start of a JSON document ends inside a string, that string's text so far."""
    strings = list(_STRING.finditer(json_start))
    if not strings or strings[-1][2]:
        return None
    return unescape(strings[-1][1])


def unescape(inside_a_string: str) -> str:
    """Undo one level of JSON escapes. Text that is not validly escaped comes back as it is."""
    try:
        return str(json.loads(f'"{inside_a_string}"', strict=False))
    except ValueError:
        return inside_a_string


def position_after(text: str, depth: int = 0) -> MaskPosition:
    """The position at the end of this text, which is itself inside `depth` strings."""
    while _STARTS_AS_JSON.match(text):
        inner = open_string(text)
        if inner is None:
            break
        text = inner
        depth += 1
    if _IN_A_URL.search(text[-_LOOK_BACK:]):
        return MaskPosition(depth, "url")
    if _ONE_QUOTE.search(text[-3:]):
        return MaskPosition(depth, "quoted")
    return MaskPosition(depth, "plain")


def escape_for(quoting: Quoting, secret: str) -> str:
    """The secret as it is written in a URL, between quotes or in plain text."""
    if quoting == "url":
        return quote(secret, safe="")
    if quoting == "quoted" and _BREAKS_A_QUOTE.search(secret):
        return escape_nested(secret, 1)
    return secret


def respellings(secret: str) -> set[str]:
    """The secret as it may be written in XML, HTML, a shell, SQL, a URL or base64.

    A model that repeats a secret in one of these ways gets a mask with a different hash.
    """
    in_xml = html.escape(secret, quote=False)
    forms = {in_xml, html.unescape(secret), secret.replace("&", "&amp;")}
    for double in ('"', "&quot;", "&#34;"):
        for single in ("'", "&apos;", "&#39;", "&#039;", "&#x27;"):
            forms.add(in_xml.replace('"', double).replace("'", single))
    # In a shell: between single quotes, between double quotes, and bare.
    forms.update(secret.replace("'", escaped) for escaped in ("'\\''", "'\"'\"'", "\\'"))
    for special in (r'[$`"\\]', r'[$`"\\!]', r"[^\w@%+=:,./-]"):
        forms.add(re.sub(special, r"\\\g<0>", secret))
    # SQL and YAML double a quote, Compose and make a dollar, and INI files a percent sign.
    forms.update(secret.replace(mark, mark * 2) for mark in "'\"$%")
    forms |= {quote(secret), quote(secret, safe=""), quote_plus(secret), unquote(secret)}
    for data in (secret.encode(), f"{secret}\n".encode()):
        for encoded in (base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()):
            forms |= {encoded, encoded.rstrip("=")}
    return forms


def escape_nested(text: str, depth: int) -> str:
    """The text as it is written inside `depth` nested JSON strings."""
    for _ in range(depth):
        text = json.dumps(text, ensure_ascii=False)[1:-1]
    return text
