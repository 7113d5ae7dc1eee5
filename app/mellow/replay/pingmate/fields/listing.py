"""The fields that every request has: its URL, query, headers and options."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from mellow.base import forms
from mellow.base.addresses import with_scheme
from mellow.base.errors import UsageError
from mellow.base.records import header
from mellow.base.text import split_lines
from mellow.base.units import SECOND, parse_duration
from mellow.replay.pingmate.draft import Draft, parse_header
from mellow.replay.pingmate.fields.body import body_fields
from mellow.replay.pingmate.fields.field import Addition, Field
from mellow.replay.pingmate.fields.messages import model_fields

_AUTH_HELP = "Bearer TOKEN, or Basic user:password. {{name}} is a variable."
_YES_OR_NO = ("yes", "no")


def content_fields(draft: Draft) -> list[Field]:
    """The fields in one list and without the options, for a request that is already on its way."""
    headers = "\n".join(f"{name}: {value}" for name, value in draft.headers)
    headers_help = "One to a line, as Name: value."
    fields = [
        Field("method", "method", draft.method, Draft.with_method),
        url_field(draft),
        *query_fields(draft),
        Field("headers", "headers", headers, _write_headers, help=headers_help, is_multiline=True),
        _auth_field(draft, "auth"),
        *body_fields(draft),
    ]
    conversation = draft.conversation()
    if conversation:
        fields += model_fields(draft, conversation)
    return fields


def likeliest_edit(fields: Sequence[Field]) -> Field:
    """The field that the editor opens on."""
    return max(reversed(fields), key=lambda field: field.interest)


def url_field(draft: Draft) -> Field:
    url_help = "A URL, or a pasted curl command. {{name}} is a variable."
    return Field("url", "url", draft.url, _write_url, help=url_help, interest=1)


def _write_url(draft: Draft, typed: str) -> Draft:
    return draft.with_url(with_scheme(typed.strip()))


def query_fields(draft: Draft) -> Iterator[Field]:
    query = _url_without_fragment(draft).partition("?")[2]
    for index, (name, value) in enumerate(forms.read_pairs(query)):
        write = partial(_write_query, index)
        remove = partial(_write_query, index, text=None)
        yield Field(f"query {index}", f"?{name}", value, write, remove, interest=0 if index else 2)


def header_fields(draft: Draft) -> Iterator[Field]:
    """A field for each header. Authorization comes first, and is there even when it is empty."""
    yield _auth_field(draft, "Authorization")
    for index, (name, value) in enumerate(draft.headers):
        if name.lower() != "authorization":
            write = partial(_write_header, index)
            yield Field(f"header {index}", name, value, write, partial(_remove_header, index))


def option_fields(draft: Draft) -> Iterator[Field]:
    options = draft.options
    timeout_help = "How long the server may stay silent, such as 30s or 5m."
    yield Field("timeout", "Timeout", f"{options.timeout:g}s", _write_timeout, help=timeout_help)
    follows = "yes" if options.follow_redirects else "no"
    yield Field("redirects", "Follow redirects", follows, _write_redirects, choices=_YES_OR_NO)
    verifies = "yes" if options.check_certificate else "no"
    yield Field("tls", "Verify TLS", verifies, _write_certificate_check, choices=_YES_OR_NO)


def request_additions() -> Iterator[Addition]:
    yield Addition("Query parameter", "Its name, or name=value", _add_query, "Params")
    yield Addition("Header", "Name: value", _add_header, "Headers")


def _auth_field(draft: Draft, label: str) -> Field:
    auth = header(draft.headers, "authorization")
    return Field("auth", label, auth, _write_auth, partial(_write_auth, text=""), help=_AUTH_HELP)


def _url_without_fragment(draft: Draft) -> str:
    """The URL up to any `#`. A fragment is never sent, and would swallow a query after it."""
    return draft.url.partition("#")[0]


def _write_query(index: int, draft: Draft, text: str | None) -> Draft:
    address, _, query = _url_without_fragment(draft).partition("?")
    query = forms.with_pair_value(query, index, text)
    return draft.with_url(f"{address}?{query}" if query else address)


def _add_query(draft: Draft, text: str) -> Draft:
    address, _, query = _url_without_fragment(draft).partition("?")
    name, _, value = text.partition("=")
    return draft.with_url(f"{address}?{forms.with_new_pair(query, name, value)}")


def _write_headers(draft: Draft, text: str) -> Draft:
    return draft.with_headers(split_lines(text))


def _write_header(index: int, draft: Draft, text: str) -> Draft:
    headers = list(draft.headers)
    headers[index] = parse_header(f"{headers[index][0]}: {text}")
    return replace(draft, headers=headers)


def _remove_header(index: int, draft: Draft) -> Draft:
    return replace(draft, headers=[*draft.headers[:index], *draft.headers[index + 1 :]])


def _add_header(draft: Draft, text: str) -> Draft:
    return replace(draft, headers=[*draft.headers, parse_header(text)])


def _write_auth(draft: Draft, text: str) -> Draft:
    return draft.with_header(f"Authorization: {text}")


def _write_timeout(draft: Draft, text: str) -> Draft:
    if text.strip()[-1:].isdigit():
        text += "s"
    try:
        seconds = parse_duration(text) / SECOND
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not seconds:
        raise UsageError("A timeout must be longer than 0.")
    return replace(draft, options=replace(draft.options, timeout=seconds))


def _write_redirects(draft: Draft, text: str) -> Draft:
    return replace(draft, options=replace(draft.options, follow_redirects=text == "yes"))


def _write_certificate_check(draft: Draft, text: str) -> Draft:
    return replace(draft, options=replace(draft.options, check_certificate=text == "yes"))
