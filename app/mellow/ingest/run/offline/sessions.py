"""Finds the session credentials that servers issued in a recording.

They are the only masks that a program may be given in place of their values. Nobody has the value
any more, and the program only hands it back to the server, so the mask can stand in for it.
"""

import re
from collections.abc import Iterator, Sequence

from mellow.base.addresses import path_of
from mellow.base.records import Entry, Payload, header
from mellow.base.text import as_text
from mellow.capture.masking import TOKEN
from mellow.ingest.run.offline.credentials import MaskedLine, letters_of
from mellow.ingest.run.offline.request_key import is_compared_header

_LOGIN_PATH = re.compile(
    r"(?i)(?:\b|_)(?:log|sign)[-_]?(?:in|on)(?:\b|_|with)"
    r"|(?:\b|_)(?:o?auth|authenticate|authorize|sessions?|token|refresh|auth/tokens)(?:\.\w+)?/?\Z"
)
_LOGIN_FIELD = re.compile(r"(?i)\b(?:grant_type|password|passwd|(?:client|app)_?secret)\\*[\"=]")
_OAUTH_RESPONSE = re.compile(r"(?i)\b(?:token_?type|expires_?in)\b")
_NAMED_MASK = re.compile(rf"(?<![\w-])([\w-]++)\W{{1,8}}(?:Bearer )?({TOKEN.pattern})")
# Names are compared by their letters alone, in lower case.
_OAUTH_TOKEN_NAME = re.compile(r"(?:access|refresh|id)token|devicecode")
_SESSION_TOKEN_NAME = re.compile(
    r".*(?<!api)token|.*jwt|session(?:id|key)?|sid|access|refresh|key|ticket|authorization"
)
_CSRF_NAME = re.compile(r".*(?:csrf|xsrf|authenticity).*")


def is_session_header(name: str) -> bool:
    """Whether a response header exists to carry a session, as Set-Cookie does."""
    name = letters_of(name)
    return name == "setcookie" or name.endswith("sessionid") or bool(_CSRF_NAME.fullmatch(name))


def session_tokens(exchanges: Sequence[tuple[Entry, Sequence[MaskedLine]]]) -> set[str]:
    """The masks of the tokens that a login issued, and that the program sent only as credentials.

    Each exchange comes with the masked lines of its request.
    """
    first_sent: dict[str, int] = {}
    csrf_tokens: set[str] = set()
    needs_real_value: set[str] = set()
    for number, (entry, lines) in enumerate(exchanges):
        needs_real_value.update(mask.token for mask in entry.content.masks if mask.variable)
        for name, token, is_data in _masks_sent(entry, lines):
            first_sent.setdefault(token, number)
            if is_data:
                needs_real_value.add(token)
            if _CSRF_NAME.fullmatch(name):
                csrf_tokens.add(token)
    last_new_credential = {
        exchanges[number][0].record.host: number
        for token, number in first_sent.items()
        if token not in needs_real_value
    }
    found: set[str] = set()
    for number, (entry, _) in enumerate(exchanges):
        response = entry.content.response
        if not response or entry.record.kind == "model":
            continue
        text = f"{response.headers} {as_text(response.body)}"
        masks = TOKEN.findall(text)
        if not masks:
            continue
        handed_back = {one for one in masks if first_sent.get(one, -1) > number}
        # A redirect carries an OAuth code or a signature straight into the next request.
        in_redirect = TOKEN.findall(header(response.headers, "location"))
        found |= handed_back & csrf_tokens.union(in_redirect)
        # A login also returns tokens that go unused, or that come back inside a longer
        # credential, which has a mask of its own.
        from_login = _login_tokens(entry, text)
        if from_login & handed_back or last_new_credential.get(entry.record.host, -1) > number:
            found.update(one for one in from_login if one in handed_back or one not in first_sent)
    return found - needs_real_value


def _masks_sent(entry: Entry, lines: Sequence[MaskedLine]) -> Iterator[tuple[str, str, bool]]:
    """Each mask in a request: the name that it is under, the mask, and whether it is data there."""
    for name, value in (entry.content.request or Payload()).headers:
        if not is_compared_header(name):
            for token in TOKEN.findall(value):
                yield letters_of(name), token, False
    for line in lines:
        is_data = not line.is_credential and not line.has_ambiguous_name
        for token in TOKEN.findall(line.text):
            yield line.name, token, is_data


def _login_tokens(entry: Entry, response_text: str) -> set[str]:
    """The masks of the tokens in an answer to a login or to an OAuth token request."""
    path = path_of(entry.record.url or "")
    request_body = as_text((entry.content.request or Payload()).body)
    if _LOGIN_PATH.search(path) or _LOGIN_FIELD.search(request_body):
        whole_body = as_text((entry.content.response or Payload()).body).strip('" \r\n')
        if TOKEN.fullmatch(whole_body):
            return {whole_body}
        names = [_OAUTH_TOKEN_NAME, _SESSION_TOKEN_NAME]
    elif _OAUTH_RESPONSE.search(response_text):
        names = [_OAUTH_TOKEN_NAME]
    else:
        return set()
    return {
        token
        for name, token in _NAMED_MASK.findall(response_text)
        if any(pattern.fullmatch(letters_of(name)) for pattern in names)
    }
