"""Finds values that are given to a secret's name: in JSON, source code, YAML, .env or a command.

Prompts are full of code that only talks about secrets, so most of this tells the two apart.
"""

import re
from collections.abc import Iterator
from functools import cache

from mellow.masking.escapes import unescaped
from mellow.masking.finds import Find, occurrences, place_of
from mellow.masking.names import (
    NAME_HINTS,
    is_secret_field,
    is_secret_header,
    looks_generated,
    looks_random,
    may_be_secret,
)

_GAP = rb"(?:\s|\\++[nrt])*+"
_QUOTE = rb"\\{0,255}+[\"']"
_ASSIGNMENT = re.compile(
    rb"(?P<rest>[\w-]{0,18}+)(?:"
    # "name": "…", 'name' => '…', ["name"] = "…" and "name": ["…"]
    rb"(?P<closing>%(quote)s)\]?%(gap)s(?:=>|[:=])%(gap)s(?:\[%(gap)s)?(?=b?%(quote)s)"
    # {"name": "PASSWORD", "value": "…"}
    rb"|(?P<pair>%(quote)s),%(gap)s(?P=pair)value(?P=pair):%(gap)s(?=(?P=pair))"
    # - name: PASSWORD, with its value on the next line of the YAML
    rb"|(?P<entry>(?:\n|\\++n) ++value: )"
    # name=…, name: …, name: str = … and "API key provided: …"
    rb"|(?P<sign>(?: provided)?[ \t]*+(?::=|=>|(?P<typed>: str(?:ing)? =)|[:=](?![:=]))[ \t]*+)"
    # --password …, ["--password", "…"] and ("x-api-key", "…")
    rb"|(?P<flag> (?=[^-])|%(quote)s,%(gap)s(?=b?%(quote)s))"
    rb")(?:b?(?P<quote>%(quote)s))?" % {b"gap": _GAP, b"quote": _QUOTE}
)
_NAME_CHARACTERS = bytes(c for c in range(128) if chr(c).isalnum() or chr(c) in "_.-")
_LONGEST_NAME = 48
_SCHEME = re.compile(rb"(?i:bearer|basic|token|bot|(?:api-?)?key) +")
_OPENS_A_PAIR = re.compile(rb"[(\[]b?\\*[\"']\Z")
_COOKIE_LINE = re.compile(rb"(?:[\w.-]++=[^\s\"'`\\;]*+(?:; ?(?=[\w.-]++=))?)++")
_BARE_VALUE = re.compile(rb"[^\s\"'`\\&,;<>(){}\[\]]*+")
_CLOSING_QUOTE = re.compile(rb"\\*+[\"']|\Z")
_AFTER_A_STRING = re.compile(rb"[\s,:;)\]}+.]|\\++[nrt]")
_IN_A_CONDITIONAL = re.compile(rb"\? ?\\*[\"']\Z")
_ATTRIBUTE = re.compile(r"[a-z_]{1,20}\d?(?:\.[A-Za-z_]{1,20})+")
_SENTENCE = re.compile(r"[A-Z][a-z]*(?: \S+){2,}")


def find_assigned(data: bytes, lowered: bytes) -> list[Find]:
    return [
        find
        for hint in NAME_HINTS
        if (first := place_of(lowered, hint)) >= 0
        for find in _assigned_near(hint, data, occurrences(hint, lowered, first))
    ]


def _assigned_near(hint: bytes, data: bytes, places: Iterator[int]) -> Iterator[Find]:
    # No stretch is read twice as the same kind of value, which keeps the search linear.
    read_up_to: dict[bytes | None, int] = {}
    for at in places:
        assignment = _ASSIGNMENT.match(data, at + len(hint))
        if not assignment or at < read_up_to.get(quote := assignment["quote"], 0):
            continue
        name = _secret_name(data, at, assignment)
        if not name or (quote and _ends_a_string(data, assignment)):
            continue
        scheme = _SCHEME.match(data, assignment.end())
        if not (value := _value_at(data, (scheme or assignment).end(), name, quote)):
            continue
        read_up_to[quote] = end = value.end()
        if _CLOSING_QUOTE.match(data, end) if quote else not data.startswith((b"(", b"["), end):
            secret = unescaped(value[0], len(quote or b"").bit_length())
            if _is_secret(name, secret, assignment, hint.decode()):
                yield Find(*value.span(), secret)


