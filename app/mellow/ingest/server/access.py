"""Who may call the gateway, and which routes.

Loopback alone proves little: a machine has other users, and any web page can send to it.
"""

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
_SCOPED_PATH = re.compile(
    r"/v1/(?:(?P<agents>agents)(?:/(?P<agent>[^/]+))?|activity|events|traces)(?:/|$)"
)
_PORT = re.compile(r":\d+$")
_LOOPBACK_HOST = re.compile(rf"(?:{'|'.join(map(re.escape, _LOOPBACK_NAMES))})(?::\d+)?")


@dataclass(slots=True)
class Caller:
    """Who sent a request: whether it came from this machine, and its Mellow key, if any."""

    is_local: bool
    key: AccessKey | None

    def check_route(self, method: str, path: str) -> None:
        """Raise Refusal unless the caller may use this route."""
        is_intake = (method, path) == INTAKE
        scope = scope_of(path)
        if scope and not is_intake:
            self.require(scope, path)
            return
        if self.key is None and self.is_local:
            return
        # A key that is sent is held to its scopes, even where none would be needed.
        if self.key and path in (IDENTITY, SCHEMA):
            return
        self.require("ingest" if is_intake else "models", "A request from another machine")

    def require(self, scope: str, purpose: str) -> None:
        """Raise Refusal unless the caller's key has `scope`. `purpose` opens the message."""
        create = f"`mellow keys create NAME --scope {shell_word(scope)}`"
        if self.key is None:
            raise Refusal(401, f"{purpose} needs a Mellow key. Make one with {create}.")
        if not self.key.allows(scope):
            raise Refusal(403, f"The key {self.key.name} lacks the scope {scope}. Use {create}.")


def scope_of(path: str) -> str | None:
    """The scope that one of Mellow's own routes needs, wherever the caller is."""
    match = _SCOPED_PATH.match(path)
    if not match:
        return None
    if match["agent"]:
        return f"agent:{unquote(match['agent'])}"
    if match["agents"]:
        return "agents"
    return "read"


def is_clearly_not_browser(headers: "CIMultiDictProxy[str]") -> bool:
    """Whether `check_browser_rules` can be skipped, as it can for nearly every request."""
    if "origin" in headers or "sec-fetch-site" in headers:
        return False
    return _LOOPBACK_HOST.fullmatch(", ".join(headers.getall("host", ()))) is not None


def check_browser_rules(
    headers: Headers, settings: ServerSettings, address: str, port: int
) -> None:
    """Raise Refusal for DNS rebinding and cross-site requests.

    Host and Origin are checked against the server's own names and the lists in the settings.
    """
    if ":" in address:
        address = f"[{address}]"
    own_hosts = (*_LOOPBACK_NAMES, address, settings.host.lower())
    host = header(headers, "host").lower()
    allowed = (*own_hosts, *settings.allowed_hosts)
    if host and host not in allowed and _PORT.sub("", host) not in allowed:
        raise Refusal(403, f"The host {host!r} is not allowed. Add it to server.allowed_hosts.")
    origin = header(headers, "origin").lower()
    if origin in settings.allowed_origins:
        return
    if origin and origin not in [f"http://{name}:{port}" for name in own_hosts]:
        raise Refusal(
            403, f"The origin {origin!r} is not allowed. Add it to server.allowed_origins."
        )
    # A page can send a GET without an Origin, as an image does.
    if header(headers, "sec-fetch-site") in ("cross-site", "same-site"):
        raise Refusal(403, "Requests from web pages are not allowed.")


@dataclass(slots=True)
class StrippedRequest:
    """A request's head with Mellow's own keys taken out, so that they are never sent on."""

    headers: Headers
    target: str
    path: str
    """The target without its query."""
    keys: list[str]
    """The keys that were taken out."""

    def authenticate(self, ring: KeyRing, *, is_local: bool) -> Caller:
        """The caller. Raises Refusal if any of its keys is unknown or has expired."""
        key = None
        for secret in self.keys:
            key = ring.find(secret)
            if key is None:
                raise Refusal(401, "This key is unknown or revoked. See `mellow keys list`.")
            if key.has_expired:
                raise Refusal(401, f"The key {key.name} has expired. Create a new one.")
        return Caller(is_local, key)


def strip_mellow_keys(headers: Headers, target: str) -> StrippedRequest:
    """Remove each header and query parameter that holds a Mellow key."""
    keys: list[str] = []
    kept_headers = []
    for name, value in headers:
        if found := _mellow_keys_in(name, value):
            keys += found
        else:
            kept_headers.append((name, value))
    path, _, query = target.partition("?")
    if KEY_PREFIX in unquote(query):
        kept_pairs = []
        for pair in query.split("&"):
            name, _, value = unquote(pair).partition("=")
            if found := _mellow_keys_in(name, value):
                keys += found
            else:
                kept_pairs.append(pair)
        target = _join_target(path, kept_pairs)
    return StrippedRequest(kept_headers, target, path, keys)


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
    pairs = [
        pair
        for pair in query.split("&")
        if not (pair.startswith("key=") and unquote(pair.removeprefix("key=")) in keys)
    ]
    return kept, _join_target(path, pairs)


def _join_target(path: str, pairs: list[str]) -> str:
    query = "&".join(pairs)
    return f"{path}?{query}" if query else path


def _mellow_keys_in(name: str, value: str) -> list[str]:
    """The Mellow keys in one header or query parameter.

    Where a key belongs, a mistyped one counts too. Anywhere else only a whole key does.
    """
    name = name.lower()
    if name == "x-mellow-key":
        return [_without_scheme(value)]
    if KEY_PREFIX not in value:
        return []
    if name in _CREDENTIAL_HEADERS or name == "key":
        credential = _without_scheme(value)
        if credential.startswith(KEY_PREFIX):
            return [credential]
    return _WHOLE_KEY.findall(value)


def _without_scheme(credential: str) -> str:
    return credential.strip().rpartition(" ")[2]
