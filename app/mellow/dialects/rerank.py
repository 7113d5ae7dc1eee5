"""Reranking, in Cohere's form. Bedrock, Jina, Voyage, vLLM and llama.cpp take it too."""

from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, string
from mellow.base.text import plural
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import Attachment, Conversation, Part, other_fields
from mellow.dialects.dialect import invoke_path
from mellow.dialects.editing import HeldRequest, ReplyEditor, ResponseBody, objects_in
from mellow.dialects.embeddings import Embeddings, EmbeddingsAssembler, read_inputs


class Rerank(Embeddings):
    """The documents, and then the query, read as a user's messages."""

    name = "Rerank"
    path_pattern = r"/rerank(?:ing)?|" + invoke_path("rerank")
    history_key = "documents"
    prompt_keys = ("query",)
    standard_paths = ()

    def read_request(self, request: Json) -> Conversation:
        messages = [*read_inputs(request, "documents"), *read_inputs(request, "query")]
        parameters = other_fields(request, ("model", "documents", "query"))
        return Conversation(string(request.get("model")), messages, (), parameters)

    def assembler(self) -> Assembler:
        return RerankAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        raise UsageError("A ranking has no text or tool calls. Edit the body instead.")


DIALECT = Rerank()


class RerankAssembler(EmbeddingsAssembler):
    """Reads the ranking, and counts tokens as for embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self._ranking: list[Json] = []

    def add_event(self, event: Json) -> None:
        super().add_event(event)
        self._ranking = objects_in(event.get("results") or event.get("data"))

    def parts(self) -> list[Part]:
        if not self._ranking:
            return []
        lines = [f"documents[{r.get('index')}]: {r.get('relevance_score')}" for r in self._ranking]
        return [Attachment(plural(len(lines), "ranked document"), text="\n".join(lines))]