def _value_at(data: bytes, at: int, name: str, quote: bytes | None) -> re.Match[bytes] | None:
    if quote:
        return _quoted_value(quote).match(data, at)
    cookies = _COOKIE_LINE.match(data, at) if name.lower() == "cookie" else None
    return cookies or _BARE_VALUE.match(data, at)


def _secret_name(data: bytes, hint_at: int, assignment: re.Match[bytes]) -> str | None:
    before = data[max(0, hint_at - _LONGEST_NAME) : hint_at]
    lead = before.rstrip(_NAME_CHARACTERS)
    name = (before[len(lead) :] + data[hint_at : assignment.end("rest")]).decode()
    if lead.endswith(b"\\") and name[0] in "nrt":
        name = name[1:]
    if lead[-4:].lower() == b"api ":
        name = f"api_{name}"
    if assignment["flag"] and not name.startswith("--") and not _OPENS_A_PAIR.search(lead):
        return None
    if assignment["closing"] and _IN_A_CONDITIONAL.search(lead):
        return None
    if assignment["sign"] == b":" and lead.endswith(b":"):  # urn:ietf:params:oauth:…
        return None
    return name if _is_telling(name) or may_be_secret(name) else None


def _is_telling(name: str) -> bool:
    is_variable = name.isupper() or name.lower().startswith("x-")
    return (is_secret_header if is_variable else is_secret_field)(name)


def _ends_a_string(data: bytes, assignment: re.Match[bytes]) -> bool:
    """As the quote does in `input("Password: ")`."""
    if assignment["quote"] in (assignment["closing"], assignment["pair"]):
        return False
    return _AFTER_A_STRING.match(data, assignment.end()) is not None


def _is_secret(name: str, value: str, assignment: re.Match[bytes], hint: str) -> bool:
    if not _is_telling(name):
        return looks_random(value)
    if name.lower() == "cookie" and not assignment["quote"]:
        return looks_generated(value.replace("; ", ";"))
    is_exported = name.isupper() and assignment["sign"] == b"="
    if not assignment["quote"] and not is_exported and _ATTRIBUTE.fullmatch(value):
        return False
    is_vague = not is_secret_field(name) or name.lower() in ("token", "auth")
    if is_vague or assignment["flag"] or assignment["typed"]:
        # CACHE_KEY = "users", the "token": "The" of logprobs, and "pass --password to log in".
        return looks_generated(value)
    if assignment["quote"]:
        # GRANT_TYPE_REFRESH_TOKEN = "refresh_token", ENV_API_KEY = "…" and messages about keys.
        is_label = name.lower().endswith(value.lower()) or _SENTENCE.fullmatch(value)
        names_a_variable = name.startswith("ENV_") and value.isupper()
        return not ((is_label or names_a_variable) and hint in value.lower())
    return len(value) >= 6 if is_exported else looks_generated(value)


@cache
def _quoted_value(quote: bytes) -> re.Pattern[bytes]:
    """Matches up to the closing quote, which has as many backslashes as the opening one."""
    if quote.endswith(b"'"):
        # A double quote without a backslash ends the JSON string that holds this text.
        return re.compile(rb"(?:[^\\\n'\"]++|\\[^n'\n])++")
    escape = rb"\\{%d}" % (2 * len(quote) - 1)
    return re.compile(rb"(?:[^\\\n\"]++|%s[\\\"]|\\++[^\"\n])++" % escape)
