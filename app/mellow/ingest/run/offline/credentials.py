"""Which masks in a recorded request stand for credentials. Only those may differ in a replay."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mellow.base.records import Entry, Headers, Mask, Payload, header
from mellow.base.text import well_formed
from mellow.capture.masking import TOKEN, find_secrets, is_secret_header

_USUAL_VARIABLES = {
    "authorization": "OPENAI_API_KEY",
    "api-key": "AZURE_OPENAI_API_KEY",
    "x-api-key": "ANTHROPIC_API_KEY",
    "x-goog-api-key": "GEMINI_API_KEY",
}
_NO_KEY = "not-needed"
_PLACE = re.compile(r'"(query|form|field|header) ([^"]*)": (?:("[^"]*")\Z)?')
_PATH = re.compile(r'"[A-Z-]+ https?://')
_KEY_IN_A_PATH = re.compile(
    r"(?:/bot(?:\d+:A*)?|hooks\.slack\.com\W+services/|/api/webhooks/|/IncomingWebhook/)__masked_"
)
# Names are compared by their letters alone, in lower case.
_CREDENTIAL_NAME = re.compile(
    r"(?:x|xamz|xgoog|oauth)?"
    r"(?:(?:api|app|access|auth|subscription|ws|consumer)key|awsaccesskeyid"
    r"|(?:api|access|auth|bearer|id|refresh|session|security|private|csrf|xsrf)token"
    r"|csrfmiddlewaretoken|authenticitytoken|(?:client|app|api)secret|clientassertion"
    r"|codeverifier|devicecode|jwt|authorization)"
    r"|(?:xamz|xgoog|oauth)(?:token|signature|credential|verifier)"
)
_AMBIGUOUS_NAME = re.compile(
    r".*(?:key|token|secret|pass|password|passwd|pwd)|appid|auth|credential|sig|signature"
)
_GRANT_FIELDS = ("code", "password", "assertion")
_SIGNATURE_FIELDS = ("sig", "signature")
# A signed request also says when it was signed, until when it holds, or with which key.
_SIGNING_FIELD = re.compile(
    r"timestamp|nonce|expires|se|sv|signature(?:method|version)|keypairid|.*access(?:key)?id"
)
_DIGEST = re.compile(r"[\w+/=~ -]{20,}")
# Narrower than `is_placeholder`: `test`, `null` or nothing at all may well be data.
_DUMMY_KEY = re.compile(
    r"(?i)(?:sk-)?(?:dummy|fake|placeholder|unused|not[-_ ]?(?:needed|required|used)|no[-_ ]?key"
    r"|(?:dummy|fake|test|your)[-_ ](?:api[-_ ]?)?(?:key|token)(?:[-_ ]here)?)"
)


class MaskedLine(NamedTuple):
    """A line of a recorded request's key that holds masks."""

    number: int
    text: str
    name: str
    """The letters of the parameter, header or top-level field that it is, if it is one."""
    is_credential: bool
    """Whether the recording itself shows that the masks are credentials."""
    is_in_signed_request: bool

    @property
    def has_ambiguous_name(self) -> bool:
        """Whether its name, like `key` or `token`, is used both for credentials and for data."""
        return bool(_AMBIGUOUS_NAME.fullmatch(self.name))

    def may_differ(self, value: str) -> bool:
        """Whether the program may send this value in place of the recorded one.

        Under an ambiguous name it may only if the value is plainly a credential. Being random is
        not enough, since ids and addresses are random too.
        """
        if self.is_credential:
            return True
        if self.name in _SIGNATURE_FIELDS:
            return self.is_in_signed_request and bool(_DIGEST.fullmatch(value))
        if not self.has_ambiguous_name:
            return False
        return bool(_DUMMY_KEY.fullmatch(value)) or _has_vendor_shape(value)


def known_credentials(entries: Iterable[Entry]) -> set[str]:
    """The masks that some exchange shows to be credentials.

    They came from an environment variable, or were sent in an auth header or as a model's key.
    """
    found: set[str] = set()
    for record, content in entries:
        found.update(mask.token for mask in content.masks if mask.variable)
        for name, value in (content.request or Payload()).headers:
            if is_secret_header(name):
                found.update(TOKEN.findall(value))
        if record.kind == "model" or (record.host or "").endswith(".googleapis.com"):
            found.update(re.findall(rf"[?&](?:key|token)=({TOKEN.pattern})", record.url or ""))
    return found


def stand_ins_for(requests: Iterable[tuple[str, Headers, Sequence[Mask]]]) -> dict[str, str]:
    """A dummy value for each environment variable that held an API key.

    Each request is given as its record's kind, its headers and its masks.
    """
    keys: dict[str, str] = {}
    for kind, headers, masks in requests:
        named = {mask.variable: mask.token for mask in masks if is_key_variable(mask)}
        keys |= {name: token for name, token in named.items() if name}
        # One key may be in several vendors' variables, as for a proxy. A mask names only one.
        if kind == "model" and all(name in _USUAL_VARIABLES.values() for name in named):
            sent = (name for name in _USUAL_VARIABLES if header(headers, name))
            stand_in = next(iter(named.values()), _NO_KEY)
            keys = {_USUAL_VARIABLES[name]: stand_in for name in sent} | keys
    return keys


def is_key_variable(mask: Mask) -> bool:
    """Whether a mask names a key's variable. A file could name any, even one that loads code."""
    name = mask.variable or ""
    return name.isidentifier() and is_secret_header(name) and bool(TOKEN.fullmatch(mask.token))


def masked_lines(
    lines: Sequence[str], numbers: Sequence[int], entry: Entry, credentials: set[str]
) -> list[MaskedLine]:
    """Reads the lines of a request key that hold masks, which are those with these numbers.

    `credentials` is from `known_credentials`.
    """
    if not numbers:
        return []
    from_variables = {mask.token for mask in entry.content.masks if mask.variable}
    names = {letters_of(place[2]) for place in map(_PLACE.match, lines) if place}
    is_signed = any(map(_SIGNING_FIELD.fullmatch, names))
    found = []
    for number in numbers:
        line = lines[number]
        tokens = TOKEN.findall(line)
        name = ""
        place = _PLACE.match(line)
        if place and place[3]:
            name = letters_of(place[2])
        if _PATH.match(line):
            is_credential = from_variables.issuperset(tokens) or bool(_KEY_IN_A_PATH.search(line))
        elif _CREDENTIAL_NAME.fullmatch(name) or ("granttype" in names and name in _GRANT_FIELDS):
            is_credential = True
        elif line.startswith('"header ') or _AMBIGUOUS_NAME.fullmatch(name):
            is_credential = credentials.issuperset(tokens)
        else:
            is_credential = False
        found.append(MaskedLine(number, line, name, is_credential, is_in_signed_request=is_signed))
    return found


def letters_of(name: str) -> str:
    """A name's letters in lower case, so that `api_key`, `apiKey` and `Api-Key` are one name."""
    return re.sub("[^a-z]", "", name.lower())


def _has_vendor_shape(value: str) -> bool:
    data = well_formed(value).encode()
    return any(match.is_shaped and match.end == len(data) for match in find_secrets(data))
