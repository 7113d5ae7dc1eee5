"""Expands the `{{references}}` that the user wrote, each escaped for the place where it stands."""

import os
import random
import re
import time
import uuid
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Literal
from urllib.parse import quote, unquote

from mellow.base import jsontext
from mellow.base.errors import UsageError, suggestion
from mellow.base.forms import FORM
from mellow.base.units import now, rfc3339
from mellow.capture.masking import Masker, is_secret_header
from mellow.replay.pingmate.draft import REFERENCE, REQUEST_VARIABLE, Draft
from mellow.replay.pingmate.formats.dotenv_files import dotenv_value

Escaping = Literal["none", "url", "json"]

_MAX_DEPTH = 8
_LONGEST_VALUE = 2**20
_JSON_STRING = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")', re.S)
_LOOKS_LIKE_JSON = re.compile(r'\s*(?:\[|\{\s*")')
_PARAMETER_VALUE = re.compile(r"(?<==)([^&]+)")
_ENVIRONMENT = re.compile(r"\$(?:processEnv +|env\.)(\w+)")
_DOTENV = re.compile(r"\$dotenv +(%?)([\w.-]+)")
_PLAIN_NAME = re.compile(r"[$%A-Za-z_][ -~]*")
_BARE_ADDRESS = re.compile(r"(?:localhost|[\w-]+(?:\.[\w-]+)+)(?::\d+)?(?:[/?]|\Z)")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_GENERATED: dict[str, Callable[[], object]] = {
    "$guid": uuid.uuid4,
    "$uuid": uuid.uuid4,
    "$randomUUID": uuid.uuid4,
    "$random.uuid": uuid.uuid4,
    "$timestamp": lambda: int(time.time()),
    "$isoTimestamp": lambda: rfc3339(now()),
    "$randomInt": lambda: random.randrange(1000),
}


class Private(str):
    """A variable's value that is a secret, whatever its name."""

    __slots__ = ()


