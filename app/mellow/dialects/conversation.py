"""One model of a conversation, which every dialect maps to and from."""

import base64
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote_to_bytes

from mellow.base import jsontext
from mellow.base.jsontext import Json, JsonPath
from mellow.base.records import Bill
from mellow.base.text import one_line, well_formed
from mellow.base.units import format_size

COMPACTION = "compaction"
INSTRUCTION_ROLES = ("system", "developer")
"""The roles of the messages that make up a system prompt."""


class Citation(NamedTuple):
    """A source that an answer rests on. Any field may be empty."""

    title: str = ""
    url: str = ""
    quote: str = ""
    """The words of the source that were cited."""

    def __str__(self) -> str:
        return " ".join(dict.fromkeys(filter(None, (self.title, self.url)))) or "source"


class Media(NamedTuple):
    """An image, a sound or a file. It is either in the message, or named by `url`."""

    media_type: str = ""
    """Such as `image/png`. Empty if the message does not say."""
    name: str = ""
    url: str = ""
    """Where it is, if it is not in the message: an address, or the id of an uploaded file."""
    encoded: str = ""
    """Its bytes in base64, as the message has them."""

    @staticmethod
    def at(url: str, media_type: str = "", name: str = "") -> "Media":
        """What a URL names. A `data:` URL holds the bytes themselves."""
        if not url.startswith("data:"):
            return Media(media_type, name, url)
        head, _, data = url.removeprefix("data:").partition(",")
        if not head.endswith(";base64"):
            data = base64.b64encode(unquote_to_bytes(well_formed(data))).decode()
        return Media(head.partition(";")[0] or media_type, name, encoded=data)

    @staticmethod
    def of_text(text: str, media_type: str = "text/plain", name: str = "") -> "Media":
        return Media(
            media_type, name, encoded=base64.b64encode(well_formed(text).encode()).decode()
        )

    @staticmethod
    def of_fragments(fragments: Sequence[str], media_type: str = "") -> "Media":
        """Media that was streamed. Each fragment is base64 by itself, with its own padding."""
        data = b"".join([Media(encoded=fragment).data() or b"" for fragment in fragments])
        return Media(media_type, encoded=base64.b64encode(data).decode())

    @property
    def size(self) -> int | None:
        """How many bytes it has, worked out without decoding. None if they are not here."""
        if not self.encoded:
            return None
        return (len(self.encoded) - self.encoded[-2:].count("=")) * 3 // 4

    def data(self) -> bytes | None:
        """Its bytes. None if they are not in the message, or are damaged or masked."""
        if not self.encoded or "__masked_" in self.encoded:
            return None
        try:
            # Google's SDK writes the alphabet for URLs, and some clients leave out the padding.
            return base64.b64decode(self.encoded + "==", altchars=b"-_")
        except ValueError:
            return None


@dataclass(frozen=True, slots=True)
class Text:
    """Plain text in a message."""

    text: str
    path: JsonPath = field(default=(), compare=False)
    """Where the text stands in the request, so that an editor can change just that."""
    citations: Sequence[Citation] = field(default=(), compare=False)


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

    @property
    def title(self) -> str:
        """Its name with the argument that best tells such calls apart, such as `Read a.py`."""
        values = (self.parsed_arguments() or {}).values()
        texts = [value for value in values if isinstance(value, str)]
        subject = next(iter(texts or map(jsontext.dumps, values)), "")
        if len(subject) > 40 and "/" in subject and " " not in subject:
            subject = f"…{subject[-39:]}"  # A path differs at its end.
        return f"{self.name} {one_line(subject, 40)}".rstrip()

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
    """An image, a file, a compaction or any other block that is passed on whole.

    One that follows a ToolResult, or a ToolCall that the provider ran, is part of that result.
    """

    label: str
    block: Json = field(default_factory=dict)
    media: Media | None = field(default=None, compare=False)
    """Set for an image, a sound or a file."""
    text: str = field(default="", compare=False)
    """What can be read of it, such as a compaction's summary."""
    repeats_result: bool = field(default=False, compare=False)
    """It is the provider's own form of a ToolCall's `result`, so a view leaves it out."""

    @property
    def is_compaction(self) -> bool:
        """Whether it stands for earlier messages, which the provider has summarised."""
        return self.label == COMPACTION

    def __str__(self) -> str:
        """One line, such as `image: image/png, 12 KB`."""
        media = self.media
        if media is None:
            return self.label
        facts = [media.name, media.media_type, media.url]
        if media.size is not None:
            facts.append(format_size(media.size))
        details = ", ".join([fact for fact in facts if fact and fact != self.label])
        return f"{self.label}: {details}" if details else self.label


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
    def citations(self) -> list[Citation]:
        """The sources of all its texts, each once."""
        texts = [part for part in self.parts if isinstance(part, Text)]
        return list(dict.fromkeys(citation for text in texts for citation in text.citations))

    @property
    def attachments(self) -> list[Attachment]:
        """Its images, files, compactions and other blocks that no other part shows."""
        return [p for p in self.parts if isinstance(p, Attachment) and not p.repeats_result]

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

    def split_at_results(self) -> list["Message"]:
        """A message for each tool result with its attachments, and for each run of other parts."""
        groups: list[list[Part]] = []
        for part in self.parts:
            if not groups or not _belongs_with(groups[-1][0], part):
                groups.append([])
            groups[-1].append(part)
        return [Message(self.role, parts) for parts in groups] or [self]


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


