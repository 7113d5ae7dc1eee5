"""Compares the URLs, headers and bodies of any two exchanges."""

from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl

from mellow.analysis.diff.alignment import Effort
from mellow.analysis.diff.changes import ABSENT, Change
from mellow.analysis.diff.documents import read_document
from mellow.analysis.diff.noise import header_noise
from mellow.analysis.diff.values import ValueDiff
from mellow.base.records import Headers, Payload, header
from mellow.base.text import is_binary


def url_changes(before: str, after: str, effort: Effort) -> list[Change]:
    """Compares two URLs, with their queries field by field."""
    old_address, _, old_query = before.partition("?")
    new_address, _, new_query = after.partition("?")
    url_diff = ValueDiff(effort, "url", "url")
    query_changes = list(ValueDiff(effort, "query").changes(_form(old_query), _form(new_query)))
    if query_changes:
        return [*url_diff.changes(old_address, new_address), *query_changes]
    # The order and the escaping of a query can matter to a server.
    return list(url_diff.changes(before, after))


def header_changes(before: Headers, after: Headers) -> Iterator[Change]:
    old = _values_by_name(before)
    new = _values_by_name(after)
    for name in old | new:
        change = Change("header", name, (), old.get(name, ABSENT), new.get(name, ABSENT))
        if change.before != change.after:
            yield change._replace(noise=header_noise(change))


def body_changes(before: Payload, after: Payload, effort: Effort) -> list[Change]:
    """Compares two bodies as binary data, forms, JSON or text, whichever both are."""
    if before.body == after.body:
        return []
    old = text_of(before)
    new = text_of(after)
    if is_binary(before.body) or is_binary(after.body) or old == new:
        return [size_change("binary", before, after)]
    diff = ValueDiff(effort, "body")
    if _is_form(before) and _is_form(after):
        return list(diff.changes(_form(old), _form(new))) or [diff.text(old, new)]
    old_document = read_document(old)
    new_document = read_document(new)
    if old_document is None or new_document is None:
        return [diff.text(old, new)]
    changes = list(diff.changes(old_document, new_document))
    return changes or [diff.text(old, new)._replace(noise="encoding")]


def size_change(subject: str, before: Payload, after: Payload) -> Change:
    """A change that gives only the sizes of two bodies."""
    return Change("size", subject, (), len(before.body), len(after.body))


def text_of(payload: Payload) -> str:
    # The replacement character would make different bytes look alike.
    return payload.body.decode("utf-8", "backslashreplace")


def _is_form(payload: Payload) -> bool:
    is_labelled = "x-www-form-urlencoded" in header(payload.headers, "content-type").lower()
    # curl gives that label to JSON too.
    return is_labelled and not payload.body.lstrip().startswith((b"{", b"["))


def _form(text: str) -> dict[str, str | list[str]]:
    fields = _grouped(parse_qsl(text, keep_blank_values=True, errors="backslashreplace"))
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _values_by_name(headers: Headers) -> dict[str, str]:
    """The values of a repeated header become lines."""
    groups = _grouped((name.lower(), value) for name, value in headers)
    return {name: "\n".join(values) for name, values in groups.items()}


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return groups
