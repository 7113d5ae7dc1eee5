"""Turns a pasted curl command into the request that curl would send. No shell is run."""

import base64
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from mellow.base.errors import UsageError
from mellow.base.forms import FORM, FormPart, encode_multipart
from mellow.base.records import Headers
from mellow.capture.http.sender import SendOptions
from mellow.replay.pingmate.draft import Draft, parse_header
from mellow.replay.pingmate.formats.bash_words import from_bytes, to_bytes
from mellow.replay.pingmate.formats.curl_command import CurlCommand, Option
from mellow.replay.pingmate.typed_secrets import plain_credentials
from mellow.replay.pingmate.variables import environment_reference

ReadFile = Callable[[str], bytes]

_DATA_OPTIONS = ("data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json")

# The file types that curl itself knows.
_MEDIA_TYPES = {
    ".gif": "image/gif", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png",
    ".svg": "image/svg+xml", ".txt": "text/plain", ".htm": "text/html", ".html": "text/html",
    ".pdf": "application/pdf", ".xml": "application/xml",
}  # fmt: skip
_FORM_WORD = r'\s*(?:"((?:[^"\\]|\\.)*+)"\s*(?=;|\Z)|([^;]*))'
_FORM_CONTENT = re.compile(_FORM_WORD, re.S)
_FORM_ATTRIBUTE = re.compile(
    rf";\s*(?:type=((?:[^;]|;(?!\s*(?:filename|headers|encoder)=))*)|filename={_FORM_WORD})",
    re.S | re.I,
)

_OTHER_AUTH_OPTIONS = ("digest", "ntlm", "negotiate", "anyauth", "aws-sigv4")
_ADDRESS_OPTIONS = ("resolve", "connect-to", "unix-socket", "abstract-unix-socket")
# These change what curl sends, in ways that a draft cannot hold. Each has what to do instead.
_UNSUPPORTED = {
    "config": "Write the file's options in the command",
    "next": "Give one request at a time",
    "variable": "Write the values out, or use $NAME",
    "time-cond": "Write an If-Modified-Since header",
    "etag-compare": "Write an If-None-Match header",
    "continue-at": "Use -r",
    "tr-encoding": "Remove it",
    "crlf": "Convert the file first",
    "form-escape": "Remove it",
    **dict.fromkeys(("netrc", "netrc-file", "netrc-optional"), "Use -u USER:$PASSWORD"),
}
_ORIGIN = re.compile(r"\w+://[^/?]*")
_URL_PATTERN = re.compile(
    r"(?<!\\)(?:\[(?:\d+-\d+|[a-zA-Z]-[a-zA-Z])(?::\d+)?\]|\{[^{}]*,[^{}]*\})"
)


class Pasted(NamedTuple):
    """What a curl command was read as."""

    draft: Draft
    ignored: list[str]
    """Options, and other commands, that had no effect. Their values are left out."""


def read_curl(text: str, read_file: Callable[[str], bytes]) -> Pasted:
    """Read a curl command. `read_file` is called with each path that `files_named` lists."""
    return _DraftBuilder(CurlCommand(text), read_file).build()


def files_named(text: str) -> list[str]:
    """The files that the command would read. None is read here."""
    paths: dict[str, bytes] = {}
    read_curl(text, lambda path: paths.setdefault(path, b""))
    return list(paths)


