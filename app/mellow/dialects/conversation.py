"""One model of a conversation, which every dialect maps to and from."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mellow.base import jsontext
from mellow.base.jsontext import Json, JsonPath
from mellow.base.records import Bill


@dataclass(frozen=True, slots=True)
class Text:
    """Plain text in a message."""

    text: str
    path: JsonPath = field(default=(), compare=False)
    """Where the text stands in the request, so that an editor can change just that."""


@dataclass(frozen=True, slots=True)
class Reasoning:
    """What a model thought before it answered."""

    text: str
    extra: Json = field(default_factory=dict)
    """What the provider wants back unchanged, such as a signature."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str | None
    name: str
    arguments: str
    """JSON text as the model wrote it. It may be empty, or cut off."""
    extra: Json = field(default_factory=dict)
    """What the provider wants back unchanged, such as a thought signature."""
    run_by_provider: bool = False
    result: str = ""
    """What a tool that the provider ran gave back, or its error."""
    has_failed: bool = False

    def parsed_arguments(self) -> Json | None:
        """The arguments as an object. None if they are cut off, or are something else.

        Such a call is never run or repaired.
        """
        if self.arguments.strip() in ("", "null"):
            return {}
        parsed = jsontext.parse(self.arguments)
        return parsed if isinstance(parsed, dict) else None

    def __str__(self) -> str:
        arguments = self.parsed_arguments()
        if arguments is None:
            return f"{self.name}({self.arguments} [not valid JSON])"
        pairs = (f"{name}={jsontext.dumps(value)}" for name, value in arguments.items())
        return f"{self.name}({', '.join(pairs)})"


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool gave back, as the client sent it to the model."""

    call_id: str | None
    text: str
    name: str | None = None
    is_error: bool = False
    path: JsonPath = field(default=(), compare=False)
    """Where the text stands in the request. Empty if the result is not a string there."""
    object_path: JsonPath = field(default=(), compare=False)
    """Where the result stands in the request, if it is a JSON object there."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image, a file or any other block that is shown by its label and passed on whole."""

    label: str
    block: Json = field(default_factory=dict)


Part = Text | Reasoning | ToolCall | ToolResult | Attachment


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation."""

    role: str
    """`system`, `user`, `assistant` or `tool`, unless the sender made up another."""
    parts: Sequence[Part]

    @property
    def text(self) -> str:
        return _text_of(self.parts, Text)

    @property
    def reasoning(self) -> str:
        return _text_of(self.parts, Reasoning)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the client is asked to run."""
        return [p for p in self.parts if isinstance(p, ToolCall) and not p.run_by_provider]

    @property
    def server_tool_calls(self) -> list[ToolCall]:
        return [p for p in self.parts if isinstance(p, ToolCall) and p.run_by_provider]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as it is offered to a model. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: Json


@dataclass(frozen=True, slots=True)
class Conversation:
    """A model request. `parameters` has all of its other top-level fields."""

    model: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    parameters: Json = field(default_factory=dict)


@dataclass(slots=True)
class Usage:
    """A call's token counts. None means not reported.

    Input includes cached tokens, and output includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_tokens: int | None = None


Ending = Literal["finished", "paused", "token_limit", "refused", "unknown"]
"""What a finish reason means. A paused answer goes on when it is sent back."""

_COMMON_REASONS = {"finished": "stop", "token_limit": "length"}
# These say more than that the answer is over, or too long.
_SPECIFIC_REASONS = ("stop_sequence", "model_context_window_exceeded", "model_length")


@dataclass(slots=True)
class Reply:
    """A model's response."""

    message: Message
    usage: Usage
    model: str | None
    finish_reason: str | None
    error: str | None
    complete: bool
    """The provider said that the answer is over. False for a stream that just stopped."""
    cut_off_by: str | None = None
    """Why the answer is not whole, if its HTTP exchange would not show that."""
    has_other_answers: bool = False
    """The response holds further choices, which `message` leaves out."""
    id: str | None = None
    """Set where a later request can name this response instead of resending the history."""
    bill: Bill | None = field(default=None, compare=False)
    ending: Ending = "finished"
    refusal: str | None = None
    """The explanation that came with a refusal."""

    @property
    def common_reason(self) -> str | None:
        """The finish reason, with one word for what providers only name differently."""
        if self.finish_reason is None or self.finish_reason in _SPECIFIC_REASONS:
            return self.finish_reason
        return _COMMON_REASONS.get(self.ending, self.finish_reason)


def _text_of(parts: Sequence[Part], kind: type[Text] | type[Reasoning]) -> str:
    if len(parts) == 1:
        return parts[0].text if isinstance(parts[0], kind) else ""
    return "".join([part.text for part in parts if isinstance(part, kind)])


def add_result(parts: list[Part], call_id: str | None, result: str, has_failed: bool) -> None:
    """Puts a result on the provider's own call with that id, or on its latest if there is no id."""
    for index in reversed(range(len(parts))):
        call = parts[index]
        if isinstance(call, ToolCall) and call.run_by_provider and call_id in (None, call.id):
            parts[index] = replace(call, result=result, has_failed=has_failed)
            return


def holds_only_results(parts: Sequence[Part]) -> bool:
    """Whether a message with these parts has the role `tool`, whichever role it was sent under."""
    return bool(parts) and all(isinstance(part, ToolResult) for part in parts)


def token_count(value: Any) -> int | None:
    """The value if it can be a count of tokens, or else None."""
    return value if type(value) is int and 0 <= value < 2**53 else None


def token_sum(*counts: int | None) -> int | None:
    """The sum of the counts that were reported. None if none was."""
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None


def arguments_text(value: Any) -> str:
    """Arguments as JSON text, whether the provider sent text or an object."""
    if value is None:
        return ""
    return value if isinstance(value, str) else jsontext.dumps(value)


def other_fields(fields: Json, known: Container[str]) -> Json:
    """A copy of an object without the known keys."""
    return {key: value for key, value in fields.items() if key not in known}
