"""Writes a draft as curl or Python. Each secret becomes a reference to a variable."""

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
from mellow.capture.masking.masker import Masker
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
from mellow.replay.pingmate.variables import body_stretches, escaped, url_stretches

# Linux takes no argument over 128 KiB, but printf is built into bash and has no such limit.
_LONGEST_ARGUMENT = 100_000
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": r"\\"}
_ESCAPED_NAMES = {"url": "_URL_ENCODED", "json": "_JSON_ESCAPED"}

_VALUES = {
    "none": 'os.environ["{}"]',
    "url": 'quote(os.environ["{}"], safe="")',
    "json": 'json.dumps(os.environ["{}"], ensure_ascii=False)[1:-1]',
}
_IMPORTS = {"json": "import json", "os": "import os", "url": "from urllib.parse import quote"}


def curl_command(draft: Draft, names: SecretNames) -> str:
    url = _fit_for_curl(draft.url)
    lines = [" ".join(["curl", *_flags(draft, url), _word(names.parts(url_stretches(url)))])]
    for name, value in draft.headers:
        if credentials := plain_credentials(name, value):
            lines.append(f"-u {_word(names.parts([(':'.join(credentials), 'none')]))}")
        else:
            line = f"{name}: {value}" if value.strip() else f"{name};"
            lines.append(f"-H {_word(names.parts([(line, 'none')]))}")
    is_piped = b"\0" in draft.body or len(draft.body) > _LONGEST_ARGUMENT
    if corrections := _corrections(draft, is_piped=is_piped):
        lines.append(" ".join(f"-H '{line}'" for line in corrections))
    body = names.parts(body_stretches(draft))
    if is_piped:
        lines[0] = f"{_printf(body)} |\n{lines[0]}"
    if body:
        lines.append("--data-binary @-" if is_piped else f"--data-raw {_word(body)}")
    return " \\\n  ".join(lines) + "\n"


def _fit_for_curl(url: str) -> str:
    """With the escapes that Mellow's own sender would add. curl refuses a space."""
    *origin, target = re.split(r"^(\w+://[^/?#]*)", url, maxsplit=1)
    return "".join(origin) + re.sub(r"[^!#-;=?-~]+", lambda found: quote(found[0]), target)


def _flags(draft: Draft, url: str) -> list[str]:
    options = draft.options
    is_head = draft.method == "HEAD" and not draft.body
    is_implied = is_head or draft.method == ("POST" if draft.body else "GET")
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


def _corrections(draft: Draft, *, is_piped: bool) -> list[str]:
    """Headers that curl would add or leave out, unlike the request."""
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
    layout, words = "", []
    for part in parts:
        # No argument can hold a NUL, so printf has to make it from an escape.
        has_nul = isinstance(part, str) and "\0" in part
        layout += "%b" if has_nul else "%s"
        words.append(_word([_backslashed(part) if has_nul and isinstance(part, str) else part]))
    return f"printf '{layout}' {' '.join(words)}"


def _word(parts: Parts) -> str:
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return _quoted("".join(texts))
    if all(text.isprintable() and not re.search(r'["$`\\!]', text) for text in texts):
        pieces = [part if isinstance(part, str) else f"${{{_name(part)}}}" for part in parts]
        return '"' + re.sub(r"\$\{(\w+)\}$", r"$\1", "".join(pieces)) + '"'
    return "".join(_quoted(p) if isinstance(p, str) else f'"${_name(p)}"' for p in parts)


def _name(variable: Variable) -> str:
    """A shell cannot escape a value for its place, so one that needs it goes by another name."""
    value = os.environ.get(variable.name, "")
    needs_escapes = escaped(value, variable.escaping) != value
    return variable.name + (_ESCAPED_NAMES[variable.escaping] if needs_escapes else "")


def _quoted(text: str) -> str:
    if text.isprintable():
        return "'" + text.replace("'", r"'\''") + "'"
    return "$'" + _backslashed(text).replace("'", r"\'") + "'"


