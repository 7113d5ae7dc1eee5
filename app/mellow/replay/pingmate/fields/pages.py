"""A draft's fields as the editor's pages: Messages, Tools, Params, Headers, Body and Options."""

from collections.abc import Iterator
from dataclasses import replace

from mellow.base.jsontext import JsonPath
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields import listing, messages
from mellow.replay.pingmate.fields.body import body_additions, body_fields, body_type
from mellow.replay.pingmate.fields.field import Addition, Field

MESSAGES = "Messages"
TOOLS = "Tools"
PARAMS = "Params"
HEADERS = "Headers"
BODY = "Body"
OPTIONS = "Options"

Pages = dict[str, list[Field]]


def pages_of(draft: Draft) -> Pages:
    """The pages that the draft has, in order. Only a model call has messages and tools."""
    pages: Pages = {}
    parameters: list[Field] = []
    conversation = draft.conversation()
    if conversation:
        pages[MESSAGES] = []
        pages[TOOLS] = list(messages.tool_fields(draft))
        for field in messages.model_fields(draft, conversation):
            if field.key.startswith(("text", "json")):
                pages[MESSAGES].append(field)
            elif field.key != "model" and not (pages[TOOLS] and field.path[-1:] == ("tools",)):
                parameters.append(field)
    pages[PARAMS] = [*parameters, *listing.query_fields(draft)]
    pages[HEADERS] = list(listing.header_fields(draft))
    pages[BODY] = [_readable(field) for field in body_fields(draft)]
    pages[OPTIONS] = list(listing.option_fields(draft))
    return pages


def own_fields(draft: Draft, pages: Pages) -> Iterator[Field]:
    """The fields without the body's text, where other fields already show what that holds."""
    repeats_body = MESSAGES in pages or body_type(draft) == "form"
    for fields in pages.values():
        for field in fields:
            if field.key != "body" or not repeats_body:
                yield field


def opening_field(pages: Pages) -> Field | None:
    """The field that is likeliest to be edited. None if that is the URL."""
    fields = [field for page in pages.values() for field in page if field.interest]
    if not fields:
        return None
    return listing.likeliest_edit(fields)


def field_at(
    draft: Draft, pages: Pages, message: int | None, path: JsonPath, passage: str
) -> Field | None:
    """The field for a message of the conversation, a path in the body, or a passage of text."""
    fields = list(own_fields(draft, pages))
    if path:
        found = _fields_on(path, fields)
    elif message is not None:
        found = [
            field for at in messages.paths_of(draft, message) for field in _fields_on(at, fields)
        ]
    elif passage:
        found = [field for field in fields if passage in field.text]
    else:
        return None
    return next((field for field in found if passage in field.text), next(iter(found), None))


def additions_on(page: str, draft: Draft, at: Field | None) -> list[Addition]:
    """What can be added to the draft. What belongs on this page comes first."""
    conversation = draft.conversation()
    additions = [*body_additions(draft), *listing.request_additions()]
    if conversation:
        additions = [*messages.model_additions(draft, conversation, at), *additions]
    return sorted(additions, key=lambda addition: addition.page != page)


def _fields_on(path: JsonPath, fields: list[Field]) -> list[Field]:
    """The fields that hold what is at a path, the innermost first, and then those inside it."""
    holding = [field for field in fields if field.path and path[: len(field.path)] == field.path]
    inside = [field for field in fields if field.path[: len(path)] == path]
    return sorted(holding, key=lambda field: -len(field.path)) + inside


def _readable(field: Field) -> Field:
    """A body that is one line of JSON, indented. It is sent as it was unless it is edited."""
    if field.key != "body" or "\n" in field.text.strip():
        return field
    return replace(field, text=messages.indented(field.text))
