"""The form that connects a model server: it tests an address, and saves it as a provider."""

import asyncio
import re
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple, get_args

import tomlkit
from pydantic import ValidationError

from mellow.base.addresses import with_scheme
from mellow.base.settings import Api, ProviderSettings, Settings
from mellow.base.text import plural
from mellow.base.tomledit import edit_toml, existing_key
from mellow.capture.masking import is_distinctive
from mellow.capture.providers import Listing, Provider, list_models
from mellow.core import Core
from mellow.tui.keygate import release_keys
from mellow.tui.pane import Pane
from mellow_widgets.dialogs import Option
from mellow_widgets.form import CheckField, ChoiceField, FieldError, Form, TextField

_DETECT = "detect"
_ENDPOINT = re.compile(
    r"/(chat/completions|completions|responses|messages|models|api/(chat|tags))$"
)
_APIS_BY_HOST: dict[str, Api] = {
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
}


class Connected(NamedTuple):
    """A saved provider: what it answered to the test, and what to tell the user."""

    listing: Listing
    message: str


async def connect(pane: Pane, known: Provider | None = None) -> Connected:
    """Adds a provider, or changes a `known` one."""
    core = pane.source.live_core

    async def test_and_save(form: Form) -> Connected:
        provider = _provider_in(form, core, known)
        pasted_key = form.text("key").strip()
        form.show_busy(f"Asking {provider.origin.authority} for its models…")
        release_keys()
        listing = await _test(core, provider, pasted_key, form.text("api") == _DETECT)
        if listing.problem and not form.is_checked("untested"):
            raise _explained(listing)
        provider = _named(core, listing.provider, needs_variable=bool(pasted_key))
        _save(core, provider)
        if pasted_key:
            core.catalogue.use_key(provider, pasted_key)
        message = _saved_text(provider, listing, bool(pasted_key))
        return Connected(replace(listing, provider=provider), message)

    return await pane.ask.form(_form(pane, known), test_and_save)


async def connect_and_choose(pane: Pane) -> str:
    """Adds a provider and lists its models. Returns the chosen one, as `provider/model`."""
    listing, message = await connect(pane)
    try:
        return await _choose_model(pane, listing)
    finally:
        pane.show_status(message, "good")  # Any sooner, the keys that choose would dismiss it.


async def _choose_model(pane: Pane, listing: Listing) -> str:
    name = listing.provider.name
    models = dict.fromkeys([*listing.chat_models, *listing.models])
    if not models:
        typed = await pane.ask.text(f"{name} lists no models", "Type a model's name to try it.")
        return f"{name}/{typed.strip()}"
    options = [Option(f"{name}/{model}", model) for model in models]
    title = f"Connected to {name}: {plural(len(models), 'model')}. Chat with one?"
    return await pane.ask.pick(title, options)


def remove(core: Core, name: str) -> None:
    """Takes a provider out of the settings."""
    edit_toml(core.settings.path, Settings, lambda file: _providers_in(file).pop(name))


def _form(pane: Pane, known: Provider | None) -> Form:
    given = known or Provider("", "openai", "")
    about_name = "Its models are called NAME/model."
    if known:
        about_name += f" Another name saves a copy, and {known.name} stays."
    fields = [
        TextField(
            "address",
            "Address",
            given.base_url,
            placeholder="127.0.0.1:11434 or https://api.openai.com/v1",
            help="Ollama, llama.cpp, vLLM, LM Studio, a proxy or a hosted API.",
        ),
        ChoiceField(
            "api",
            "API",
            [_DETECT, *get_args(Api)],
            known.api if known else _DETECT,
            help="Most servers speak OpenAI's.",
        ),
        TextField(
            "variable",
            "Key variable",
            given.key_variable or "",
            placeholder="none, or a name such as OPENAI_API_KEY",
            help="The environment variable that holds the key. Only its name is saved.",
        ),
        TextField(
            "key",
            "Or paste a key",
            is_secret=True,
            help="Used until this dashboard closes, and never written to disk.",
        ),
        TextField(
            "name",
            "Name",
            given.name,
            placeholder="made from the address",
            help=about_name,
        ),
        CheckField("untested", "Untested", False, "save it even if the test fails"),
    ]
    title = f"Provider {known.name}" if known else "Connect a model"
    about = pane.note_on_saving("Mellow asks the server for its models.")
    return Form(title, fields, about, "test and save")


def _provider_in(form: Form, core: Core, known: Provider | None) -> Provider:
    """The provider that the form describes. Its name may be empty. Raises FieldError."""
    masker = core.capture.caught_up_masker()
    key = form.text("key").strip()
    # These three are saved as they are typed.
    for field in ("address", "variable", "name"):
        text = form.text(field)
        if masker.text(text) != text or (len(key) > 8 and key in text):
            raise FieldError(field, "This looks like a key. Put it under “Or paste a key”.")
    if not key.isascii() or not key.isprintable():
        raise FieldError("key", "A key is one line of plain characters. Paste it again.")
    settings = _checked_settings(form)
    name = form.text("name").strip()
    if name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise FieldError("name", "A name is letters, digits, - and _, such as local.")
    provider = Provider(name, settings.api, settings.base_url, settings.api_key_env)
    taken = core.settings.current().providers.get(name)
    if taken and taken.base_url != provider.base_url and not (known and known.name == name):
        raise FieldError("name", f"{name} is the provider at {taken.base_url}. Choose another.")
    gateway_ports = [core.catalogue.gateway_port]
    gateway_ports += [int(peer.url.rpartition(":")[2]) for peer in core.bridge.peers if peer.url]
    if provider.origin.is_local and provider.origin.port in gateway_ports:
        raise FieldError(
            "address", "That is Mellow's own gateway. Give the model server's address."
        )
    return provider


