"""The table of Mellow's own routes. Dispatch and the schema both read it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, RootModel

from mellow.ingest.server.access import IDENTITY, INTAKE, SCHEMA
from mellow.ingest.server.api import activity, agents, live
from mellow.ingest.server.api.openapi import describe
from mellow.ingest.server.api.route import ApiRequest, Route
from mellow.ingest.server.replies import Health, ModelList
from mellow.runtime.events import RUN_EVENTS
from mellow.runtime.protocol import AgentList, Complete, Identity, RunRequest, Skipped, envelope

Schema = RootModel[dict[str, Any]]

_RELAYED = ("/v1/chat/completions", "/v1/responses", "/v1/embeddings", "/v1/messages", "/api/chat")


def _stream_of(events: Mapping[str, type[BaseModel]]) -> list[type[BaseModel]]:
    """The models of a stream's events, each in its envelope."""
    return [envelope(name, model) for name, model in {**events, "skipped": Skipped}.items()]


async def schema(_: ApiRequest) -> Schema:
    """GET /openapi.json."""
    return Schema(describe(ROUTES))


ROUTES = (
    Route("GET", "/health", "Liveness", reply=Health),
    Route("GET", "/v1/models", "Every provider's models", reply=ModelList),
    Route("GET", SCHEMA, "This schema", schema, reply=dict),
    Route("GET", IDENTITY, "The caller's key and its scopes", agents.identity, Identity),
    Route("GET", "/v1/agents", "The agents", agents.catalogue, AgentList),
    Route(
        "POST",
        "/v1/agents/{name}/run",
        "Run an agent",
        agents.run,
        body=RunRequest,
        events=[*_stream_of(RUN_EVENTS), Complete],
    ),
    Route(
        "GET",
        "/v1/activity",
        "Records, by filter",
        activity.activity,
        activity.Activity,
        query=activity.ActivityQuery,
    ),
    Route("GET", "/v1/activity/{id}", "A record in full", activity.record, activity.WholeRecord),
    Route("GET", "/v1/traces/{id}", "A trace's records", activity.trace, activity.Trace),
    Route(*INTAKE, "OTLP/HTTP spans, as protobuf or JSON, plain or compressed"),
    Route("GET", "/v1/events", "The live log", live.events, events=_stream_of(live.LIVE_EVENTS)),
    *(Route("POST", path, "Relayed to the provider that lists the model") for path in _RELAYED),
    Route("POST", "/p/{provider}/{rest}", "Any method and path, relayed to that provider"),
)
