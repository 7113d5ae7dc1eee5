"""Who may do what. A dev box has other users, and any web page can aim at loopback."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote

from mellow.base.records import Headers, header
from mellow.base.settings import ServerSettings
from mellow.base.text import shell_word
from mellow.ingest.server.keys import KEY_PREFIX, AccessKey, KeyRing
from mellow.ingest.server.replies import Refusal

if TYPE_CHECKING:
    from multidict import CIMultiDictProxy

IDENTITY = "/v1/identity"
SCHEMA = "/openapi.json"
INTAKE = ("POST", "/v1/traces")

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_CREDENTIAL_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})
_WHOLE_KEY = re.compile(rf"{KEY_PREFIX}[0-9a-f]{{48}}")
_KEY_PARAMETER = re.compile(r"[?&]key=([^&]*)")
_GUARDED = re.compile(r"/v1/(?:(agents)(?:/([^/]+))?|activity|events|traces)(?:/|$)")
_PORT = re.compile(r":\d+$")
_LOOPBACK_HOST = re.compile(rf"(?:{'|'.join(map(re.escape, _LOOPBACK_NAMES))})(?::\d+)?")


@dataclass(slots=True)
class Caller:
    is_local: bool
    key: AccessKey | None

    def check_route(self, method: str, path: str) -> None:
        """A key that is sent is held to its scopes, even where none would be needed."""
        is_intake = (method, path) == INTAKE
        if (scope := scope_of(path)) and not is_intake:
            self.require(scope, path)
        elif (self.key and path not in (IDENTITY, SCHEMA)) or not (self.key or self.is_local):
            self.require("ingest" if is_intake else "models", "A request from another machine")

    def require(self, scope: str, purpose: str) -> None:
        create = f"`mellow keys create NAME --scope {shell_word(scope)}`"
        if self.key is None:
            raise Refusal(401, f"{purpose} needs a Mellow key. Make one with {create}.")
        if not self.key.allows(scope):
            raise Refusal(403, f"The key {self.key.name} lacks the scope {scope}. Use {create}.")


def scope_of(path: str) -> str | None:
    """The scope that one of Mellow's own routes needs, wherever the caller is."""
    if not (guarded := _GUARDED.match(path)):
        return None
    return f"agent:{unquote(guarded[2])}" if guarded[2] else guarded[1] or "read"


def is_plainly_no_browser(headers: "CIMultiDictProxy[str]") -> bool:
    """True of nearly every request, which then needs no look at the settings."""
    if "origin" in headers or "sec-fetch-site" in headers:
        return False
    return _LOOPBACK_HOST.fullmatch(", ".join(headers.getall("host", ()))) is not None


def check_browser_rules(
    headers: Headers, settings: ServerSettings, address: str, port: int
) -> None:
    """Stops DNS rebinding and cross-site requests. Both are judged against fixed lists."""
    own = (*_LOOPBACK_NAMES, f"[{address}]" if ":" in address else address, settings.host.lower())
    host = header(headers, "host").lower()
    allowed = (*own, *settings.allowed_hosts)
    if host and host not in allowed and _PORT.sub("", host) not in allowed:
        raise Refusal(403, f"The host {host!r} is not allowed. Add it to server.allowed_hosts.")
    origin = header(headers, "origin").lower()
    if origin in settings.allowed_origins:
        return
    if origin and origin not in [f"http://{name}:{port}" for name in own]:
        raise Refusal(
            403, f"The origin {origin!r} is not allowed. Add it to server.allowed_origins."
        )
    # A page can send a GET without an Origin, as an image does.
    if header(headers, "sec-fetch-site") in ("cross-site", "same-site"):
        raise Refusal(403, "Requests from web pages are not allowed.")


@dataclass(slots=True)
class Presented:
    """A request with Mellow's own keys taken out of it, so that they are never sent on."""

    headers: Headers
    target: str
    keys: list[str]

    @classmethod
    def of(cls, headers: Headers, target: str) -> "Presented":
        keys: list[str] = []
        kept = []
        for name, value in headers:
            if found := _keys_in(name, value):
                keys += found
            else:
                kept.append((name, value))
        path, _, query = target.partition("?")
        if KEY_PREFIX not in unquote(query):
            return cls(kept, target, keys)
        pairs = query.split("&")
        in_query = {pair: _keys_in(*unquote(pair).partition("=")[::2]) for pair in pairs}
        if any(in_query.values()):
            keys += [key for found in in_query.values() for key in found]
            query = "&".join(pair for pair in pairs if not in_query[pair])
            target = f"{path}?{query}" if query else path
        return cls(kept, target, keys)

    def caller(self, ring: KeyRing, *, is_local: bool) -> Caller:
        key = None
        for secret in self.keys:
            if (key := ring.find(secret)) is None:
                raise Refusal(401, "This key is unknown or revoked. See `mellow keys list`.")
            if key.has_expired:
                raise Refusal(401, f"The key {key.name} has expired. Create a new one.")
        return Caller(is_local, key)


def credentials_in(headers: Headers, target: str) -> list[str]:
    """The providers' keys that the caller sent."""
    keys = [
        _without_scheme(value) for name, value in headers if name.lower() in _CREDENTIAL_HEADERS
    ]
    return keys + [unquote(key) for key in _KEY_PARAMETER.findall(target)]


def without_credentials(headers: Headers, target: str, keys: Container[str]) -> tuple[Headers, str]:
    """The headers and the target, without these keys."""
    kept = [
        (name, value)
        for name, value in headers
        if name.lower() not in _CREDENTIAL_HEADERS or _without_scheme(value) not in keys
    ]
    path, _, query = target.partition("?")
    query = "&".join(
        pair
        for pair in query.split("&")
        if not (pair.startswith("key=") and unquote(pair.removeprefix("key=")) in keys)
    )
    return kept, f"{path}?{query}" if query else path


def _keys_in(name: str, value: str) -> list[str]:
    """Where a key belongs, a mistyped one counts too. Anywhere else only a whole key does."""
    name = name.lower()
    if name == "x-mellow-key":
        return [_without_scheme(value)]
    if KEY_PREFIX not in value:
        return []
    is_for_keys = name in _CREDENTIAL_HEADERS or name == "key"
    if is_for_keys and (given := _without_scheme(value)).startswith(KEY_PREFIX):
        return [given]
    return _WHOLE_KEY.findall(value)


def _without_scheme(credential: str) -> str:
    return credential.strip().rpartition(" ")[2]
