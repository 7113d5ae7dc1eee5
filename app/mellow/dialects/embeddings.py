"""Embeddings, in OpenAI's API and in both of Ollama's."""

from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.records import Bill
from mellow.base.text import plural
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import Attachment, Conversation, Part, Usage, token_count
from mellow.dialects.dialect import Dialect, error_message, other_fields
from mellow.dialects.openai_chat import read_prompts


def read_request(request: Json) -> Conversation:
    messages = [*read_prompts(request, "input"), *read_prompts(request, "prompt")]
    parameters = other_fields(request, ("model", "input", "prompt"))
    return Conversation(string(request.get("model")), messages, (), parameters)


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
        self._vectors = len(vectors) or int(bool(event.get("embedding")))
        usage = mapping(event.get("usage"))
        self._add_counts(usage)
        counts = usage.get("prompt_tokens"), usage.get("total_tokens")
        reported = map(token_count, (*counts, event.get("prompt_eval_count")))
        self._input_tokens = next((count for count in reported if count is not None), None)

    def parts(self) -> list[Part]:
        return [Attachment(plural(self._vectors, "vector"))] if self._vectors else []

    def usage(self) -> Usage:
        return Usage(self._input_tokens)

    def bill(self, usage: Usage) -> Bill:
        return Bill(self.model, {"input_tokens": usage.input_tokens, "output_tokens": 0}, {})


DIALECT = Dialect("Embeddings", r"/embeddings|/api/embed", read_request, EmbeddingsAssembler)
