"""Saved requests: reads .http files into drafts, and saves drafts to them."""

import codecs
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mellow.base import jsontext
from mellow.base.errors import UsageError, suggestion
from mellow.base.forms import FORM
from mellow.base.home import make_private_folder, write_private
from mellow.base.records import header
from mellow.base.text import one_line, split_lines
from mellow.base.units import SECOND, parse_duration
from mellow.capture.http.sender import SendOptions
from mellow.capture.masking import Masker
from mellow.replay.pingmate.draft import REFERENCE, Draft, parse_header
from mellow.replay.pingmate.formats.bash_words import from_bytes, to_bytes
from mellow.replay.pingmate.formats.environments import read_environments
from mellow.replay.pingmate.formats.http_syntax import (
    COMMENT,
    DIRECTIVE,
    INCLUDE,
    RequestBlock,
    blocks_of,
    variables_of,
)
from mellow.replay.pingmate.formats.secret_variables import with_references
from mellow.replay.pingmate.formats.user_files import decoded, read_bytes

_REQUEST_LINE = re.compile(r"(?:([\w!#$%&'*+.^`|~-]+)\s++(?!HTTP/))?(.*?)(?:\sHTTP/[\d.]+.*)?")
_LINE_ENDED = ("application/x-ndjson", "application/jsonl")
# A query may hold blank lines too, but no JSON.
_GRAPHQL_VARIABLES = re.compile(r'\n[ \t]*\n\s*+(?=\{\s*+(?:["}]|\{[^{}]+\}\}\s*\Z))')
_GRAPHQL_OPERATION = re.compile(r"^\s*+(?:query|mutation|subscription)\s+([A-Za-z_]\w*)", re.M)

OWN_DIRECTIVES = ("no-redirect", "insecure", "timeout", "literal")

__all__ = ["HttpFile", "read_environments", "read_http_file", "save_request"]


class HttpFile:
    """A parsed .http file."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.data = data
        self.blocks = blocks_of(decoded(data, str(path)), path.stem)
        self.requests = {block.name: block for block in self.blocks if block.head}
        self.variables = variables_of(self.blocks)

    def draft(self, name: str) -> Draft:
        if name not in self.requests:
            raise UsageError(
                f"{self.path} has no request {name}. {suggestion(name, self.requests)}"
            )
        try:
            draft = draft_of(self.requests[name], self.variables, self.path.parent)
        except UsageError as error:
            raise UsageError(f"{self.path}, {error}") from None
        return replace(draft, file=self.path)

    def encoded(self) -> bytes:
        """The file's bytes, with the line endings and the byte-order mark that it came with."""
        text = "\n".join(line for block in self.blocks for line in block.lines).rstrip("\n") + "\n"
        if b"\r\n" in self.data:
            text = text.replace("\n", "\r\n")
        if self.data.startswith(codecs.BOM_UTF8):
            return text.encode("utf-8-sig")
        return text.encode()


def read_http_file(path: Path) -> list[Draft]:
    file = HttpFile(path, read_bytes(path))
    return list(map(file.draft, file.requests))


def save_request(draft: Draft, path: Path, masker: Masker) -> Draft:
    """Save a draft in a .http file, in place of any request of that name.

    The file gets references in place of secrets. The draft that is returned keeps them.
    """
    file = HttpFile(path, read_bytes(path) if path.exists() else b"")
    name = draft.name or ""
    if name not in file.requests:
        name = one_line(name) or path.stem
    saved = with_references(draft, masker, {})
    block = file.requests.get(name) or _new_block(file, name)
    old_files = set(_included_files(block, path))
    _add_definitions(file, block, draft, saved)
    try:
        make_private_folder(path.parent)
        _rewrite(file, block, replace(saved, name=name))
        _write(path, file.encoded())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    in_use = {side for other in file.blocks for side in _included_files(other, path)}
    for side_file in old_files - in_use:
        if side_file.parent == path.parent and _is_side_file(side_file, path):
            side_file.unlink(missing_ok=True)
    return replace(draft, name=name, file=path, variables={**file.variables, **draft.variables})