class Choice(NamedTuple):
    """One of the answers in a response."""

    message: Message
    finish_reason: str | None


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
    other_choices: Sequence[Choice] = ()
    """The answers after the first, where the request asked for several."""
    id: str | None = None
    """Set where a later request can name this response instead of resending the history."""
    bill: Bill | None = field(default=None, compare=False)
    ending: Ending = "finished"
    refusal: str | None = None
    """The explanation that came with a refusal."""
    is_in_background: bool = False
    """The provider is still at work, and a later request can fetch the answer by `id`."""

    @property
    def has_other_answers(self) -> bool:
        return bool(self.other_choices)

    @property
    def common_reason(self) -> str | None:
        """The finish reason, with one word for what providers only name differently."""
        if self.finish_reason is None or self.finish_reason in _SPECIFIC_REASONS:
            return self.finish_reason
        return _COMMON_REASONS.get(self.ending, self.finish_reason)


def _belongs_with(first: Part, part: Part) -> bool:
    """Whether a part goes on with the result, or the run of other parts, that `first` began."""
    if not isinstance(first, ToolResult):
        return not isinstance(part, ToolResult)
    if isinstance(part, ToolResult):  # One result may have several texts.
        return part.call_id is not None and part.call_id == first.call_id
    return isinstance(part, Attachment)


def _text_of(parts: Sequence[Part], kind: type[Text] | type[Reasoning]) -> str:
    if len(parts) == 1:
        return parts[0].text if isinstance(parts[0], kind) else ""
    return "".join([part.text for part in parts if isinstance(part, kind)])


def add_result(parts: list[Part], call_id: str | None, result: str, has_failed: bool) -> bool:
    """Puts a result on the provider's own call with that id, or on its latest if there is no id.

    Returns whether there was such a call.
    """
    for index in reversed(range(len(parts))):
        call = parts[index]
        if isinstance(call, ToolCall) and call.run_by_provider and call_id in (None, call.id):
            parts[index] = replace(call, result=result, has_failed=has_failed)
            return True
    return False


def add_citations(parts: list[Part], citations: Sequence[Citation]) -> None:
    """Puts the sources of a whole answer on its last text."""
    if not citations:
        return
    for index in reversed(range(len(parts))):
        text = parts[index]
        if isinstance(text, Text):
            parts[index] = replace(text, citations=[*text.citations, *citations])
            return
    parts.append(Text("", citations=citations))


def holds_only_results(parts: Sequence[Part]) -> bool:
    """Whether a message with these parts has the role `tool`, whichever role it was sent under."""
    return bool(parts) and all(isinstance(part, ToolResult) for part in parts)


def token_count(value: Any) -> int | None:
    """The value as a count of tokens, also if it is written `5.0` or `"5"`. Otherwise None."""
    is_digits = isinstance(value, str) and len(value) < 16 and value.isdecimal()
    if is_digits or (isinstance(value, float) and value.is_integer()):
        value = int(value)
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