class _DraftBuilder:
    """Builds a draft from a command. Each option is taken once, and the rest are ignored."""

    def __init__(self, command: CurlCommand, read_file: Callable[[str], bytes]) -> None:
        self._command = command
        self._read_file = read_file
        self._variables = command.variables
        self._unused = dict(enumerate(command.options))
        self._implied: dict[str, str] = {}
        """The headers that curl adds unless -H names them."""

    def build(self) -> Pasted:
        self._refuse_unsupported()
        self._add_implied_headers()
        draft = self._with_body(Draft(url=self._url(), options=self._send_options()))
        if self._is_on("head"):
            draft = replace(draft, method="HEAD")
        if target := self._last("request-target"):
            draft = replace(draft, url=_with_target(draft.url, target))
        if method := self._last("request"):
            draft = draft.with_method(self._variables.shown(method))
        draft = self._with_references(replace(draft, headers=self._headers()))
        ignored = [option.typed for option in self._unused.values()] + self._command.ignored
        return Pasted(draft, list(dict.fromkeys(map(self._variables.shown, ignored))))

    def _take(self, *names: str, only_with: str = "") -> list[Option]:
        """Remove and return the options of these names whose value holds `only_with`."""
        places = [
            at
            for at, option in self._unused.items()
            if option.name in names and only_with in option.value
        ]
        return [self._unused.pop(at) for at in places]

    def _is_on(self, *names: str) -> bool:
        """Whether a switch is given, and no later --no-NAME takes it back."""
        options = self._take(*names, *(f"no-{name}" for name in names))
        return bool(options) and options[-1].name in names

    def _refuse_unsupported(self) -> None:
        for option in self._unused.values():
            name = option.name
            if name.startswith("expand-"):
                name = "variable"
            if name in _UNSUPPORTED:
                advice = _UNSUPPORTED[name]
                raise UsageError(
                    f"Mellow has no {option.typed}, so the request would not be curl's. {advice}."
                )

    def _last(self, name: str) -> str | None:
        """Take an option, and return the last value that it was given."""
        options = self._take(name)
        return options[-1].value if options else None

    def _read(self, path: str) -> bytes:
        command = self._command
        if path == "-":
            if command.input_text is not None:
                return to_bytes(command.input_text)
            if command.input_file is None:
                raise UsageError(
                    "The command reads standard input, but is given none. Name a @file."
                )
            path = command.input_file
        path = os.path.expandvars(self._variables.pattern.sub(r"${\1}", path))
        try:
            return self._read_file(path)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"Cannot read {path}: {reason}. Correct the path.") from None

    def _url(self) -> str:
        overrides = self._take(*_ADDRESS_OPTIONS)
        if overrides:
            raise UsageError(
                f"Mellow has no {overrides[0].typed}, so the request would go to another server. "
                "Remove it, and put that server's address in the URL."
            )
        urls = [option.value for option in self._take("url")]
        if not urls:
            raise UsageError("The command has no URL. Paste all of it.")
        if len(urls) > 1:
            raise UsageError(
                f"The command has {len(urls)} URLs, and Mellow sends to one. "
                "Check its quotes and the spelling of its options."
            )
        url = urls[0].partition("#")[0]
        if not self._is_on("globoff"):
            pattern = _URL_PATTERN.search(url)
            if pattern:
                shown = self._variables.shown(pattern[0])
                raise UsageError(
                    f"curl would send a request for each value of {shown}. "
                    "Write one value, or add -g to send the URL as it stands."
                )
            url = re.sub(r"\\([][{}])", r"\1", url)
        has_scheme = re.match(r"\w+://", url) or self._variables.pattern.match(url)
        scheme = self._last("proto-default") or "http"
        if not has_scheme:
            url = f"{scheme}://{url}"
        if not self._is_on("path-as-is"):
            url = _without_dot_segments(url)
        for option in self._take("url-query"):
            if option.value.startswith("+"):  # It is encoded already.
                query = to_bytes(option.value[1:])
            else:
                query = _url_encoded(option.value, self._read)
            url = _with_query(url, query)
        return url

    def _send_options(self) -> SendOptions:
        options = SendOptions(
            follow_redirects=self._is_on("location", "location-trusted"),
            check_certificate=not self._is_on("insecure"),
        )
        seconds = self._last("max-time") or "0"
        if not re.fullmatch(r"\d{0,9}\.?\d{1,9}", seconds):
            raise UsageError("--max-time takes a number of seconds, such as 30.")
        return replace(options, timeout=float(seconds) or options.timeout)

    def _add_implied_headers(self) -> None:
        implied = self._implied
        # Digest and the like keep the password off the wire. Basic would give it away.
        has_other_login = any(
            option.name in _OTHER_AUTH_OPTIONS for option in self._unused.values()
        )
        if not has_other_login and (login := self._last("user")):
            implied["Authorization"] = _basic(login)
        if token := self._last("oauth2-bearer"):
            implied["Authorization"] = f"Bearer {token}"
        if span := self._last("range"):
            implied["Range"] = f"bytes={span}"
        agent = self._last("user-agent")
        implied["User-Agent"] = "curl/8" if agent is None else agent
        implied["Accept"] = "*/*"
        if self._is_on("compressed"):
            implied["Accept-Encoding"] = "deflate, gzip, br, zstd"
        implied["Referer"] = (self._last("referer") or "").removesuffix(";auto")
        # Without an equals sign, -b names a cookie jar.
        implied["Cookie"] = ";".join(option.value for option in self._take("cookie", only_with="="))

    def _with_body(self, draft: Draft) -> Draft:
        data = self._take(*_DATA_OPTIONS)
        parts = self._take("form", "form-string")
        upload = self._last("upload-file")
        in_query = self._is_on("get")
        bodies = [given for given in (data, parts, upload) if given]
        if len(bodies) > 1:
            raise UsageError("A request has one body. Use only one of -d, -F and -T.")
        if upload:
            url = _with_upload_name(draft.url, upload)
            return replace(draft, method="PUT", url=url, body=self._read(upload))
        if parts:
            form = [_form_part(option, self._read) for option in parts]
            content_type, body = encode_multipart(form)
            self._implied["Content-Type"] = content_type
            return replace(draft, method="POST", body=body)
        if not data:
            return draft
        body = _joined_data(data, self._read)
        if any(option.name == "json" for option in data):
            self._implied |= dict.fromkeys(("Content-Type", "Accept"), "application/json")
        if in_query:
            return replace(draft, url=_with_query(draft.url, body))
        self._implied.setdefault("Content-Type", FORM)
        return replace(draft, method="POST", body=body)

    def _headers(self) -> Headers:
        """The headers of -H, after those that curl adds. `Name:` drops one, `Name;` is empty."""
        given = []
        named = {"content-length"}
        boundary = "".join(self._implied.get("Content-Type", "").partition(";")[1:])
        for option in self._take("header"):
            for line in _header_lines(option.value, self._read):
                is_empty = ":" not in line and line.rstrip().endswith(";")
                if is_empty:
                    line = line.rstrip().removesuffix(";") + ":"
                name, value = parse_header(line)
                if self._variables.pattern.search(name):
                    raise UsageError("A header's name cannot be a variable. Write it out.")
                if value and name.lower() == "content-type":
                    value += boundary
                named.add(name.lower())
                if (value or is_empty) and name.lower() != "content-length":
                    given.append((name, value))
        implied = [
            parse_header(f"{name}: {value}")
            for name, value in self._implied.items()
            if value and name.lower() not in named
        ]
        return implied + given

    def _with_references(self, draft: Draft) -> Draft:
        """Turn the shell's variables into references. Any other `{{…}}` stays text."""
        draft = draft.keeping_literal(*(text for _, text in draft.places()))

        def with_references(text: str) -> str:
            return self._variables.pattern.sub(
                lambda found: environment_reference(found[1], draft.literals), text
            )

        headers = [(name, with_references(value)) for name, value in draft.headers]
        body = to_bytes(with_references(from_bytes(draft.body)))
        return replace(draft, headers=headers, body=body).with_url(with_references(draft.url))


