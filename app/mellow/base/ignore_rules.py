"""The rules that leave parts of a request out of a replay's comparison."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from mellow.base.errors import UsageError
from mellow.base.jsonedit import parse_path
from mellow.base.jsontext import JsonPath

ANY_STEP = "*"
"""In a path, every item of a list or every key of an object."""

_FORMS = "header:NAME, body:PATH, query:NAME, host:NAME, dates or ids"
_EXAMPLES = {
    "header": "header:x-run-id",
    "body": "body:messages[*].name",
    "query": "query:nonce",
    "host": "host:metrics.example.com",
}


@dataclass(frozen=True, slots=True)
class IgnoreRules:
    """Parsed `--ignore` rules. Names are in lower case, and `*` in them matches anything."""

    headers: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    paths: tuple[JsonPath, ...] = ()
    dates: bool = False
    ids: bool = False

    @classmethod
    def parse(cls, rules: Iterable[str]) -> Self:
        """Raises UsageError for a rule that is not one."""
        values: dict[str, list[str]] = {kind: [] for kind in _EXAMPLES}
        words = set()
        for rule in rules:
            kind, colon, value = (part.strip() for part in rule.partition(":"))
            kind = kind.lower()
            if kind in ("dates", "ids") and not colon:
                words.add(kind)
            elif kind not in values:
                raise UsageError(f"{rule!r} is not a rule. Write {_FORMS}.")
            elif not value or (kind in ("header", "host") and re.search(r"[\s/,]", value)):
                raise UsageError(f"{rule!r} needs one name, as in {_EXAMPLES[kind]}.")
            else:
                values[kind].append(value)
        return cls(
            headers=tuple(name.lower() for name in values["header"]),
            parameters=tuple(name.lower() for name in values["query"]),
            hosts=tuple(name.lower() for name in values["host"]),
            paths=tuple(map(_path_of, values["body"])),
            dates="dates" in words,
            ids="ids" in words,
        )

    def has_header(self, name: str) -> bool:
        return _is_among(name, self.headers)

    def has_parameter(self, name: str) -> bool:
        return _is_among(name, self.parameters)

    def has_host(self, host: str, port: int) -> bool:
        return _is_among(host, self.hosts) or _is_among(f"{host}:{port}", self.hosts)


def checked_rule(rule: str) -> str:
    """The rule, for a setting. Raises ValueError."""
    try:
        IgnoreRules.parse([rule])
    except UsageError:
        raise ValueError(f"must be {_FORMS}") from None
    return rule


def _path_of(text: str) -> JsonPath:
    return parse_path(re.sub(r"\[\*?\]", f".{ANY_STEP}", text))


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    name = name.lower()
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