class Expander:
    """Fills in a draft's references."""

    def __init__(self, draft: Draft, environment: Mapping[str, str], masker: Masker) -> None:
        self._draft = draft
        self._masker = masker
        self._variables = draft.known_variables(environment)
        self._values: dict[str, str] = {}

    def expanded(self) -> Draft:
        """The draft with its references filled in. Raises UsageError if it cannot be sent."""
        draft = self.filled_in()
        # Whatever still looks like a reference is text, so the URL is checked as it stands.
        return draft.keeping_literal(draft.url).with_url(draft.url)

    def filled_in(self) -> Draft:
        """Like `expanded`, but without checking the URL."""
        headers = [(name, self._header(name, value)) for name, value in self._draft.headers]
        draft = replace(self._draft, headers=headers)
        body = draft.body
        if b"{{" in body:
            body = self._expand_segments(body_segments(draft)).encode("utf-8", "surrogateescape")
        url = self._expand_segments(url_segments(draft.url))
        if draft.url.startswith("{{") and _BARE_ADDRESS.match(url):
            url = f"http://{url}"
        return replace(draft, url=url, body=body)

    def missing(self, name: str, problem: str) -> str:
        """What to put in for a variable that has no value."""
        raise UsageError(problem)

    def from_environment(self, variable: str) -> str:
        """What to put in for an environment variable."""
        value = os.environ.get(variable)
        if value is None:
            problem = f"The request needs the environment variable {variable}. Set it."
            return self.missing(f"$processEnv {variable}", problem)
        if is_secret_header(variable):
            return self._masker.read_variable(variable) or ""
        return value

    def secret(self, name: str, value: str) -> str:
        """What to put in for a variable that holds a secret."""
        self._masker.remember(value)
        return value

    def _header(self, name: str, template: str) -> str:
        value = self._expand_segments([(template, "none")])
        if value == template:
            return value
        if not value.replace("\t", "").isprintable():
            raise UsageError(f"A variable puts a line break into the {name} header. Remove it.")
        return value.strip()

    def _expand_segments(self, segments: list[tuple[str, Escaping]]) -> str:
        literals = self._draft.literals
        return "".join([self._expand(text, escaping, literals) for text, escaping in segments])

    def _expand(
        self, text: str, escaping: Escaping, literals: Container[str], depth: int = 0
    ) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1] in literals or self._is_plain_text(found[1]):
                return found[0]
            return self._escaped_value(found[1], escaping, depth)

        if "{{" not in text:
            return text
        return REFERENCE.sub(value, text)

    def _is_plain_text(self, name: str) -> bool:
        """Whether `{{name}}` is only text. Prompts hold `{{1}}`, which counts only if defined."""
        return not _PLAIN_NAME.fullmatch(name) and name not in self._variables

    def _escaped_value(self, name: str, escaping: Escaping, depth: int) -> str:
        if name.startswith("%"):
            return escaped(self._value(name[1:], depth), "url")
        value = self._value(name, depth)
        # A saved request names its secrets as process variables, and those hold the plain value.
        if escaping == "url" and not environment_variable(name) and _is_percent_encoded(value):
            return quote(value, safe="%+", errors="surrogateescape")
        return escaped(value, escaping)

    def _value(self, name: str, depth: int) -> str:
        if variable := environment_variable(name):
            return self.from_environment(variable)
        if found := _DOTENV.fullmatch(name):
            key = found[2]
            if found[1]:  # With a %, it names a variable that holds the key.
                key = self._value(key, depth)
            value = dotenv_value(self._draft.file, key)
            if is_secret_variable(key, value):
                return self.secret(key, value)
            return value
        if name.startswith("$"):
            return _generated(name)
        if name not in self._variables and REQUEST_VARIABLE.fullmatch(name):
            raise UsageError(
                f"{{{{{name}}}}} is part of another request, and Mellow sends one at a time. "
                "Send that one first, and put the value in a variable."
            )
        if name not in self._variables:
            nearest = suggestion(name, self._variables) if self._variables else ""
            problem = (
                f"{{{{{name}}}}} has no value. Choose an environment that has it, "
                f"or add `@{name} = …` to the file. {nearest}"
            )
            return self.missing(name, problem.strip())
        if name not in self._values:
            self._values[name] = self._expand_definition(name, depth)
        return self._values[name]

    def _expand_definition(self, name: str, depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise UsageError(f"{{{{{name}}}}} is defined by itself, or over {_MAX_DEPTH} deep.")
        definition = self._variables[name]
        # The user wrote every definition, so nothing in one is literal.
        value = self._expand(definition, "none", (), depth + 1)
        if len(value) > _LONGEST_VALUE:
            raise UsageError(f"{{{{{name}}}}} is over {_LONGEST_VALUE:,} characters long.")
        if is_secret_variable(name, definition):
            return self.secret(name, value)
        return value


def environment_reference(variable: str, literals: Container[str] = ()) -> str:
    """The reference `{{$processEnv NAME}}` to an environment variable.

    It gets extra spaces if need be to differ from all `literals`, which are not expanded.
    """
    space = " "
    while f"$processEnv{space}{variable}" in literals:
        space += " "
    return f"{{{{$processEnv{space}{variable}}}}}"


def environment_variable(name: str) -> str | None:
    """The variable that a reference names, if it names one of the process's environment."""
    found = _ENVIRONMENT.fullmatch(name)
    return found[1] if found else None


def is_secret_variable(name: str, value: str) -> bool:
    return isinstance(value, Private) or is_secret_header(name)


def escaped(value: str, escaping: Escaping) -> str:
    """The value as it is written in a URL, in a JSON string, or in plain text."""
    if escaping == "url":
        return quote(value, safe="", errors="surrogateescape")
    if escaping == "json":
        return jsontext.dumps(value)[1:-1]
    return value


def _is_percent_encoded(value: str) -> bool:
    if "%" not in value or _STRAY_PERCENT.search(value):
        return False
    try:
        unquote(value, errors="strict")
    except UnicodeDecodeError:
        return False
    return True


def url_segments(url: str) -> list[tuple[str, Escaping]]:
    """The URL in pieces, each with the escaping that a value needs there."""
    address, mark, query = url.partition("?")
    return [(address + mark, "none"), *_split_at_values(_PARAMETER_VALUE, query, "url")]


def body_segments(draft: Draft) -> list[tuple[str, Escaping]]:
    """The body in pieces, each with the escaping that a value needs there.

    Bytes that are not UTF-8 come as surrogate escapes.
    """
    text = draft.body.decode("utf-8", "surrogateescape")
    media_type = draft.media_type
    # curl calls every body a form unless it is told otherwise.
    if media_type.endswith("json") or (media_type in ("", FORM) and _LOOKS_LIKE_JSON.match(text)):
        return _split_at_values(_JSON_STRING, text, "json")
    if media_type == FORM:
        return _split_at_values(_PARAMETER_VALUE, text, "url")
    return [(text, "none")]


def _split_at_values(
    values: re.Pattern[str], text: str, escaping: Escaping
) -> list[tuple[str, Escaping]]:
    """Split text so that each match of `values` has `escaping`, and the rest has none."""
    return [(piece, escaping if i % 2 else "none") for i, piece in enumerate(values.split(text))]


def _generated(name: str) -> str:
    """The value of a built-in variable, such as `$uuid`."""
    bounds = re.fullmatch(r"\$randomInt +(-?\d{1,18}) +(-?\d{1,18})", name)
    if bounds:
        low = int(bounds[1])
        high = int(bounds[2])
        return str(random.randrange(low, max(high, low + 1)))
    if name not in _GENERATED:
        known = ", ".join(["$processEnv NAME", "$dotenv NAME", *_GENERATED])
        raise UsageError(f"Mellow cannot fill in {{{{{name}}}}}. Use one of: {known}.")
    return str(_GENERATED[name]())