def _joined_data(options: list[Option], read_file: ReadFile) -> bytes:
    """The body that -d and its kin make together. Only --json adds no `&` before its part."""
    data = b""
    for index, option in enumerate(options):
        if index and option.name != "json":
            data += b"&"
        data += _data_of(option, read_file)
    return data


def _url_encoded(value: str, read_file: ReadFile) -> bytes:
    """The value of --data-urlencode: CONTENT, NAME=CONTENT or NAME@FILE."""
    if "=" in value:
        name, _, content = value.partition("=")
        data = to_bytes(content)
    elif "@" in value:
        name, _, path = value.partition("@")
        data = read_file(path)
    else:
        name = ""
        data = to_bytes(value)
    encoded = quote_plus(data)
    return to_bytes(f"{name}={encoded}" if name else encoded)


def _data_of(option: Option, read_file: ReadFile) -> bytes:
    if option.name == "data-urlencode":
        return _url_encoded(option.value, read_file)
    if option.name == "data-raw" or not option.value.startswith("@"):
        return to_bytes(option.value)
    data = read_file(option.value[1:])
    if option.name in ("data-binary", "json"):
        return data
    return data.translate(None, b"\r\n\0")


def _form_part(option: Option, read_file: ReadFile) -> FormPart:
    """The part of a multipart body that -F or --form-string gives."""
    name, equals, value = option.value.partition("=")
    if not equals:
        raise UsageError(f"{option.typed} takes NAME=VALUE or NAME=@FILE.")
    if option.name == "form-string":
        return FormPart(name, to_bytes(value))
    mark = value[0] if value.startswith(("@", "<")) else ""
    content = _FORM_CONTENT.match(value, len(mark))
    assert content, "the pattern matches empty text too"
    word = _unquoted(content[1], content[2])
    filename = PurePosixPath(word).name if mark == "@" else None
    media_type = None
    for attribute in _FORM_ATTRIBUTE.finditer(value, content.end()):
        if attribute[1] is not None:
            media_type = attribute[1].strip()
        else:
            filename = _unquoted(attribute[2], attribute[3])
    if filename is not None and not media_type:
        media_type = _guessed_type(filename)
        if mark == "@":
            media_type = media_type or _guessed_type(word) or "application/octet-stream"
    data = read_file(word) if mark else to_bytes(word)
    return FormPart(name, data, filename, media_type)


