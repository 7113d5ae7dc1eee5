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
from mellow.capture.masking import TOKEN, Masker, is_placeholder, is_secret_header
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
_WORDS = re.compile(r"""[^\s"'&=:;,?]+""")
_TOKENS = re.compile(f"({TOKEN.pattern})")
_NAME_BY_PLACE = {
    "url": "URL_SECRET",
    "body": "BODY_SECRET",
    "header authorization": "AUTH_TOKEN",
    "header cookie": "COOKIE",
}


class Variable(NamedTuple):
    """An environment variable in a text, and the escaping that its value needs there."""

    name: str
    escaping: Escaping


Parts = list[str | Variable]


class SecretNames(Expander):
    """An expander that puts masks where secrets would go. `names` has each mask's variable."""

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
        if not is_secret_header(kind):
            kind += "_SECRET"
        token = self._masker.token(super().secret(name, value))
        self._invent_name(token, kind)
        return token

    def masked(self, draft: Draft) -> Draft:
        """Mask the draft's remaining secrets, and give each mask a variable's name."""
        draft = draft.masked(self._masker)
        has_password = any(plain_credentials(*pair) for pair in draft.headers)
        for mask in masks_in_use(draft):
            if self._may_use_variable(mask):
                self.names.setdefault(mask.token, mask.variable or "")
            elif has_password and mask.place == "header authorization":
                self._invent_name(mask.token, "PASSWORD")
            else:
                self._invent_name(mask.token, _NAME_BY_PLACE.get(mask.place, "API_KEY"))
        return draft

    def parts(self, segments: list[tuple[str, Escaping]]) -> Parts:
        """Split segments into text and variables, with no empty text."""
        parts: list[str | Variable] = []
        text: list[str] = []
        for segment, escaping in segments:
            for piece in _TOKENS.split(segment):
                if piece in self.names:
                    parts += ["".join(text), Variable(self.names[piece], escaping)]
                    text = []
                else:
                    text.append(piece)
        return [part for part in [*parts, "".join(text)] if part]

    def _may_use_variable(self, mask: Mask) -> bool:
        """Whether the variable that a mask was recorded with can be trusted.

        Running the copied text sends that variable's value with no question asked.
        """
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

    def _invent_name(self, token: str, kind: str) -> None:
        # The number keeps it from meeting a variable that the user has set for another server.
        keyed = self._masker.token(f"{_origin(self._draft.url)} {token}")
        number = int(keyed.strip("_").partition("_")[2], 16) % 90_000 + 10_000
        while token not in self.names and f"{kind}_{number}" in self.names.values():
            number += 1
        self.names.setdefault(token, f"{kind}_{number}")


def with_references(draft: Draft, masker: Masker, environment: Mapping[str, str]) -> Draft:
    """The draft with each secret replaced by a `{{$processEnv NAME}}` reference, for saving.

    Its own references stay, and it defines just the variables that it uses.
    """
    known = draft.known_variables(environment)
    used = _used_variables(draft, known)
    # A variable is a secret too if it is used as one, which shows only once it is filled in.
    trial = SecretNames(draft, dict.fromkeys(used, "") | known, masker)
    names = SecretNames(draft, environment, masker)
    with suppress(UsageError):  # A request that cannot be sent yet can still be saved.
        trial.masked(trial.filled_in())

    def masks_to_references(text: str) -> str:
        def reference(found: re.Match[str]) -> str:
            name = names.names.get(found[0])
            if not name:
                return found[0]
            return environment_reference(name, draft.literals)

        return TOKEN.sub(reference, text)

    def definition(name: str, value: str) -> str:
        is_secret = is_secret_variable(name, value) or masker.token(value) in trial.names
        if is_secret and not REFERENCE.search(value):
            return masks_to_references(names.secret(name, value))
        return masks_to_references(names.masked(Draft(url=value)).url)

    masked = names.masked(draft)
    return replace(
        masked,
        url=masks_to_references(masked.url),
        headers=[(name, masks_to_references(value)) for name, value in masked.headers],
        body=to_bytes(masks_to_references(from_bytes(masked.body))),
        masks=(),
        variables={name: definition(name, known[name]) for name in used if name in known},
    )


def secrets_by_variable(draft: Draft, masker: Masker) -> dict[str, str]:
    """The secrets that the user typed into a draft, by the variables that saving names them."""
    names = SecretNames(draft, {}, masker)
    names.masked(draft)
    typed = [word for _, text in draft.places() for word in _WORDS.findall(text)]
    typed += [value for _, value in draft.headers]
    by_token = {masker.token(word): word for word in typed}
    # A recorded mask could stand for any of the user's secrets, and follows the rules for those.
    recorded = {mask.token for mask in draft.masks} if draft.original else set()
    secrets = {}
    for token, variable in names.names.items():
        secret = by_token.get(token) or masker.look_up(token)
        if secret and token not in recorded:
            secrets[variable] = secret
    return secrets


def _used_variables(draft: Draft, known: Mapping[str, str]) -> list[str]:
    """The variables that a draft refers to, directly or through other variables."""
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
    """Raise UsageError for a method, URL or header that cannot be written out safely.

    An imported request may hold anything, and a line break would start a line of its own.
    """
    draft.with_method(draft.method)
    if not draft.url.isprintable() or not re.match(r"(?i)https?://|\{\{", draft.url):
        raise UsageError("Give the request a URL that starts with http:// or https://.")
    for name, value in draft.headers:
        if parse_header(f"{name}:")[0] != name or re.search(r"[\0\r\n]", value):
            raise UsageError(f"HTTP cannot carry the header {one_line(name, 40)}. Edit it first.")
