"""Makes a draft of one request in a .http file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from mellow import jsontext
from mellow.capture.sender import SendOptions
from mellow.errors import UsageError
from mellow.forms import FORM
from mellow.pingmate.draft import REFERENCE, Draft, parse_header
from mellow.pingmate.formats.bash_words import from_bytes, to_bytes
from mellow.pingmate.formats.http_syntax import COMMENT, INCLUDE, Block
from mellow.pingmate.formats.user_files import read_bytes
from mellow.records import header
from mellow.units import SECOND, parse_duration

_REQUEST_LINE = re.compile(r"(?:([\w!#$%&'*+.^`|~-]+)\s++(?!HTTP/))?(.*?)(?:\sHTTP/[\d.]+.*)?")
_LINE_ENDED = ("application/x-ndjson", "application/jsonl")
# A query may hold blank lines too, but no JSON.
_GRAPHQL_VARIABLES = re.compile(r'\n[ \t]*\n\s*+(?=\{\s*+(?:["}]|\{[^{}]+\}\}\s*\Z))')
_GRAPHQL_OPERATION = re.compile(r"^\s*+(?:query|mutation|subscription)\s+([A-Za-z_]\w*)", re.M)


def draft_of(block: Block, variables: Mapping[str, str], folder: Path) -> Draft:
    """Raises UsageError, which starts with the number of the line."""
    line_number = block.first_line
    try:
        draft = Draft(options=_options(block), variables=variables, name=block.name)
        literals = frozenset(value for name, value in block.directives() if name == "literal")
        line_number += len(block.before)
        request_line, used = _request_line(block.head)
        draft = _with_request_line(replace(draft, literals=literals), request_line)
        line_number += used
        for line in block.head[used:]:
            if not COMMENT.match(line):
                draft = replace(draft, headers=[*draft.headers, parse_header(line)])
            line_number += 1
        line_number = block.first_line + len(block.before)
        draft = _with_full_url(draft)
        if block.is_graphql:
            return _as_graphql(_with_body(draft, block.body, folder))
        return _with_body(draft, block.body, folder)
    except UsageError as error:
        raise UsageError(f"line {line_number}: {error}") from None


def body_of(lines: list[str], media_type: str, included: Callable[[re.Match[str]], str]) -> str:
    text = "\n".join(line for line in lines if not COMMENT.match(line)).strip()
    if not text:
        return ""
    if alone := INCLUDE.fullmatch(text):
        return included(alone)
    if media_type == FORM and "\n" in text:
        text = "\n".join(line.strip().replace(" = ", "=", 1) for line in text.split("\n"))
        text = re.sub(r"\n& ?| ?&\n", "&", text)
    is_multipart = media_type.startswith("multipart/")
    ending = "\r\n" if is_multipart else "\n"
    pieces = [included(f) if (f := INCLUDE.fullmatch(line)) else line for line in text.split("\n")]
    return ending.join(pieces) + (ending if is_multipart or media_type in _LINE_ENDED else "")


def _options(block: Block) -> SendOptions:
    directives = dict(block.directives())
    options = SendOptions(
        follow_redirects="no-redirect" not in directives,
        check_certificate="insecure" not in directives,
    )
    if (timeout := directives.get("timeout")) is None:
        return options
    try:
        seconds = parse_duration(f"{timeout} s" if timeout[-1:].isdigit() else timeout) / SECOND
    except ValueError as error:
        raise UsageError(f"@timeout: {error}") from None
    return replace(options, timeout=seconds or options.timeout)


def _request_line(head: list[str]) -> tuple[str, int]:
    """A long URL may go on over several lines. Also says how many there are."""
    used = 1
    while used < len(head) and re.match(r"\s*(?:[?&/#])", head[used]):
        used += 1
    return "".join(line.strip() for line in head[:used] if not COMMENT.match(line)), used


def _with_request_line(draft: Draft, line: str) -> Draft:
    found = _REQUEST_LINE.fullmatch(line)
    method, url = (found[1] or "GET", found[2]) if found else ("GET", line)
    if method.lower() in ("curl", "websocket", "grpc", "graphql", "run", "import"):
        raise UsageError(f"Mellow reads only HTTP requests here, not {method}. Write METHOD URL.")
    if not re.match(r"\w+://|/|\{\{|localhost\b|\[[\d:]|[\w-]+[.:][\w{]", url):
        raise UsageError("A request starts with a line such as GET https://example.com/path.")
    return replace(draft.with_method(method), url=url.rstrip())


def _with_full_url(draft: Draft) -> Draft:
    url = draft.url
    if url.startswith("/"):
        if not (host := header(draft.headers, "host")):
            raise UsageError("A request for a path needs a Host header, or write the whole URL.")
        url = f"{'https' if host.endswith((':443', ':8443')) else 'http'}://{host}{url}"
        draft = draft.with_header("Host:")
    return draft.with_url(url if re.match(r"\w+://|\{\{", url) else f"http://{url}")


def _with_body(draft: Draft, lines: list[str], folder: Path) -> Draft:
    plain_files: list[str] = []

    def contents(include: re.Match[str]) -> str:
        path = folder / include[2].strip()
        if encoding := (include[1] or "").removeprefix("@"):
            return _decoded_as(path, encoding)
        text = from_bytes(read_bytes(path))
        if not include[1]:
            plain_files.append(text)
        return text

    read = replace(draft, body=to_bytes(body_of(lines, draft.media_type, contents)))
    read = read.keeping_literal(*plain_files)
    written = replace(draft, body=to_bytes("\n".join(lines)))
    for name in set(written.references().values()) & read.literals:
        read, lines = _aliased(read, lines, name)
        read = replace(read, body=to_bytes(body_of(lines, draft.media_type, contents)))
    return read


def _decoded_as(path: Path, encoding: str) -> str:
    """For `<@latin1 ./file`, whose text is sent as UTF-8."""
    try:
        codec = {"utf16le": "utf-16-le", "ucs2": "utf-16-le"}.get(encoding.lower(), encoding)
        return read_bytes(path).decode(codec).removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"{encoding} is no text encoding. Name one such as latin1.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not {encoding} text. Name its encoding after <@.") from None


def _as_graphql(draft: Draft) -> Draft:
    """REST Client's form is a query, a blank line and the variables. Servers take them as JSON."""
    query, *variables = _GRAPHQL_VARIABLES.split(
        from_bytes(draft.body).replace("\r\n", "\n"), maxsplit=1
    )
    if not query.strip():
        raise UsageError("A GraphQL request needs a query. Write it after a blank line.")
    fields = [f'"query": {jsontext.dumps(query.strip())}']
    if operation := _GRAPHQL_OPERATION.search(query):
        fields.append(f'"operationName": "{operation[1]}"')
    # Not parsed, since they may hold references.
    fields.append(f'"variables": {"".join(variables).strip() or "{}"}')
    draft = draft.with_header("X-Request-Type:")
    if not draft.media_type.endswith("json"):
        draft = draft.with_header("Content-Type: application/json")
    return replace(draft, body=to_bytes("{" + ", ".join(fields) + "}"))


def _aliased(draft: Draft, lines: list[str], name: str) -> tuple[Draft, list[str]]:
    """The request uses a name that also stands, as mere text, in a file that it sends."""
    alias = re.sub(r"[^\w.-]+", "_", name)
    while alias in draft.literals or alias in draft.variables:
        alias += "_"

    def renamed(text: str) -> str:
        return REFERENCE.sub(lambda f: f"{{{{{alias}}}}}" if f[1] == name else f[0], text)

    headers = [(key, renamed(value)) for key, value in draft.headers]
    variables = {**draft.variables, alias: f"{{{{{name}}}}}"}
    draft = replace(draft, url=renamed(draft.url), headers=headers, variables=variables)
    return draft, list(map(renamed, lines))
