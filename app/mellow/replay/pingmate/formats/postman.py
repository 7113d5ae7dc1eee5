"""Reads Postman's collections (v2.0 and v2.1) and environments."""

import json
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mellow.base import forms, jsontext
from mellow.base.errors import UsageError, suggestion
from mellow.base.forms import FORM, FormPart
from mellow.base.jsontext import Json, mapping, sequence
from mellow.base.records import header
from mellow.base.text import as_text, one_line, split_lines, well_formed
from mellow.capture.http.sender import SendOptions
from mellow.replay.pingmate.draft import Draft, parse_header
from mellow.replay.pingmate.formats.user_files import decoded, read_bytes
from mellow.replay.pingmate.variables import Private, is_secret_variable

_RAW_TYPES = {
    "json": "application/json",
    "xml": "application/xml",
    "html": "text/html",
    "javascript": "application/javascript",
}
_BRACED = re.compile(r"\{\{([^{}$\"\n][^{}\"\n]*)\}\}")
_PATH_VARIABLE = re.compile(r"(?<=/):([\w-]+)")
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.S)
_EXPORT_ADVICE = "Export it from Postman as Collection v2.1."


@dataclass(frozen=True, slots=True)
class _Item:
    """A request, with what it inherits from the folders around it."""

    request: Json
    folders: tuple[str, ...]
    auth: Json
    behaviour: Json
    variables: dict[str, str]
    has_scripts: bool


def looks_like_json(data: bytes) -> bool:
    """Whether a file starts as a JSON object does. A .http file may start with a {{variable}}."""
    return re.match(rb'(?:\xef\xbb\xbf)?\s*\{\s*"', data) is not None


class Collection:
    """A Postman collection. Its requests are named by their folders, as in `Orders/Create`."""

    def __init__(self, path: Path, data: bytes) -> None:
        document = _document(path, data)
        # Postman's API wraps what the app exports.
        document = mapping(document.get("collection")) or document
        if "values" in document:
            raise UsageError(f"{path} is a Postman environment. Name the collection instead.")
        if "requests" in document and "item" not in document:
            raise UsageError(f"{path} is a Postman v1 collection. {_EXPORT_ADVICE}")
        if not isinstance(document.get("item"), list):
            raise UsageError(f"{path} is JSON, but not a Postman collection. {_EXPORT_ADVICE}")
        self.path = path
        self.title = one_line(_text(mapping(document.get("info")).get("name"))) or path.stem
        self.variables = _variables(document.get("variable"))
        self.requests: dict[str, _Item] = {}
        self._collect(document, _Item({}, (), {}, {}, {}, has_scripts=False))

    def draft(self, name: str, missing_files: list[str] | None = None) -> Draft:
        """A request as a draft. A file that it lacks is an error, unless there is a list for it."""
        if name not in self.requests:
            raise UsageError(
                f"{self.path} has no request {name}. {suggestion(name, self.requests)}"
            )
        item = self.requests[name]
        try:
            draft = _RequestReader(item, self.path.parent, missing_files).draft()
        except UsageError as error:
            raise UsageError(f"{self.path}, {name}: {error}") from None
        return replace(draft, name=name, file=self.path, environment_wins=True)

    def left_out(self, name: str) -> list[str]:
        """What Postman would do for a request, and Mellow does not."""
        item = self.requests[name]
        parts = []
        if item.has_scripts:
            parts.append("scripts")
        kind = _auth_type(item.auth)
        if kind not in ("", "noauth", "basic", "bearer", "apikey", "oauth2"):
            parts.append(f"{kind} auth")
        return parts

    def _collect(self, node: Json, outer: _Item) -> None:
        """Adds the requests of the collection or of a folder."""
        outer = _inheriting(node, outer)
        for child in map(mapping, sequence(node.get("item"))):
            title = one_line(_text(child.get("name")))
            if "item" in child:
                self._collect(child, replace(outer, folders=(*outer.folders, title or "Folder")))
            elif child.get("request"):
                self._add(title or "Request", child, _inheriting(child, outer))

    def _add(self, title: str, node: Json, item: _Item) -> None:
        request = node["request"]
        if isinstance(request, str):
            request = {"url": request}
        request = mapping(request)
        name = "/".join([*item.folders, title])
        if name in self.requests:
            name = f"{name} #{len(self.requests) + 1}"
        self.requests[name] = replace(item, request=request, auth=_own_auth(request) or item.auth)


def read_environment(path: Path) -> tuple[str, dict[str, str]]:
    """The name and the variables of an exported environment."""
    document = _document(path, read_bytes(path))
    document = mapping(document.get("environment")) or document
    if not isinstance(document.get("values"), list):
        raise UsageError(f"{path} is not a Postman environment. Export it from Postman again.")
    name = _text(document.get("name")) or path.name.partition(".")[0]
    return name, _variables(document["values"])


