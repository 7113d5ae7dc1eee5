"""Embeddings, in the APIs of OpenAI, Ollama, Gemini, Vertex, Cohere and Bedrock."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.base.text import plural
from mellow.dialects import ollama
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Media,
    Message,
    Part,
    Text,
    Usage,
    other_fields,
    token_count,
    token_sum,
)
from mellow.dialects.dialect import Dialect, StandardPath, invoke_path
from mellow.dialects.editing import HeldRequest, ReplyEditor, ResponseBody
from mellow.dialects.errors import error_message

_NESTING_KEYS = ("content", "parts", "text", "value", "image_url", "url")


class Embeddings(Dialect):
    """Each input reads as a user's message. The response holds vectors, and no message."""

    name = "Embeddings"
    path_pattern = (
        r"/embeddings|/api/embed|/v[12]/embed"
        r"|/models/([^/:]+)(?::|%3[Aa])(?:embedContent|batchEmbedContents)"
        r"|/models/(?=[^/:]*embed)([^/:]+)(?::|%3[Aa])predict|" + invoke_path("embed")
    )
    history_key = "input"
    content_key = "content"
    system_keys = ()
    tools_path = ("tools",)
    schema_keys = ()
    argument_keys = ()
    id_keys = ("id",)
    signature_keys = ()
    usage_keys = ("usage", "prompt_eval_count", "usageMetadata", "meta", "inputTextTokenCount")
    cache_marker_key = None
    is_chat = False
    prompt_keys: ClassVar[tuple[str, ...]] = (
        "prompt", "texts", "inputs", "images", "content", "requests", "instances", "inputText",
        "inputImage", "singleEmbeddingParams",
    )  # fmt: skip
    standard_paths: ClassVar[Sequence[StandardPath]] = (
        StandardPath("ollama", r"/api/(?:embed|embeddings)$", ""),
        StandardPath("openai", r"/embeddings$", "/v1"),
    )

    def read_request(self, request: Json) -> Conversation:
        keys = ("input", *self.prompt_keys)
        messages = [message for key in keys for message in read_inputs(request, key)]
        parameters = other_fields(request, ("model", *keys))
        return Conversation(string(request.get("model")), messages, (), parameters)

    def token_limit(self, request: Json) -> int | None:
        return None

    def forces_tool_call(self, request: Json) -> bool:
        return False

    def role_of(self, item: Any) -> str:
        return string(mapping(item).get("role"))

    def write_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def write_system_prompt(self, text: str) -> Json | None:
        return None

    def load_time_us(self, body: bytes) -> int | None:
        return ollama.DIALECT.load_time_us(body)

    def assembler(self) -> Assembler:
        return EmbeddingsAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        raise UsageError("Embeddings have no text or tool calls. Edit the body instead.")


DIALECT = Embeddings()


def read_inputs(request: Json, key: str) -> list[Message]:
    """The inputs under a key, each as a user's message."""
    given = request.get(key)
    if not given:
        return []
    inputs: list[tuple[Any, JsonPath]] = [(given, (key,))]
    if isinstance(given, list) and not isinstance(given[0], int):
        inputs = [(one, (key, index)) for index, one in enumerate(given)]
    messages = []
    for value, path in inputs:
        parts: list[Part] = list(_parts_in(value, path))
        if not parts:
            label = plural(len(value), "token") if isinstance(value, list) else "data"
            parts = [Attachment(label)]
        messages.append(Message("user", parts))
    return messages


def _parts_in(value: Any, path: JsonPath) -> Iterator[Part]:
    """The texts and images of one input. Each API nests them under keys of its own."""
    if isinstance(value, str):
        if path[0] == "inputImage":
            yield Attachment("image", media=Media(encoded=value))
        elif value.startswith("data:image/"):
            yield Attachment("image", media=Media.at(value))
        else:
            yield Text(value, path)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _parts_in(inner, (*path, index))
    elif isinstance(value, dict):
        for key in _NESTING_KEYS:
            if key in value:
                yield from _parts_in(value[key], (*path, key))


class EmbeddingsAssembler(Assembler):
    """Counts the vectors. They stay in the recorded body."""

    def __init__(self) -> None:
        super().__init__()
        self._vectors = 0
        self._input_tokens: int | None = None

    def add_event(self, event: Json) -> None:
        self.model = string(event.get("model")) or None
        self.error = error_message(event)
        vectors = event.get("data") or event.get("embeddings") or event.get("predictions")
        if isinstance(vectors, dict):  # Cohere gives a list for each type of number.
            vectors = next(iter(vectors.values()), None)
        self._vectors = len(sequence(vectors))
        if not vectors and event.get("embedding"):
            self._vectors = 1
        usage = mapping(event.get("usage"))
        self.add_usage_report(usage)
        counts = (
            usage.get("prompt_tokens"),
            usage.get("total_tokens"),
            event.get("prompt_eval_count"),
            event.get("inputTextTokenCount"),
            mapping(event.get("usageMetadata")).get("promptTokenCount"),
            mapping(mapping(event.get("meta")).get("billed_units")).get("input_tokens"),
            token_sum(*map(_predicted_tokens, sequence(event.get("predictions")))),
        )
        reported = map(token_count, counts)
        self._input_tokens = next((count for count in reported if count is not None), None)

    def parts(self) -> list[Part]:
        return [Attachment(plural(self._vectors, "vector"))] if self._vectors else []

    def usage(self) -> Usage:
        return Usage(self._input_tokens)

    def bill(self, usage: Usage) -> Bill:
        return Bill(self.model, {"input_tokens": usage.input_tokens, "output_tokens": 0}, {})


def _predicted_tokens(prediction: Any) -> int | None:
    """The tokens of one input, as Vertex counts them."""
    statistics = mapping(mapping(mapping(prediction).get("embeddings")).get("statistics"))
    return token_count(statistics.get("token_count"))
