"""Reads a user's TOML file into a model. Each error names the file, the key and the fix."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from mellow.base.errors import UsageError, suggestion
from mellow.base.units import format_size

ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

_MAX_BYTES = 4 * 2**20
_MAX_KEY_PARTS = 200
# tomllib's memory grows with the square of a dotted key's length.
_TOO_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MAX_KEY_PARTS}}}"""
)
_FIXES = {
    "missing": "is missing. Add it.",
    "int_type": "must be a whole number.",
    "int_parsing": "must be a whole number.",
    "int_from_float": "must be a whole number.",
    "bool_type": "must be true or false.",
    "bool_parsing": "must be true or false.",
    "string_type": "must be text. Put it in quotes.",
    "list_type": "must be a list. Put it in [brackets].",
    "dict_type": "must be a table. Give it a [heading] with keys below.",
    "model_type": "must be a table. Give it a [heading] with keys below.",
}


class Table(BaseModel):
    """A TOML table with a fixed set of keys, written in any letter case."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        table: dict[str, Any] = {}
        for key, value in given.items():
            name = key.lower().replace("-", "_")
            if name not in cls.model_fields:
                raise _key_error(key, f"is not a known key. {suggestion(name, cls.model_fields)}")
            if name in table:
                raise _key_error(key, "is given twice. Remove one.")
            table[name] = value
        return table


T = TypeVar("T", bound=Table)


def read_toml(path: Path, model: type[T]) -> T:
    """Reads and validates the file. Raises UsageError for anything that is wrong with it."""
    text = ""
    try:
        text = _text_of(path)
        return model.model_validate(tomllib.loads(text))
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error
    except ValidationError as error:
        problems = (f"{path}: {_explain(problem)}" for problem in error.errors())
        # The cause would print the offending values, and one may be a key.
        raise UsageError("\n".join(problems)) from None
    except ValueError as error:
        raise UsageError(f"{path}: is not valid TOML: {error}. {_advice(text, error)}") from error
    except RecursionError:
        raise UsageError(f"{path}: is nested too deeply to be read.") from None


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path}: is over {format_size(_MAX_BYTES)}. Is it the right file?")
    # tomllib takes no lone CR as the end of a line.
    text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    if _TOO_DEEP_KEY.search(text):
        raise UsageError(f"{path}: has a key of over {_MAX_KEY_PARTS} parts. Shorten it.")
    return text


def _advice(text: str, error: ValueError) -> str:
    """Says how to fix a syntax error. Pasted text may look right and hold an odd character."""
    spot = re.search(r"line (\d+), column (\d+)\)$", str(error))
    found = ""
    if spot:
        line = text.split("\n")[int(spot[1]) - 1]
        column = int(spot[2])
        found = line[column - 1 : column]
    if found == "`":
        return "Remove the lines that start with ```."
    if not found.isascii() and not found.isalnum():
        return f"It has a {unicodedata.name(found, 'stray character').lower()} there. Retype it."
    return 'Write key = value, with text in "quotes".'


def _key_error(key: str, fix: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{fix}", {"key": key, "fix": fix})


def _explain(problem: ErrorDetails) -> str:
    """Words one of pydantic's errors as the key, followed by what to do about it."""
    context = problem.get("ctx", {})
    steps = list(problem["loc"])
    if "key" in context:
        steps.append(context["key"])
    key = ""
    for step in steps:
        if isinstance(step, int):
            key += f"[{step + 1}]"
        elif step != "[key]":
            key += f".{step}"
    fix = _FIXES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    fix = fix.replace("Input should", "must").rstrip(".")
    return f"{key.lstrip('.')} {fix}.".replace("?.", "?")
