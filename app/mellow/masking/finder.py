"""Finds secrets in raw bytes, by their shape or by the name that stands before them.

The bytes may be JSON, JSON inside a JSON string, a form or prose. Running every pattern over
every byte would cost more than relaying them, so cheap substring searches pick the spots.
"""

import re
import string
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

from mellow.masking.assignments import find_assigned
from mellow.masking.curl import find_curl_credentials
from mellow.masking.escapes import unescaped
from mellow.masking.finds import Find, occurrences, place_of, translated
from mellow.masking.names import (
    is_placeholder,
    is_secret_field,
    is_secret_parameter,
    looks_generated,
)
from mellow.masking.oauth import find_codes
from mellow.text import as_text

_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-+/.").encode()
_RUNS = bytes(ord("x") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_LOWER_CASE = bytes(range(256)).lower()
_SHORTEST_KEY = b"x" * 16
_LONGEST_KEY = 16_384  # A longer run is base64 data, where any shape turns up by chance.

# In raw JSON the character before a key may be the tail of an escape, as in `\nsk-…`.
_BOUNDARY = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2}))"
_SHAPE_HINT = re.compile(
    rb"sk-|k_|g(?:h[pousr]_|ithub_|lpat)|x(?:ox|ai-|app-)|A(?:Iza|[KS]IA|A)|h(?:f_|ooks)|mlw_|ya29"
    rb"|eyJ|v(?:ly-|api-|2_)|p(?:plx-|ypi-|m_)|r8_|whsec_|GOCSPX"
)
_SHAPE = re.compile(
    _BOUNDARY + rb"(?:c?sk-(?=[a-z_-]{0,40}+[A-Z0-9]|[a-z]{20})[\w-]{13,}"
    rb"|(?:[sr]k_(?:live|test)|gsk|gh[pousr]|hf|whsec)_[A-Za-z0-9]{16,}"
    rb"|(?:github_pat_|glpat-|xox[abeprs]-|mlw_|ya29\.)[\w-]{16,}"
    rb"|(?:tvly-|nvapi-|xapp-\d-|pypi-AgE|lsv2_|pcsk_|GOCSPX-)[\w-]{24,}"
    rb"|(?:xai-|pplx-|r8_|npm_)[A-Za-z0-9]{32,}"
    # Slack, Discord and Telegram take their keys in the path.
    rb"|(?<=hooks\.slack\.com/services/)T\w++/B\w++/\w{20,}"
    rb"|(?<=/api/webhooks/)\d++/[\w-]{32,}"
    rb"|(?<=\d{6}:)AA[\w-]{30,}"
    rb"|AIza[\w-]{30,}"
    rb"|A[KS]IA[0-9A-Z]{16}\b"
    rb"|eyJ[\w-]{8,1024}+\.[\w-]{8,}+\.[\w-]*)"
)
_BEARER = re.compile(rb"(?i:bearer) ++((?=[A-Za-z_.~+/=-]*+\d)[\w.~+/=-]{7,}[\w=])")
_URL_CREDENTIALS = re.compile(
    rb"://([^\s/:@\"\\]{0,256}+)"
    rb"(?::(?!\d+[?#,])([^\s/@\"\\]{0,512}+(?:@[^\s/@\"'\\?#,]{1,512}+){0,4}))?@"
)
_URL_KEY = re.compile(r"[\w-]{16,}")
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]{0,24}PRIVATE KEY[A-Z ]{0,8}-----"
    rb"((?:\s|\\++[nr])*+[\w+/]{16}(?:[\w+/=\s]++|\\++[nr])*+)"
)

