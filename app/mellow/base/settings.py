"""The settings in config.toml, and a reader that follows changes to the file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.base.home import file_version
from mellow.base.ignore_rules import checked_rule
from mellow.base.tomlfile import ANY_CASE, Table, read_toml
from mellow.base.user_code import checked_reference

Api = Literal["openai", "anthropic", "ollama", "gemini"]

_SIZE_UNITS = {"m": 2**20, "g": 2**30, "t": 2**40}


def _days(value: Any) -> float | None:
    """Reads a retention as days. None is forever."""
    text = str(value).strip().lower()
    if text == "forever":
        return None
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*(?:d|days?)?", text)
    if not found or not float(found[1]):
        raise ValueError('must be a number of days, such as "30d", or "forever"')
    return float(found[1])


def _size(value: Any) -> int | None:
    """Reads a size as bytes. None is unlimited."""
    text = str(value).strip().lower()
    if text == "unlimited":
        return None
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*([mgt])i?b?", text)
    size = round(float(found[1]) * _SIZE_UNITS[found[2]]) if found else 0
    if size < _SIZE_UNITS["m"]:
        raise ValueError('must be at least 1 MB, such as "500MB" or "2GB", or "unlimited"')
    return size


def _base_url(url: str, key_setting: str = "api_key_env") -> str:
    url = url.strip().rstrip("/")
    try:
        origin_of(url)
    except ValueError:
        raise ValueError('must be a whole URL, such as "http://127.0.0.1:11434/v1"') from None
    if re.search(r"[?#\s]|//[^/]*@", url):
        raise ValueError(f"must hold no query, spaces or password. Name a key with {key_setting}")
    return url


def _traces_url(url: str) -> str:
    base = _base_url(url, "headers_env").removesuffix("/v1/traces").removesuffix("/v1")
    return f"{base}/v1/traces"


def _matching(pattern: str, fix: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(fix)
        return value

    return AfterValidator(check)


_NOT_A_BOOLEAN = BeforeValidator(lambda value: None if isinstance(value, bool) else value)
_NO_LAST_SLASH = AfterValidator(lambda origin: origin.rstrip("/"))

ProviderName = Annotated[
    str, _matching(r"[A-Za-z0-9][A-Za-z0-9_.-]*", "needs a name of letters, digits, - and _")
]
HeaderName = Annotated[str, _matching(r"[A-Za-z0-9_.-]+", "is not the name of a header")]
VariableName = Annotated[
    str,
    _matching(
        # A long run of letters and digits in both cases is a pasted key, such as gsk_….
        r"(?!.*(?=[^_]*[a-z])(?=[^_]*[A-Z0-9])[A-Za-z0-9]{24})[A-Za-z_][A-Za-z0-9_]*",
        'must name an environment variable, such as "OPENAI_API_KEY", not hold the key itself',
    ),
]


class ServerSettings(Table):
    """Where the server listens, and whom it answers."""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, _NOT_A_BOOLEAN] = Field(default=1337, ge=0, le=65535)
    """0 takes any free port."""
    allowed_hosts: list[Annotated[str, ANY_CASE]] = Field(default_factory=list)
    """Further names in the `Host` header, such as `host.docker.internal`."""
    allowed_origins: list[Annotated[str, ANY_CASE, _NO_LAST_SLASH]] = Field(default_factory=list)
    """Web pages that may call the server."""


class LogSettings(Table):
    """What the log keeps, and for how long."""

    retention: Annotated[float | None, BeforeValidator(_days)] = 30
    """Days that a record is kept, such as `"30d"`, or `"forever"`."""
    max_size: Annotated[int | None, BeforeValidator(_size)] = None
    """A budget such as `"2GB"`, past which the oldest records are deleted, or `"unlimited"`."""
    content: Annotated[Literal["full", "metadata"], ANY_CASE] = "full"
    """Whether new records keep their bodies and headers."""


class MemorySettings(Table):
    """How long agents' memory is kept."""

    retention: Annotated[float | None, BeforeValidator(_days)] = 30
    """Days that a thread or a note is kept after its last use, or `"forever"`."""


