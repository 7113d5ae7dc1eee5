"""Lists the dialects, and chooses the one for a request or a record."""

import re
from functools import lru_cache
from importlib import import_module

from mellow.base.records import Record
from mellow.dialects import openai_chat, openai_responses
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import Ending
from mellow.dialects.dialect import Dialect, ProviderApi

# A new dialect adds its module's name here. The first one whose path matches is chosen.
_MODULES = (
    "openai_chat",
    "openai_responses",
    "anthropic",
    "ollama",
    "gemini",
    "embeddings",
    "rerank",
    "gemini_cli",
    "cohere",
    "cohere_v1",
    "bedrock_converse",
    "bedrock_invoke",
)

DIALECTS: list[Dialect] = [import_module(f"mellow.dialects.{name}").DIALECT for name in _MODULES]

REPORTED_DIALECT: Dialect = openai_chat.DIALECT
"""The form in which a model call is stored if it was reported, and not seen as HTTP."""

PROVIDER_APIS: dict[str, ProviderApi] = {
    dialect.provider_api.name: dialect.provider_api for dialect in DIALECTS if dialect.provider_api
}
CHAT_APIS: dict[str, ChatApi] = {name: api.chat for name, api in PROVIDER_APIS.items() if api.chat}
RESPONSES_API: ChatApi = openai_responses.RESPONSES_API

_ONLY_FOR_MODELS = re.compile(r"/chat/completions|/openai/deployments/|//api\.cohere\.")


@lru_cache(maxsize=256)
def dialect_for(method: str | None, url: str | None) -> Dialect | None:
    """The dialect that a request speaks, judged by its path."""
    if not method or not url or method.upper() != "POST":
        return None
    return next((dialect for dialect in DIALECTS if dialect.match(url)), None)


def dialect_named(module: str) -> Dialect:
    """The dialect of a module, for a file that is known to hold that provider's JSON."""
    return DIALECTS[_MODULES.index(module)]


def dialect_of(record: Record) -> Dialect | None:
    """The dialect of a record's content. None unless it is a model call."""
    if record.kind != "model":
        return None
    if not record.method:
        return REPORTED_DIALECT
    return dialect_for(record.method, record.url)


def ending_of(record: Record) -> Ending:
    """What a record's finish reason means."""
    dialect = dialect_of(record) or REPORTED_DIALECT
    return dialect.assembler().ending_for(record.finish_reason)


def hit_token_limit(record: Record) -> bool:
    return ending_of(record) == "token_limit"


def needs_no_model(url: str) -> bool:
    """Whether a request to this URL is a model call even if it names no model.

    llama.cpp serves one model, Azure's path names a deployment, and Cohere has a default.
    """
    return _ONLY_FOR_MODELS.search(url.partition("?")[0]) is not None
