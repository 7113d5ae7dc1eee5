"""Writes a draft as curl, Python or .http text. Each secret becomes a variable."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.text import one_line, well_formed
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.sender import SendOptions
from mellow.capture.masking import Masker
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.formats.bash_words import to_bytes
from mellow.replay.pingmate.formats.http_files import (
    definition_lines,
    directive_lines,
    head_lines,
    inline_body,
)
from mellow.replay.pingmate.formats.secret_variables import (
    Parts,
    SecretNames,
    Variable,
    with_references,
)
from mellow.replay.pingmate.typed_secrets import plain_credentials
from mellow.replay.pingmate.variables import body_segments, escaped, url_segments

# Linux takes no argument over 128 KiB, but printf is built into bash and has no such limit.
_LONGEST_ARGUMENT = 100_000
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": r"\\"}
_ESCAPED_NAMES = {"url": "_URL_ENCODED", "json": "_JSON_ESCAPED"}

_PYTHON_VALUES = {
    "none": 'os.environ["{}"]',
    "url": 'quote(os.environ["{}"], safe="")',
    "json": 'json.dumps(os.environ["{}"], ensure_ascii=False)[1:-1]',
}
_IMPORTS = {"json": "import json", "os": "import os", "url": "from urllib.parse import quote"}


def as_curl(draft: Draft, masker: Masker, environment: Mapping[str, str] = {}) -> str:
    """The draft as a curl command for bash."""
    return _curl_command(*_as_sent(draft, masker, environment))


def as_python(draft: Draft, masker: Masker, environment: Mapping[str, str] = {}) -> str:
    """The draft as a Python script that uses httpx."""
    return _python_script(*_as_sent(draft, masker, environment))


def as_http(draft: Draft, masker: Masker, environment: Mapping[str, str] = {}) -> str:
    """The draft as .http text. Its references stay, with their variables defined above it."""
    draft = with_references(draft, masker, environment)
    lines = definition_lines(draft.variables)
    if draft.name:
        lines.append(f"### {one_line(draft.name)}")
    body = inline_body(draft)
    if (body is None or b"\t" in draft.body) and jsontext.parse(draft.body) is not None:
        lines.append("# The body's white space differs from the original's.")
        tidy = re.sub(rb"\r\n?", b"\n", draft.body.strip()).replace(b"\t", b"  ")
        body = inline_body(replace(draft, body=tidy))
    if body is not None:
        lines += [*directive_lines(draft), *head_lines(draft)]
    if body:
        lines += ["", *body]
    if body is None or not "".join(lines).isprintable():
        raise UsageError(
            "The text of a .http file cannot hold this request exactly. "
            "Copy it as curl, or save it, which puts the body in a file of its own."
        )
    return "\n".join(lines) + "\n"


def _as_sent(
    draft: Draft, masker: Masker, environment: Mapping[str, str]
) -> tuple[Draft, SecretNames]:
    """The draft as it would be sent but with its secrets masked, and the names for those."""
    names = SecretNames(draft, environment, masker)
    filled = names.filled_in()
    filled = filled.keeping_literal(*(text for _, text in filled.places()))
    headers = end_to_end(filled.headers, "content-length")
    return names.masked(replace(filled, headers=headers)), names


def _curl_command(draft: Draft, names: SecretNames) -> str:
    def word(text: str) -> str:
        return _shell_word(names.parts([(text, "none")]))

    url = _escape_url(draft.url)
    url_word = _shell_word(names.parts(url_segments(url)))
    lines = [" ".join(["curl", *_flags(draft, url), url_word])]
    for name, value in draft.headers:
        credentials = plain_credentials(name, value)
        if credentials:
            lines.append("-u " + word(":".join(credentials)))
        elif value.strip():
            lines.append("-H " + word(f"{name}: {value}"))
        else:
            lines.append("-H " + word(f"{name};"))
    is_piped = b"\0" in draft.body or len(draft.body) > _LONGEST_ARGUMENT
    overrides = _header_overrides(draft, is_piped=is_piped)
    if overrides:
        lines.append(" ".join(f"-H '{line}'" for line in overrides))
    body = names.parts(body_segments(draft))
    if is_piped:
        lines[0] = f"{_printf(body)} |\n{lines[0]}"
        lines.append("--data-binary @-")
    elif body:
        lines.append(f"--data-raw {_shell_word(body)}")
    return " \\\n  ".join(lines) + "\n"


def _escape_url(url: str) -> str:
    """The URL with the escapes that Mellow's own sender would add. curl refuses a space."""
    *origin, target = re.split(r"^(\w+://[^/?#]*)", url, maxsplit=1)
    return "".join(origin) + re.sub(r"[^!#-;=?-~]+", lambda found: quote(found[0]), target)


def _flags(draft: Draft, url: str) -> list[str]:
    options = draft.options
    is_head = draft.method == "HEAD" and not draft.body
    default_method = "POST" if draft.body else "GET"
    is_implied = is_head or draft.method == default_method
    method = draft.method if draft.method.isalpha() else _quoted(draft.method)
    flags = {
        f"-X {method}": not is_implied,
        "--head": is_head,
        "--globoff": re.search(r"[][{}]", url),
        "--path-as-is": re.search(r"/\.\.?(?:/|$)", url.partition("?")[0]),
        "--compressed": any(name.lower() == "accept-encoding" for name, _ in draft.headers),
        "-L": options.follow_redirects,
        "-k": not options.check_certificate,
        f"-m {options.timeout:f}".rstrip("0").rstrip("."): options.timeout != SendOptions().timeout,
    }
    return [flag for flag, is_needed in flags.items() if is_needed]