class _RequestReader:
    """Turns one item of a collection into a draft."""

    def __init__(self, item: _Item, folder: Path, missing_files: list[str] | None) -> None:
        self._item = item
        self._folder = folder
        self._missing_files = missing_files
        self._file_texts: list[str] = []

    def draft(self) -> Draft:
        request = self._item.request
        options = SendOptions(
            follow_redirects=self._item.behaviour.get("followRedirects") is not False,
            check_certificate=self._item.behaviour.get("strictSSL") is not False,
        )
        draft = Draft(headers=list(_headers(request.get("header"))), options=options)
        draft = draft.with_method(_text(request.get("method")) or "GET")
        draft = _with_auth(draft.with_url(_url(request.get("url"))), self._item.auth)
        body = mapping(request.get("body"))
        # Postman leaves out the body of a GET unless it is told not to.
        is_pruned = draft.method in ("GET", "HEAD", "COPY", "PURGE", "UNLOCK")
        if not body.get("disabled") and (
            not is_pruned or self._item.behaviour.get("disableBodyPruning")
        ):
            draft = self._with_body(draft, body)
        return replace(draft, variables=self._item.variables).keeping_literal(*self._file_texts)

    def _with_body(self, draft: Draft, body: Json) -> Draft:
        mode = _text(body.get("mode")).strip().lower()
        content = body.get(mode)
        if not content:
            return draft
        if mode == "raw":
            language = _text(mapping(mapping(body.get("options")).get("raw")).get("language"))
            text = _template(content)
            if language == "json":  # Postman takes comments out of JSON as it sends it.
                text = _STRING_OR_COMMENT.sub(_kept_if_string, text)
            return _with_content(draft, text.encode(), _RAW_TYPES.get(language, "text/plain"))
        if mode == "urlencoded":
            encoded = ""
            for pair in _enabled(content):
                name = _template(pair.get("key"))
                encoded = forms.with_new_pair(encoded, name, _template(pair.get("value")))
            return _with_content(draft, encoded.encode(), FORM)
        if mode == "formdata":
            media_type, data = forms.encode_multipart(list(self._parts(content)))
            return replace(draft.with_header(f"Content-Type: {media_type}"), body=data)
        if mode == "graphql":
            return _with_content(draft, _graphql(mapping(content)).encode(), "application/json")
        if mode == "file":
            file = mapping(content)
            source = _text(file.get("src"))
            data = _text(file.get("content")).encode() or self._read(source) or b""
            return _with_content(draft, data, _media_type_of(source))
        raise UsageError(f"Mellow does not know the body mode {mode}. {_EXPORT_ADVICE}")

    def _parts(self, fields: Any) -> Iterator[FormPart]:
        for part in _enabled(fields):
            name = _template(part.get("key"))
            media_type = _text(part.get("contentType")) or None
            if part.get("type") != "file":
                yield FormPart(name, _template(part.get("value")).encode(), None, media_type)
                continue
            for source in map(_text, sequence(part.get("src")) or [part.get("src")]):
                data = self._read(source)
                if data is not None:
                    file_name = re.split(r"[/\\]", source)[-1]
                    yield FormPart(name, data, file_name, media_type or _media_type_of(source))

    def _read(self, source: str) -> bytes | None:
        """A file to upload. None if none was chosen in Postman, or if it may be left out."""
        if not source:
            return None
        try:
            data = read_bytes(self._folder / source)
        except UsageError:
            if self._missing_files is None:
                raise
            self._missing_files.append(source)
            return None
        self._file_texts.append(as_text(data))
        return data


def _document(path: Path, data: bytes) -> Json:
    try:
        # Numbers keep their spelling, so that version 1.10 does not become 1.1.
        return mapping(json.loads(decoded(data, str(path)), parse_int=str, parse_float=str))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}. {_EXPORT_ADVICE}") from None


def _inheriting(node: Json, outer: _Item) -> _Item:
    """What is in force inside a collection, a folder or an item."""
    scripts = (mapping(event.get("script")).get("exec") for event in _enabled(node.get("event")))
    has_scripts = any("".join(map(_text, sequence(code) or [code])).strip() for code in scripts)
    return replace(
        outer,
        auth=_own_auth(node) or outer.auth,
        behaviour=outer.behaviour | mapping(node.get("protocolProfileBehavior")),
        variables=outer.variables | _variables(node.get("variable")),
        has_scripts=outer.has_scripts or has_scripts,
    )


def _own_auth(node: Json) -> Json:
    auth = mapping(node.get("auth"))
    return {} if _auth_type(auth) in ("", "inherit") else auth


def _auth_type(auth: Json) -> str:
    return _text(auth.get("type")).strip().lower()


def _variables(listed: Any) -> dict[str, str]:
    variables: dict[str, str] = {}
    for variable in _enabled(listed):
        name = _name(_text(variable.get("key") or variable.get("id")))
        value = _template(variable.get("value"))
        if variable.get("type") == "secret":
            value = Private(value)
        # An export leaves secrets empty. Left out here, they are asked for.
        if name and (value or not is_secret_variable(name, value)):
            variables[name] = value
    return variables


