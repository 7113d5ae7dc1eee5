"""Makes a tool of each OpenAPI operation that an entry selects."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.base.text import one_line
from mellow.capture.masking import Masker
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.tools.encoding import resolve_path
from mellow.runtime.tools.entries import OpenApiEntry, fixed_host_url
from mellow.runtime.tools.http_tools import Endpoint, HttpTool, policy_for
from mellow.runtime.tools.openapi.document import Document, read_document
from mellow.runtime.tools.openapi.signature import Signature
from mellow.runtime.tools.selection import select_tools

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_TEMPLATE = re.compile(r"\{([^{}]*)\}")
_LONGEST_DESCRIPTION = 1024


class _Operation(NamedTuple):
    method: str
    path: str
    fields: Json
    path_fields: Json
    """The path's own fields, which hold for each of its operations."""

    @property
    def name(self) -> str:
        default = "_".join([self.method.lower(), *re.findall(r"\w+", self.path)])
        return jsontext.string(self.fields.get("operationId")) or default

    @property
    def description(self) -> str:
        texts = dict.fromkeys(
            jsontext.string(self.fields.get(k)) for k in ("summary", "description")
        )
        text = ". ".join(text.strip().removesuffix(".") for text in texts if text)
        return one_line(text or f"{self.method} {self.path}", _LONGEST_DESCRIPTION)


def openapi_tools(entry: OpenApiEntry, folder: Path, masker: Masker) -> list[HttpTool]:
    """The tools of an `openapi` entry. Raises UsageError."""
    path = resolve_path(folder, entry.openapi)
    uploads = resolve_path(folder, entry.files) if entry.files else None
    try:
        document = read_document(path)
        operations = list(_operations(document))
        if not operations:
            raise UsageError("has no operations under `paths`.")
        schema_counter = count()
        tools = []
        for choice in select_tools(entry, [operation.name for operation in operations]):
            operation = operations[choice.position]
            signature = Signature(document, schema_counter, may_pick_files=uploads is not None)
            endpoint = _endpoint(entry, document, operation, signature, uploads)
            spec = ToolSpec(choice.name, operation.description, signature.schema())
            approval, is_read_only = policy_for(
                operation.method, choice.approval, choice.is_read_only or None
            )
            tool = HttpTool(
                spec=spec,
                approval=approval,
                is_read_only=is_read_only,
                endpoint=endpoint,
                timeout=entry.timeout,
                masker=masker,
            )
            tools.append(tool)
        return tools
    except UsageError as error:
        raise UsageError(f"{path} {error}") from None


def _operations(document: Document) -> Iterator[_Operation]:
    for path, item in jsontext.mapping(document.root.get("paths")).items():
        if not path.startswith("x-"):
            path_fields = document.resolved(item)
            for key, fields in path_fields.items():
                if key.upper() in _METHODS:
                    yield _Operation(key.upper(), path, jsontext.mapping(fields), path_fields)


def _endpoint(
    entry: OpenApiEntry,
    document: Document,
    operation: _Operation,
    signature: Signature,
    uploads: Path | None,
) -> Endpoint:
    """Adds the operation's parameters and body to `signature`, and returns its endpoint."""
    server, _, query = (entry.server or _server(document, operation)).partition("?")
    body = document.resolved(operation.fields.get("requestBody"))
    already_set = [("header", name.lower()) for name in entry.headers]
    already_set += [("query", pair.partition("=")[0].lower()) for pair in query.split("&")]
    for parameter in _parameters(document, operation):
        signature.add_parameter(parameter, already_set)
    url = server.rstrip("/") + _path(operation.path, query, signature)
    if operation.method not in ("GET", "HEAD"):
        signature.add_body(body)
    places = signature.places
    return Endpoint(
        method=operation.method,
        url=url,
        headers=entry.headers,
        places=places,
        media_type=signature.media_type,
        needs_body=body.get("required") is True,
        folders={name: uploads for name, place in places.items() if place.is_file and uploads},
        encodings=signature.encodings,
    )


def _parameters(document: Document, operation: _Operation) -> list[Json]:
    """The path's parameters and the operation's own, which override them."""
    parameters = {}
    for fields in (operation.path_fields, operation.fields):
        for item in jsontext.sequence(fields.get("parameters")):
            parameter = document.resolved(item)
            parameters[f"{parameter.get('in')} {parameter.get('name')}"] = parameter
    return list(parameters.values())


def _path(path: str, query: str, signature: Signature) -> str:
    """The path and query of a tool's URL, with the tool's argument names as placeholders.

    Whatever the document says, the result cannot extend the host's name, or name a `${VARIABLE}`.
    """
    path = path.partition("#")[0].removeprefix("/")
    path = _TEMPLATE.sub(lambda found: f"{{{signature.argument_for(found[1])}}}", path)
    path = "/" + path.replace("${", "%24{")
    if not query:
        return path
    separator = "&" if "?" in path else "?"
    return path + separator + query


def _server(document: Document, operation: _Operation) -> str:
    """The first server URL that applies to the operation, with its variables' defaults."""
    levels = (operation.fields, operation.path_fields, document.root)
    servers = (one for level in levels for one in jsontext.sequence(level.get("servers")))
    server = jsontext.mapping(next(servers, None))
    variables = jsontext.mapping(server.get("variables"))
    url = _TEMPLATE.sub(
        lambda found: str(jsontext.mapping(variables.get(found[1])).get("default", found[0])),
        jsontext.string(server.get("url")),
    )
    with suppress(ValueError):
        if "{" not in url:
            return fixed_host_url(url)
    example = "http://127.0.0.1:8000"
    if url.startswith("/"):
        example += url
    raise UsageError(f'names no whole server URL. Add one to the entry: server = "{example}".')
