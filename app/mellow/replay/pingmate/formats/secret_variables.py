"""Gives each secret in a draft the name of an environment variable, for text that leaves Mellow."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mellow.base.errors import UsageError
from mellow.base.records import Mask
from mellow.base.text import one_line
from mellow.capture.masking.masker import TOKEN, Masker
from mellow.capture.masking.names import is_secret_header
from mellow.capture.masking.values import is_placeholder
from mellow.replay.pingmate.draft import REFERENCE, Draft, parse_header
from mellow.replay.pingmate.formats.bash_words import from_bytes, to_bytes
from mellow.replay.pingmate.typed_secrets import plain_credentials
from mellow.replay.pingmate.unmasking import masks_in_use
from mellow.replay.pingmate.variables import (
    Escaping,
    Expander,
    environment_reference,
    is_secret_variable,
)

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_AFTER_ORIGIN = re.compile(r"(?:(?<![:/])/|[?#]).*", re.S)
_TOKENS = re.compile(f"({TOKEN.pattern})")
_KINDS = {
    "url": "URL_SECRET",
    "body": "BODY_SECRET",
    "header authorization": "AUTH_TOKEN",
    "header cookie": "COOKIE",
}


class Variable(NamedTuple):
    name: str
    escaping: Escaping


Parts = list[str | Variable]


class SecretNames(Expander):
    """Expands to tokens, not to secrets, and knows which variable each token stands for."""

    def __init__(self, draft: Draft, environment: Mapping[str, str], masker: Masker) -> None:
        _check_head(draft)
        super().__init__(draft, environment, masker)
        self.names: dict[str, str] = {}

    def from_environment(self, variable: str) -> str:
        token = self._masker.token(f"${variable}")
        self.names[token] = variable
        return token

    def secret(self, name: str, value: str) -> str:
        if is_placeholder(value) or TOKEN.search(value):
            return value
        kind = re.sub(r"[^A-Z0-9]+|(?<=[a-z])(?=[A-Z])", "_", name.upper())
        token = self._masker.token(super().secret(name, value))
        self._make_up(token, kind if is_secret_header(kind) else f"{kind}_SECRET")
        return token

    def masked(self, draft: Draft) -> Draft:
        draft = draft.masked(self._masker)
        has_password = any(plain_credentials(*pair) for pair in draft.headers)
        for mask in masks_in_use(draft):
            kind = _KINDS.get(mask.place, "API_KEY")
            if self._may_name(mask):
                self.names.setdefault(mask.token, mask.variable or "")
            else:
                self._make_up(mask.token, "PASSWORD" if has_password and "AUTH" in kind else kind)
        return draft

    def parts(self, stretches: list[tuple[str, Escaping]]) -> Parts:
        """Text and variables in turn, with no empty text."""
        parts: list[str | Variable] = []
        text: list[str] = []
        for stretch, escaping in stretches:
            for piece in _TOKENS.split(stretch):
                if piece in self.names:
                    parts += ["".join(text), Variable(self.names[piece], escaping)]
                    text = []
                else:
                    text.append(piece)
        return [part for part in [*parts, "".join(text)] if part]

    def _may_name(self, mask: Mask) -> bool:
        """Running the text sends that variable with no question asked."""
        original = self._draft.original
        if not mask.variable or not _VARIABLE.fullmatch(mask.variable):
            return False
        if not original:
            return True
        if original.source == "import" or _origin(original.url or "") != _origin(self._draft.url):
            return False
        # A replay may go back to an import, so it gets only the secret that it already carried.
        held = os.environ.get(mask.variable)
        return not original.replay_of or not held or self._masker.token(held.strip()) == mask.token

    def _make_up(self, token: str, kind: str) -> None:
        # The number keeps it from meeting a variable that the user has set for another server.
        keyed = self._masker.token(f"{_origin(self._draft.url)} {token}")
        number = int(keyed.strip("_").partition("_")[2], 16) % 90_000 + 10_000
        while token not in self.names and f"{kind}_{number}" in self.names.values():
            number += 1
        self.names.setdefault(token, f"{kind}_{number}")


def with_references(draft: Draft, masker: Masker, environment: Mapping[str, str]) -> Draft:
    """Its own references stay. It defines just the variables that it uses, and has no secret."""
    known = {**environment, **draft.variables}
    used = _used_variables(draft, known)
    # A variable is a secret too if it is used as one, which shows only once it is filled in.
    trial = SecretNames(draft, dict.fromkeys(used, "") | known, masker)
    names = SecretNames(draft, environment, masker)
    with suppress(UsageError):  # A request that cannot be sent yet can still be saved.
        trial.masked(trial.filled_in())

    def referring(text: str) -> str:
        def reference(found: re.Match[str]) -> str:
            name = names.names.get(found[0])
            return environment_reference(name, draft.literals) if name else found[0]

        return TOKEN.sub(reference, text)

    def definition(name: str, value: str) -> str:
        is_secret = is_secret_variable(name, value) or masker.token(value) in trial.names
        if is_secret and not REFERENCE.search(value):
            return referring(names.secret(name, value))
        return referring(names.masked(Draft(url=value)).url)

    masked = names.masked(draft)
    return replace(
        masked,
        url=referring(masked.url),
        headers=[(name, referring(value)) for name, value in masked.headers],
        body=to_bytes(referring(from_bytes(masked.body))),
        masks=(),
        variables={name: definition(name, known[name]) for name in used if name in known},
    )


def _used_variables(draft: Draft, known: Mapping[str, str]) -> list[str]:
    used: list[str] = []
    waiting = list(draft.references().values())
    while waiting:
        # In `%name` and `$dotenv %name`, the variable is what follows the percent sign.
        name = waiting.pop(0).rpartition("%")[2]
        if name not in used:
            used.append(name)
            waiting += REFERENCE.findall(known.get(name, ""))
    return used


def _origin(url: str) -> str:
    return _AFTER_ORIGIN.sub("", url).lower()


def _check_head(draft: Draft) -> None:
    """An imported request may hold anything, and a line break would start a line of its own."""
    draft.with_method(draft.method)
    if not draft.url.isprintable() or not re.match(r"(?i)https?://|\{\{", draft.url):
        raise UsageError("Give the request a URL that starts with http:// or https://.")
    for name, value in draft.headers:
        if parse_header(f"{name}:")[0] != name or re.search(r"[\0\r\n]", value):
            raise UsageError(f"HTTP cannot carry the header {one_line(name, 40)}. Edit it first.")
