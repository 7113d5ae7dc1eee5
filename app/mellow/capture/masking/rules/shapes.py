"""Finds secrets by their own form: vendors' keys, private keys and passwords in addresses."""

import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import unquote

from mellow.base.text import as_text
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.rules.source import Source
from mellow.capture.masking.values import looks_generated, looks_like_a_key, looks_random

# Each row has the starts of some keys, and what follows them.
_VENDORS = (
    ("sk- csk-", r"(?!ecdsa-|ssh-)(?=[a-z_-]{0,40}+[A-Z0-9]|[a-z]{20})[\w-]{13,}"),
    ("sk_live_ sk_test_ rk_live_ rk_test_ gsk_ hf_ whsec_", r"[A-Za-z0-9]{16,}"),
    ("ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{16,}"),
    ("github_pat_ glpat- glrt- gldt- glptt- mlw_ ya29.", r"[\w-]{16,}(?:\.[\w-]{2,})*"),
    ("xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xoxc- xapp-", r"[\w-]{16,}"),
    ("tvly- nvapi- pypi-AgE lsv2_ pcsk_ GOCSPX- AIza", r"[\w-]{24,}"),
    ("xai- pplx- r8_ npm_ sk_ dop_v1_ doo_v1_ dor_v1_ sbp_ rubygems_", r"[A-Za-z0-9]{32,}"),
    (
        "shpat_ shpss_ shpca_ shppa_ lin_api_ ntn_ secret_ phx_ re_ e2b_",
        r"(?=[a-z]*+[A-Z\d])\w{30,}",
    ),
    (
        "dckr_pat_ glsa_ sntrys_ sntryu_ sb_secret_ figd_ nfp_ pscale_pw_ pscale_tkn_",
        r"[\w.-]{24,}",
    ),
    ("hvs. hvb. dp.pt. dp.st. tskey- PMAK- xkeysib- sq0atp- sq0csp- NRAK- pul-", r"[\w.-]{24,}"),
    (
        "ATATT3 ATBB glc_ ops_eyJ ABSK bedrock-api-key- sgp_ jina_ pat-na1- pat-eu1-",
        r"[\w+/=-]{30,}",
    ),
    ("dapi key- fc-", r"[0-9a-f]{32}\b"),
    ("SG.", r"[\w-]{16,}+\.[\w-]{16,}"),
    ("AKIA ASIA", r"[0-9A-Z]{16}\b"),
    ("AGE-SECRET-KEY-1", r"[0-9A-Z]{40,}"),
    ("1//0", r"[\w-]{40,}"),
    ("eyJ", r"[\w-]{8,1024}+\.[\w-]{8,}+\.[\w-]*"),
    # Password hashes, which can be cracked.
    ("$2a$ $2b$ $2y$ $apr1$ $1$ $5$ $6$ $y$ $argon2", r"[\w./$=,+]{28,}"),
    ("pbkdf2_sha256$", r"[\w./$=+]{28,}"),
)
# The key follows these: Slack, Discord and Telegram take theirs in the path.
_KEY_AFTER = {
    "hooks.slack.com/services/": r"(T\w++/B\w++/\w{20,})",
    "/api/webhooks/": r"(\d++/[\w-]{32,})",
    "/IncomingWebhook/": r"([\w/-]{32,})",
    ":AA": r"(?<=\d{6}:AA)([\w-]{30,})",
}
_SHAPES = {
    start.lower(): f"({re.escape(start)}{rest})"
    for starts, rest in _VENDORS
    for start in starts.split()
}
_SHAPES |= {start.lower(): f"(?i:{re.escape(start)}){rest}" for start, rest in _KEY_AFTER.items()}
SHAPE_HINTS = tuple(_SHAPES)

# Before a key may stand the tail of an escape, as in `%20sk-…`.
_STARTS_A_WORD = re.compile(
    rb"(?<![A-Za-z0-9])|(?<=\\[bf])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2})"
)
_AMBIGUOUS_STARTS = (
    "secret_",
    "re_",
    "sk_",
    "pul-",
    "hvs.",
    "sgp_",
    "glc_",
    "nfp_",
    "phx_",
    "ntn_",
)
_ENCODED_PRIVATE_KEY = re.compile(
    # "-----BEGIN", then "PRIVATE" or "OPENSSH" at each of its offsets in base64.
    rb"LS0tLS1CRUdJTi(?=[\w+/]{0,16}(?:UFJJVkFU|BSSVZBVE|QUklWQVR))[\w+/]{40,}=*"
)

_SCHEME = re.compile(rb"(?i:bearer|basic) ++([\w.~+/=-]{7,}[\w=])")
_URL_CREDENTIALS = re.compile(
    rb"://([^\s/:@\"\\<\[(]{0,256}+)"
    rb"(?::(?!\d++[?#,/)\]])([^\s@\"\\]{0,256}+(?:@[^\s/@\"'\\?#,]{1,512}+){0,4}))?@"
)
_URL_KEY = re.compile(r"[\w-]{16,}")
_BEFORE_A_DSN = re.compile(rb"(?<![\w.-])[\w.-]++:([^\s\"'`]++)\Z")
_PGPASS = re.compile(
    rb"(?:(?<=[\s\"])|\A)[\w.*-]++:(?:\d++|\*):[\w*-]++:[\w@.*-]++:([^\s\":]++)(?!:)"
)

