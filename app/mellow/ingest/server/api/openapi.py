"""The OpenAPI document, made from the route table and the models that the handlers use."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from mellow import __version__
from mellow.base.jsontext import Json
from mellow.formats.otlp.spans import JSON, PROTOBUF
from mellow.ingest.server.access import IDENTITY, INTAKE, SCHEMA, scope_of
from mellow.ingest.server.api.route import PLACEHOLDER, Route
from mellow.ingest.server.replies import ErrorReply

_STREAM = "Server-sent events. The schema is that of each event's `data`."


def describe(routes: Sequence[Route]) -> Json:
    """The OpenAPI document for these routes."""
    models = [model for route in routes for model in (route.reply, route.body, *route.events)]
    adapters: list[Any] = [
        (model, "validation", TypeAdapter(model)) for model in (*models, ErrorReply) if model
    ]
    found, shared = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")
    schemas = {model: schema for (model, _), schema in found.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Mellow", "version": __version__},
        "paths": {
            route.path: {route.method.lower(): _operation(route, schemas)} for route in routes
        },
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[type, Json]) -> Json:
    operation: Json = {
        "summary": route.summary,
        "security": _security(route),
        "parameters": [*_path_parameters(route), *_query_parameters(route)],
        "responses": {
            "200": _success(route, schemas),
            "default": {"description": "A refusal", **_content(schemas[ErrorReply])},
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, **_content(schemas[route.body])}
    if (route.method, route.path) == INTAKE:
        operation |= _intake()
    return operation


def _intake() -> Json:
    """The parts of the OTLP intake's operation. OTLP defines its messages, so they are named."""

    def message(name: str) -> Json:
        content = {JSON: {"schema": {"type": "object"}}, PROTOBUF: {}}
        return {"description": name, "content": content}

    return {
        "security": [{"key": ["ingest"]}, {}],
        "requestBody": {"required": True, **message("ExportTraceServiceRequest")},
        "responses": {
            "200": message("ExportTraceServiceResponse, once the spans are stored"),
            "default": message("A refusal"),
        },
    }


def _security(route: Route) -> list[Json]:
    """A route's security requirements. An empty one stands for a local caller with no key."""
    if scope := scope_of(route.path.replace("{name}", "NAME")):
        return [{"key": [scope]}]
    if route.path == IDENTITY:
        return [{"key": []}]
    if route.path in (SCHEMA, "/health"):
        return [{"key": []}, {}]
    return [{"key": ["models"]}, {}]


def _success(route: Route, schemas: dict[type, Json]) -> Json:
    if route.events:
        any_event = {"oneOf": [schemas[model] for model in route.events]}
        return {"description": _STREAM, **_content(any_event, "text/event-stream")}
    if route.reply:
        return {"description": route.summary, **_content(schemas[route.reply])}
    return {"description": "The provider's own response, untouched"}


def _path_parameters(route: Route) -> list[Json]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in PLACEHOLDER.findall(route.path)
    ]


def _query_parameters(route: Route) -> list[Json]:
    if not route.query:
        return []
    fields = route.query.model_json_schema()["properties"]
    return [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]


def _content(schema: Json, media_type: str = "application/json") -> Json:
    return {"content": {media_type: {"schema": schema}}}
