"""The gateway's own replies and refusals."""

from dataclasses import dataclass
from typing import Literal

import orjson
from aiohttp import web

from mellow.base.jsontext import Json
from mellow.base.text import visible_json, well_formed
from mellow.capture.exchange import Exchange
from mellow.capture.masking import Masker
from mellow.capture.providers import Listing

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}


# A docstring on one of these dataclasses would appear in the OpenAPI document.
@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"]
    version: str


@dataclass(frozen=True, slots=True)
class ListedModel:
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


@dataclass(frozen=True, slots=True)
class ModelList:
    object: Literal["list"]
    data: list[ListedModel]


@dataclass(frozen=True, slots=True)
class Error:
    type: str
    message: str


@dataclass(frozen=True, slots=True)
class ErrorReply:
    type: Literal["error"]
    error: Error


def openai_model_list(listings: list[Listing]) -> ModelList:
    """Every provider's models, in the form of OpenAI's GET /v1/models."""
    models = [
        ListedModel(model, "model", 0, listing.provider.name)
        for listing in listings
        for model in listing.models
    ]
    return ModelList("list", models)


def anthropic_model_list(listings: list[Listing]) -> Json:
    """Every provider's models, in the form of Anthropic's GET /v1/models, on one page.

    An Anthropic provider's models keep the fields that it gave them.
    """
    models = []
    for listing in listings:
        for name, entry in listing.entries.items():
            model = {
                "type": "model",
                "display_name": name,
                "created_at": "1970-01-01T00:00:00Z",
                "lifecycle": "active",
            }
            if listing.provider.api == "anthropic":
                model |= entry
            models.append(model | {"id": name, "owned_by": listing.provider.name})
    first_id = None
    last_id = None
    if models:
        first_id = models[0]["id"]
        last_id = models[-1]["id"]
    return {"data": models, "has_more": False, "first_id": first_id, "last_id": last_id}


class Refusal(Exception):
    """An error response from Mellow itself, and not from a provider. Handlers raise it."""

    def __init__(self, status: int, message: str, allow: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self._allow = allow

    @property
    def headers(self) -> list[tuple[str, str]]:
        headers = [("Content-Type", "application/json")]
        if self.status == 401:
            headers.append(("WWW-Authenticate", "Bearer"))
        if self._allow:
            headers.append(("Allow", self._allow))
        return headers

    @property
    def body(self) -> bytes:
        """The error as JSON, in a shape from which OpenAI's and Anthropic's SDKs both read it."""
        fallback = "api_error" if self.status >= 500 else "invalid_request_error"
        error = Error(_ERROR_TYPES.get(self.status, fallback), well_formed(f"Mellow: {self}"))
        return visible_json(orjson.dumps(ErrorReply("error", error)).decode()).encode()

    def response(self, masker: Masker) -> web.Response:
        """The response for the client, with any secret in the message masked."""
        masked = Refusal(self.status, masker.text(str(self)))
        return web.Response(status=self.status, headers=self.headers, body=masked.body)

    def record_in(self, exchange: Exchange) -> None:
        """Finish an exchange with this refusal as its response."""
        exchange.respond(self.status, self.headers)
        exchange.feed(self.body)
        exchange.finish("denied" if self.status in (401, 403) else "closed", str(self))
