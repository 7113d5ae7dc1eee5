"""The OAuth exchanges of a trace: what went wrong and what answers what, and never a value."""

import re
from urllib.parse import parse_qsl

from mellow.base import jsontext
from mellow.base.records import Entry, Payload, Record, header
from mellow.base.text import as_text
from mellow.formats.writers import inline_code
from mellow.views.report.story import Story, bullets, section

_LIKELY = re.compile(r"oauth|authorize|/token\b|callback|[?&](?:state|response_type)=", re.I)
_CATEGORY = re.compile(r"[a-z_]{3,60}")
_CHALLENGE = re.compile(r'\berror="?(\w+)')
_MOST_EXCHANGES = 20

Fields = dict[str, str]


async def oauth(story: Story) -> str | None:
    likely = [one for one in story.records if _LIKELY.search(one.url or "") or one.status == 401]
    authorizations: list[tuple[Record, Fields]] = []
    lines = []
    for record in likely[:_MOST_EXCHANGES]:
        entry = await story.entry(record)
        sent = _query_of(record.url or "") | _fields_of(entry.content.request)
        if told := _told(entry, sent, authorizations):
            lines.append(f"{record.reference}, HTTP {record.status or 'unanswered'}: {told}.")
        if "response_type" in sent:
            authorizations.append((record, sent))
    return section("OAuth", "Codes and tokens are masked.", bullets(lines)) if lines else None


def _told(entry: Entry, sent: Fields, authorizations: list[tuple[Record, Fields]]) -> str:
    response = entry.content.response
    headers = response.headers if response else ()
    redirect = _query_of(header(headers, "location"))
    challenge = _CHALLENGE.search(header(headers, "www-authenticate"))
    if "response_type" in sent:
        role = "an authorization request" + ", sent back with a code" * ("code" in redirect)
    elif "grant_type" in sent:
        grant = sent["grant_type"].rpartition(":")[2].replace("-", "_")
        role = f"a token request ({_category(grant)})"
        role += _answering(sent, "redirect_uri", authorizations)
    elif "state" in sent and sent.keys() & {"code", "error"}:
        role = "a callback" + " with a code" * ("code" in sent)
        role += _answering(sent, "state", authorizations)
    elif challenge:
        role = "a request whose token was refused"
    else:
        return ""
    errors = (sent.get("error"), redirect.get("error"), challenge and challenge[1])
    error = next(filter(None, errors), None) or _fields_of(response).get("error")
    return f"{role}; error category {_category(error)}" if error else f"{role}; no error"


def _answering(sent: Fields, link: str, authorizations: list[tuple[Record, Fields]]) -> str:
    if link not in sent:
        return ""
    for record, asked in reversed(authorizations):
        if asked.get(link) == sent[link]:
            return f" whose `{link}` is that of {record.reference}"
    if authorizations:
        return f" whose `{link}` differs from that of {authorizations[-1][0].reference}"
    return " whose authorization request is not in the trace"


def _category(word: str) -> str:
    """Anything but one of OAuth's own words could be a secret."""
    return inline_code(word) if _CATEGORY.fullmatch(word) else "not a standard one"


def _query_of(url: str) -> Fields:
    return dict(parse_qsl(url.partition("?")[2]))


def _fields_of(payload: Payload | None) -> Fields:
    body = payload.body if payload else b""
    if isinstance(document := jsontext.parse(body), dict):
        return {name: value for name, value in document.items() if isinstance(value, str)}
    return dict(parse_qsl(as_text(body)))