class ReplaySettings(Table):
    """What a replay or a fork compares."""

    ignore: list[Annotated[str, AfterValidator(checked_rule)]] = Field(default_factory=list)
    """Rules as `--ignore` takes them, such as `"dates"` or `"header:x-run-id"`."""


class ProviderSettings(Table):
    """A model server or a hosted API."""

    api: Annotated[Api, ANY_CASE] = "openai"
    """The API that the provider speaks."""
    base_url: Annotated[str, AfterValidator(_base_url)]
    """Such as `"http://127.0.0.1:11434/v1"`."""
    api_key_env: VariableName | None = None
    """The environment variable that holds the key; never the key."""
    use_responses: bool = False
    """Agents ask it through OpenAI's Responses API, and not through its chat API."""


class WorkspaceSettings(Table):
    """Another Mellow server."""

    url: Annotated[str, AfterValidator(_base_url)]
    """The other server's address."""
    api_key_env: VariableName
    """The environment variable that holds its access key."""


class ForwardSettings(Table):
    """An OTLP/HTTP collector."""

    endpoint: Annotated[str, AfterValidator(_traces_url)]
    """The collector's URL. Without this table, nothing is forwarded."""
    headers_env: dict[HeaderName, VariableName] = Field(default_factory=dict)
    """For each header, the environment variable that holds its value."""
    content: bool = False
    """Whether messages and bodies go too."""


class Price(Table):
    """The user's own price for one model."""

    input: float = Field(ge=0, allow_inf_nan=False)
    """US dollars for a million input tokens."""
    output: float = Field(ge=0, allow_inf_nan=False)
    """The same for output tokens."""
    cached: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The same for input tokens that were read from a cache."""
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The same for input tokens that were written to a cache."""
    cache_write_1h: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The same for those that were written to a one-hour cache."""


class Settings(Table):
    """The whole of config.toml."""

    plugins: list[Annotated[str, AfterValidator(checked_reference)]] = Field(default_factory=list)
    """Hooks for every Mellow process, each as `"module:name"`."""
    discover: bool = True
    """Look for Ollama, llama.cpp, LM Studio and the usual key variables."""
    theme: Annotated[str, ANY_CASE] = "mellow"
    """The dashboard's colours: Mellow's own, or one of Textual's such as `"textual-light"`."""
    server: ServerSettings = Field(default_factory=ServerSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    memory: MemorySettings = Field(default_factory=MemorySettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    forward: ForwardSettings | None = None
    providers: dict[ProviderName, ProviderSettings] = Field(default_factory=dict)
    workspaces: dict[ProviderName, WorkspaceSettings] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    """By `model` or `provider/model`."""
    filters: dict[str, str] = Field(default_factory=dict)
    """Saved filters, by name."""
    keys: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each tab of the dashboard, a usual key and the one that takes its place."""


class SettingsFile:
    """The settings as the file now stands, so that an edit reaches running processes."""

    def __init__(self, path: Path, on_error: Callable[[str], None] | None = None) -> None:
        self.path = path
        self._on_error = on_error
        self._version = file_version(path)
        self._settings = self._read()

    @property
    def latest(self) -> Settings:
        """The settings as last read, without checking the file."""
        return self._settings

    def current(self) -> Settings:
        """Returns the settings, read again if the file has changed.

        After an edit that breaks the file, the last good settings stay in force.
        """
        version = file_version(self.path)
        if version != self._version:
            self._version = version
            try:
                self._settings = self._read()
            except UsageError as error:
                if self._on_error:
                    self._on_error(f"{error} The earlier settings stay in force.")
        return self._settings

    def _read(self) -> Settings:
        if not self.path.exists():
            return Settings()
        return read_toml(self.path, Settings)
