"""Validated types for values in an agent's file: model names, parameters and headers."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator

from mellow.base.jsontext import Json

PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]+)\}")

_SET_BY_RUNTIME = ("model", "messages", "stream", "tools")


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("is not a header name. Use letters, digits and -, with no colon")
    return name


def _check_header_value(value: str) -> str:
    if not value.strip().isprintable():
        raise ValueError("must be one line of text")
    if PLACEHOLDER.search(value):
        raise ValueError("cannot take an argument. For an environment variable, write ${NAME}")
    return value.strip()


def _plain_json(value: Any) -> Any:
    """Converts a TOML value to JSON: dates become text, and nan and inf are refused."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"holds {value}, which JSON cannot carry. Give a number")
    if isinstance(value, dict):
        return {key: _plain_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain_json, value))
    if isinstance(value, str | int | float):
        return value
    return value.isoformat()


def not_one_table(value: Any) -> Any:
    """Refuses a `[table]` where a list of `[[tables]]` is needed."""
    if isinstance(value, dict):
        raise ValueError("must be a list. Write its heading in [[double brackets]]")
    return value


JsonTable = Annotated[Json, AfterValidator(_plain_json)]
Headers = dict[
    Annotated[str, AfterValidator(_check_header_name)],
    Annotated[str, AfterValidator(_check_header_value)],
]


def is_model_name(name: str) -> bool:
    """Whether it has the form `provider/model`."""
    return re.fullmatch(r"[^/]+/.+", name) is not None


def _check_model_name(model: str) -> str:
    model = model.strip()
    if not is_model_name(model):
        raise ValueError('must be provider/model, such as "ollama/llama3.2"')
    return model


def _check_parameters(parameters: Json) -> Json:
    for name in _SET_BY_RUNTIME:
        if name in parameters:
            raise ValueError(f"must not set {name}, which Mellow sets itself. Remove it")
    return parameters


ModelName = Annotated[str, AfterValidator(_check_model_name)]
Parameters = Annotated[JsonTable, AfterValidator(_check_parameters)]
