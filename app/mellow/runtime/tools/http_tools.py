"""A tool that is one HTTP request, written by hand or read from an OpenAPI document."""

import asyncio
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mellow import __version__
from mellow.base.forms import FORM, MULTIPART
from mellow.base.jsontext import Json
from mellow.base.records import Entry
from mellow.base.text import as_text, is_binary
from mellow.base.units import format_size
from mellow.capture.exchange import Request
from mellow.capture.http.rules import without_status
from mellow.capture.masking import Masker
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.fields import PLACEHOLDER
from mellow.runtime.tools.arguments import refuse_unknown
from mellow.runtime.tools.encoding import (
    Place,
    Upload,
    encode_body,
    encode_header,
    encode_pairs,
    encode_path,
    non_null_items,
    percent_encoded,
    resolve_path,
    upload_from,
)
from mellow.runtime.tools.entries import HttpEntry, Policy
from mellow.runtime.tools.tool import BadCall, CallSite, ToolFailed
from mellow.runtime.tools.variables import with_variables

USER_AGENT = ("User-Agent", f"mellow/{__version__}")
FILE_NAME = {"type": "string", "description": "The name of the file to send"}
_MEDIA_TYPES = {"json": "application/json", "form": FORM, "multipart": MULTIPART}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How a tool's arguments become a request."""

    method: str
    url: str
    headers: dict[str, str]
    places: dict[str, Place]
    media_type: str | None = None
    needs_body: bool = True
    defaults: Json = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    """For each argument that names files: the folder that holds them."""
    files: dict[str, Upload] = field(default_factory=dict)
    """The parts that are always sent."""
    encodings: dict[str, Place] = field(default_factory=dict)
    """How to write the fields of a form that is given whole, as one argument."""


@dataclass(frozen=True, slots=True)
class HttpTool:
    """A tool that makes one HTTP request for each call."""

    spec: ToolSpec
    approval: Policy
    is_read_only: bool
    endpoint: Endpoint
    timeout: float
    """Seconds that the server may stay silent."""
    masker: Masker

    def action(self, arguments: Json) -> str:
        values = self._values(arguments)
        self._headers(values)  # Raises BadCall for a bad header, before anyone is asked.
        uploads = "".join(f", sending {upload.path}" for upload in self._uploads(values))
        return f"{self.endpoint.method} {self._url(values)}{uploads}"

    async def call(self, arguments: Json, site: CallSite) -> str:
        if self.endpoint.files or self.endpoint.folders:
            request = await asyncio.to_thread(self.request, arguments)
        else:
            request = self.request(arguments)
        sent = await site.run.sender.send(site.context, request, timeout=self.timeout)
        site.made_request(sent.entry)
        return result_of(sent.entry, sent.body)

    def request(self, arguments: Json) -> Request:
        """Builds the request for a call. Raises BadCall."""
        values = self._values(arguments)
        content_type, body = self._body(values) or (None, b"")
        headers = [USER_AGENT]
        if content_type:
            headers.append(("Content-Type", content_type))
        headers += self._headers(values)
        if content_type and self.endpoint.media_type == MULTIPART:
            # It overrides the entry's own Content-Type, which would not name the boundary.
            headers.append(("Content-Type", content_type))
        last_of_each_name = {name.lower(): (name, value) for name, value in headers}
        url = self._url(values)
        return Request(self.endpoint.method, url, list(last_of_each_name.values()), body)

    def _values(self, arguments: Json) -> Json:
        """The arguments with their defaults added, and file names turned into uploads."""
        refuse_unknown(self.spec, arguments)
        defaults = self.endpoint.defaults
        given = {n: v for n, v in arguments.items() if v is not None or n not in defaults}
        values = defaults | given
        for name, folder in self.endpoint.folders.items():
            file_names = values.get(name)
            if isinstance(file_names, list):
                values[name] = [upload_from(folder, file_name) for file_name in file_names]
            elif file_names is not None:
                values[name] = upload_from(folder, file_names)
        for upload in self._uploads(values):
            upload.check()
        return values

    def _uploads(self, values: Json) -> list[Upload]:
        picked = [one for name in self.endpoint.folders for one in non_null_items(values.get(name))]
        return [*self.endpoint.files.values(), *picked]

    def _arguments_in(self, values: Json, location: str) -> list[tuple[str, Place, Any]]:
        """The name, place and value of each argument that goes in one part of the request."""
        places = self.endpoint.places
        return [
            (name, places[name], value)
            for name, value in values.items()
            if places[name].within == location
        ]

    def _url(self, values: Json) -> str:
        def segment(found: re.Match[str]) -> str:
            return encode_path(found[1], self.endpoint.places[found[1]], values[found[1]])

        # Variables come first, so that no argument can name one.
        path, _, fixed_query = with_variables(
            self.endpoint.url, self.masker, percent_encoded
        ).partition("?")
        fixed_query = PLACEHOLDER.sub(lambda found: percent_encoded(values[found[1]]), fixed_query)
        taken = {unquote(pair.partition("=")[0]) for pair in fixed_query.split("&")}
        query = [fixed_query] if fixed_query else []
        for argument, place, value in self._arguments_in(values, "query"):
            added = encode_pairs(place, value)
            added_names = {unquote(pair.partition("=")[0]) for pair in added}
            if isinstance(value, dict) and added_names & taken:
                raise BadCall(f"{argument} has a key that the tool sets itself. Leave it out.")
            query += added
        url = PLACEHOLDER.sub(segment, path)
        if query:
            url += "?" + "&".join(query)
        return url

    def _headers(self, values: Json) -> list[tuple[str, str]]:
        headers = [
            (place.name, encode_header(argument, place, value))
            for argument, place, value in self._arguments_in(values, "header")
            if value is not None
        ]
        cookies = []
        for _, place, value in self._arguments_in(values, "cookie"):
            cookies += encode_pairs(place, value)
        for name, template in self.endpoint.headers.items():
            text = with_variables(template, self.masker)
            if name.lower() == "cookie":
                cookies.insert(0, text)
            else:
                headers.append((name, text))
        if cookies:
            headers.append(("Cookie", "; ".join(cookies)))
        return headers

    def _body(self, values: Json) -> tuple[str, bytes] | None:
        """The Content-Type and the body, or None if the request has no body."""
        endpoint = self.endpoint
        fields = self._arguments_in(values, "field")
        whole = self._arguments_in(values, "body")
        if not endpoint.media_type or not (fields or whole or endpoint.needs_body):
            return None
        if whole:
            _, _, content = whole[0]
        else:
            content = {place.name: value for _, place, value in fields} | endpoint.files
        places = endpoint.encodings | {place.name: place for _, place, _ in fields}
        return encode_body(endpoint.media_type, content, places)


