"""Checks each provider: whether it is reached, takes the key, and lists and loads models."""

from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import NamedTuple

from mellow.base.errors import MellowError
from mellow.base.jsontext import Json, mapping
from mellow.base.text import plural
from mellow.base.units import format_size
from mellow.capture.http.sender import Sender
from mellow.capture.providers.discovery import PUBLIC_HOSTS
from mellow.capture.providers.listing import Listing, entries_in, list_models, look_up, name_of
from mellow.capture.providers.provider import Provider
from mellow.dialects.conversation import token_count as whole_number
from mellow.doctor.check import Check
from mellow.doctor.context import NEEDS_SETTINGS, CheckContext

_MODELS_NAMED = 4


class Resident(NamedTuple):
    """Sizes are in bytes. What the server does not tell is None."""

    model: str
    context: int | None = None
    memory: int | None = None
    on_gpu: int | None = None
    weights: int | None = None


async def loaded_models(
    sender: Sender, provider: Provider, key: str | None
) -> list[Resident] | None:
    """None if the server does not tell."""
    if provider.origin.host in PUBLIC_HOSTS:
        return None
    # All three speak OpenAI's API too, so the settings do not say which one this is.
    with suppress(MellowError):
        for path, read in _READERS.items():
            status, document = await look_up(sender, provider, provider.url_for(path), key)
            if status == 200 and (loaded := read(document)) is not None:
                return loaded
    return None


def _ollama(document: Json) -> list[Resident] | None:
    if "models" not in document:
        return None
    figures = ("context_length", "size", "size_vram")
    return [
        Resident(name_of(entry), *(whole_number(entry.get(name)) for name in figures))
        for entry in entries_in(document)
    ]


def _lm_studio(document: Json) -> list[Resident] | None:
    entries = entries_in(document)
    if not any("state" in entry for entry in entries):
        return None
    return [
        Resident(name_of(entry), whole_number(entry.get("loaded_context_length")))
        for entry in entries
        if entry.get("state") == "loaded"
    ]


def _llama_cpp(document: Json) -> list[Resident] | None:
    """Only a model that is loaded has `meta`."""
    entries = [entry for entry in entries_in(document) if entry.get("owned_by") == "llamacpp"]
    loaded = [
        Resident(
            name_of(entry), whole_number(meta.get("n_ctx")), weights=whole_number(meta.get("size"))
        )
        for entry in entries
        if (meta := mapping(entry.get("meta")))
    ]
    return loaded if entries else None


_READERS: dict[str, Callable[[Json], list[Resident] | None]] = {
    "/api/ps": _ollama,
    "/v1/models": _llama_cpp,
    "/api/v0/models": _lm_studio,
}


async def check_discovery(visit: CheckContext) -> AsyncGenerator[Check, None]:
    """Says nothing if there are providers and all are in use."""
    if visit.settings is None:
        yield Check("providers", "not tried", NEEDS_SETTINGS)
        return
    for name in sorted(visit.settings.providers.keys() - {one.name for one in visit.declared}):
        ignored = f"The provider {name} has Mellow's own address, so it is ignored."
        advice = f"Set providers.{name}.base_url to the model server's address."
        yield Check("providers", "failed", ignored, advice)
    if not visit.declared and not await visit.listings():
        places = ", ".join(one.origin.authority for one in visit.candidates)
        none = f"None is set up, and none was found at {places}." if places else "None is set up."
        advice = f"Start a model server, or add one to {visit.home.settings_file}."
        yield Check("providers", "warning", f"{none} Only `mellow run` works without.", advice)


async def check_provider(visit: CheckContext, provider: Provider) -> AsyncGenerator[Check, None]:
    listing = await visit.listing(provider)
    if listing.problem and provider not in visit.declared:
        return  # Discovery looked here and found nothing.
    yield _reach(listing)
    yield await _auth(visit, listing)
    yield _models(listing)
    if listing.problem:
        yield Check("loaded", "not tried", "its models could not be listed.")
    else:
        yield _loaded(await loaded_models(visit.sender, provider, visit.key_of(provider)))


