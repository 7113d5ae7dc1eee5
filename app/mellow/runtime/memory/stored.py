"""The stored form of a turn: one line of JSON, masked, with a list of where the masks are."""

import dataclasses
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import as_text, well_formed
from mellow.capture.masking import LEFT_OUT, TOKEN, ByModel, Masker, Restorer
from mellow.dialects.conversation import (
    Attachment,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from mellow.runtime.events import RUN_EVENTS, ExecutedTool, RunEvent, RunResult, masked_event

VERSION = 2
NOT_KEPT = "[secret not kept]"
"""Version 1 stored this in place of each secret."""

_PART_TYPES: dict[str, type[Part]] = {
    kind.__name__: kind for kind in (Text, Reasoning, ToolCall, ToolResult, Attachment)
}

FieldPath = Sequence[str | int]
_Item = Message | RunEvent | ExecutedTool


class Masks(NamedTuple):
    """The masks that Mellow made in one text. Anything else that looks like one is just text."""

    tokens: Sequence[str]
    original: str
    """The token of the whole text before it was masked, to check it once it is restored."""


class StoredPart(NamedTuple):
    """A part of a message as it is stored: its class's name, and its masked fields."""

    kind: str
    fields: Json
    masks: Sequence[tuple[FieldPath, Masks]]
    """For each text in `fields` that was masked: where it is, and its masks."""


class StoredMessage(NamedTuple):
    """A message as it is stored, before its secrets are put back."""

    role: str
    parts: Sequence[StoredPart]

    @property
    def masked(self) -> Message:
        return Message(self.role, [_PART_TYPES[kind](**fields) for kind, fields, _ in self.parts])


def note_made_up_values(masked: Message, masker: Masker) -> None:
    """Tells the masker that the model wrote a stored message, so its clear text stays clear."""
    if masked.role == "assistant":
        for text in (masked.reasoning, masked.text, *(one.arguments for one in masked.tool_calls)):
            masker.text(text, by_model=True)


def mask(text: str, masker: Masker, by_model: ByModel) -> tuple[str, Masks | None]:
    """Returns the masked text and its masks, which are None if it held no secret."""
    text = well_formed(text)
    masked, masks = masker.data(text.encode(), by_model=by_model)
    if not masks:
        return text, None
    tokens = list(dict.fromkeys(found.token for found in masks))
    return as_text(masked), Masks(tokens, masker.token(text))


async def restore(text: str, masks: Masks, restorer: Restorer, place: str, otherwise: str) -> str:
    """Puts the secrets back into a masked text. Raises MissingSecret.

    For the error message, `place` says where the text is, and `otherwise` how to go on without it.
    """
    if NOT_KEPT in masks.tokens:
        problem = f"An earlier version of Mellow stored {NOT_KEPT} for a secret in {place}."
        advice = f"Type it when asked on a terminal, or {otherwise}."
        restored, *rest = text.split(NOT_KEPT)
        for number, after in enumerate(rest):
            typed = await restorer.ask(f"{place} {number}", problem, advice)
            restored += (typed or LEFT_OUT) + after
        return restored
    secrets = {}
    for token in masks.tokens:
        secrets[token] = await restorer.secret(token, place, otherwise) or LEFT_OUT
    return restorer.as_written(text, secrets, masks.original)


async def restore_message(
    stored: StoredMessage, restorer: Restorer, place: str, otherwise: str
) -> Message:
    """Puts the secrets back into a stored message, as `restore` does for a text."""
    parts = []
    for kind, fields, masks in stored.parts:
        tokens = [token for _, text_masks in masks for token in text_masks.tokens]
        # Providers refuse altered reasoning, and do not need that of earlier turns.
        if kind == "Reasoning" and not all(map(restorer.look_up, tokens)):
            continue
        if masks:
            fields = deepcopy(fields)
        for path, text_masks in masks:
            parent = _parent_of(fields, path)
            parent[path[-1]] = await restore(
                parent[path[-1]], text_masks, restorer, place, otherwise
            )
        parts.append(_PART_TYPES[kind](**fields))
    return Message(stored.role, parts)


class TurnWriter:
    """Masks and encodes a turn, which is saved again around each tool call that has side effects.

    It keeps what it has encoded, or a long turn would be masked whole at every step.
    """

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._generation = masker.known.generation
        # By id. Each object is held beside its JSON, so that its id is not used again.
        self._encoded: dict[int, tuple[_Item, str]] = {}

    def line(
        self, messages: Sequence[Message], events: Sequence[RunEvent], result: RunResult
    ) -> bytes:
        """The turn as one line of JSON."""
        if self._generation != self._masker.known.generation:
            # An earlier message may hold a secret that has been learnt since.
            self._generation = self._masker.known.generation
            self._encoded.clear()
        for index, message in enumerate(messages):
            if id(message) not in self._encoded:
                self._keep(message, self._stored_message(message, messages[:index]))
        for event in events:
            if id(event) not in self._encoded:
                self._keep(event, [event.type, masked_event(event, self._masker).model_dump()])
        tools = result.executed_tools
        for tool in tools:
            if id(tool) not in self._encoded:
                self._keep(tool, masked_event(tool, self._masker).model_dump())
        self._encoded = {id(one): self._encoded[id(one)] for one in (*messages, *events, *tools)}
        rest = masked_event(result.model_copy(update={"executed_tools": []}), self._masker)
        fields = jsontext.dumps(rest.model_dump(exclude={"executed_tools"})).removesuffix("}")
        stored_result = f'{fields},"executedTools":[{self._joined(tools)}]}}'
        return (
            f'{{"version":{VERSION},"messages":[{self._joined(messages)}],'
            f'"events":[{self._joined(events)}],"result":{stored_result}}}\n'
        ).encode()

    def _stored_message(self, message: Message, earlier: Sequence[Message]) -> list[Any]:
        def is_made_up(value: str) -> bool:
            for given in earlier:
                texts = [given.text, *(one.text for one in given.tool_results)]
                if given.role != "assistant" and any(value in text for text in texts):
                    return False
            return True

        by_model: ByModel = is_made_up if message.role == "assistant" else False
        return [message.role, [_stored_part(one, self._masker, by_model) for one in message.parts]]

    def _keep(self, item: _Item, stored: object) -> None:
        self._encoded[id(item)] = (item, jsontext.dumps(stored))

    def _joined(self, items: Sequence[_Item]) -> str:
        return ",".join([self._encoded[id(item)][1] for item in items])


def messages_in(turn: Json) -> list[StoredMessage]:
    """Reads the messages of a stored turn. Raises if the turn is damaged."""
    if "version" not in turn:
        turn = _upgrade_from_v1(turn)
    messages = []
    for role, parts in turn["messages"]:
        messages.append(StoredMessage(role, [_read_part(*part) for part in parts]))
    return messages


def events_in(turn: Json) -> list[RunEvent | RunResult]:
    """Reads the events of a stored turn, followed by its result."""
    events = [RUN_EVENTS[kind].model_validate(fields) for kind, fields in turn["events"]]
    return [*events, RunResult.model_validate(turn["result"])]


def _stored_part(part: Part, masker: Masker, by_model: ByModel) -> list[Any]:
    # What parts are not compared by is not kept: their place in a request, and what only views use.
    names = [field.name for field in dataclasses.fields(part) if field.compare]
    fields = deepcopy({name: getattr(part, name) for name in names})
    places = []
    for path, text in list(_texts(fields)):
        masked, masks = mask(text, masker, by_model)
        _parent_of(fields, path)[path[-1]] = masked
        if masks:
            places.append([path, *masks])
    return [type(part).__name__, fields, places]


def _read_part(kind: str, fields: Json, places: list[Any]) -> StoredPart:
    # Try the part and its paths, so that damage raises now, when it costs only this turn.
    _PART_TYPES[kind](**fields)
    for path, _, _ in places:
        TOKEN.search(_parent_of(fields, path)[path[-1]])
    masks = [(path, Masks(tokens, original)) for path, tokens, original in places]
    return StoredPart(kind, fields, masks)


def _upgrade_from_v1(turn: Json) -> Json:
    """Converts a version 1 turn, whose messages hold NOT_KEPT in place of masks.

    Its events often repeat the same text with the masks, so they are taken from there.
    """
    event_texts = [text for _, text in _texts([turn["events"], turn["result"]])]
    for _, event in turn["events"]:
        event_texts += [jsontext.dumps(event[name]) for name in ("args", "result") if name in event]
    masks_of = {
        _without_spaces(TOKEN.sub(NOT_KEPT, text)): TOKEN.findall(text) for text in event_texts
    }
    for _, parts in turn["messages"]:
        for part in parts:
            fields = part[1]
            places = []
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


def _texts(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yields each string inside a JSON value, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, (*path, index))


def _parent_of(fields: Any, path: FieldPath) -> Any:
    """The object or list that holds the value at the path."""
    for key in path[:-1]:
        fields = fields[key]
    return fields
