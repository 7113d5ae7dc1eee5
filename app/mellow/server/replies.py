"""The gateway's own replies. They are plain dataclasses, which cost its start nothing."""

from dataclasses import dataclass
from typing import Literal

from mellow.jsontext import Json
from mellow.providers.listing import Listing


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