_PARAMETER_NAME = rb"([\w.%\[\]-]{1,64}+)="
_FIRST_PARAMETER = re.compile(_PARAMETER_NAME)
# One pattern for each mark: a search for a single byte is many times faster than for a set.
_PARAMETERS = {
    mark: re.compile(re.escape(mark) + rb"(?:amp;)?" + _PARAMETER_NAME)
    for mark in (b"?", b"&", b"#")
}
_PARAMETER_VALUE = re.compile(rb"(?:[^\s&#\"'`\\<>]++|'(?=[\w%]))++")
_ERROR_OR_FOLDER = re.compile(rb"code=[a-z]{2,16}(?:_[a-z]{2,16})+|PWD=/.*")
_FORM_PART = re.compile(
    rb'; name=\\*+"([^"\\]{1,64}+)\\*+"(?:%(break)s[^\r\n\\"]{1,200}+){0,4}%(break)s%(break)s'
    rb'(?:(?<=\n)([^\r\n]++)|((?:[^\\"]++|\\++[^r"])++))' % {b"break": rb"(?:\r\n|\\++r\\++n)"}
)


def find_secrets(data: bytes) -> list[Find]:
    lowered = translated(data, _LOWER_CASE)
    finds = _shaped(data) + find_assigned(data, lowered)
    if (at := place_of(lowered, b"bearer ")) >= 0:
        finds += _bearers(data, occurrences(b"bearer ", lowered, at))
    if data.find(b"@") >= 0:
        finds += _in_addresses(data)
    if place_of(data, b"PRIVATE KEY") >= 0:
        finds += (Find(*key.span(1), unescaped(key[1])) for key in _PRIVATE_KEY.finditer(data))
    if (at := place_of(data, b"code")) >= 0:
        finds += find_codes(data, at)
    if place_of(data, b"curl ") >= 0:
        finds += find_curl_credentials(data)
    if data.find(b"=") >= 0:
        finds += _parameters(data)
        if place_of(data, b"; name=") >= 0:
            finds += _form_parts(data)
    return [find for find in finds if not is_placeholder(find.secret)] if finds else finds


def _shaped(data: bytes) -> list[Find]:
    runs = translated(data + b" ", _RUNS)
    finds, end = [], 0
    plain = set()  # A stream repeats its id and its model's name in every event.
    while (start := place_of(runs, _SHORTEST_KEY, end)) >= 0:
        end = runs.find(b" ", start)
        if end - start > _LONGEST_KEY or (run := data[start:end]) in plain:
            continue
        if _SHAPE_HINT.search(run):
            finds += [Find(*k.span(), k[0].decode()) for k in _SHAPE.finditer(data, start, end)]
        else:
            plain.add(run)
    return finds


def _bearers(data: bytes, places: Iterator[int]) -> Iterator[Find]:
    for at in places:
        if found := _BEARER.match(data, at):
            yield Find(*found.span(1), found[1].decode())


def _in_addresses(data: bytes) -> Iterator[Find]:
    for found in _URL_CREDENTIALS.finditer(data):
        user, password = (unquote(as_text(part)) for part in found.groups(b""))
        # A key may stand in the user's place, with no real password after it.
        if password and password != "x-oauth-basic":
            yield Find(*found.span(2), password)
        elif _URL_KEY.fullmatch(user) and looks_generated(user):
            yield Find(*found.span(1), user)


def _parameters(data: bytes) -> Iterator[Find]:
    names = [first] if (first := _FIRST_PARAMETER.match(data)) else []
    for mark, pattern in _PARAMETERS.items():
        if (at := data.find(mark)) >= 0:
            names += pattern.finditer(data, at)
    end = 0
    for found in sorted(names, key=re.Match.start):
        if found.start() < end or not is_secret_parameter(name := unquote(found[1])):
            continue
        if value := _PARAMETER_VALUE.match(data, found.end()):
            end, secret = value.end(), unquote_plus(as_text(value[0]))
            is_plain = _ERROR_OR_FOLDER.fullmatch(data, found.start(1), end)
            if is_secret_field(name) or (len(secret) >= 8 and not is_plain):
                yield Find(*value.span(), secret)


def _form_parts(data: bytes) -> Iterator[Find]:
    for found in _FORM_PART.finditer(data):
        if is_secret_field(as_text(found[1])):
            # The form may be as it was sent, or quoted in a JSON string.
            secret = as_text(found[2]) if found[2] else unescaped(found[3])
            yield Find(*found.span(2 if found[2] else 3), secret)