def draft_of(block: RequestBlock, variables: Mapping[str, str], folder: Path) -> Draft:
    """The request in a block. The message of a UsageError starts with the line's number."""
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
    """The body that these lines stand for. `included` gives the text of a `< ./file` line."""
    text = "\n".join(line for line in lines if not COMMENT.match(line)).strip()
    if not text:
        return ""
    alone = INCLUDE.fullmatch(text)
    if alone:
        return included(alone)
    if media_type == FORM and "\n" in text:
        text = "\n".join(line.strip().replace(" = ", "=", 1) for line in text.split("\n"))
        text = re.sub(r"\n& ?| ?&\n", "&", text)
    is_multipart = media_type.startswith("multipart/")
    ending = "\r\n" if is_multipart else "\n"
    pieces = []
    for line in text.split("\n"):
        include = INCLUDE.fullmatch(line)
        pieces.append(included(include) if include else line)
    if is_multipart or media_type in _LINE_ENDED:
        pieces.append("")
    return ending.join(pieces)


def _options(block: RequestBlock) -> SendOptions:
    directives = dict(block.directives())
    options = SendOptions(
        follow_redirects="no-redirect" not in directives,
        check_certificate="insecure" not in directives,
    )
    timeout = directives.get("timeout")
    if timeout is None:
        return options
    if timeout[-1:].isdigit():
        timeout += " s"
    try:
        seconds = parse_duration(timeout) / SECOND
    except ValueError as error:
        raise UsageError(f"@timeout: {error}") from None
    return replace(options, timeout=seconds or options.timeout)


def _request_line(head: list[str]) -> tuple[str, int]:
    """The request line, and how many lines it takes up, as a long URL may be split."""
    used = 1
    while used < len(head) and re.match(r"\s*(?:[?&/#])", head[used]):
        used += 1
    return "".join(line.strip() for line in head[:used] if not COMMENT.match(line)), used


def _with_request_line(draft: Draft, line: str) -> Draft:
    found = _REQUEST_LINE.fullmatch(line)
    method = "GET"
    url = line
    if found:
        method = found[1] or method
        url = found[2]
    if method.lower() in ("curl", "websocket", "grpc", "graphql", "run", "import"):
        raise UsageError(f"Mellow reads only HTTP requests here, not {method}. Write METHOD URL.")
    if not re.match(r"\w+://|/|\{\{|localhost\b|\[[\d:]|[\w-]+[.:][\w{]", url):
        raise UsageError("A request starts with a line such as GET https://example.com/path.")
    return replace(draft.with_method(method), url=url.rstrip())


def _with_full_url(draft: Draft) -> Draft:
    url = draft.url
    if url.startswith("/"):
        host = header(draft.headers, "host")
        if not host:
            raise UsageError("A request for a path needs a Host header, or write the whole URL.")
        scheme = "https" if host.endswith((":443", ":8443")) else "http"
        url = f"{scheme}://{host}{url}"
        draft = draft.with_header("Host:")
    elif not re.match(r"\w+://|\{\{", url):
        url = f"http://{url}"
    return draft.with_url(url)


def _with_body(draft: Draft, lines: list[str], folder: Path) -> Draft:
    """The draft with its body. References in a file sent with `<` stay text, unlike `<@`."""
    plain_files: list[str] = []

    def contents(include: re.Match[str]) -> str:
        path = folder / include[2].strip()
        encoding = (include[1] or "").removeprefix("@")
        if encoding:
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
    """The text of a file that is included with an encoding, as in `<@latin1 ./file`."""
    try:
        codec = {"utf16le": "utf-16-le", "ucs2": "utf-16-le"}.get(encoding.lower(), encoding)
        return read_bytes(path).decode(codec).removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"{encoding} is no text encoding. Name one such as latin1.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not {encoding} text. Name its encoding after <@.") from None


