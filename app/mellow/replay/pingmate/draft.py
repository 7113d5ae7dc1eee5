"""The draft: an HTTP request that can be edited and then sent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote_plus

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.base.jsonedit import read_value, write_value
from mellow.base.jsontext import JsonPath
from mellow.base.records import Entry, Headers, Mask, Record, header, mask_places
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.sender import SendOptions
from mellow.capture.masking import Masker
from mellow.dialects.conversation import Conversation
from mellow.dialects.registry import dialect_for
from mellow.replay.pingmate.typed_secrets import TypedSecrets

REQUEST_VARIABLE = re.compile(r"[\w-]++\.(?:request|response)\.(?:body|headers)\b[^{}\n]*")
"""REST Client's name for a part of another request, such as `login.response.body.$.token`."""
_NAMES = (
    REQUEST_VARIABLE.pattern,
    r"\$(?:(?:local)?[dD]atetime|random\.|auth\.|aad|oidc|dotenv |shared )[^{}\n]*",
    r"\$[A-Za-z][\w.]*(?: +[\w%-]+)*",
    r"%?\w[\w.-]*",
)
REFERENCE = re.compile(rf"\{{\{{\s*+({'|'.join(_NAMES)})(?<!\s)\s*+\}}\}}")
"""`{{name}}`, or one that .http files have built in, such as `{{$processEnv NAME}}`."""

_BRACED = re.compile(r"\{\{[^{}]*\}\}")
_HTTP_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


