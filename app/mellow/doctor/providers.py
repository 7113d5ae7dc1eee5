"""Checks each provider: whether it is reached, takes the key, and lists and loads models."""

from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import NamedTuple

from mellow.base.errors import MellowError
from mellow.base.jsontext import Json, mapping
from mellow.base.text import plural
from mellow.base.units import format_size
from mellow.capture.http.sender import Sender
from mellow.capture.providers import (
    PUBLIC_HOSTS,
    Listing,
    Provider,
    entries_in,
    list_models,
    look_up,
    name_of,
)
from mellow.dialects.conversation import token_count as whole_number
from mellow.doctor.check import Check
from mellow.doctor.context import NEEDS_SETTINGS, CheckContext

_MODELS_NAMED = 4


class LoadedModel(NamedTuple):
    """A model that a server has in memory. Sizes are in bytes, and None is unknown."""

    model: str
    context: int | None = None
    memory: int | None = None
    on_gpu: int | None = None
    weights: int | None = None


async def check_discovery(context: CheckContext) -> AsyncGenerator[Check, None]:
    """Report a provider that is ignored, or that there is none at all."""
    if context.settings is None:
        yield Check("providers", "not tried", NEEDS_SETTINGS)
        return
    for name in sorted(context.settings.providers.keys() - {one.name for one in context.declared}):
        ignored = f"The provider {name} has Mellow's own address, so it is ignored."
        advice = f"Set providers.{name}.base_url to the model server's address."
        yield Check("providers", "failed", ignored, advice)
    if not context.declared and not await context.listings():
        places = ", ".join(one.origin.authority for one in context.candidates)
        none = "None is set up."
        if places:
            none = f"None is set up, and none was found at {places}."
        advice = f"Start a model server, or add one to {context.home.settings_file}."
        yield Check("providers", "warning", f"{none} Add a provider to use the Sandbox.", advice)


async def check_provider(context: CheckContext, provider: Provider) -> AsyncGenerator[Check, None]:
    """Check that a provider answers, takes its key, and has models listed and loaded."""
    listing = await context.listing(provider)
    if listing.problem and provider not in context.declared:
        return  # Discovery looked here and found nothing.
    yield _check_reach(listing)
    yield await _check_auth(context, listing)
    yield _check_models(listing)
    if listing.problem:
        yield Check("loaded", "not tried", "its models could not be listed.")
    else:
        yield _check_loaded(await loaded_models(context.sender, provider, context.key_of(provider)))


async def loaded_models(
    sender: Sender, provider: Provider, key: str | None
) -> list[LoadedModel] | None:
    """The models that a local server has in memory, or None if it does not say."""
    if provider.origin.host in PUBLIC_HOSTS:
        return None
    # All three speak OpenAI's API too, so the settings do not say which one this is.
    with suppress(MellowError):
        for path, read in _READERS.items():
            status, document = await look_up(sender, provider, provider.url_for(path), key)
            if status != 200:
                continue
            loaded = read(document)
            if loaded is not None:
                return loaded
    return None


def _read_ollama(document: Json) -> list[LoadedModel] | None:
    if "models" not in document:
        return None
    return [
        LoadedModel(
            name_of(entry),
            context=whole_number(entry.get("context_length")),
            memory=whole_number(entry.get("size")),
            on_gpu=whole_number(entry.get("size_vram")),
        )
        for entry in entries_in(document)
    ]


def _read_lm_studio(document: Json) -> list[LoadedModel] | None:
    entries = entries_in(document)
    if not any("state" in entry for entry in entries):
        return None
    return [
        LoadedModel(name_of(entry), whole_number(entry.get("loaded_context_length")))
        for entry in entries
        if entry.get("state") == "loaded"
    ]


def _read_llama_cpp(document: Json) -> list[LoadedModel] | None:
    entries = [entry for entry in entries_in(document) if entry.get("owned_by") == "llamacpp"]
    if not entries:
        return None
    loaded = []
    for entry in entries:
        meta = mapping(entry.get("meta"))
        if meta:  # Only a model that is loaded has it.
            context = whole_number(meta.get("n_ctx"))
            weights = whole_number(meta.get("size"))
            loaded.append(LoadedModel(name_of(entry), context, weights=weights))
    return loaded