def _as_graphql(draft: Draft) -> Draft:
    """Turn REST Client's GraphQL body (query, blank line, variables) into the JSON to send."""
    query, *variables = _GRAPHQL_VARIABLES.split(
        from_bytes(draft.body).replace("\r\n", "\n"), maxsplit=1
    )
    if not query.strip():
        raise UsageError("A GraphQL request needs a query. Write it after a blank line.")
    fields = [f'"query": {jsontext.dumps(query.strip())}']
    operation = _GRAPHQL_OPERATION.search(query)
    if operation:
        fields.append(f'"operationName": "{operation[1]}"')
    # Not parsed, since they may hold references.
    fields.append(f'"variables": {"".join(variables).strip() or "{}"}')
    draft = draft.with_header("X-Request-Type:")
    if not draft.media_type.endswith("json"):
        draft = draft.with_header("Content-Type: application/json")
    return replace(draft, body=to_bytes("{" + ", ".join(fields) + "}"))


def _aliased(draft: Draft, lines: list[str], name: str) -> tuple[Draft, list[str]]:
    """Rename the references to `name` to a new variable that is defined as `{{name}}`.

    This is for a name that also stands, as mere text, in a file that the request sends.
    """
    alias = re.sub(r"[^\w.-]+", "_", name)
    while alias in draft.literals or alias in draft.variables:
        alias += "_"

    def reference(found: re.Match[str]) -> str:
        if found[1] == name:
            return "{{" + alias + "}}"
        return found[0]

    def renamed(text: str) -> str:
        return REFERENCE.sub(reference, text)

    headers = [(key, renamed(value)) for key, value in draft.headers]
    variables = {**draft.variables, alias: f"{{{{{name}}}}}"}
    draft = replace(draft, url=renamed(draft.url), headers=headers, variables=variables)
    return draft, list(map(renamed, lines))


def definition_lines(variables: Mapping[str, str]) -> list[str]:
    """The `@name = value` lines for these variables.

    A value that one line cannot hold is left to the environment that it came from.
    """
    lines = [
        f"@{name} = {value}".rstrip()
        for name, value in variables.items()
        if value.isprintable() and value == value.strip()
    ]
    if lines:
        lines.append("")
    return lines


def directive_lines(draft: Draft) -> list[str]:
    """The `# @…` lines for a draft's options and literals."""
    options = draft.options
    lines = []
    if not options.follow_redirects:
        lines.append("# @no-redirect")
    if not options.check_certificate:
        lines.append("# @insecure")
    if options.timeout != SendOptions().timeout:
        if options.timeout == int(options.timeout):
            lines.append(f"# @timeout {options.timeout:.0f}")
        else:
            lines.append(f"# @timeout {max(1, options.timeout * 1000):.0f} ms")
    present = {name for _, text in draft.places() for name in REFERENCE.findall(text)}
    return lines + [f"# @literal {name}" for name in sorted(present & draft.literals)]


def head_lines(draft: Draft) -> list[str]:
    headers = (f"{name}: {value}".rstrip() for name, value in draft.headers)
    return [f"{draft.method} {draft.url}", *headers]


def inline_body(draft: Draft) -> list[str] | None:
    """The body as lines of a .http file, or None if they would not read back exactly."""
    text = from_bytes(draft.body)
    lines = split_lines(text.rstrip("\r\n")) if text else []
    if not "".join(lines).replace("\t", "").isprintable():
        return None
    [block, *others] = blocks_of("\n".join(["GET /", "", *lines]), "")
    read_back = body_of(block.body, draft.media_type, lambda _: "\0")
    if others or read_back != text:
        return None
    return lines


def _new_block(file: HttpFile, name: str) -> RequestBlock:
    last = file.blocks[-1]
    if not "".join(last.lines).strip(" #\t"):
        file.blocks.pop()
    elif last.lines[-1].strip():
        last.after.append("")
    file.blocks.append(RequestBlock(0, before=[f"### {name}"], after=[""]))
    return file.blocks[-1]


