"""Finds secrets in the parameters of a URL or a form, and OAuth's codes."""

import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

from mellow.base.text import as_text
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import strength_in_query
from mellow.capture.masking.rules.lookalikes import TEMPLATE, suits
from mellow.capture.masking.rules.source import Name, Source
from mellow.capture.masking.values import (
    is_distinctive,
    looks_like_a_key,
    looks_random,
)

_PARAMETER_VALUE = re.compile(rb"=((?:[^\s&#\"'`\\<>]++|'(?=[\w%]))++)")
# `?name`, `&name` and `&user[name`.
_PARAMETER_START = re.compile(rb"(?:[?&#]|&amp;)(?:[\w.-]++(?:\[|%5B))?\Z")
_OAUTH_CODE = re.compile(
    rb"code(?P<verifier>_verifier)?(?:\\*+[\"'] ?: ?|=)(?:\\*+[\"'])?"
    rb"(?P<value>[\w.~/+%-]{8,2048}+=*+)(?=[\\\"'&]|\Z)"
)
_KIND_OF_CODE = re.compile(rb"(?:auth|authorization|device)_\Z")
_OAUTH = re.compile(rb"(?i)redirect_uri|client_id|oauth|\bstate(?:=|\\*[\"'])")


def find_parameter(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """The value of a parameter whose name means a secret only in a URL or a form, as `sig`."""
    name = source.name_at(at)
    if is_parameter(source, name):
        yield from find_in_parameter(source, name)


def find_oauth_code(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """An OAuth code or verifier. Most other things named `code` are errors or products."""
    text = source.text
    if source.is_read(find_oauth_code, at) or not (found := _OAUTH_CODE.match(text, at)):
        return
    source.mark_read(find_oauth_code, found.end())
    code = found["value"].decode()
    nearby = text[max(0, at - 400) : found.end() + 400]
    if found["verifier"] or _KIND_OF_CODE.search(text, max(0, at - 16), at):
        is_secret = is_distinctive(code)
    elif text.endswith(b"_", 0, at):
        is_secret = False
    elif b"authorization_code" in nearby:
        is_secret = is_distinctive(code)
    else:
        is_secret = looks_like_a_key(code) and _OAUTH.search(nearby) is not None
    if is_secret:
        yield SecretMatch(*found.span("value"), code)


def is_parameter(source: Source, name: Name) -> bool:
    """Whether the name is that of a parameter in a query or a form."""
    text = source.text
    if not text.startswith((b"=", b"]=", b"%5D="), name.end):
        return False
    if name.start == 0:  # A form, unless it is a line of a .env file.
        return not name.text.isupper() and text.find(b"\n", 0, 4096) < 0 and b";" not in text[:4096]
    return _PARAMETER_START.search(text, max(0, name.start - 40), name.start) is not None


def find_in_parameter(source: Source, name: Name) -> Iterator[SecretMatch]:
    """The parameter's value, if it is a secret."""
    strength = strength_in_query(unquote(name.text))
    at = source.text.find(b"=", name.end)
    if not strength or source.is_read(find_in_parameter, at):
        return
    if found := _PARAMETER_VALUE.match(source.text, at):
        source.mark_read(find_in_parameter, found.end())
        secret = unquote_plus(as_text(found[1]))
        value = secret.replace(" ", "+")
        # Coupons and products have long codes too.
        is_secret = looks_random(value) if name.text == "code" else suits(strength, value)
        if is_secret and not TEMPLATE.search(secret):
            yield SecretMatch(*found.span(1), secret)
