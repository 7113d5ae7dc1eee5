"""Asks a provider for its models."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from mellow.base import jsontext
from mellow.base.errors import MellowError
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.text import one_line, well_formed
from mellow.capture.http.rules import connection_problem
from mellow.capture.http.sender import Sender
from mellow.capture.providers.provider import Provider
from mellow.dialects.errors import error_message

_LOCAL_SECONDS = 2
_REMOTE_SECONDS = 5
_LONGEST_NAME = 1000
# These are listed beside the others, and cannot hold a conversation.
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|minilm|\b(?:bge|gte|e5)\b|whisper|tts|transcribe|realtime|audio|orpheus"
    r"|dall-e|image|sora|\b(?:veo|lyria|flux|aqa|ocr|live)\b|video|stable-diffusion"
    r"|moderation|(?<!safe)guard|shield|davinci|babbage|turbo-instruct|computer-use",
    re.I,
)
_TYPES_NOT_FOR_CHAT = re.compile(r"embed|rerank|image|video|audio|transcribe|moderation|language")
_VERSION = re.compile(r"(?:[-@](?:latest|0|\d{3,4}|\d{8}|\d{4}-\d\d-\d\d)|:latest)$")


@dataclass(frozen=True)
class Listing:
    """A provider's models, or the reason why they could not be listed."""

    provider: Provider
    models: Sequence[str] = ()
    problem: str | None = None
    """Why the models could not be listed."""
    status: int | None = None
    """The HTTP status, or None if there was no answer."""
    entries: Mapping[str, Json] = field(default_factory=dict, compare=False, repr=False)
    """What the provider says of each model."""

    @property
    def chat_models(self) -> list[str]:
        return [model for model in self.models if _can_chat(model, self.entries.get(model, {}))]

    def offers(self, model: str) -> bool:
        """Whether the provider lists this model."""
        # Ollama lists `smol:latest` and answers to `smol`.
        return model in self.models or f"{model}:latest" in self.models

    def has_alias(self, model: str) -> bool:
        """Whether it lists the model under another version, as a dated name for an alias."""
        return _VERSION.sub("", model) in self._unversioned

    @cached_property
    def _unversioned(self) -> frozenset[str]:
        names = list(self.models)
        for entry in self.entries.values():
            names += map(string, sequence(entry.get("aliases")))
        return frozenset(_VERSION.sub("", name) for name in names)


def _can_chat(model: str, entry: Json) -> bool:
    """Whether a model can hold a conversation.

    This goes by its name, and by what Gemini, Mistral, OpenRouter and Together say of it.
    """
    methods = sequence(entry.get("supportedGenerationMethods"))
    if methods and "generateContent" not in methods:
        return False
    if mapping(entry.get("capabilities")).get("completion_chat") is False:
        return False
    outputs = sequence(mapping(entry.get("architecture")).get("output_modalities"))
    if outputs and "text" not in outputs:
        return False
    if _TYPES_NOT_FOR_CHAT.match(string(entry.get("type"))):
        return False
    return not _NOT_FOR_CHAT.search(model)


async def list_models(sender: Sender, provider: Provider, key: str | None) -> Listing:
    """Asks the provider for its models. A failure is in the listing's `problem`."""
    try:
        status, document = await look_up(sender, provider, provider.models_url, key)
    except MellowError as error:
        return Listing(provider, problem=str(error))
    if not 200 <= status < 300 or not document.keys() & {"data", "models"}:
        reason = error_message(document) or f"HTTP {status}, not a model list"
        masked = sender.capture.caught_up_masker().text(reason)
        return Listing(provider, problem=one_line(masked, 300), status=status)
    entries = {name_of(entry): entry for entry in entries_in(document)}
    entries.pop("", None)
    return Listing(provider, list(entries), status=status, entries=entries)


async def look_up(
    sender: Sender, provider: Provider, url: str, key: str | None
) -> tuple[int, Json]:
    """The status and the JSON of an unrecorded GET. Raises MellowError if no answer comes."""
    import httpx

    origin = provider.origin
    try:
        async with asyncio.timeout(_LOCAL_SECONDS if origin.is_local else _REMOTE_SECONDS):
            response = await sender.client_for(origin).get(url, headers=provider.own_headers(key))
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise MellowError(
            sender.capture.caught_up_masker().text(connection_problem(origin, error))
        ) from None
    document = jsontext.parse(response.content)
    if isinstance(document, list) and response.is_success:  # Together's list has no envelope.
        return response.status_code, {"data": document}
    return response.status_code, mapping(document)


def entries_in(document: Json) -> list[Json]:
    """The models' entries in a list of any provider's."""
    return list(map(mapping, sequence(document.get("data") or document.get("models"))))


def name_of(entry: Json) -> str:
    """The model's name in an entry, or an empty text."""
    name = string(entry.get("id") or entry.get("name")) or ""
    return one_line(well_formed(name).removeprefix("models/"), _LONGEST_NAME)