def http_tool(entry: HttpEntry, folder: Path, masker: Masker) -> HttpTool:
    """Makes the tool for an HTTP entry.

    Arguments that the URL does not name go in the body if there is one, or else in the query.
    """
    paths = {name: resolve_path(folder, path) for name, path in entry.files.items()}
    folders = {n: path for n, path in paths.items() if entry.files[n][-1] == "/" or path.is_dir()}
    files = {name: Upload(path) for name, path in paths.items() if name not in folders}
    parameters = dict.fromkeys(folders, FILE_NAME) | entry.parameters
    defaults = {name: s["default"] for name, s in parameters.items() if "default" in s}
    required = [name for name in parameters if name not in defaults]
    places = {name: Place("field" if entry.body_kind else "query", name) for name in parameters}
    places |= {name: Place("path", name) for name in PLACEHOLDER.findall(entry.url)}
    schema = {"type": "object", "properties": parameters, "required": required}
    endpoint = Endpoint(
        method=entry.method,
        url=entry.url,
        headers=entry.headers,
        places=places,
        media_type=_MEDIA_TYPES.get(entry.body_kind or ""),
        defaults=defaults,
        folders=folders,
        files=files,
    )
    approval, is_read_only = policy_for(entry.method, entry.approval, entry.read_only)
    return HttpTool(
        spec=ToolSpec(entry.name, entry.description, schema),
        approval=approval,
        is_read_only=is_read_only,
        endpoint=endpoint,
        timeout=entry.timeout,
        masker=masker,
    )


def policy_for(method: str, approval: Policy | None, read_only: bool | None) -> tuple[Policy, bool]:
    """Returns an HTTP tool's approval policy, and whether it is read-only.

    Unless the agent's file says otherwise, only a GET runs without approval and may be repeated.
    """
    is_get = method == "GET"
    if approval is None:
        approval = "auto" if is_get else "ask"
    if read_only is None:
        read_only = is_get
    return approval, read_only


def result_of(entry: Entry, body: bytes) -> str:
    """The text that the model gets for a response. Raises ToolFailed if the request failed."""
    record = entry.record
    response = entry.content.response
    text = as_text(body)
    if is_binary(body):
        text = f"[{format_size(len(body))} of binary data]"
    if record.status and record.status >= 300:
        text = without_status(record.status, text)
        if not text:
            raise ToolFailed(f"HTTP {record.status}")
        raise ToolFailed(f"HTTP {record.status}: {text}")
    if record.outcome != "ok":
        raise ToolFailed(record.error or "The request failed.")
    if response and response.gap:
        raise ToolFailed(f"HTTP {record.status}, but the answer cannot be used: {response.gap}.")
    return text or f"HTTP {record.status}"
