"""What an answer or a run must satisfy, as an agent's file, a script or `--require` states it."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import one_line, plural
from mellow.base.tomlfile import Table
from mellow.base.user_code import checked_reference
from mellow.runtime.fields import JsonTable, ModelName, Parameters

Strategy = Literal["rejection", "repair", "multi-turn"]

CheckResult = tuple[bool | None, str]
"""Whether a requirement is met, or None if that cannot be told; and the reason."""

_LIMITS = ("max_steps", "max_tokens", "max_cost")
_CONDUCT_KINDS = ("calls", "never_calls", "order", *_LIMITS)
_KINDS = ("matches", "json_schema", "check", "judge", *_CONDUCT_KINDS)


def normalize_strategy(value: Any) -> Any:
    """Accepts any letter case, and forms such as "multi_turn" and "multiturn"."""
    if not isinstance(value, str):
        return value
    return re.sub(r"^multi[ _]?", "multi-", value.strip().lower().replace("-", ""))


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty. Say what the answer must do")
    return text.strip()


def _check_pattern(pattern: str) -> str:
    import regex

    # In "double quotes" TOML reads \b as a backspace, and the pattern would never match.
    if "\b" in pattern:
        raise ValueError("holds a backspace. Put the pattern in 'single quotes'")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


def _from_json_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return jsontext.loads(value)
    except ValueError as error:
        raise ValueError(f"must be a table, or JSON text: {error}") from None


def _check_schema(schema: Json) -> Json:
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: {one_line(error.message)}") from None
    return schema


def _check_function(value: Any) -> Any:
    if value is None or callable(value):
        return value
    return checked_reference(str(value))


def _as_list(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        value = [value]
    return [str(one) if type(one) is int else one for one in value]


def _check_names(names: list[str]) -> list[str]:
    names = [name.strip() for name in names]
    if not names or not all(names):
        raise ValueError("is empty. Give a name, or a list of names")
    return names


Names = Annotated[list[str], BeforeValidator(_as_list), AfterValidator(_check_names)]
Schema = Annotated[JsonTable, BeforeValidator(_from_json_text), AfterValidator(_check_schema)]


class Requirement(Table):
    """Something that an answer or the run before it must satisfy, and how to check it.

    With only `text`, a model judges the answer by it. A rule needs no `text`.
    """

    text: Annotated[str, AfterValidator(_check_text)] = ""
    case: Names | None = None
    """The cases that it applies to, where `*` is any text. By default, all."""
    matches: Annotated[str, AfterValidator(_check_pattern)] | None = None
    json_schema: Schema | None = None
    check: Annotated[str | Callable[[str], Any] | None, PlainValidator(_check_function)] = None
    """Takes the answer, and returns `passed` or `(passed, reason)`."""
    judge: ModelName | None = None
    """By default the agent's own model."""
    judge_parameters: Parameters = Field(default_factory=dict)
    calls: Names | None = None
    never_calls: Names | None = None
    arguments: Annotated[JsonTable, BeforeValidator(_from_json_text)] | None = None
    """With `calls` or `never_calls`: only a call that has these arguments counts."""
    times: int | None = Field(default=None, ge=1)
    order: Names | None = None
    max_steps: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        given = self._kinds
        if self.judge_parameters and not self.judge:
            given.append("judge_parameters")
        if len(given) > 1:
            raise ValueError(f"has both {given[0]} and {given[1]}. Give each its own requirement")
        if self.arguments is not None and not (self.calls or self.never_calls):
            raise ValueError("has arguments for no tool. Add calls or never_calls")
        if self.times and not self.calls:
            raise ValueError("has times for no tool. Add calls")
        if self.is_judged and not self.text:
            raise ValueError("has no text. Say what the answer must do, or give a rule")
        return self

    @property
    def _kinds(self) -> list[str]:
        return [kind for kind in _KINDS if getattr(self, kind) is not None]

    @property
    def is_judged(self) -> bool:
        """Whether a model checks it."""
        return self._kinds in ([], ["judge"])

    @property
    def is_about_conduct(self) -> bool:
        """Whether it is about what the agent did, and not about its answer."""
        return any(kind in _CONDUCT_KINDS for kind in self._kinds)

    @property
    def can_be_repaired(self) -> bool:
        """Whether another attempt could meet it. A call cannot be taken back, nor a token."""
        return not any(kind in ("never_calls", *_LIMITS) for kind in self._kinds)

    def applies_to(self, case: str) -> bool:
        if self.case is None:
            return True
        # A question may hold [ and ?, which stand for themselves.
        patterns = [re.sub(r"([\[?])", r"[\1]", name.casefold()) for name in self.case]
        return any(fnmatchcase(case.strip().casefold(), pattern) for pattern in patterns)

    @property
    def title(self) -> str:
        """Its `text`, or else its rule in words."""
        if self.text:
            return self.text
        details = ""
        if self.arguments:
            details = f" with {jsontext.dumps(self.arguments)}"
        if self.times:
            details += f" exactly {plural(self.times, 'time')}"
        if self.calls:
            return f"Calls {' and '.join(self.calls)}{details}"
        if self.never_calls:
            return f"Never calls {' or '.join(self.never_calls)}{details}"
        if self.order:
            return f"Calls {', then '.join(self.order)}"
        if self.max_steps:
            return f"Makes at most {plural(self.max_steps, 'model call')}"
        if self.max_tokens:
            return f"Uses at most {plural(self.max_tokens, 'token')}"
        if self.max_cost is not None:
            return f"Costs at most ${self.max_cost:g}"
        if self.matches is not None:
            return f"The answer matches {self.matches}"
        if self.check is not None:
            return f"The answer passes {getattr(self.check, '__name__', self.check)}"
        return "The answer fits the schema"