_READERS: dict[str, Callable[[Json], list[LoadedModel] | None]] = {
    "/api/ps": _read_ollama,
    "/v1/models": _read_llama_cpp,
    "/api/v0/models": _read_lm_studio,
}


def _check_reach(listing: Listing) -> Check:
    if listing.status:
        return Check("reach", "ok", "It answers.")
    first = "Check the network and any proxy"
    if listing.provider.origin.is_local:
        first = "Start it"
    advice = f"{first}, or correct providers.{listing.provider.name}.base_url."
    return Check("reach", "failed", listing.problem or "", advice)


async def _check_auth(context: CheckContext, listing: Listing) -> Check:
    provider = listing.provider
    variable = provider.key_variable
    key = context.key_of(provider)
    if variable and not key:
        advice = f"Export {variable}, then start Mellow again."
        return Check(
            "auth", "failed", f"{variable}, which should hold its key, is not set.", advice
        )
    if _is_refused(listing):
        if key:
            refused = f"It refuses the key in {variable}"
            advice = f"Put a valid key in {variable}."
        else:
            refused = "It wants a key"
            advice = f"Name the key's variable in providers.{provider.name}.api_key_env."
        return Check(
            "auth", "failed", f"{refused} (HTTP {listing.status}).", advice, listing.problem
        )
    if listing.problem:
        return Check("auth", "not tried", "its models could not be listed.")
    if not key:
        return Check("auth", "not tried", "no key is set, and listing models needs none.")
    if _is_refused(await list_models(context.sender, provider, None)):
        return Check("auth", "ok", f"It takes the key in {variable}, and refuses a call without.")
    unproven = f"listing models needs no key, so it does not prove {variable}."
    advice = f"`mellow doctor --model {provider.name}/MODEL` sends a request with it."
    return Check("auth", "not tried", unproven, advice)


def _is_refused(listing: Listing) -> bool:
    # Gemini and xAI answer a bad key with 400.
    blames_key = listing.status == 400 and "key" in (listing.problem or "").lower()
    return listing.status in (401, 403) or blames_key


def _check_models(listing: Listing) -> Check:
    provider = listing.provider
    models = listing.models
    if listing.status is None:
        return Check("models", "not tried", "it is not reached.")
    if _is_refused(listing):
        return Check("models", "not tried", "it refused.")
    if listing.problem:
        advice = f"Check providers.{provider.name}.base_url and api."
        if listing.status == 429 or listing.status >= 500:
            advice = "The fault is the provider's. Look at its log or status page, and try again."
        unlisted = f"{provider.models_url} gives no model list (HTTP {listing.status})."
        if listing.problem.endswith("not a model list"):
            return Check("models", "failed", unlisted, advice)
        return Check("models", "failed", unlisted, advice, quoted=listing.problem)
    if not models:
        advice = "Load one there."
        if provider.api == "ollama":
            advice = "`ollama pull MODEL` gets one."
        return Check("models", "warning", "It lists none.", advice)
    named = ", ".join(models[:_MODELS_NAMED])
    if len(models) > _MODELS_NAMED:
        named += ", …"
    return Check("models", "ok", f"It lists {plural(len(models), 'model')}.", quoted=named)


def _check_loaded(models: list[LoadedModel] | None) -> Check:
    if models is None:
        return Check("loaded", "not tried", "this provider does not tell.")
    if not models:
        return Check("loaded", "ok", "Nothing, so the first request waits for a model to load.")
    described = "\n".join(map(_describe, models))
    if any(0 < (one.on_gpu or 0) < (one.memory or 0) for one in models):
        advice = "What is split between GPU and CPU is slow. Use a smaller model or context."
        return Check("loaded", "warning", described, advice)
    return Check("loaded", "ok", described)


def _describe(loaded: LoadedModel) -> str:
    model, context, memory, on_gpu, weights = loaded
    facts = []
    if weights:
        facts.append(f"{format_size(weights)} of weights")
    if memory:
        facts.append(f"{format_size(memory)} of memory")
        if on_gpu:
            facts.append(f"{on_gpu / memory:.0%} on the GPU")
        elif on_gpu == 0:
            facts.append("on the CPU")
    if context:
        facts.append(f"context {context:,}")
    return f"{model}: {', '.join(facts) or 'loaded'}."
