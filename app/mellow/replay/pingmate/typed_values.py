"""Asks for the variables that a request lacks, and remembers the answers in memory only."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from mellow.base.addresses import Origin, origin_of
from mellow.base.errors import UsageError
from mellow.capture.masking import Masker, is_secret_header
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.variables import Expander

_ADDRESS = re.compile(r"(?:\w+://)?(?:[^/?#]*@)?([^/?#]*)")
_NAME_BEFORE_VALUE = re.compile(r"""([\w-]+)["']?\s*(?:[:=]\s*["']?|\r\n\r\n)\Z""")


class ValueAsker(Protocol):
    """The user. It raises if they call the send off."""

    async def value(self, name: str, question: str, *, is_secret: bool) -> str: ...


class TypedValue(NamedTuple):
    """What an answer is remembered under."""

    name: str
    """As a reference writes it: `host`, or `$processEnv TOKEN`."""
    scope: Origin | Path | None
    """For a secret, the only server that gets it. Otherwise the file of the request."""

    @property
    def is_secret(self) -> bool:
        return isinstance(self.scope, Origin)


class _Filler(Expander):
    """An expander that takes missing values from `given`, and notes those that it still lacks."""

    def __init__(
        self, draft: Draft, environment: Mapping[str, str], masker: Masker, given: Mapping[str, str]
    ) -> None:
        super().__init__(draft, environment, masker)
        self.stand_ins: dict[str, str] = {}
        self._given = given

    def missing(self, name: str, problem: str) -> str:
        if name in self._given:
            return self._given[name]
        return self.stand_ins.setdefault(name, f"missing{len(self.stand_ins)}value")

    def secret(self, name: str, value: str) -> str:
        if any(stand_in in value for stand_in in self.stand_ins.values()):
            return value
        return super().secret(name, value)


class TypedValues:
    """The values that the user gave for missing variables."""

    def __init__(self, masker: Masker, asker: ValueAsker) -> None:
        self.known: dict[TypedValue, str] = {}
        self._masker = masker
        self._asker = asker

    async def expand(self, draft: Draft, environment: Mapping[str, str]) -> Draft:
        """The draft with its references filled in, after asking for any that have no value."""
        given: dict[str, str] = {}
        secrets = []
        while True:
            filler = _Filler(draft, environment, self._masker, given)
            trial = filler.filled_in()
            if not filler.stand_ins:
                break
            key = _next_to_ask(filler.stand_ins, trial)
            if key not in self.known:
                await self.ask(key)
            given[key.name] = self.known[key]
            if key.is_secret:
                secrets.append(self.known[key])
        expanded = _Filler(draft, environment, self._masker, given).expanded()
        for secret in secrets:
            self._keep_out_of_the_log(secret, expanded)
        return expanded

    async def ask(self, key: TypedValue) -> None:
        question = "It is remembered until the dashboard closes."
        if key.is_secret:
            question = f"It goes only to {key.scope}, and is never written to disk. {question}"
        typed = await self._asker.value(key.name, question, is_secret=key.is_secret)
        self.known[key] = typed.strip()

    def remember_saved(
        self, secrets: Mapping[str, str], draft: Draft, environment: Mapping[str, str]
    ) -> None:
        """Notes the secrets that saving a request turned into environment variables."""
        given = {key.name: value for key, value in self.known.items() if key.scope == draft.file}
        filler = _Filler(
            Draft(url=draft.url), draft.known_variables(environment), self._masker, given
        )
        try:
            origin = origin_of(filler.filled_in().url)
        except ValueError:
            return
        for variable, secret in secrets.items():
            self.known[TypedValue(f"$processEnv {variable}", origin)] = secret

    def _keep_out_of_the_log(self, secret: str, expanded: Draft) -> None:
        self._masker.remember(secret)
        # The masker passes over a wordlike value, unless it stands under a secret's name.
        masked = expanded.masked(self._masker)
        if secret and any(secret in text for _, text in masked.places()):
            self._masker.known.pin(secret)


def _next_to_ask(stand_ins: Mapping[str, str], trial: Draft) -> TypedValue:
    """The missing value to ask for first. The address comes before the secrets that go to it."""
    address = _ADDRESS.match(trial.url)
    for name, stand_in in stand_ins.items():
        if address and stand_in in address[1]:
            return TypedValue(name, trial.file)
    name, stand_in = next(iter(stand_ins.items()))
    if not _is_secret(name, stand_in, trial):
        return TypedValue(name, trial.file)
    try:
        return TypedValue(name, origin_of(trial.url))
    except ValueError as error:
        raise UsageError(f"This is not a URL: {error}.") from None


def _is_secret(name: str, stand_in: str, trial: Draft) -> bool:
    """Whether a variable holds a secret, going by its name and by where its value would stand."""
    if name.startswith("$") or is_secret_header(name):
        return True
    if any(stand_in in value for header, value in trial.headers if is_secret_header(header)):
        return True
    if re.match(rf"\w+://[^/?#]*{stand_in}[^/?#]*@", trial.url):
        return True
    for _, text in trial.places():
        for found in re.finditer(stand_in, text):
            before = _NAME_BEFORE_VALUE.search(text[max(0, found.start() - 80) : found.start()])
            if before and (before[1].lower() == "key" or is_secret_header(before[1])):
                return True
    return False