def _backslashed(text: str) -> str:
    """Bytes, since what bash makes of a \\u escape depends on its locale."""
    table = {
        ord(character): _SHORT_ESCAPES.get(character)
        or "".join(f"\\x{byte:02x}" for byte in to_bytes(character))
        for character in set(text)
        if character == "\\" or not character.isprintable()
    }
    return text.translate(table)


def python_script(draft: Draft, names: SecretNames) -> str:
    url, body = names.parts(url_stretches(draft.url)), names.parts(body_stretches(draft))
    options = draft.options
    settings = [f"timeout={options.timeout:g}"]
    settings += ["follow_redirects=True"] * options.follow_redirects
    settings += ["verify=False"] * (not options.check_certificate)
    headers = []
    for name, value in draft.headers:
        if credentials := plain_credentials(name, value):
            login = (_text(names.parts([(text, "none")])) for text in credentials)
            settings.append(f"auth=({', '.join(login)})")
        else:
            parts = names.parts([(value.strip(), "none")])
            # httpx takes a header that is not ASCII only as bytes.
            spelled = _text(parts) if value.isascii() else _bytes(parts)
            headers.append(f"        ({name!r}, {spelled}),")
    needed: set[str] = {"os"} if names.names else set()
    needed |= {part.escaping for part in url + body if isinstance(part, Variable)}
    imports = [line for key, line in _IMPORTS.items() if key in needed]
    is_text = all(well_formed(part) == part for part in body if isinstance(part, str))
    lines = [
        *([*imports, ""] if imports else []),
        "import httpx",
        "",
        "request = httpx.Request(",
        f"    {draft.method!r},",
        f"    {_text(url)},",
        *(["    headers=[", *headers, "    ],"] if headers else []),
        *([f"    content={_text(body) if is_text else _bytes(body)},"] if body else []),
        ")",
        f"with httpx.Client({', '.join(settings)}) as client:",
        "    response = client.send(request)",
        "print(response.status_code)",
        "print(response.text)",
    ]
    return "\n".join(lines) + "\n"


def _text(parts: Parts) -> str:
    return " + ".join(repr(p) if isinstance(p, str) else _value(p) for p in parts) or "''"


def _bytes(parts: Parts) -> str:
    return " + ".join(
        repr(to_bytes(p)) if isinstance(p, str) else f"{_value(p)}.encode()" for p in parts
    )


def _value(variable: Variable) -> str:
    return _VALUES[variable.escaping].format(variable.name)


def as_curl(draft: Draft, masker: Masker, environment: Mapping[str, str] = {}) -> str:
    return curl_command(*_as_sent(draft, masker, environment))


def as_python(draft: Draft, masker: Masker, environment: Mapping[str, str] = {}) -> str:
    return python_script(*_as_sent(draft, masker, environment))


def as_http(draft: Draft, masker: Masker, environment: Mapping[str, str] = {}) -> str:
    """References stay, and the variables that they name are defined above the request."""
    draft = with_references(draft, masker, environment)
    lines = definition_lines(draft.variables)
    lines += [f"### {one_line(draft.name)}"] if draft.name else []
    body = inline_body(draft)
    if (body is None or b"\t" in draft.body) and jsontext.parse(draft.body) is not None:
        lines.append("# The body's white space differs from the original's.")
        tidy = re.sub(rb"\r\n?", b"\n", draft.body.strip()).replace(b"\t", b"  ")
        body = inline_body(replace(draft, body=tidy))
    if body is not None:
        lines += [*directive_lines(draft), *head_lines(draft), *([""] if body else []), *body]
    if body is None or not "".join(lines).isprintable():
        raise UsageError(
            "The text of a .http file cannot hold this request exactly. "
            "Copy it as curl, or save it, which puts the body in a file of its own."
        )
    return "\n".join(lines) + "\n"


def _as_sent(
    draft: Draft, masker: Masker, environment: Mapping[str, str]
) -> tuple[Draft, SecretNames]:
    names = SecretNames(draft, environment, masker)
    filled = names.filled_in()
    filled = filled.keeping_literal(*(text for _, text in filled.places()))
    headers = end_to_end(filled.headers, "content-length")
    return names.masked(replace(filled, headers=headers)), names
