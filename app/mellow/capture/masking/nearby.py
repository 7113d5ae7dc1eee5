"""Finds a secret near a word such as "password", where no syntax ties the two together.

Tools print secrets in endless ways. What they share is a telling word, and soon after it a value
that looks random or like a chosen password, and that is not labelled as an id or a hash.
"""

import re
from collections.abc import Iterator

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import Strength, describes, is_password_name
from mellow.capture.masking.source import Source
from mellow.capture.masking.values import (
    is_hexadecimal,
    is_path_or_address,
    looks_chosen,
    looks_random,
)

_REACH = 200
_WEAK_REACH = 64
_MOST_LINES = 4
_LONGEST_VALUE = 512

_SIGN_OF_A_VALUE = re.compile(rb"[A-Za-z][_.-]?[\d!@#]|\d[A-Za-z]|[a-z][A-Z][a-z]?[A-Z][\w+/-]{6}")
_WORD = re.compile(rb"[^\s\"'`\\\x80-\xff]{7,}+")
_LABELLED = re.compile(
    rb"(?:[(\[{<|*]|\$\{|--?)*+(?:(?P<label>[A-Za-z_][\w.-]{0,40}+)(?:[=(>]|:-?))?"
)
_LABEL_BEFORE = re.compile(rb"([A-Za-z][\w.-]*+)(?!', )[^\w\n]*+\Z")
_PREFIXED_ID = re.compile(r"[a-z]{2,12}[_-][A-Za-z0-9]{12,}|0x[0-9a-fA-F]{40}|(?:sha|h)\d+[:-].*")
_CONSTANT = re.compile(r"[A-Z\d]{1,12}(?:_[A-Z\d]{1,12})+|[a-z\d]{1,12}(?:_[a-z\d]{1,12})+|.*::.*")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.]*")
_ENDS_A_LINE = re.compile(rb"[ \t\r.]*+(?:[\n\"]|\\+\"|\Z)")
_BETWEEN_CELLS = re.compile(rb"(?<=\t)\w++ *+\t")
_LEADS_BELOW = re.compile(rb"[^\w\n]{0,4}\n[^\w]*+")
_CONNECTS = re.compile(rb"(?:[^\w\n]|\b(?:is|to|was|by|as|or|now|be|b|r|\d)\b)*+")


def find_nearby(source: Source, name: str, end: int, strength: Strength) -> Iterator[SecretMatch]:
    """The secrets that follow a name, which ends at this offset."""
    text = source.text
    # "pass" is a verb too.
    is_sure = strength > Strength.WEAK and name != "pass"
    limit = end + (_REACH if is_sure else _WEAK_REACH)
    if not _SIGN_OF_A_VALUE.search(text, end, limit + 16):
        return
    for word in _WORD.finditer(text, end, limit + _LONGEST_VALUE):
        lines = text.count(b"\n", end, word.start())
        if word.start() > limit or lines > _MOST_LINES:
            return
        is_cut = word.end() == limit + _LONGEST_VALUE
        is_in_a_path = b"://" in word[0] or (word.start() == end and word[0].startswith(b"/"))
        if is_cut or is_in_a_path or not _SIGN_OF_A_VALUE.search(word[0]):
            continue
        label, find = _value_in(source, word, end)
        is_next = _CONNECTS.fullmatch(text, end, find.start) is not None or label == "is"
        is_below = name != "pass" and bool(_LEADS_BELOW.fullmatch(text, end, find.start))
        if not is_next and describes(label) and label.lower() not in ("user", "username"):
            continue
        if lines and not is_sure and not is_below:
            return
        is_cell = is_sure and _BETWEEN_CELLS.match(text, find.start) is not None
        is_alone_in_line = is_sure and _is_alone_in_line(source, find)
        is_close = is_next or is_below or is_cell or is_alone_in_line
        if _is_key(find.secret, is_sure=is_sure, is_close=is_close, lines=lines):
            if not _is_code(source, find):
                yield find
        elif (
            name != "pass"
            and is_password_name(name)
            and (is_sure or is_next or label == "admin")
            and lines <= 1
        ):
            is_last = _ENDS_A_LINE.match(text, find.end) is not None and (is_below or not lines)
            is_alone = is_last or _is_quoted(source, find)
            is_placed = is_alone or (is_next and not _is_code(source, find))
            if is_placed and not describes(label) and looks_chosen(find.secret):
                yield find


def _value_in(source: Source, word: re.Match[bytes], name_end: int) -> tuple[str, SecretMatch]:
    """The value in a word such as `(token=…),`, and the name that stands before the value."""
    start, end = word.span()
    label = b""
    if not _is_quoted(source, SecretMatch(start, end, "")):
        lead = _LABELLED.match(source.text, start, end)
        if lead and not looks_random(as_text(lead["label"] or b"")):
            start = lead.end()
            label = lead["label"] or b""
        end = start + len(source.text[start:end].partition(b"</")[0].rstrip(b",;.:)]}>|*"))
    if not label and (
        before := _LABEL_BEFORE.search(source.text, max(name_end, start - 48), start)
    ):
        label = before[1]
    return as_text(label), SecretMatch(start, end, unescaped(source.text[start:end]))


def _is_key(value: str, *, is_sure: bool, is_close: bool, lines: int) -> bool:
    shortest = 10 if is_sure and not lines else 16
    if len(value) < shortest or not looks_random(value) or is_path_or_address(value):
        return False
    if _CONSTANT.fullmatch(value):
        return False
    if _PREFIXED_ID.fullmatch(value):
        return is_sure and is_close
    if is_hexadecimal(value):
        # Commits, hashes and UUIDs are everywhere.
        is_commit_or_id = len(value) in (36, 40, 64)
        return (is_close and len(value) >= 32) or (is_sure and not (lines and is_commit_or_id))
    return is_sure or is_close or len(value) >= 20


def _is_quoted(source: Source, find: SecretMatch) -> bool:
    before = source.text[find.start - 1 : find.start]
    after = source.text[find.end : find.end + 32].lstrip(b"\\ ")[:1]
    return before in (b'"', b"'", b"`") and after == before


def _is_alone_in_line(source: Source, find: SecretMatch) -> bool:
    is_first = not source.line_before(find.start).strip()
    return is_first and _ENDS_A_LINE.match(source.text, find.end) is not None


def _is_code(source: Source, find: SecretMatch) -> bool:
    """Whether it is a name or an expression in source code."""
    if _is_quoted(source, find):
        return False
    if re.search(r"PrivateKey|PublicKey|ApiKey|[A-Za-z]{3}\d*[(\[]|\w\.\w+[.(]|\{\w", find.secret):
        return True
    before = source.text[max(0, find.start - 2) : find.start]
    is_argument = before == b", " or before.endswith((b"(", b"["))
    return is_argument and _IDENTIFIER.fullmatch(find.secret) is not None
