"""Makes a tool of each operation that an entry chooses."""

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
from mellow.capture.masking.masker import Masker
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.tools.encoding import beside
from mellow.runtime.tools.entries import OpenApiEntry, fixed_host_url
from mellow.runtime.tools.http_tools import Endpoint, HttpAction, terms_for
from mellow.runtime.tools.openapi.document import Document, read_document
from mellow.runtime.tools.openapi.signature import Signature
from mellow.runtime.tools.selection import choose

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_TEMPLATE = re.compile(r"\{([^{}]*)\}")
_LONGEST_DESCRIPTION = 1024


class _Operation(NamedTuple):
    method: str
    path: str
    fields: Json
    shared: Json
    """The path's own fields, which hold for each of its operations."""

    @property
    def name(self) -> str:
        made_up = "_".join([self.method.lower(), *re.findall(r"\w+", self.path)])
        return jsontext.string(self.fields.get("operationId")) or made_up

    @property
    def description(self) -> str:
        texts = dict.fromkeys(
            jsontext.string(self.fields.get(k)) for k in ("summary", "description")
        )
        text = ". ".join(text.strip().removesuffix(".") for text in texts if text)
        return one_line(text or f"{self.method} {self.path}", _LONGEST_DESCRIPTION)


def openapi_tools(entry: OpenApiEntry, folder: Path, masker: Masker) -> list[HttpAction]:
    path = beside(folder, entry.openapi)
    uploads = beside(folder, entry.files) if entry.files else None
    try:
        document = read_document(path)
        if not (operations := list(_operations(document))):
            raise UsageError("has no operations under `paths`.")
        tally, tools = count(), []
        for choice in choose(entry, [operation.name for operation in operations]):
            operation = operations[choice.position]
            signature = Signature(document, tally, may_pick_files=uploads is not None)
            endpoint = _endpoint(entry, document, operation, signature, uploads)
            spec = ToolSpec(choice.name, operation.description, signature.schema())
            terms = terms_for(operation.method, choice.approval, choice.is_read_only or None)
            tools.append(HttpAction(spec, *terms, endpoint, entry.timeout, masker))
        return tools
    except UsageError as error:
        raise UsageError(f"{path} {error}") from None


def _operations(document: Document) -> Iterator[_Operation]:
    for path, item in jsontext.mapping(document.root.get("paths")).items():
        if not path.startswith("x-"):
            shared = document.resolved(item)
            for key, fields in shared.items():
                if key.upper() in _METHODS:
                    yield _Operation(key.upper(), path, jsontext.mapping(fields), shared)


def _endpoint(
    entry: OpenApiEntry,
    document: Document,
    operation: _Operation,
    signature: Signature,
    uploads: Path | None,
) -> Endpoint:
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
        operation.method,
        url,
        entry.headers,
        places,
        signature.media_type,
        needs_body=body.get("required") is True,
        folders={name: uploads for name, place in places.items() if place.is_file and uploads},
        encodings=signature.encodings,
    )


def _parameters(document: Document, operation: _Operation) -> list[Json]:
    lists = (jsontext.sequence(f.get("parameters")) for f in (operation.shared, operation.fields))
    parameters = (document.resolved(one) for some in lists for one in some)
    return list({f"{one.get('in')} {one.get('name')}": one for one in parameters}.values())


def _path(path: str, query: str, signature: Signature) -> str:
    """Whatever the document says, this cannot go on from the host, or name a variable."""
    path = path.partition("#")[0].removeprefix("/")
    path = _TEMPLATE.sub(lambda found: f"{{{signature.argument_for(found[1])}}}", path)
    mark = "&" if "?" in path else "?"
    return "/" + path.replace("${", "%24{") + (mark + query if query else "")


def _server(document: Document, operation: _Operation) -> str:
    levels = (operation.fields, operation.shared, document.root)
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
    example = f"http://127.0.0.1:8000{url if url.startswith('/') else ''}"
    raise UsageError(f'names no whole server URL. Add one to the entry: server = "{example}".')