def _checked_settings(form: Form) -> ProviderSettings:
    given = {
        "base_url": base_url_of(form.text("address")),
        "api_key_env": form.text("variable").strip().removeprefix("$") or None,
    }
    if form.text("api") != _DETECT:
        given["api"] = form.text("api")
    try:
        return ProviderSettings.model_validate(given)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("base_url",):
            problem = "Give an address such as 127.0.0.1:11434, with no query, spaces or password."
            raise FieldError("address", problem) from None
        problem = "Give a variable's name here. The key itself goes under “Or paste a key”."
        raise FieldError("variable", problem) from None


def base_url_of(address: str) -> str:
    """The base URL for an address as people type it: a port, a host, or an endpoint's URL."""
    address = address.strip().strip("\"'").rstrip("/")
    if re.fullmatch(r":?\d+", address):
        address = f"127.0.0.1:{address.removeprefix(':')}"
    address = with_scheme(address)
    return _ENDPOINT.sub("", address.replace("//0.0.0.0", "//127.0.0.1"))


async def _test(core: Core, provider: Provider, pasted_key: str, detects: bool) -> Listing:
    """Asks for the provider's models. To detect its API, it tries each likely one."""
    await asyncio.to_thread(import_module, "httpx")
    key = pasted_key or core.catalogue.find_key(provider)
    if provider.key_variable and not key:
        raise FieldError(
            "key", "That variable was not set when Mellow started. Paste the key to use it now."
        )
    if is_distinctive(pasted_key):
        core.capture.caught_up_masker().known.pin(pasted_key)
    listings = []
    for candidate in _candidates(provider) if detects else [provider]:
        listing = await list_models(core.sender, candidate, key)
        if detects and _is_ollama(listing):
            address = candidate.base_url.removesuffix("/v1")
            native = replace(candidate, api="ollama", base_url=address)
            listing = _first_good(await list_models(core.sender, native, key), listing)
        if not listing.problem or listing.status is None:
            return listing
        listings.append(listing)
    refusals = (listing for listing in listings if listing.status in (401, 403))
    return next(refusals, listings[0])


def _candidates(provider: Provider) -> list[Provider]:
    if provider.origin.host in _APIS_BY_HOST:
        return [replace(provider, api=_APIS_BY_HOST[provider.origin.host])]
    if provider.base_url.endswith("/v1"):
        return [provider, replace(provider, api="anthropic")]
    with_version = replace(provider, base_url=f"{provider.base_url}/v1")
    ollama = replace(provider, api="ollama")
    return [with_version, provider, ollama, replace(provider, api="anthropic")]


def _is_ollama(listing: Listing) -> bool:
    """Whether a list in OpenAI's format is Ollama's, whose own API tells what is loaded."""
    return any(entry.get("owned_by") == "library" for entry in listing.entries.values())


def _first_good(listing: Listing, otherwise: Listing) -> Listing:
    return otherwise if listing.problem else listing


def _explained(listing: Listing) -> FieldError:
    problem = (listing.problem or "").rstrip(".")
    if listing.status in (401, 403):
        return FieldError("variable", f"{problem}. The server wants a valid key.")
    if listing.status:
        return FieldError("address", f"{problem}. Check the address's path, and the API.")
    return FieldError("address", listing.problem or "")


def _named(core: Core, provider: Provider, *, needs_variable: bool) -> Provider:
    """The provider with a name, and with a variable to hold its key if it needs one."""
    if not provider.name:
        provider = replace(provider, name=_name_for(provider, core.settings.current()))
    if needs_variable and not provider.key_variable:
        # Not a vendor's usual variable: discovery would send that key to the vendor too.
        name = re.sub(r"\W", "_", provider.name.upper())
        provider = replace(provider, key_variable=f"MELLOW_{name}_KEY")
    return provider


def _name_for(provider: Provider, settings: Settings) -> str:
    """The name that this address already has, or else an unused one."""
    for name, saved in settings.providers.items():
        if saved.base_url == provider.base_url:
            return name
    stem = "server"
    domain = re.search(r"([a-z0-9][a-z0-9-]*)\.[a-z]+$", provider.origin.host)
    if provider.api in ("ollama", "gemini"):
        stem = provider.api
    elif provider.origin.is_local:
        stem = "local"
    elif domain:
        stem = domain[1]
    name = stem
    count = 1
    while name in settings.providers:
        count += 1
        name = f"{stem}{count}"
    return name


def _save(core: Core, provider: Provider) -> None:
    values = {
        "api": provider.api,
        "base_url": provider.base_url,
        "api_key_env": provider.key_variable,
    }

    def change(file: Any) -> None:
        providers = _providers_in(file)
        if provider.name not in providers:
            providers[provider.name] = {key: value for key, value in values.items() if value}
            return
        table = providers[provider.name]
        for name, value in values.items():
            key = next((key for key in table if key.lower().replace("-", "_") == name), name)
            if value is None:
                table.pop(key, None)
            elif table.get(key) != value:
                table[key] = value

    edit_toml(core.settings.path, Settings, change)


def _providers_in(file: Any) -> Any:
    return file.setdefault(existing_key("providers", file), tomlkit.table(is_super_table=True))


def _saved_text(provider: Provider, listing: Listing, has_pasted_key: bool) -> str:
    found = "untested" if listing.problem else f"with {plural(len(listing.models), 'model')}"
    text = f"Saved the provider {provider.name}, {found}."
    if has_pasted_key:
        text += (
            " The key lasts until you quit. For the gateway and for next time, "
            f"set {provider.key_variable} before you start Mellow."
        )
    return text
