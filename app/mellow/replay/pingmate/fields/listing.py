"""All the fields of a draft, in the order shown: method, URL, headers, provider and the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from mellow.base import forms
from mellow.base.errors import UsageError
from mellow.base.records import header
from mellow.base.text import split_lines
from mellow.base.units import SECOND, parse_duration
from mellow.capture.masking import is_secret_header
from mellow.capture.providers import Provider
from mellow.dialects.registry import dialect_for
from mellow.replay.pingmate.draft import Draft, parse_header
from mellow.replay.pingmate.fields.body import body_additions, body_fields
from mellow.replay.pingmate.fields.field import Addition, Field
from mellow.replay.pingmate.fields.messages import model_additions, model_fields
from mellow.replay.pingmate.variables import environment_reference

_AUTH_HELP = "Bearer TOKEN, or Basic user:password. {{$processEnv NAME}} reads a variable."

_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "host")


def fields_of(draft: Draft, providers: Sequence[Provider] = ()) -> list[Field]:
    """All of a draft's fields. A model call can be moved to any of `providers` that suits it."""
    fields = [*request_fields(draft), *body_fields(draft), *option_fields(draft)]
    conversation = draft.conversation()
    if conversation:
        fields += [*provider_field(draft, providers), *model_fields(draft, conversation)]
    return fields


def content_fields(draft: Draft) -> list[Field]:
    """The fields without the send options, for a request that is already on its way."""
    options = {field.key for field in option_fields(draft)}
    return [field for field in fields_of(draft) if field.key not in options]


def additions_to(draft: Draft, at: Field) -> list[Addition]:
    """What can be added to the draft while the field `at` is selected."""
    conversation = draft.conversation()
    for_model = model_additions(draft, conversation, at) if conversation else ()
    return [*for_model, *body_additions(draft), *request_additions()]


def likeliest_edit(fields: Sequence[Field]) -> Field:
    """The field that the editor opens on."""
    return max(reversed(fields), key=lambda field: field.interest)


def request_fields(draft: Draft) -> Iterator[Field]:
    yield Field("method", "method", draft.method, Draft.with_method)
    url_help = "A URL, or a pasted curl command. {{name}} is a variable."
    yield Field("url", "url", draft.url, Draft.with_url, help=url_help, interest=1)
    query = _url_without_fragment(draft).partition("?")[2]
    for index, (name, value) in enumerate(forms.read_pairs(query)):
        write = partial(_write_query, index)
        remove = partial(_write_query, index, text=None)
        yield Field(f"query {index}", f"?{name}", value, write, remove, interest=0 if index else 2)
    headers = "\n".join(f"{name}: {value}" for name, value in draft.headers)
    headers_help = "One to a line, as Name: value."
    yield Field("headers", "headers", headers, _write_headers, help=headers_help, is_multiline=True)
    auth = header(draft.headers, "authorization")
    yield Field("auth", "auth", auth, _write_auth, partial(_write_auth, text=""), help=_AUTH_HELP)


def option_fields(draft: Draft) -> Iterator[Field]:
    options = draft.options
    timeout_help = "How long the server may stay silent, such as 30s or 5m."
    yield Field("timeout", "timeout", f"{options.timeout:g}s", _write_timeout, help=timeout_help)
    redirects = "follow" if options.follow_redirects else "show"
    yield Field("redirects", "redirects", redirects, _write_redirects, choices=("show", "follow"))
    check = "check" if options.check_certificate else "do not check"
    yield Field(
        "tls", "certificate", check, _write_certificate_check, choices=("check", "do not check")
    )


def request_additions() -> Iterator[Addition]:
    yield Addition("Query parameter", "Its name, or name=value", _add_query)
    yield Addition("Header", "Name: value", _add_header)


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
    return replace(draft, options=replace(draft.options, follow_redirects=text == "follow"))


def _write_certificate_check(draft: Draft, text: str) -> Draft:
    return replace(draft, options=replace(draft.options, check_certificate=text == "check"))


def provider_field(draft: Draft, providers: Sequence[Provider]) -> Iterator[Field]:
    """A choice among the providers that could take this call, if there is another one."""
    address = draft.url.partition("?")[0]
    dialect = dialect_for(draft.method, draft.url)
    located = dialect.standard_path_of(address) if dialect else None
    if located is None:
        return
    api, path = located
    capable = {}
    for provider in providers:
        if _speaks(provider, api):
            capable[provider.name] = provider.for_chat() if api == "openai" else provider
    current = next((name for name, one in capable.items() if one.url_for(path) == address), "")
    if capable.keys() - {current}:
        write = partial(_send_to, capable, path)
        yield Field("provider", "provider", current, write, choices=list(capable))


def _speaks(provider: Provider, api: str) -> bool:
    # Local servers answer in several dialects, whichever one they are listed under.
    is_multi_dialect = provider.origin.is_local and api in ("openai", "anthropic")
    return is_multi_dialect or api in (provider.api, provider.for_chat().api)


def _send_to(providers: dict[str, Provider], path: str, draft: Draft, name: str) -> Draft:
    """Address the draft to another provider, with its credentials in place of the old ones."""
    provider = providers[name]
    pairs = draft.url.partition("?")[2].split("&")
    query = "&".join(pair for pair in pairs if not pair.startswith("key="))
    kept = [
        (key, value)
        for key, value in draft.headers
        if not is_secret_header(key) and key.lower() not in _ACCOUNT_HEADERS
    ]
    url = provider.url_for(path)
    if query:
        url += f"?{query}"
    moved = replace(draft, headers=kept, url=url)
    key = None
    if provider.key_variable:
        key = environment_reference(provider.key_variable)
    for own_name, value in provider.own_headers(key):
        moved = moved.with_header(f"{own_name}: {value}")
    return moved
