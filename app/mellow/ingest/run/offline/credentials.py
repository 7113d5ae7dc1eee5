"""Which masks in a recording stand for credentials. Only those may differ in a replay."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mellow.base.records import Entry, Payload
from mellow.base.text import as_text
from mellow.capture.masking import TOKEN, is_placeholder, is_secret_header
from mellow.ingest.run.offline.request_key import is_compared_header

_PLACE = re.compile(r'"(?:query|form|field|header) ([^"]*)": "[^"]*"')
_PATH = re.compile(r'"[A-Z-]+ https?://')
_KEY_IN_A_PATH = re.compile(r"/(?:bot|services/|webhooks/)[\w/]*__masked_")
_CREDENTIAL = re.compile(
    r"(?:x|xamz|xgoog|oauth)?"
    r"(?:(?:api|app|access|auth|subscription|user|ws|client|license)key|awsaccesskeyid|appid"
    r"|(?:api|access|auth|bearer|id|refresh|session|security|private|csrf|xsrf)?token"
    r"|csrfmiddlewaretoken|authenticitytoken|(?:client|app|api)secret|(?:client)?assertion"
    r"|(?:code)?verifier|devicecode|sig|signature|credential|jwt|auth|authorization)"
)
_SOMETIMES_A_CREDENTIAL = re.compile(r".*(?:key|token|secret|pass|password|passwd|pwd)")
_KEY = re.compile(r"(?=.*[A-Za-z])[\w-]{16,}")
_TOKEN_FIELD = re.compile(
    rf"(?i:\b(?:(?:access|refresh|id|auth|session)[_-]?)?token|\bjwt)\W{{1,6}}({TOKEN.pattern})"
)


class MaskedLine(NamedTuple):
    """A line of a recorded request's key that holds masks."""

    number: int
    text: str
    name: str
    """The letters of the parameter, header or top-level field that it is, if it is one."""
    is_credential: bool

    def may_differ(self, value: str) -> bool:
        """Whether the program may send this value in place of the recorded one.

        `key=` holds an API key or a database key, and only the value shows which.
        """
        if self.is_credential:
            return True
        if not _SOMETIMES_A_CREDENTIAL.fullmatch(self.name):
            return False
        return is_placeholder(value) or (self.name == "key" and bool(_KEY.fullmatch(value)))


def masked_lines(lines: Sequence[str], entry: Entry) -> list[MaskedLine]:
    """The lines of a request key that hold masks, each judged to be a credential or not."""
    from_variables = {mask.token for mask in entry.content.masks if mask.variable}
    is_grant = any(line.startswith(('"form grant_type"', '"field grant_type"')) for line in lines)
    found = []
    for number, line in enumerate(lines):
        tokens = TOKEN.findall(line)
        if not tokens:
            continue
        place = _PLACE.fullmatch(line)
        name = re.sub("[^a-z]", "", place[1].lower()) if place else ""
        is_from_variable = from_variables.issuperset(tokens)
        if _PATH.match(line):
            is_credential = is_from_variable or bool(_KEY_IN_A_PATH.search(line))
        elif _CREDENTIAL.fullmatch(name) or (is_grant and name in ("code", "password")):
            is_credential = True
        else:
            could_be = line.startswith('"header ') or bool(_SOMETIMES_A_CREDENTIAL.fullmatch(name))
            is_credential = is_from_variable and could_be
        found.append(MaskedLine(number, line, name, is_credential))
    return found


def header_masks(payload: Payload) -> Iterator[str]:
    """The masks in the headers that a replay does not compare."""
    for name, value in payload.headers:
        if not is_compared_header(name):
            yield from TOKEN.findall(value)


def issued_credentials(exchanges: Sequence[tuple[Entry, Sequence[MaskedLine]]]) -> set[str]:
    """The masks of credentials that a server made up, and that the program only hands back.

    The program cannot tell such a mask from the real thing, so it may be given the mask.
    """
    first_sent: dict[str, int] = {}
    not_opaque: set[str] = set()
    for number, (entry, lines) in enumerate(exchanges):
        not_opaque.update(mask.token for mask in entry.content.masks if mask.variable)
        for token in header_masks(entry.content.request or Payload()):
            first_sent.setdefault(token, number)
        for line in lines:
            for token in TOKEN.findall(line.text):
                first_sent.setdefault(token, number)
                if not line.is_credential and line.name != "key":
                    not_opaque.add(token)
    last_new_credential = {
        exchanges[number][0].record.host: number
        for token, number in first_sent.items()
        if token not in not_opaque
    }
    issued: set[str] = set()
    for number, ((record, content), _) in enumerate(exchanges):
        if not content.response or record.kind == "model":
            continue
        text = f"{content.response.headers} {as_text(content.response.body)}"
        handed_back = {one for one in TOKEN.findall(text) if first_sent.get(one, -1) > number}
        issued |= handed_back
        # A login also returns tokens that go unused, or that come back inside a longer
        # credential, which has a mask of its own.
        if handed_back - not_opaque or last_new_credential.get(record.host, -1) > number:
            issued.update(one for one in _TOKEN_FIELD.findall(text) if one not in first_sent)
    return issued - not_opaque


def is_issued_in(header_name: str) -> bool:
    """Whether a response header, such as Set-Cookie, is there to hand out a credential."""
    return is_secret_header(header_name) or header_name.lower().endswith("session-id")
