"""Embeddings, in OpenAI's API and in both of Ollama's."""

from typing import Any

from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.records import Bill
from mellow.base.text import plural
from mellow.dialects import ollama
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Part,
    Usage,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import Dialect, StandardPath
from mellow.dialects.editing import HeldRequest, ReplyEditor, ResponseBody
from mellow.dialects.errors import error_message
from mellow.dialects.openai_chat import read_prompts


class Embeddings(Dialect):
    """Each input reads as a user's message. The response holds vectors, and no message."""

    name = "Embeddings"
    path_pattern = r"/embeddings|/api/embed"
    history_key = "input"
    content_key = "content"
    system_keys = ()
    tools_path = ("tools",)
    schema_keys = ()
    argument_keys = ()
    id_keys = ("id",)
    signature_keys = ()
    usage_keys = ("usage", "prompt_eval_count")
    cache_marker_key = None
    is_chat = False
    prompt_keys = ("prompt",)
    standard_paths = (
        StandardPath("ollama", r"/api/(?:embed|embeddings)$", ""),
        StandardPath("openai", r"/embeddings$", "/v1"),
    )

    def read_request(self, request: Json) -> Conversation:
        messages = [*read_prompts(request, "input"), *read_prompts(request, "prompt")]
        parameters = other_fields(request, ("model", "input", "prompt"))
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


class EmbeddingsAssembler(Assembler):
    """Counts the vectors. They stay in the recorded body."""

    def __init__(self) -> None:
        super().__init__()
        self._vectors = 0
        self._input_tokens: int | None = None

    def add_event(self, event: Json) -> None:
        self.model = string(event.get("model")) or None
        self.error = error_message(event)
        vectors = sequence(event.get("data") or event.get("embeddings"))
        self._vectors = len(vectors)
        if not vectors and event.get("embedding"):  # Ollama's older API gives a single one.
            self._vectors = 1
        usage = mapping(event.get("usage"))
        self.add_usage_report(usage)
        counts = usage.get("prompt_tokens"), usage.get("total_tokens")
        reported = map(token_count, (*counts, event.get("prompt_eval_count")))
        self._input_tokens = next((count for count in reported if count is not None), None)

    def parts(self) -> list[Part]:
        return [Attachment(plural(self._vectors, "vector"))] if self._vectors else []

    def usage(self) -> Usage:
        return Usage(self._input_tokens)

    def bill(self, usage: Usage) -> Bill:
        return Bill(self.model, {"input_tokens": usage.input_tokens, "output_tokens": 0}, {})
