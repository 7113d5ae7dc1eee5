"""A turn as memory stores it: one line of JSON, masked, with a list of where the masks stand."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import as_text, well_formed
from mellow.capture.masking.masker import TOKEN, ByModel, Masker
from mellow.capture.masking.restoring import LEFT_OUT, Restorer
from mellow.dialects.conversation import (
    Attachment,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from mellow.runtime.events import RUN_EVENTS, RunEvent, RunResult, masked_event

VERSION = 2
NOT_KEPT = "[secret not kept]"
"""Version 1 stored this in place of each secret."""

_PARTS: dict[str, type[Part]] = {
    kind.__name__: kind for kind in (Text, Reasoning, ToolCall, ToolResult, Attachment)
}

Path = Sequence[str | int]


class Masks(NamedTuple):
    """The masks that Mellow made in one text. Anything else that looks like one is just text."""

    tokens: Sequence[str]
    original: str
    """The token of the whole text before it was masked, to check it once it is restored."""


class StoredPart(NamedTuple):
    kind: str
    fields: Json
    masks: Sequence[tuple[Path, Masks]]
    """For each text in the fields that lacks a secret."""


class StoredMessage(NamedTuple):
    role: str
    parts: Sequence[StoredPart]

    @property
    def masked(self) -> Message:
        return Message(self.role, [_PARTS[kind](**fields) for kind, fields, _ in self.parts])


def note_made_up_values(masked: Message, masker: Masker) -> None:
    """What a model's stored message holds in clear is its own, so this process leaves it too."""
    if masked.role == "assistant":
        for text in (masked.reasoning, masked.text, *(one.arguments for one in masked.tool_calls)):
            masker.text(text, by_model=True)


def mask(text: str, masker: Masker, by_model: ByModel) -> tuple[str, Masks | None]:
    text = well_formed(text)
    masked, made = masker.data(text.encode(), by_model=by_model)
    if not made:
        return text, None
    tokens = list(dict.fromkeys(one.token for one in made))
    return as_text(masked), Masks(tokens, masker.token(text))


async def restore(text: str, masks: Masks, restorer: Restorer, place: str, otherwise: str) -> str:
    """Raises MissingSecret. `otherwise` says how to go on without the secret."""
    if NOT_KEPT in masks.tokens:
        problem = f"An earlier version of Mellow stored {NOT_KEPT} for a secret in {place}."
        advice = f"Type it when asked on a terminal, or {otherwise}."
        first, *rest = text.split(NOT_KEPT)
        for number, after in enumerate(rest):
            typed = await restorer.ask(f"{place} {number}", problem, advice)
            first += (typed or LEFT_OUT) + after
        return first
    secrets = {}
    for token in masks.tokens:
        secrets[token] = await restorer.secret(token, place, otherwise) or LEFT_OUT
    return restorer.as_written(text, secrets, masks.original)


async def restore_message(
    stored: StoredMessage, restorer: Restorer, place: str, otherwise: str
) -> Message:
    parts = []
    for kind, fields, masks in stored.parts:
        tokens = [token for _, one in masks for token in one.tokens]
        # Providers refuse altered reasoning, and do without that of earlier turns.
        if kind == "Reasoning" and not all(map(restorer.look_up, tokens)):
            continue
        if masks:
            fields = deepcopy(fields)
        for path, one in masks:
            holder = _holder(fields, path)
            holder[path[-1]] = await restore(holder[path[-1]], one, restorer, place, otherwise)
        parts.append(_PARTS[kind](**fields))
    return Message(stored.role, parts)


def write_turn(
    messages: Sequence[Message], events: Sequence[RunEvent], result: RunResult, masker: Masker
) -> bytes:
    said = []
    given: list[str] = []

    def is_made_up(value: str) -> bool:
        return not any(value in text for text in given)

    for message in messages:
        by_model: ByModel = is_made_up
        if message.role != "assistant":
            by_model = False
            given += [message.text, *(one.text for one in message.tool_results)]
        said.append([message.role, [_stored_part(one, masker, by_model) for one in message.parts]])
    turn = {
        "version": VERSION,
        "messages": said,
        "events": [[event.type, masked_event(event, masker).model_dump()] for event in events],
        "result": masked_event(result, masker).model_dump(),
    }
    return f"{jsontext.dumps(turn)}\n".encode()


def messages_in(turn: Json) -> list[StoredMessage]:
    """Raises if the turn is damaged."""
    if "version" not in turn:
        turn = _upgraded(turn)
    messages = []
    for role, parts in turn["messages"]:
        messages.append(StoredMessage(role, [_read_part(*part) for part in parts]))
    return messages


def events_in(turn: Json) -> list[RunEvent | RunResult]:
    events = [RUN_EVENTS[kind].model_validate(fields) for kind, fields in turn["events"]]
    return [*events, RunResult.model_validate(turn["result"])]


def _stored_part(part: Part, masker: Masker, by_model: ByModel) -> list[Any]:
    # A part's place in a request is not kept.
    names = [name for name in part.__slots__ if name not in ("path", "object_path")]
    fields = deepcopy({name: getattr(part, name) for name in names})
    places = []
    for path, text in list(_texts(fields)):
        _holder(fields, path)[path[-1]], masks = mask(text, masker, by_model)
        if masks:
            places.append([path, *masks])
    return [type(part).__name__, fields, places]


def _read_part(kind: str, fields: Json, places: list[Any]) -> StoredPart:
    # Damage must show now, while it costs only this turn.
    _PARTS[kind](**fields)
    for path, _, _ in places:
        TOKEN.search(_holder(fields, path)[path[-1]])
    masks = [(path, Masks(tokens, original)) for path, tokens, original in places]
    return StoredPart(kind, fields, masks)


def _upgraded(turn: Json) -> Json:
    """A version 1 turn. Its messages lack their masks, but its events often repeat the text."""
    shown = [text for _, text in _texts([turn["events"], turn["result"]])]
    for _, event in turn["events"]:
        shown += [jsontext.dumps(event[name]) for name in ("args", "result") if name in event]
    masks_of = {_without_spaces(TOKEN.sub(NOT_KEPT, text)): TOKEN.findall(text) for text in shown}
    for _, parts in turn["messages"]:
        for part in parts:
            fields, places = part[1], []
            for name in ("text", "arguments"):
                if NOT_KEPT not in fields.get(name, ""):
                    continue
                tokens = masks_of.get(_without_spaces(fields[name]))
                for token in tokens or ():
                    fields[name] = fields[name].replace(NOT_KEPT, token, 1)
                # With no masks in the event, someone really wrote those words.
                if tokens != []:
                    places.append([[name], tokens or [NOT_KEPT], ""])
            part.append(places)
    return turn


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _texts(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(inner, (*path, key))


def _holder(fields: Any, path: Path) -> Any:
    """The object or list that holds the value at the path."""
    for key in path[:-1]:
        fields = fields[key]
    return fields
