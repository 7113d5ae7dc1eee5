"""A report's OAuth section: each exchange's purpose and error, and never a code or a token."""

import re
from urllib.parse import parse_qsl

from mellow.base import jsontext
from mellow.base.records import Entry, Payload, Record, header
from mellow.base.text import as_text
from mellow.formats.writers import inline_code
from mellow.views.report.story import Story, bullets, section

_OAUTH_URL = re.compile(r"oauth|authorize|/token\b|callback|[?&](?:state|response_type)=", re.I)
_STANDARD_WORD = re.compile(r"[a-z_]{3,60}")
_CHALLENGE = re.compile(r'\berror="?(\w+)')
_MOST_EXCHANGES = 20

Fields = dict[str, str]


async def oauth(story: Story) -> str | None:
    """The section, or None if the trace has no OAuth exchange."""
    likely = [one for one in story.records if _OAUTH_URL.search(one.url or "") or one.status == 401]
    authorizations: list[tuple[Record, Fields]] = []
    lines = []
    for record in likely[:_MOST_EXCHANGES]:
        entry = await story.entry(record)
        sent = _query_of(record.url or "") | _fields_of(entry.content.request)
        if description := _describe(entry, sent, authorizations):
            lines.append(
                f"{record.reference}, HTTP {record.status or 'unanswered'}: {description}."
            )
        if "response_type" in sent:
            authorizations.append((record, sent))
    if not lines:
        return None
    return section("OAuth", "Codes and tokens are masked.", bullets(lines))


def _describe(entry: Entry, sent: Fields, authorizations: list[tuple[Record, Fields]]) -> str:
    """The exchange's part in the flow and its error. Empty if it has no part."""
    response = entry.content.response
    headers = response.headers if response else ()
    redirect = _query_of(header(headers, "location"))
    challenge = _CHALLENGE.search(header(headers, "www-authenticate"))
    if "response_type" in sent:
        role = "an authorization request"
        if "code" in redirect:
            role += ", sent back with a code"
    elif "grant_type" in sent:
        grant = sent["grant_type"].rpartition(":")[2].replace("-", "_")
        role = f"a token request ({_standard_word(grant)})"
        role += _link_to_authorization(sent, "redirect_uri", authorizations)
    elif "state" in sent and sent.keys() & {"code", "error"}:
        role = "a callback"
        if "code" in sent:
            role += " with a code"
        role += _link_to_authorization(sent, "state", authorizations)
    elif challenge:
        role = "a request whose token was refused"
    else:
        return ""
    error = sent.get("error") or redirect.get("error")
    if not error and challenge:
        error = challenge[1]
    error = error or _fields_of(response).get("error")
    if not error:
        return f"{role}; no error"
    return f"{role}; error category {_standard_word(error)}"


def _link_to_authorization(
    sent: Fields, field: str, authorizations: list[tuple[Record, Fields]]
) -> str:
    """A clause that names the authorization request with the same value in this field."""
    if field not in sent:
        return ""
    for record, asked in reversed(authorizations):
        if asked.get(field) == sent[field]:
            return f" whose `{field}` is that of {record.reference}"
    if authorizations:
        return f" whose `{field}` differs from that of {authorizations[-1][0].reference}"
    return " whose authorization request is not in the trace"


def _standard_word(word: str) -> str:
    """Quotes an error code or a grant type. Text of any other shape could be a secret."""
    if _STANDARD_WORD.fullmatch(word):
        return inline_code(word)
    return "not a standard one"


def _query_of(url: str) -> Fields:
    return dict(parse_qsl(url.partition("?")[2]))


def _fields_of(payload: Payload | None) -> Fields:
    """The text fields of a JSON or form body."""
    body = payload.body if payload else b""
    document = jsontext.parse(body)
    if isinstance(document, dict):
        return {name: value for name, value in document.items() if isinstance(value, str)}
    return dict(parse_qsl(as_text(body)))
