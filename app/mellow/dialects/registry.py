"""Chooses the dialect for a request."""

import re
from functools import lru_cache

from mellow.base.records import Record
from mellow.dialects import anthropic, embeddings, gemini, ollama, openai_chat, openai_responses
from mellow.dialects.dialect import ChatApi, Dialect

DIALECTS = (
    openai_chat.DIALECT,
    openai_responses.DIALECT,
    anthropic.DIALECT,
    ollama.DIALECT,
    gemini.DIALECT,
    embeddings.DIALECT,
)

CHAT_APIS: dict[str, ChatApi] = {
    "openai": openai_chat.CHAT_API,
    "anthropic": anthropic.CHAT_API,
    "ollama": ollama.CHAT_API,
}

_ONLY_FOR_MODELS = re.compile(r"/chat/completions|/openai/deployments/")


def needs_no_model(url: str) -> bool:
    """llama.cpp serves one model, and Azure's path names a deployment instead."""
    return _ONLY_FOR_MODELS.search(url.partition("?")[0]) is not None


def dialect_of(record: Record) -> Dialect | None:
    """A model call that was reported, and not seen as HTTP, is stored in OpenAI Chat's form."""
    if record.kind != "model":
        return None
    return dialect_for(record.method, record.url) if record.method else openai_chat.DIALECT


@lru_cache(maxsize=256)
def dialect_for(method: str | None, url: str | None) -> Dialect | None:
    if method != "POST" or not url:
        return None
    return next((dialect for dialect in DIALECTS if dialect.match(url)), None)
