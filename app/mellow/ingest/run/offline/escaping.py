"""How a secret must be written at a mask's place, inside JSON strings and URLs."""

import json
import re
from typing import Literal, NamedTuple
from urllib.parse import quote

Setting = Literal["plain", "quoted", "url"]

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9._~-]*")
_STRING = re.compile(r'"((?:[^"\\]++|\\.?)*+)("?)', re.S)
_STARTS_AS_JSON = re.compile(r'\s*(?:\[\s*)*(?:\{\s*"|\[\s*")')
_IN_A_URL = re.compile(r"(?:[?&][\w.%\[\]-]+=[^\s\"'&]*|://[^\s/\"'@]*)\Z")
_ONE_QUOTE = re.compile(r'(?<!"")"\Z')
_BREAKS_A_QUOTE = re.compile(r'["\x00-\x1f]')
_LOOK_BACK = 2048


class Spot(NamedTuple):
    depth: int
    """How many JSON strings are around it."""
    setting: Setting
    """What is around it in the text of the innermost one."""


def needs_escapes(secret: str) -> bool:
    return not _NEVER_ESCAPED.fullmatch(secret)


def open_string(json_start: str) -> str | None:
    """The text so far of the string in which this start of a JSON document ends, if it does."""
    strings = list(_STRING.finditer(json_start))
    if not strings or strings[-1][2]:
        return None
    return decoded(strings[-1][1])


def decoded(inside_a_string: str) -> str:
    try:
        return str(json.loads(f'"{inside_a_string}"', strict=False))
    except ValueError:
        return inside_a_string


def spot_after(text: str, depth: int = 0) -> Spot:
    """The spot at the end of this text, which is itself inside `depth` strings."""
    while _STARTS_AS_JSON.match(text) and (inner := open_string(text)) is not None:
        text = inner
        depth += 1
    if _IN_A_URL.search(text[-_LOOK_BACK:]):
        return Spot(depth, "url")
    return Spot(depth, "quoted" if _ONE_QUOTE.search(text[-3:]) else "plain")


def written_in(setting: Setting, secret: str) -> str:
    if setting == "url":
        return quote(secret, safe="")
    if setting == "quoted" and _BREAKS_A_QUOTE.search(secret):
        return inside_strings(secret, 1)
    return secret


def inside_strings(text: str, depth: int) -> str:
    for _ in range(depth):
        text = json.dumps(text, ensure_ascii=False)[1:-1]
    return text