_PRIVATE_MEMBER = re.compile(rb'"(?:d[pq]?|p|qi?|k)\\*+": ?\\*+"([\w=-]{16,}+)')
_KEY_MARKER = re.compile(
    rb"(BEGIN|END) (?:[A-Z0-9 ]{0,24}PRIVATE KEY|OpenVPN Static key)[A-Z1 ]{0,8}-{4}"
    rb"|Private-Lines: \d"
)
_KEY_LINE = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{20,}+=*+")
_LAST_KEY_LINE = re.compile(
    rb"(?<![A-Za-z0-9+/\\])(?!\d+\b)([A-Za-z0-9+/]{2,19}+=*+)[^A-Za-z\n]*+\s[^\n]{0,80}?-{4} ?END "
)
_BETWEEN_KEY_LINES = 240
_LONGEST_PRIVATE_KEY = 16_384


def find_vendor_key(source: Source, at: int, hint: str) -> Iterator[SecretMatch]:
    if source.is_read(find_vendor_key, at):
        return
    if hint[0].isalnum() and not _STARTS_A_WORD.match(source.text, at):
        return
    if found := _shape(hint).match(source.text, at):
        source.mark_read(find_vendor_key, found.end())
        key = found[1].decode()
        if hint not in _AMBIGUOUS_STARTS or looks_random(key[len(hint) :]):
            yield SecretMatch(*found.span(1), key, is_shaped=True)


def find_after_scheme(source: Source, at: int, hint: str) -> Iterator[SecretMatch]:
    """What follows `Bearer` or `Basic`, wherever that stands."""
    if found := _SCHEME.match(source.text, at):
        credential = found[1].decode()
        is_secret = looks_generated if hint == "bearer " else looks_random
        if is_secret(credential):
            yield SecretMatch(*found.span(1), credential)


def find_in_url(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    if not (found := _URL_CREDENTIALS.match(source.text, at)):
        return
    user, password = (unquote(as_text(part)) for part in found.groups(b""))
    if "/" in password and not looks_generated(password):
        return
    # A key may stand in the user's place, with no real password after it.
    if password and password != "x-oauth-basic":
        yield SecretMatch(*found.span(2), password)
    elif _URL_KEY.fullmatch(user) and looks_like_a_key(user):
        yield SecretMatch(*found.span(1), user)


def find_in_go_dsn(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """The password of `user:password@tcp(host)`."""
    if found := _BEFORE_A_DSN.search(source.text, max(0, at - 160), at):
        yield source.match_of(found, 1)


def find_in_pgpass(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """The password of `host:port:database:user:password`."""
    found = _PGPASS.search(source.text, max(0, at - 160), at + 320)
    if found and found.start() <= at < found.start(1) and not found[1].isdigit():
        yield source.match_of(found, 1)


def find_in_json_web_key(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """The private members of a JWK."""
    start = source.text.rfind(b"{", max(0, at - _LONGEST_PRIVATE_KEY), at)
    end = source.text.find(b"}", at, at + _LONGEST_PRIVATE_KEY)
    if 0 <= start < end and not source.is_read(find_in_json_web_key, at):
        source.mark_read(find_in_json_web_key, end)
        for member in _PRIVATE_MEMBER.finditer(source.text, start, end):
            yield source.match_of(member, 1)


def find_encoded_private_key(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    if found := _ENCODED_PRIVATE_KEY.match(source.text, at):
        yield source.match_of(found)


def find_private_key(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """Each line of a private key, whatever stands between the lines: numbers, quotes, a diff."""
    text = source.text
    marker = _KEY_MARKER.search(text, max(0, at - 32), at + 32)
    if not marker or source.is_read(find_private_key, marker.start()):
        return
    lines = _lines_before(source, marker.start()) if marker[1] == b"END" else []
    if marker[1] != b"END":
        lines = _lines_after(source, marker.end())
    end = lines[-1].end() if lines else marker.end()
    yield from map(source.match_of, lines)
    if lines and (last := _LAST_KEY_LINE.search(text, end, end + _BETWEEN_KEY_LINES)):
        yield source.match_of(last, 1)
    source.mark_read(find_private_key, end)


def _lines_after(source: Source, at: int) -> list[re.Match[bytes]]:
    text = source.text
    limit = text.find(b"-END ", at, at + _LONGEST_PRIVATE_KEY)
    lines: list[re.Match[bytes]] = []
    while line := _KEY_LINE.search(text, at, at + _LONGEST_PRIVATE_KEY if limit < 0 else limit):
        if line.start() - at > _BETWEEN_KEY_LINES:
            break
        at = line.end()
        # A key's first line may be mostly padding, and a path in the gutter is no line of it.
        if len(line[0]) >= 48 or looks_generated(line[0].decode()):
            lines.append(line)
        elif not lines:
            break
    return lines


def _lines_before(source: Source, end: int) -> list[re.Match[bytes]]:
    """For the tail of a key, whose beginning is not shown."""
    lines: list[re.Match[bytes]] = []
    start = max(0, end - _LONGEST_PRIVATE_KEY // 4)
    for line in reversed(list(_KEY_LINE.finditer(source.text, start, end))):
        if end - line.end() > _BETWEEN_KEY_LINES // 2 or not looks_random(line[0].decode()):
            break
        lines.insert(0, line)
        end = line.start()
    return lines


@cache
def _shape(hint: str) -> re.Pattern[bytes]:
    return re.compile(_SHAPES[hint].encode())
