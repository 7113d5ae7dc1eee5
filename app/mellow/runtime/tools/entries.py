"""The models that validate the `[[tools]]` entries of an agent's file."""

import re
import shlex
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from mellow.base.addresses import origin_of
from mellow.base.tomlfile import ANY_CASE, Table
from mellow.base.user_code import checked_reference
from mellow.runtime.fields import PLACEHOLDER, Headers, JsonTable, not_one_table

Policy = Literal["auto", "ask", "deny"]
BodyKind = Literal["json", "form", "multipart"]
DEFAULT_TIMEOUT = 30
LONGEST_NAME = 64


def _upper_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().upper()
    return value


def valid_name(name: str) -> str:
    """The nearest name that is made of letters, digits, - and _."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")[:LONGEST_NAME] or "tool"


def _check_tool_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError("must be up to 64 letters, digits, - and _")
    return name


def fixed_host_url(url: str) -> str:
    """Validates a URL, whose host must not come from an argument or a variable."""
    # A fragment is never sent, and would swallow the query that is added after it.
    url = url.strip().partition("#")[0]
    if re.match(r"[^/]*//[^/?]*\{", url):
        raise ValueError("must not take its host from an argument or a variable. Write it out")
    try:
        origin_of(url)
    except ValueError:
        raise ValueError('must be a whole URL, such as "http://127.0.0.1:8001/stock"') from None
    return url


def _url_or_command(value: Any) -> Any:
    """Validates an `mcp` value. A URL stays text, and a command becomes a list of words."""
    if isinstance(value, str) and re.match(r"\s*\w+://", value):
        return fixed_host_url(value)
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("has a quote that is never closed. Close it") from None
    if not (isinstance(words, list) and words and all(isinstance(w, str) for w in words)):
        raise ValueError('must be a URL, or a command such as ["python", "server.py"]')
    return words


def _as_text(value: Any) -> Any:
    if isinstance(value, int):
        return str(value).lower()
    return value


_Name = Annotated[str, AfterValidator(_check_tool_name)]
_Url = Annotated[str, AfterValidator(fixed_host_url)]
_Policy = Annotated[Policy, ANY_CASE]
_Text = Annotated[str, AfterValidator(str.strip), Field(min_length=1)]


class _Entry(Table):
    approval: _Policy | None = None
    timeout: float = Field(default=DEFAULT_TIMEOUT, gt=0, allow_inf_nan=False)
    """In seconds."""


class _SingleToolEntry(_Entry):
    description: str = ""
    read_only: bool | None = None
    """Whether a retry may call it again. By default only a GET is read-only."""


class HttpEntry(_SingleToolEntry):
    """An entry for a tool that is one HTTP request."""

    name: _Name
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(_upper_case)
    ] = "GET"
    url: _Url
    headers: Headers = Field(default_factory=dict)
    parameters: dict[str, JsonTable] = Field(default_factory=dict)
    """A JSON Schema for each argument. One with a `default` is optional."""
    body: Annotated[BodyKind | None, ANY_CASE] = None
    files: dict[str, _Text] = Field(default_factory=dict)
    """For each part that is a file: that file, or a folder from which the model picks one."""

    @property
    def body_kind(self) -> BodyKind | None:
        """How the arguments are sent as a body, or None if they go in the query."""
        if self.body or self.files:
            return self.body or "multipart"
        return None if self.method in ("GET", "DELETE") else "json"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in PLACEHOLDER.findall(self.url):
            if name not in self.parameters:
                raise ValueError(
                    f'has {{{name}}} in its url. Add parameters.{name} = {{ type = "string" }}'
                )
        if self.method == "GET" and self.body_kind:
            raise ValueError('has a body, which a GET cannot carry. Add method = "POST"')
        if self.files and self.body_kind != "multipart":
            raise ValueError('has files, which need body = "multipart"')
        return self


class FunctionEntry(_SingleToolEntry):
    """An entry for a tool that is a Python function."""

    function: Annotated[str, AfterValidator(checked_reference)]
    name: _Name | None = None

    @property
    def tool_name(self) -> str:
        return self.name or valid_name(re.split(r"[:.]", self.function)[-1])


class GroupEntry(_Entry):
    """An entry that provides several tools: an OpenAPI document or an MCP server."""

    only: list[_Text] | None = None
    """The names of the tools to offer, which may have wildcards."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{0,32}$")] = ""
    approvals: dict[str, _Policy] = Field(default_factory=dict)
    read_only: list[_Text] = Field(default_factory=list)
    headers: Headers = Field(default_factory=dict)


class OpenApiEntry(GroupEntry):
    """An entry that makes a tool of each operation in an OpenAPI document."""

    openapi: _Text
    server: _Url | None = None
    files: _Text | None = None
    """The folder from which the model may pick files to upload."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if PLACEHOLDER.search(self.server or ""):
            raise ValueError("has a {placeholder} in its server. Write it out")
        if "://" in self.openapi:
            raise ValueError("has a URL for openapi. Save the document, and give its path")
        return self


class McpEntry(GroupEntry):
    """An entry for the tools of an MCP server, given by its URL or its command."""

    mcp: Annotated[str | list[str], PlainValidator(_url_or_command)]
    env: dict[str, Annotated[str, BeforeValidator(_as_text)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.mcp, str) and self.env:
            raise ValueError("has env, which only a command takes. For a URL, use headers")
        if isinstance(self.mcp, list) and self.headers:
            raise ValueError("has headers, which only a URL takes. For a command, use env")
        return self


ToolEntry = HttpEntry | FunctionEntry | OpenApiEntry | McpEntry
_KINDS: dict[str, type[ToolEntry]] = {
    "url": HttpEntry,
    "function": FunctionEntry,
    "openapi": OpenApiEntry,
    "mcp": McpEntry,
}


def _read_entry(given: Any) -> ToolEntry:
    """Validates an entry as the one kind that its keys name.

    A pydantic union would report each mistake once for every kind.
    """
    if isinstance(given, ToolEntry):
        return given
    if not isinstance(given, dict):
        return HttpEntry.model_validate(given)  # For pydantic's error about the type.
    keys = [key.lower() for key in given]
    kinds = [key for key in keys if key in _KINDS]
    if len(kinds) != 1:
        raise ValueError(f"must have exactly one of these keys: {', '.join(_KINDS)}")
    return _KINDS[kinds[0]].model_validate(given)


def _check_unique_names(entries: list[ToolEntry]) -> list[ToolEntry]:
    names = [entry.name for entry in entries if isinstance(entry, HttpEntry)]
    names += [entry.tool_name for entry in entries if isinstance(entry, FunctionEntry)]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"has {count} named {name}. Give each its own name")
    return entries


ToolEntries = Annotated[
    list[Annotated[ToolEntry, BeforeValidator(_read_entry)]],
    BeforeValidator(not_one_table),
    AfterValidator(_check_unique_names),
]
