"""Finds a secret near a word such as "password", where no syntax ties the two together.

Tools print secrets in endless ways. What they share is a telling word, and soon after it a value
that looks random or like a chosen password, and that is not labelled as an id or a hash.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import Strength, describes, is_password_name
from mellow.capture.masking.rules.source import Source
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
    rb"(?:[(\[{<|*,]|\$\{|--?)*+(?:(?P<label>[A-Za-z_][\w.-]{0,40}+)(?:[=(>]|:-?))?"
)
_LABEL_BEFORE = re.compile(rb"([A-Za-z][\w.-]*+)(?!', )[^\w\n]*+\Z")
_PREFIXED_ID = re.compile(r"[a-z]{2,12}[_-][A-Za-z0-9]{12,}|0x[0-9a-fA-F]{40}|(?:sha|h)\d+[:-].*")
_CONSTANT = re.compile(r"[A-Z\d]{1,12}(?:_[A-Z\d]{1,12})+|[a-z\d]{1,12}(?:_[a-z\d]{1,12})+|.*::.*")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.]*")
_ENDS_A_LINE = re.compile(rb"[ \t\r.]*+(?:[\n\"]|\\+\"|\Z)")
_BETWEEN_CELLS = re.compile(rb"(?<=\t)\w++ *+\t")
_LEADS_BELOW = re.compile(rb"[^\w\n]{0,4}\n[^\w]*+")
_CONNECTS = re.compile(rb"(?:[^\w\n]|\b(?:is|to|was|by|as|or|now|be|b|r|\d)\b)*+")


class _Candidate(NamedTuple):
    """A value after a telling name, and how it stands to that name."""

    match: SecretMatch
    label: str
    """The word just before the value."""
    lines_apart: int
    is_next: bool
    """Only punctuation or a word such as "is" lies between the name and the value."""
    is_below: bool
    """The name ends its line, and the value starts the next."""


def find_nearby(source: Source, name: str, end: int, strength: Strength) -> Iterator[SecretMatch]:
    """The secrets that follow a name, which ends at this offset."""
    # "pass" is a verb too.
    is_verb = name == "pass"
    is_sure = strength > Strength.WEAK and not is_verb
    for candidate in _candidates(source, end, _REACH if is_sure else _WEAK_REACH):
        label = candidate.label
        if describes(label) and not candidate.is_next and label.lower() not in ("user", "username"):
            continue
        if candidate.lines_apart and not is_sure and (is_verb or not candidate.is_below):
            return
        if _is_key(source, candidate, is_sure=is_sure):
            if not _is_code(source, candidate.match):
                yield candidate.match
        elif is_password_name(name) and not is_verb:
            is_tied = is_sure or candidate.is_next or label == "admin"
            if is_tied and _is_chosen_password(source, candidate):
                yield candidate.match


def _candidates(source: Source, end: int, reach: int) -> Iterator[_Candidate]:
    """The values that start within reach of a name's end, and are more than plain words."""
    text = source.text
    limit = end + reach
    if not _SIGN_OF_A_VALUE.search(text, end, limit + 16):
        return
    for word in _WORD.finditer(text, end, limit + _LONGEST_VALUE):
        lines_apart = text.count(b"\n", end, word.start())
        if word.start() > limit or lines_apart > _MOST_LINES:
            return
        is_cut = word.end() == limit + _LONGEST_VALUE
        is_in_a_path = b"://" in word[0] or (word.start() == end and word[0].startswith(b"/"))
        if is_cut or is_in_a_path or not _SIGN_OF_A_VALUE.search(word[0]):
            continue
        label, match = _value_in(source, word, end)
        is_next = _CONNECTS.fullmatch(text, end, match.start) is not None or label == "is"
        is_below = _LEADS_BELOW.fullmatch(text, end, match.start) is not None
        yield _Candidate(match, label, lines_apart, is_next, is_below)


def _is_chosen_password(source: Source, candidate: _Candidate) -> bool:
    """Whether it looks like a person's password, and stands where one would."""
    match = candidate.match
    if candidate.lines_apart > 1 or describes(candidate.label) or not looks_chosen(match.secret):
        return False
    if _is_quoted(source, match):
        return True
    if _ENDS_A_LINE.match(source.text, match.end):
        return candidate.is_below or not candidate.lines_apart
    return candidate.is_next and not _is_code(source, match)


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
    if not label:
        before = _LABEL_BEFORE.search(source.text, max(name_end, start - 48), start)
        label = before[1] if before else b""
    return as_text(label), SecretMatch(start, end, unescaped(source.text[start:end]))


def _is_key(source: Source, candidate: _Candidate, *, is_sure: bool) -> bool:
    """Whether it is random, and close enough to the name that it is no mere id or hash."""
    value = candidate.match.secret
    shortest = 10 if is_sure and not candidate.lines_apart else 16
    if len(value) < shortest or not looks_random(value):
        return False
    if is_path_or_address(value) or _CONSTANT.fullmatch(value):
        return False
    is_close = candidate.is_next or candidate.is_below
    if is_sure and not is_close:
        is_cell = _BETWEEN_CELLS.match(source.text, candidate.match.start) is not None
        is_close = is_cell or _is_alone_in_line(source, candidate.match)
    if _PREFIXED_ID.fullmatch(value):
        return is_sure and is_close
    if not is_hexadecimal(value):
        return is_sure or is_close or len(value) >= 20
    if is_close and len(value) >= 32:
        return True
    # Commits, hashes and UUIDs are everywhere.
    is_commit_or_id = len(value) in (36, 40, 64)
    return is_sure and not (candidate.lines_apart and is_commit_or_id)


def _is_quoted(source: Source, match: SecretMatch) -> bool:
    before = source.text[match.start - 1 : match.start]
    after = source.text[match.end : match.end + 32].lstrip(b"\\ ")[:1]
    return before in (b'"', b"'", b"`") and after == before


def _is_alone_in_line(source: Source, match: SecretMatch) -> bool:
    is_first = not source.line_before(match.start).strip()
    return is_first and _ENDS_A_LINE.match(source.text, match.end) is not None


def _is_code(source: Source, match: SecretMatch) -> bool:
    """Whether it is a name or an expression in source code."""
    if _is_quoted(source, match):
        return False
    if re.search(r"PrivateKey|PublicKey|ApiKey|[A-Za-z]{3}\d*[(\[]|\w\.\w+[.(]|\{\w", match.secret):
        return True
    before = source.text[max(0, match.start - 2) : match.start]
    is_argument = before == b", " or before.endswith((b"(", b"["))
    return is_argument and _IDENTIFIER.fullmatch(match.secret) is not None
