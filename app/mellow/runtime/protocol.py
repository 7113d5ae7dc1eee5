"""The requests and responses of the run API, for both its server and its client.

The models' docstrings are published in the API's OpenAPI document.
"""

import math
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, create_model

from mellow.base import jsontext
from mellow.base.text import visible_json
from mellow.runtime.events import ExecutedTool, RunResult, Wire


def _not_blank(message: str) -> str:
    if not message.strip():
        raise ValueError("must not be empty")
    return message


class Identity(Wire):
    """Whom the server takes the caller for."""

    version: str
    key: str
    """The key's name."""
    scopes: list[str]


class ListedAgent(Wire):
    name: str
    description: str
    model: str
    published: bool
    """Whether other Mellows offer it, when they have this server as a workspace."""


class AgentList(Wire):
    agents: list[ListedAgent]
    problems: list[str]
    """What is wrong with the agent files that cannot be read."""


class RunRequest(Wire):
    model_config = ConfigDict(extra="forbid", strict=True)

    message: Annotated[str, AfterValidator(_not_blank)]
    thread_id: Annotated[str, Field(pattern=r"^[\w.:@-]{1,128}$")] | None = None
    """The thread to go on with. An unknown id starts one."""
    log_tool_score: bool = False


class LatencyBucket(Wire):
    from_ms: float
    below_ms: float | None
    calls: int


class ToolScore(Wire):
    """Shares are from 0 to 1, and times in milliseconds. What is unknown is null."""

    tool_name: str
    calls: int
    failures: int
    success_rate: float | None
    mean_time: float | None
    min_time: float | None
    max_time: float | None
    histogram: list[LatencyBucket]
    parameter_quality: float | None
    selection_accuracy: float | None
    recommendations: list[str]


class ScoredResult(RunResult):
    tool_scores: list[ToolScore] | None = None
    """Only with `logToolScore`."""


class Complete(Wire):
    """The last event of every run."""

    type: Literal["complete"]
    is_complete: Literal[True]
    data: ScoredResult


class Skipped(Wire):
    """The caller read too slowly, and lost the oldest events that waited."""

    count: int


@cache
def envelope(name: str, payload: type[BaseModel]) -> type[Wire]:
    """The model of the envelope in which an event of this name and payload is sent."""
    title = name.title().replace("-", "")
    event = _tagged(f"{title}Event", name, payload=payload)
    return _tagged(f"{title}Envelope", "mellow-event", event=event)


def _tagged(title: str, tag: str, **inner: Any) -> type[Wire]:
    """A model with the given fields, and a `type` field that always holds `tag`."""
    fields: dict[str, Any] = {"type": Literal[tag], **inner}
    return create_model(title, __base__=Wire, **fields)


def enveloped(name: str, payload: BaseModel) -> Wire:
    """Wraps an event in its envelope."""
    event = {"type": name, "payload": payload}
    return envelope(name, type(payload)).model_validate({"type": "mellow-event", "event": event})


def as_json(message: BaseModel) -> bytes:
    """Encodes a message. Optional fields that are None are left out, such as a failed `result`."""
    return visible_json(jsontext.dumps(_to_json_value(message))).encode()


def _to_json_value(value: Any) -> Any:
    """Converts models to dicts. pydantic's own writer fails on lone surrogates, which do occur."""
    if isinstance(value, RootModel):
        return value.root
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        result = {}
        for name, inner in value:
            if name not in fields:
                result[name] = _to_json_value(inner)
            elif inner is not None or _keeps_null(value, name):
                result[fields[name].alias or name] = _to_json_value(inner)
        return result
    if isinstance(value, dict):
        return {key: _to_json_value(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _keeps_null(model: BaseModel, name: str) -> bool:
    is_null_result = name == "result" and isinstance(model, ExecutedTool) and model.success
    return is_null_result or type(model).model_fields[name].is_required()