def _header_overrides(draft: Draft, *, is_piped: bool) -> list[str]:
    """The -H values that stop curl from adding or omitting headers, unlike the request."""
    given = {name.lower() for name, _ in draft.headers}
    needed = {
        "User-Agent:": True,
        "Accept:": True,
        "Content-Type:": draft.body,
        "Expect:": is_piped,
        "Content-Length: 0": not draft.body and draft.method in ("POST", "PUT", "PATCH"),
    }
    return [
        line
        for line, is_needed in needed.items()
        if is_needed and line.partition(":")[0].lower() not in given
    ]


def _printf(parts: Parts) -> str:
    """A printf command that prints these parts."""
    template = ""
    words = []
    for part in parts:
        # No argument can hold a NUL, so printf has to make it from an escape.
        if isinstance(part, str) and "\0" in part:
            template += "%b"
            words.append(_shell_word([_backslashed(part)]))
        else:
            template += "%s"
            words.append(_shell_word([part]))
    return f"printf '{template}' {' '.join(words)}"


def _shell_word(parts: Parts) -> str:
    """The parts as one word for bash, with the simplest quoting that is safe."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return _quoted("".join(texts))
    word = ""
    if all(text.isprintable() and not re.search(r'["$`\\!]', text) for text in texts):
        for part in parts:
            if isinstance(part, str):
                word += part
            else:
                word += "${" + _shell_variable(part) + "}"
        # A variable at the end needs no braces.
        return '"' + re.sub(r"\$\{(\w+)\}$", r"$\1", word) + '"'
    for part in parts:
        if isinstance(part, str):
            word += _quoted(part)
        else:
            word += f'"${_shell_variable(part)}"'
    return word


def _shell_variable(variable: Variable) -> str:
    """The shell variable that stands for a secret.

    A shell cannot escape a value for a URL or JSON, so one that needs that gets another name.
    """
    value = os.environ.get(variable.name, "")
    if escaped(value, variable.escaping) == value:
        return variable.name
    return variable.name + _ESCAPED_NAMES[variable.escaping]


def _quoted(text: str) -> str:
    if text.isprintable():
        return "'" + text.replace("'", r"'\''") + "'"
    return "$'" + _backslashed(text).replace("'", r"\'") + "'"


def _backslashed(text: str) -> str:
    """Escape unprintable characters as bytes, since bash reads Unicode escapes by its locale."""
    table = {
        ord(character): _SHORT_ESCAPES.get(character)
        or "".join(f"\\x{byte:02x}" for byte in to_bytes(character))
        for character in set(text)
        if character == "\\" or not character.isprintable()
    }
    return text.translate(table)


def _python_script(draft: Draft, names: SecretNames) -> str:
    url = names.parts(url_segments(draft.url))
    body = names.parts(body_segments(draft))
    settings = [f"timeout={draft.options.timeout:g}"]
    if draft.options.follow_redirects:
        settings.append("follow_redirects=True")
    if not draft.options.check_certificate:
        settings.append("verify=False")
    headers = []
    for name, value in draft.headers:
        credentials = plain_credentials(name, value)
        if credentials:
            login = (_python_text(names.parts([(text, "none")])) for text in credentials)
            settings.append(f"auth=({', '.join(login)})")
        else:
            parts = names.parts([(value.strip(), "none")])
            # httpx takes a header that is not ASCII only as bytes.
            expression = _python_text(parts) if value.isascii() else _python_bytes(parts)
            headers.append(f"        ({name!r}, {expression}),")

    needed: set[str] = {part.escaping for part in url + body if isinstance(part, Variable)}
    if names.names:
        needed.add("os")
    lines = [line for key, line in _IMPORTS.items() if key in needed]
    if lines:
        lines.append("")
    lines += [
        "import httpx",
        "",
        "request = httpx.Request(",
        f"    {draft.method!r},",
        f"    {_python_text(url)},",
    ]
    if headers:
        lines += ["    headers=[", *headers, "    ],"]
    if body:
        is_text = all(well_formed(part) == part for part in body if isinstance(part, str))
        content = _python_text(body) if is_text else _python_bytes(body)
        lines.append(f"    content={content},")
    lines += [
        ")",
        f"with httpx.Client({', '.join(settings)}) as client:",
        "    response = client.send(request)",
        "print(response.status_code)",
        "print(response.text)",
    ]
    return "\n".join(lines) + "\n"


def _python_text(parts: Parts) -> str:
    """The parts as a Python expression of type str."""
    terms = []
    for part in parts:
        if isinstance(part, str):
            terms.append(repr(part))
        else:
            terms.append(_python_value(part))
    return " + ".join(terms) or "''"


def _python_bytes(parts: Parts) -> str:
    """The parts as a Python expression of type bytes."""
    terms = []
    for part in parts:
        if isinstance(part, str):
            terms.append(repr(to_bytes(part)))
        else:
            terms.append(f"{_python_value(part)}.encode()")
    return " + ".join(terms)


def _python_value(variable: Variable) -> str:
    return _PYTHON_VALUES[variable.escaping].format(variable.name)