def _header_lines(value: str, read_file: ReadFile) -> list[str]:
    if not value.startswith("@"):
        return [value]
    return re.findall(r"[^\r\n]+", from_bytes(read_file(value[1:])))


def _unquoted(quoted: str | None, bare: str) -> str:
    if quoted is None:
        return bare.rstrip()
    return re.sub(r'\\(["\\])', r"\1", quoted)


def _guessed_type(filename: str) -> str | None:
    return _MEDIA_TYPES.get(PurePosixPath(filename).suffix.lower())


def _with_upload_name(url: str, upload: str) -> str:
    """Add the uploaded file's name to a URL that names only a folder, as -T does."""
    name = "" if upload == "-" else quote(to_bytes(PurePosixPath(upload).name))
    url = re.sub(r"^(\w+://[^/?]+)(?=\?|$)", r"\1/", url)
    return re.sub(r"^[^?]*/(?=\?|$)", lambda folder: folder[0] + name, url)


def _with_target(url: str, target: str) -> str:
    origin = _ORIGIN.match(url)
    if not origin or not target.startswith("/") or "#" in target:
        raise UsageError("Mellow takes only a path for --request-target. Put the path in the URL.")
    return origin[0] + target


def _without_dot_segments(url: str) -> str:
    """Resolve /a/../b as curl does. Mellow's sender would leave the path as it is."""
    address, mark, query = url.partition("?")
    origin = _ORIGIN.match(address)
    if not origin or "/." not in address:
        return url
    segments = address[origin.end() :].split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1:] in (["."], [".."]):
        kept.append("")
    return f"{origin[0]}/{'/'.join(kept)}{mark}{query}"


def _with_query(url: str, query: bytes) -> str:
    if not query:
        return url
    if "?" not in url:
        url += "?"
    elif not url.endswith("?"):
        url += "&"
    return url + from_bytes(query)


def _basic(login: str) -> str:
    """The Authorization header for -u.

    It is not base64-encoded if it reads back the same, so that it can be edited and hold variables.
    """
    user, colon, password = login.partition(":")
    if not colon:
        raise UsageError("curl would ask for the password. Write -u USER:$PASSWORD.")
    value = f"Basic {login}"
    read_back = plain_credentials("authorization", value.strip())
    if value.isprintable() and read_back == (user, password):
        return value
    return f"Basic {base64.b64encode(to_bytes(login)).decode()}"
