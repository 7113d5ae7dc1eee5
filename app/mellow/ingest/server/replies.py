"""The gateway's own replies and refusals."""

from dataclasses import dataclass
from typing import Literal

import orjson
from aiohttp import web

from mellow.base.jsontext import Json
from mellow.base.text import visible_json, well_formed
from mellow.capture.exchange import Exchange
from mellow.capture.masking.masker import Masker
from mellow.capture.providers.listing import Listing

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}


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
    models = [
        ListedModel(model, "model", 0, listing.provider.name)
        for listing in listings
        for model in listing.models
    ]
    return ModelList("list", models)


def anthropic_model_list(listings: list[Listing]) -> Json:
    """All on one page. An Anthropic provider's models are as it described them."""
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
    first_id = models[0]["id"] if models else None
    last_id = models[-1]["id"] if models else None
    return {"data": models, "has_more": False, "first_id": first_id, "last_id": last_id}


class Refusal(Exception):
    def __init__(self, status: int, message: str, allow: str | None = None) -> None:
        super().__init__(message)
        self.status, self._allow = status, allow

    @property
    def headers(self) -> list[tuple[str, str]]:
        challenge = [("WWW-Authenticate", "Bearer")] if self.status == 401 else []
        allowed = [("Allow", self._allow)] if self._allow else []
        return [("Content-Type", "application/json"), *challenge, *allowed]

    @property
    def body(self) -> bytes:
        """Shaped so that the OpenAI and Anthropic SDKs both show the message."""
        fallback = "api_error" if self.status >= 500 else "invalid_request_error"
        error = Error(_TYPES.get(self.status, fallback), well_formed(f"Mellow: {self}"))
        return visible_json(orjson.dumps(ErrorReply("error", error)).decode()).encode()

    def response(self, masker: Masker) -> web.Response:
        told = Refusal(self.status, masker.text(str(self)))
        return web.Response(status=self.status, headers=self.headers, body=told.body)

    def record_in(self, exchange: Exchange) -> None:
        exchange.respond(self.status, self.headers)
        exchange.feed(self.body)
        exchange.finish("denied" if self.status in (401, 403) else "closed", str(self))
