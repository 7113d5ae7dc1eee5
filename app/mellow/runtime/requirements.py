"""What an answer must satisfy, as an agent's file or a script states it."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import one_line
from mellow.base.tomlfile import Table
from mellow.base.user_code import checked_reference
from mellow.runtime.fields import JsonTable, ModelName, Parameters

Strategy = Literal["rejection", "repair", "multi-turn"]

_KINDS = ("matches", "json_schema", "check", "judge")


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
        raise ValueError(f"must be a table, or a schema as JSON text: {error}") from None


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


Schema = Annotated[JsonTable, BeforeValidator(_from_json_text), AfterValidator(_check_schema)]


class Requirement(Table):
    """Something that an answer must satisfy, and how to check it.

    With none of `matches`, `json_schema` and `check`, a model judges the answer by `text`.
    """

    text: Annotated[str, AfterValidator(_check_text)]
    matches: Annotated[str, AfterValidator(_check_pattern)] | None = None
    json_schema: Schema | None = None
    check: Annotated[str | Callable[[str], Any] | None, PlainValidator(_check_function)] = None
    """Takes the answer, and returns `passed` or `(passed, reason)`."""
    judge: ModelName | None = None
    """By default the agent's own model."""
    judge_parameters: Parameters = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        given = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if self.judge_parameters and not self.judge:
            given.append("judge_parameters")
        if len(given) > 1:
            raise ValueError(f"has both {given[0]} and {given[1]}. Give each its own requirement")
        return self