@dataclass(frozen=True, slots=True)
class Draft:
    """An editable request. It is immutable: each `with_…` method returns a changed copy.

    A draft of a recorded request holds that record's masks, never the secrets.
    """

    method: str = "GET"
    url: str = ""
    headers: Headers = ()
    body: bytes = b""
    options: SendOptions = field(default_factory=SendOptions)
    masks: Sequence[Mask] = ()
    original: Record | None = None
    literals: frozenset[str] = frozenset()
    """References that came with recorded or imported text. They are never expanded."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The variables that its .http file defines."""
    name: str | None = None
    file: Path | None = None
    environment_wins: bool = False
    """Whether the environment overrides `variables`, as in Postman, or they override it."""

    def known_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Its own variables together with an environment's."""
        if self.environment_wins:
            return {**self.variables, **environment}
        return {**environment, **self.variables}

    @classmethod
    def of(cls, entry: Entry) -> Self:
        """A draft of a recorded request. Raises UsageError if that cannot be sent again."""
        record = entry.record
        request = entry.content.request
        if record.source == "otlp":
            raise UsageError(
                "A span only reports a call and holds no request, so it cannot be replayed. "
                "Record the program with `mellow run` to get one that can."
            )
        if not record.method or not record.url:
            raise UsageError(f"A {record.kind} record is no HTTP request, so it cannot be sent.")
        if record.withheld:
            raise UsageError(
                "The content policy withheld this request, and it cannot come back. "
                'Set log.content = "full" to keep new ones.'
            )
        if request is None:
            raise UsageError("This request cannot be sent again: only its row was stored.")
        if request.gap:
            raise UsageError(f"This request cannot be sent again, because {request.gap}.")
        # The body is stored decoded, and its length and host are worked out as it is sent.
        headers = end_to_end(request.headers, "host", "content-length", "content-encoding")
        headers = [(name, value) for name, value in headers if not name.startswith(":")]
        draft = cls(record.method, record.url, headers, request.body)
        draft = replace(draft, masks=entry.content.masks, original=record)
        return draft.keeping_literal(*(text for _, text in draft.places()))

    def places(self) -> Iterator[tuple[str, str]]:
        """Each place that a mask can name, with its text."""
        return mask_places(self.url, self.headers, self.body)

    def keeping_literal(self, *foreign_texts: str) -> Self:
        """A copy in which whatever looks like a reference in these texts is not expanded.

        It is for text that the user did not write, such as a recorded body.
        """
        # An editor shows text with its escapes resolved, and writes it back without them.
        candidates: set[str] = set()
        for text in foreign_texts:
            candidates.update(_BRACED.findall(text))
            if "\\u007" in text or "%7" in text:  # Its braces may be escaped.
                candidates.add(text)
        found: set[str] = set()
        for text in candidates:
            for form in (text, jsontext.unescape(text), unquote_plus(text)):
                found.update(REFERENCE.findall(form))
        return replace(self, literals=self.literals | found)

    def masked(self, masker: Masker) -> Self:
        """A copy with the secrets that the user typed masked too, so that it can be stored."""
        typed = TypedSecrets(masker, self.references())
        headers = [(name, typed.header(name, value)) for name, value in self.headers]
        url = typed.url(self.url)
        body = typed.body(self.body)
        masks = list(dict.fromkeys([*self.masks, *typed.masks]))
        return replace(self, url=url, headers=headers, body=body, masks=masks)

    def references(self) -> dict[str, str]:
        """Each reference that will be expanded, as it is written, with its name."""
        found = (match for _, text in self.places() for match in REFERENCE.finditer(text))
        return {match[0]: match[1] for match in found if match[1] not in self.literals}

    @property
    def media_type(self) -> str:
        return header(self.headers, "content-type").partition(";")[0].strip().lower()

    @property
    def may_change_something(self) -> bool:
        """Whether sending it could have side effects. A model call has none."""
        return self.method not in ("GET", "HEAD", "OPTIONS") and self.conversation() is None

    def conversation(self) -> Conversation | None:
        """The request as a conversation, or None unless it is a model call."""
        dialect = dialect_for(self.method, self.url)
        if not dialect:
            return None
        document = jsontext.parse(self.body)
        if not isinstance(document, dict):
            return None
        conversation = dialect.read_request(document)
        was_model_call = self.original is not None and self.original.kind == "model"
        names_a_model = conversation.model or dialect.model_in(self.url)
        if names_a_model or was_model_call:
            return conversation
        return None

    def with_method(self, method: str) -> Self:
        if not _HTTP_TOKEN.fullmatch(method.strip()):
            raise UsageError("A method is one word, such as GET or POST.")
        return replace(self, method=method.strip().upper())

    def with_url(self, url: str) -> Self:
        url = url.strip()
        if not url.isprintable():
            raise UsageError("A URL cannot hold line breaks or other control characters.")
        has_references = any(name not in self.literals for name in REFERENCE.findall(url))
        if not has_references:
            try:
                origin_of(url)
            except ValueError as error:
                raise UsageError(f"This is not a URL: {error}.") from None
        return replace(self, url=url)

    def with_headers(self, lines: Sequence[str]) -> Self:
        """Replace all the headers with these `Name: value` lines."""
        return replace(self, headers=[parse_header(line) for line in lines if line.strip()])

    def with_header(self, line: str) -> Self:
        """Set one header, in its old place if it had one. As with curl, `Name:` removes it."""
        name, value = parse_header(line)
        names = [known.lower() for known, _ in self.headers]
        headers = [pair for pair in self.headers if pair[0].lower() != name.lower()]
        if value:
            place = len(headers)
            if name.lower() in names:
                place = names.index(name.lower())
            headers.insert(place, (name, value))
        return replace(self, headers=headers)

    def with_text(self, path: JsonPath, text: str) -> Self:
        """Set a string in the JSON body."""
        return replace(self, body=write_value(self.body, path, jsontext.dumps(text)))

    def with_value(self, path: JsonPath, typed: str) -> Self:
        """Set a value in the JSON body from what the user typed.

        In place of a string it stays a string. Elsewhere, what reads as JSON is taken as JSON.
        """
        value = jsontext.parse(typed)
        is_json = value is not None or typed.strip() == "null"
        replaces_text = (read_value(self.body, path) or b"").startswith(b'"')
        if not is_json or (replaces_text and not isinstance(value, str)):
            return self.with_text(path, typed)
        return self.with_json(path, typed)

    def with_json(self, path: JsonPath, typed: str) -> Self:
        """Set a value in the JSON body from JSON text. Raises UsageError if that is invalid."""
        try:
            jsontext.loads(typed)
        except ValueError as error:
            raise UsageError(f"This is not valid JSON: {error}.") from None
        return replace(self, body=write_value(self.body, path, typed.strip()))


def parse_header(line: str) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in line.partition(":"))
    if not colon or not _HTTP_TOKEN.fullmatch(name) or not value.replace("\t", "").isprintable():
        raise UsageError("Write each header on a line of its own, as Name: value.")
    return name, value
