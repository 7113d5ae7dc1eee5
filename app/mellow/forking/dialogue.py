"""What the model was given at a fork's point, read back from the recorded request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from mellow import jsontext
from mellow.dialects import openai_chat
from mellow.dialects.conversation import (
    Conversation,
    Message,
    Part,
    Reasoning,
    Text,
    ToolResult,
    ToolSpec,
)
from mellow.dialects.dialect import Dialect, other_fields
from mellow.dialects.registry import CHAT_APIS, dialect_of
from mellow.errors import UsageError
from mellow.forking.changes import Changes, checked_model, checked_object
from mellow.forking.recorded import name, request_text
from mellow.jsontext import Json, mapping, sequence
from mellow.records import Entry
from mellow.runtime.sampling import FEEDBACK


@dataclass(frozen=True, slots=True)
class Dialogue:
    model: str
    """As provider/model."""
    instructions: str
    parameters: Json
    """As an agent's file has them."""
    tools: Sequence[ToolSpec]
    history: Sequence[Message]
    """The examples and the thread's earlier turns."""
    message: str
    since: Sequence[Message]
    """Tool calls and their results, rejected answers and feedback."""

    @classmethod
    def of(cls, call: Entry, message: str) -> Self:
        """`message` is the one that began the run."""
        dialect, request = dialect_of(call.record), jsontext.parse(request_text(call))
        if not dialect or not isinstance(request, dict):
            raise UsageError(f"The log holds no request for {name(call.record)} to go on from.")
        read = dialect.read_request(request)
        messages = _named(list(_apart(_with_reasoning(dialect, request, read.messages))))
        instructions = messages.pop(0).text if messages and messages[0].role == "system" else ""
        at, asked, feedback = _question_in(messages, message)
        since = [*([user_message(feedback)] if feedback else []), *messages[at + 1 :]]
        model = f"{call.record.provider}/{read.model}"
        parameters = _as_in_a_file(dialect, read.parameters)
        return cls(model, instructions, parameters, read.tools, messages[:at], asked, since)

    def with_settings_of(self, other: "Dialogue") -> Self:
        return replace(
            self, model=other.model, instructions=other.instructions, parameters=other.parameters
        )

    def changed(self, changes: Changes) -> Self:
        message, typed = changes.get("message", self.message), changes.get("parameters")
        if not message.strip():
            raise UsageError("The message is empty. Write something to ask.")
        return replace(
            self,
            message=message,
            instructions=changes.get("instructions", self.instructions),
            model=checked_model(changes.get("model", self.model)),
            parameters=self.parameters if typed is None else checked_object("parameters", typed),
        )


def user_message(text: str) -> Message:
    return Message("user", [Text(text)])


def _question_in(messages: Sequence[Message], message: str) -> tuple[int, str, str]:
    """Where this turn starts, what was asked, and any feedback that was added to it."""
    asked = [(at, one.text) for at, one in enumerate(messages) if one.role == "user"][::-1]
    for at, text in asked:
        if text == message or text.startswith(f"{message}\n\n"):
            return at, message, text[len(message) + 2 :]
    # A guard or an edit changed it.
    for at, text in asked:
        if not text.startswith(FEEDBACK):
            question, added, feedback = text.partition(f"\n\n{FEEDBACK}")
            return at, question, added.lstrip() + feedback
    raise UsageError("The request holds no message of the user's, so no run can go on from it.")


def _with_reasoning(
    dialect: Dialect, request: Json, messages: Sequence[Message]
) -> Iterator[Message]:
    """Servers of OpenAI's API want reasoning back under their own keys, which reading drops."""
    if dialect is not openai_chat.DIALECT:
        yield from messages
        return
    for message, sent in zip(messages, sequence(request.get("messages")), strict=False):
        extra = other_fields(mapping(sent), ("role", "content", "tool_calls"))
        if message.role == "assistant" and extra:
            others = [part for part in message.parts if not isinstance(part, Reasoning)]
            message = Message(message.role, [Reasoning(message.reasoning, extra), *others])
        yield message


def _apart(messages: Iterator[Message]) -> Iterator[Message]:
    """Anthropic's requests join neighbours that are on the user's side."""
    for message in messages:
        if message.role != "user" or len(message.parts) < 2:
            yield message
            continue
        if results := message.tool_results:
            yield Message("tool", results)
        yield from (Message("user", [p]) for p in message.parts if not isinstance(p, ToolResult))


def _named(messages: list[Message]) -> list[Message]:
    """The results of one round share a message, and name their tools, as the runtime has them."""
    names: dict[str | None, str] = {}
    joined: list[Message] = []
    for message in messages:
        names |= {call.id: call.name for call in message.tool_calls}
        if results := message.tool_results:
            parts: list[Part] = [replace(r, name=r.name or names.get(r.call_id)) for r in results]
            earlier = joined.pop().parts if joined and joined[-1].tool_results else ()
            message = Message("tool", [*earlier, *parts])
        joined.append(message)
    return joined


def _as_in_a_file(dialect: Dialect, sent: Json) -> Json:
    """Without what the runtime adds for one API, so that they also suit a model of another."""
    api = next((api for api in CHAT_APIS.values() if dialect.match(api.path)), None)
    kept = dict(sent)
    for key, value in sent.items():
        without = Conversation("", (), (), other_fields(sent, (key,)))
        if api and (key, value) in api.write_request(without).items():
            del kept[key]
    if api is CHAT_APIS["ollama"]:
        options = mapping(kept.pop("options", None))
        kept |= {"max_tokens" if k == "num_predict" else k: v for k, v in options.items()}
    return other_fields(kept, ("stream",))