def _add_definitions(file: HttpFile, block: RequestBlock, draft: Draft, saved: Draft) -> None:
    """Define the variables of a request that comes from another file."""
    if draft.file != file.path:
        for name in saved.variables.keys() & file.variables.keys():
            if file.variables[name] not in (draft.variables[name], saved.variables[name]):
                raise UsageError(f"{file.path} gives @{name} another value. Save it to a new file.")
    missing = {name: value for name, value in saved.variables.items() if name not in file.variables}
    block.before += definition_lines(missing)


def _rewrite(file: HttpFile, block: RequestBlock, draft: Draft) -> None:
    """Write a draft into its block. What has not changed keeps its layout and comments."""
    old = None
    with suppress(UsageError):
        old = file.draft(block.name)
    directives = directive_lines(draft)
    if not old or directive_lines(old) != directives:
        block.before = [*itertools.filterfalse(_is_own_directive, block.before), *directives]
    has_new_head = not old or head_lines(old) != head_lines(draft)
    has_new_body = not old or _body_identity(old) != _body_identity(draft)
    # The draft of a GraphQL request is plain JSON, so its head and body are rewritten together.
    if block.is_graphql and (has_new_head or has_new_body):
        has_new_head = True
        has_new_body = True
    if has_new_head:
        block.head = head_lines(draft)
    if has_new_body:
        lines = _body_lines(file, block, draft)
        block.body = ["", *lines] if lines else []


def _body_identity(draft: Draft) -> tuple[object, ...]:
    """All that decides how a body is written, to tell whether it has changed."""
    return draft.body, draft.media_type, replace(draft, url="", headers=()).references()


def _is_own_directive(line: str) -> bool:
    found = DIRECTIVE.fullmatch(line)
    return found is not None and found[1].lower() in OWN_DIRECTIVES


def _body_lines(file: HttpFile, block: RequestBlock, draft: Draft) -> list[str]:
    """The body's lines. One that the file cannot hold is written to a side file instead."""
    body_alone = replace(draft, url="", headers=())
    has_references = bool(body_alone.references())
    # Other tools know no @literal, but they too leave a file's contents alone.
    has_literals = body_alone.references() != replace(body_alone, literals=frozenset()).references()
    if not has_literals:
        lines = inline_body(draft)
        if lines is not None:
            return lines
    own = set(_included_files(block, file.path))
    for other in file.blocks:
        if other is not block:
            own.difference_update(_included_files(other, file.path))
    side_file = next(p for p in _side_files(file.path, draft) if p in own or not p.exists())
    _write(side_file, draft.body)
    include = "<@" if has_references else "<"
    return [f"{include} ./{side_file.name}"]


def _side_files(path: Path, draft: Draft) -> Iterator[Path]:
    """The names to try for a file that holds a request's body."""
    suffix = ".json" if draft.media_type.endswith("json") else ""
    name = "" if draft.name == path.stem else f".{_slug(draft.name or '')}"
    stem = f"{_slug(path.name)}{name}.body"
    yield path.with_name(f"{stem}{suffix}")
    for number in itertools.count(2):
        yield path.with_name(f"{stem}{number}{suffix}")


def _is_side_file(file: Path, path: Path) -> bool:
    pattern = rf"{re.escape(_slug(path.name))}(?:\..*)?\.body\d*(?:\.json)?"
    return bool(re.fullmatch(pattern, file.name))


def _slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name)[:40]


def _included_files(block: RequestBlock, path: Path) -> Iterator[Path]:
    return (path.parent / found[2].strip() for found in map(INCLUDE.fullmatch, block.body) if found)


def _write(path: Path, data: bytes) -> None:
    """Write a file privately if it is new, and with the mode that it had if not."""
    path = path.resolve()
    mode = path.stat().st_mode if path.exists() else None
    write_private(path, data)
    if mode is not None:
        path.chmod(mode)
