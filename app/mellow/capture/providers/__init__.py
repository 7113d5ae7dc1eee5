"""Model servers: those named in the settings, and those that Mellow finds by itself."""

from mellow.capture.providers.catalogue import Catalogue
from mellow.capture.providers.discovery import POINTED_AT, PUBLIC_HOSTS, pointed_at
from mellow.capture.providers.listing import Listing, entries_in, list_models, look_up, name_of
from mellow.capture.providers.provider import Provider

__all__ = [
    "POINTED_AT",
    "PUBLIC_HOSTS",
    "Catalogue",
    "Listing",
    "Provider",
    "entries_in",
    "list_models",
    "look_up",
    "name_of",
    "pointed_at",
]