def _reach(listing: Listing) -> Check:
    if listing.status:
        return Check("reach", "ok", "It answers.")
    first = "Start it" if listing.provider.origin.is_local else "Check the network and any proxy"
    advice = f"{first}, or correct providers.{listing.provider.name}.base_url."
    return Check("reach", "failed", listing.problem or "", advice)


async def _auth(visit: CheckContext, listing: Listing) -> Check:
    provider = listing.provider
    variable, key = provider.key_variable, visit.key_of(provider)
    if variable and not key:
        advice = f"Export {variable}, then start Mellow again."
        return Check(
            "auth", "failed", f"{variable}, which should hold its key, is not set.", advice
        )
    if _is_refused(listing):
        refused = f"It refuses the key in {variable}" if key else "It wants a key"
        advice = f"Put a valid key in {variable}."
        if not key:
            advice = f"Name the key's variable in providers.{provider.name}.api_key_env."
        return Check(
            "auth", "failed", f"{refused} (HTTP {listing.status}).", advice, listing.problem
        )
    if listing.problem:
        return Check("auth", "not tried", "its models could not be listed.")
    if not key:
        return Check("auth", "not tried", "no key is set, and listing models needs none.")
    if _is_refused(await list_models(visit.sender, provider, None)):
        return Check("auth", "ok", f"It takes the key in {variable}, and refuses a call without.")
    unproven = f"listing models needs no key, so it does not prove {variable}."
    advice = f"`mellow doctor --model {provider.name}/MODEL` sends a request with it."
    return Check("auth", "not tried", unproven, advice)


def _is_refused(listing: Listing) -> bool:
    # Gemini and xAI answer a bad key with 400.
    blames_key = listing.status == 400 and "key" in (listing.problem or "").lower()
    return listing.status in (401, 403) or blames_key


def _models(listing: Listing) -> Check:
    provider, models = listing.provider, listing.models
    if listing.status is None or _is_refused(listing):
        return Check(
            "models", "not tried", "it refused." if listing.status else "it is not reached."
        )
    if listing.problem:
        advice = f"Check providers.{provider.name}.base_url and api."
        if listing.status == 429 or listing.status >= 500:
            advice = "The fault is the provider's. Look at its log or status page, and try again."
        unlisted = f"{provider.models_url} gives no model list (HTTP {listing.status})."
        said = None if listing.problem.endswith("not a model list") else listing.problem
        return Check("models", "failed", unlisted, advice, said)
    if not models:
        advice = "`ollama pull MODEL` gets one." if provider.api == "ollama" else "Load one there."
        return Check("models", "warning", "It lists none.", advice)
    named = ", ".join(models[:_MODELS_NAMED]) + ", …" * (len(models) > _MODELS_NAMED)
    return Check("models", "ok", f"It lists {plural(len(models), 'model')}.", quoted=named)


def _loaded(residents: list[Resident] | None) -> Check:
    if residents is None:
        return Check("loaded", "not tried", "this provider does not tell.")
    if not residents:
        return Check("loaded", "ok", "Nothing, so the first request waits for a model to load.")
    described = "\n".join(map(_described, residents))
    if any(0 < (one.on_gpu or 0) < (one.memory or 0) for one in residents):
        advice = "What is split between GPU and CPU is slow. Use a smaller model or context."
        return Check("loaded", "warning", described, advice)
    return Check("loaded", "ok", described)


def _described(resident: Resident) -> str:
    model, context, memory, on_gpu, weights = resident
    facts = [f"{format_size(weights)} of weights"] if weights else []
    if memory:
        facts.append(f"{format_size(memory)} of memory")
        if on_gpu is not None:
            facts.append(f"{on_gpu / memory:.0%} on the GPU" if on_gpu else "on the CPU")
    if context:
        facts.append(f"context {context:,}")
    return f"{model}: {', '.join(facts) or 'loaded'}."