def _url(url: Any) -> str:
    parts = mapping(url)
    text = _template(parts.get("raw") or _joined_address(parts) if parts else url).strip()
    address, _, query = text.partition("#")[0].partition("?")
    if isinstance(parts.get("query"), list):
        query = "&".join(map(_query_pair, _enabled(parts["query"])))
    values = {
        _text(one.get("key") or one.get("id")): one for one in _enabled(parts.get("variable"))
    }

    def path_value(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        return _template(values[found[1]].get("value")) or f"{{{{{found[1]}}}}}"

    address = _PATH_VARIABLE.sub(path_value, address)
    if not address:
        raise UsageError("It has no URL. Give it one in Postman.")
    if not re.match(r"\w+://|\{\{", address):
        address = f"http://{address}"
    return f"{address}?{query}" if query else address


def _joined_address(parts: Json) -> str:
    address = ".".join(map(_text, sequence(parts.get("host")) or [parts.get("host")]))
    if parts.get("protocol"):
        address = f"{_text(parts['protocol'])}://{address}"
    if parts.get("port"):
        address += f":{_text(parts['port'])}"
    steps = sequence(parts.get("path")) or [parts.get("path")]
    path = "/".join(_text(mapping(step).get("value", step)) for step in steps)
    return f"{address}/{path.removeprefix('/')}" if path else address


def _query_pair(pair: Json) -> str:
    """A parameter as Postman sends it: what is already percent-encoded stays so."""
    escapes = {ord("&"): "%26", ord("#"): "%23", ord(" "): "%20", ord("\n"): "%0A"}
    name = _template(pair.get("key")).translate(escapes).replace("=", "%3D")
    if pair.get("value") is None:
        return name
    return f"{name}={_template(pair['value']).translate(escapes)}"


def _headers(listed: Any) -> Iterator[tuple[str, str]]:
    if isinstance(listed, str):
        lines = [_template(line) for line in split_lines(listed) if not line.startswith("//")]
    else:
        pairs = [pair for pair in _enabled(listed) if pair.get("key")]
        lines = [f"{_text(pair['key'])}: {_template(pair.get('value'))}" for pair in pairs]
    return (parse_header(line) for line in lines if line.strip())


def _with_auth(draft: Draft, auth: Json) -> Draft:
    kind = _auth_type(auth)
    listed = auth.get(kind)
    # v2.1 lists the settings, and v2.0 maps them.
    pairs = {_text(one.get("key")): one.get("value") for one in _enabled(listed)} or mapping(listed)
    settings = {name: _template(value) for name, value in pairs.items()}
    if kind == "bearer":
        return draft.with_header(f"Authorization: Bearer {settings.get('token') or '{{token}}'}")
    if kind == "basic":
        login = f"{settings.get('username', '')}:{settings.get('password', '')}"
        return draft.with_header(f"Authorization: Basic {login}")
    if kind == "apikey":
        name = settings.get("key") or "X-API-Key"
        value = settings.get("value") or "{{api_key}}"
        if settings.get("in") == "query":
            return _with_query(draft, name, value)
        return draft.with_header(f"{name}: {value}")
    if kind == "oauth2":
        token = settings.get("accessToken") or "{{access_token}}"
        if settings.get("addTokenTo") == "queryParams":
            return _with_query(draft, "access_token", token)
        prefix = settings.get("headerPrefix", "Bearer").strip()
        return draft.with_header(f"Authorization: {prefix} {token}")
    return draft


def _with_query(draft: Draft, name: str, value: str) -> Draft:
    address, _, query = draft.url.partition("?")
    return draft.with_url(f"{address}?{forms.with_new_pair(query, name, value)}")


def _with_content(draft: Draft, body: bytes, media_type: str) -> Draft:
    """The draft with a body, and with its media type unless a header already gives one."""
    if body and not header(draft.headers, "content-type"):
        draft = draft.with_header(f"Content-Type: {media_type}")
    return replace(draft, body=body)


def _graphql(content: Json) -> str:
    # The variables are not parsed, since they may hold references.
    variables = _template(content.get("variables")).strip() or "{}"
    query = jsontext.dumps(_template(content.get("query")))
    return f'{{"query": {query}, "variables": {variables}}}'


def _kept_if_string(found: re.Match[str]) -> str:
    return found[1] or ""


def _media_type_of(file_name: str) -> str:
    return mimetypes.guess_type(file_name)[0] or "application/octet-stream"


def _enabled(listed: Any) -> list[Json]:
    items = map(mapping, sequence(listed))
    return [one for one in items if one and not one.get("disabled") and one.get("enabled", True)]


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return well_formed(value)
    return jsontext.dumps(value)


def _template(value: Any) -> str:
    """A text whose {{variables}} have names that a .http file can hold."""
    return _BRACED.sub(_renamed, _text(value))


def _renamed(found: re.Match[str]) -> str:
    if not re.fullmatch(r"[\w :.-]+", found[1]):
        return found[0]
    return f"{{{{{_name(found[1])}}}}}"


def _name(name: str) -> str:
    return re.sub(r"[ :]+", "_", name.strip())
