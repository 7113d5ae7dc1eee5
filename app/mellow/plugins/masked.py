"""A payload as an observer sees it: a copy, with its secrets masked."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from mellow import jsontext
from mellow.dialects.conversation import Message
from mellow.masking.masker import Masker
from mellow.plugins.hooks import P
from mellow.plugins.payloads import RequirementResult
from mellow.records import WITHHELD

T = TypeVar("T")

_CONTENT = ("prompt", "repair_feedback", "response", "error", "answer", "feedback", "result")


def masked(value: T, masker: Masker) -> T:
    copy: Any = value
    if isinstance(value, str):
        copy = masker.text(value)
    elif isinstance(value, dict):
        # As one text, since a value may be a secret only because of the key before it.
        text = masker.text(jsontext.dumps(value))
        copy = jsontext.parse(text) or dict.fromkeys(map(masker.text, value), WITHHELD)
    elif isinstance(value, Sequence):
        is_history = value and isinstance(value[0], Message)
        copy = _History(value, masker) if is_history else [masked(one, masker) for one in value]
    elif is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        copy = replace(value, **{name: masked(getattr(value, name), masker) for name in names})
    return copy  # type: ignore[no-any-return]


def without_content(payload: P) -> P:
    """The payload as the debug lines tell of it under the `metadata` content policy."""
    changes: dict[str, Any] = {}
    for field in fields(payload):
        name = field.name
        value = getattr(payload, name)
        if name in _CONTENT and value:
            changes[name] = WITHHELD
        elif name == "requirements":
            changes[name] = [WITHHELD for _ in value]
        elif name in ("results", "failed"):
            changes[name] = [RequirementResult(WITHHELD, one.passed, WITHHELD) for one in value]
        elif name == "tool_calls":
            changes[name] = [replace(call, arguments="{}", extra={}) for call in value]
    return replace(payload, **changes)


class _History(Sequence[Message]):
    """Masks a message when it is read, or each step would cost as much as all before it."""

    def __init__(self, messages: Sequence[Message], masker: Masker) -> None:
        self._messages, self._masker = tuple(messages), masker

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        return masked(self._messages[index], self._masker)

    def __repr__(self) -> str:
        return repr(list(self))
