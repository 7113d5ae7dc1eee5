"""Finds providers from the environment's variables and from the usual local ports."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mellow.base.addresses import origin_of
from mellow.base.settings import Api
from mellow.capture.masking import is_placeholder
from mellow.capture.providers.provider import ANTHROPIC_TOKEN, Provider

_SAVED = "MELLOW_SAVED_"
POINTED_AT = "MELLOW_URL"
_SDK_PATHS = {"OPENAI_BASE_URL": "/v1", "ANTHROPIC_BASE_URL": "", "OLLAMA_HOST": ""}


class _Vendor(NamedTuple):
    name: str
    api: Api
    url: str
    key_prefixes: tuple[str, ...] = ()
    """How its keys start, where no other vendor's start the same way."""
    more_key_variables: tuple[str, ...] = ()
    more_url_variables: tuple[str, ...] = ()

    @property
    def key_variables(self) -> tuple[str, ...]:
        return (f"{self.name.upper()}_API_KEY", *self.more_key_variables)

    @property
    def url_variables(self) -> tuple[str, ...]:
        """The variables that may name its URL. LangChain and LiteLLM read NAME_API_BASE."""
        name = self.name.upper()
        return (f"{name}_BASE_URL", *self.more_url_variables, f"{name}_API_BASE")


_VENDORS = (
    _Vendor("openai", "openai", "https://api.openai.com/v1", ("sk-proj-", "sk-svcacct-")),
    _Vendor(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        ("sk-ant-",),
        more_key_variables=(ANTHROPIC_TOKEN,),
        more_url_variables=("ANTHROPIC_API_URL",),
    ),
    _Vendor(
        "gemini",
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("AIza",),
        more_key_variables=("GOOGLE_API_KEY",),
        more_url_variables=("GOOGLE_GEMINI_BASE_URL",),
    ),
    _Vendor("openrouter", "openai", "https://openrouter.ai/api/v1", ("sk-or-",)),
    _Vendor("groq", "openai", "https://api.groq.com/openai/v1", ("gsk_",)),
    _Vendor("mistral", "openai", "https://api.mistral.ai/v1"),
    _Vendor("deepseek", "openai", "https://api.deepseek.com/v1"),
    _Vendor("xai", "openai", "https://api.x.ai/v1", ("xai-",)),
)
PUBLIC_HOSTS = frozenset(origin_of(vendor.url).host for vendor in _VENDORS)


def issuer_of(key: str) -> str | None:
    """The host of the vendor whose keys look like this one."""
    for vendor in _VENDORS:
        if key.startswith(vendor.key_prefixes):
            return origin_of(vendor.url).host
    return None


def local_candidates(environment: Mapping[str, str]) -> list[Provider]:
    """The usual local servers. One counts as found only once it has listed its models."""
    llama_port = environment.get("LLAMA_ARG_PORT", "8080")
    candidates = [
        Provider("ollama", "ollama", _ollama_url(_before_mellow(environment, "OLLAMA_HOST"))),
        Provider("llama.cpp", "openai", f"http://127.0.0.1:{llama_port}/v1"),
        Provider("lmstudio", "openai", "http://127.0.0.1:1234/v1"),
    ]
    return [candidate for candidate in candidates if _is_url(candidate.base_url)]


def hosted_providers(environment: Mapping[str, str]) -> list[Provider]:
    """The vendors whose keys are in the environment.

    Each is at the URL to which the user's own SDK would send that key.
    """
    providers = []
    for vendor in _VENDORS:
        url = _base_url(vendor, environment)
        if not _is_url(url):
            continue
        for variable in vendor.key_variables:
            if _is_key_for(origin_of(url).host, variable, environment):
                providers.append(Provider(vendor.name, vendor.api, url, variable))
                break
    return providers


def _base_url(vendor: _Vendor, environment: Mapping[str, str]) -> str:
    """The vendor's URL, or the one that a variable puts in its place."""
    for variable in vendor.url_variables:
        url = _before_mellow(environment, variable).rstrip("/")
        if url:
            if vendor.url.startswith(f"{url}/"):
                return vendor.url
            if vendor.name == "groq" and not url.endswith("/v1"):
                return f"{url}/openai/v1"  # As Groq's SDK does.
            return url
    return vendor.url


def _is_key_for(host: str, variable: str, environment: Mapping[str, str]) -> bool:
    """Whether the variable holds a real key that is meant for this host."""
    key = environment.get(variable, "").strip()
    if is_placeholder(key) or key.startswith("mlw_"):
        return False
    if host not in PUBLIC_HOSTS:
        return True
    # A program may name another server in its code, and keep that one's key in this variable.
    if variable == "OPENAI_API_KEY":
        is_azure = environment.get("OPENAI_API_TYPE", "").lower().startswith("azure")
        if is_azure or ("AZURE_OPENAI_ENDPOINT" in environment and not key.startswith("sk-")):
            return False
    if variable == "GOOGLE_API_KEY":
        is_vertex = environment.get("GOOGLE_GENAI_USE_VERTEXAI", "").lower() in ("1", "true")
        if is_vertex:
            return False
    # This token is mostly for a gateway, whose URL may be set where Mellow cannot see it.
    if variable == ANTHROPIC_TOKEN:
        return issuer_of(key) == host or host != "api.anthropic.com"
    return issuer_of(key) in (None, host)


def pointed_at(url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that point SDKs at Mellow, and let a later Mellow find the real servers."""
    variables = {name: url + path for name, path in _SDK_PATHS.items()}
    for name in _SDK_PATHS:
        before = _before_mellow(environment, name)
        variables[_SAVED + name] = "" if before.rstrip("/") == variables[name] else before
    variables[POINTED_AT] = url
    # The SDKs refuse to start without a key, even for a server that checks none.
    if not environment.get("OPENAI_API_KEY"):
        variables["OPENAI_API_KEY"] = "unused"
    if not environment.get("ANTHROPIC_API_KEY") and not environment.get(ANTHROPIC_TOKEN):
        variables["ANTHROPIC_API_KEY"] = "unused"
    return variables


def _before_mellow(environment: Mapping[str, str], variable: str) -> str:
    """The variable's value, or the one saved for it if it now points at Mellow."""
    value = environment.get(variable, "").strip()
    mellow = environment.get(POINTED_AT)
    if mellow and (value == mellow or value.startswith(f"{mellow}/")):
        return environment.get(_SAVED + variable, "").strip()
    return value


def _ollama_url(host: str) -> str:
    """The URL for a value of OLLAMA_HOST, which may lack the scheme, the host or the port."""
    if "://" not in host:
        address, slash, path = host.partition("/")
        port = "" if re.search(r":\d+$", address) else ":11434"
        host = f"http://{address}{port}{slash}{path}".replace("//:", "//127.0.0.1:")
    return host.replace("//0.0.0.0", "//127.0.0.1").rstrip("/")


def _is_url(url: str) -> bool:
    try:
        origin_of(url)
    except ValueError:
        return False
    return True
