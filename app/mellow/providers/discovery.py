"""Where providers are likely to be, going by custom and by the environment."""

import re
from collections.abc import Mapping

from mellow.addresses import origin_of
from mellow.masking.values import is_placeholder
from mellow.providers.provider import Provider
from mellow.settings import Api

_SAVED = "MELLOW_SAVED_"
POINTED_AT = "MELLOW_URL"
_SDK_PATHS = {"OPENAI_BASE_URL": "/v1", "ANTHROPIC_BASE_URL": "", "OLLAMA_HOST": ""}

_HOSTED: tuple[tuple[str, Api, str, str], ...] = (
    ("openai", "openai", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    ("anthropic", "anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com"),
    ("gemini", "gemini", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com"),
    ("openrouter", "openai", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    ("groq", "openai", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    ("mistral", "openai", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    ("deepseek", "openai", "DEEPSEEK_API_KEY", "https://api.deepseek.com/v1"),
    ("xai", "openai", "XAI_API_KEY", "https://api.x.ai/v1"),
)
PUBLIC_HOSTS = frozenset(origin_of(url).host for *_, url in _HOSTED)


def local_candidates(environment: Mapping[str, str]) -> list[Provider]:
    """Each counts as found only once it has listed its models."""
    llama_port = environment.get("LLAMA_ARG_PORT", "8080")
    candidates = [
        Provider("ollama", "ollama", _ollama_url(_before_mellow(environment, "OLLAMA_HOST"))),
        Provider("llama.cpp", "openai", f"http://127.0.0.1:{llama_port}/v1"),
        Provider("lmstudio", "openai", "http://127.0.0.1:1234/v1"),
    ]
    return [candidate for candidate in candidates if _is_url(candidate.base_url)]


def hosted_providers(environment: Mapping[str, str]) -> list[Provider]:
    providers = []
    for name, api, variable, usual_url in _HOSTED:
        key = environment.get(variable, "").strip()
        # The key belongs to whichever server the user's own SDK would send it to.
        url = _before_mellow(environment, variable.replace("API_KEY", "BASE_URL")) or usual_url
        if not is_placeholder(key) and not key.startswith("mlw_") and _is_url(url):
            providers.append(Provider(name, api, url.rstrip("/"), variable))
    return providers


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
    if not environment.get("ANTHROPIC_API_KEY") and not environment.get("ANTHROPIC_AUTH_TOKEN"):
        variables["ANTHROPIC_API_KEY"] = "unused"
    return variables


def _before_mellow(environment: Mapping[str, str], variable: str) -> str:
    """The saved value counts only until the user points the variable somewhere else."""
    value, mellow = environment.get(variable, "").strip(), environment.get(POINTED_AT)
    if mellow and (value == mellow or value.startswith(f"{mellow}/")):
        return environment.get(_SAVED + variable, "").strip()
    return value


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST may leave out the scheme, the host or the port."""
    if "://" not in host:
        host = host.rstrip("/")
        port = "" if re.search(r":\d+$", host) else ":11434"
        host = f"http://{host}{port}".replace("//:", "//127.0.0.1:")
    return host.replace("//0.0.0.0", "//127.0.0.1").rstrip("/")


def _is_url(url: str) -> bool:
    try:
        origin_of(url)
    except ValueError:
        return False
    return True
