"""Mellow's access keys and their scopes. Only the keys' hashes are stored."""

import fcntl
import hashlib
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import orjson

from mellow.base.errors import UsageError, suggestion
from mellow.base.home import Home, file_version, open_private, write_private
from mellow.base.units import now, parse_duration

KEY_PREFIX = "mlw_"
SCOPES = {
    "models": "Call models, with Mellow's own provider keys too",
    "agents": "List the agents, and run any of them",
    "agent:NAME": "Run that one agent",
    "read": "Read the log, its traces and the live events",
    "ingest": "Send OTLP spans",
    "admin": "All of these",
}


@dataclass(frozen=True, slots=True)
class AccessKey:
    """A key as keys.json stores it."""

    name: str
    sha256: str
    scopes: list[str]
    created_us: int
    expires_us: int | None

    @property
    def has_expired(self) -> bool:
        return self.expires_us is not None and now() >= self.expires_us

    def allows(self, scope: str) -> bool:
        """Whether the key has this scope, or a wider one."""
        if scope in self.scopes or "admin" in self.scopes:
            return True
        return scope.startswith("agent:") and "agents" in self.scopes


class KeyRing:
    """The access keys in keys.json.

    It rereads the file when that changes, so a revoked key stops working at once.
    """

    def __init__(self, home: Home) -> None:
        self._path = home.data_file("keys.json")
        self._version: tuple[int, ...] = ()
        self._keys: list[AccessKey] = []

    def all(self) -> list[AccessKey]:
        version = file_version(self._path)
        if version != self._version:
            try:
                stored = orjson.loads(self._path.read_bytes()) if version else []
                self._keys = [AccessKey(**fields) for fields in stored]
            except (OSError, ValueError, TypeError) as error:
                raise UsageError(
                    f"{self._path} cannot be read ({error}). Remove it and create the keys again."
                ) from error
            self._version = version
        return self._keys

    def find(self, secret: str) -> AccessKey | None:
        digest = _digest(secret)
        return next((key for key in self.all() if key.sha256 == digest), None)

    def unused_name(self, name: str) -> str:
        """Return `name` if a new key can have it, or else raise UsageError."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise UsageError("A key's name is up to 64 letters, digits, dots, - and _.")
        if any(known.name == name for known in self.all()):
            raise UsageError(f"A key named {name} exists. Revoke it, or choose another name.")
        return name

    def create(self, name: str, scopes: Sequence[str], expires_us: int | None = None) -> str:
        """Store a new key and return its secret, which cannot be recovered later."""
        secret = KEY_PREFIX + secrets.token_hex(24)
        key = AccessKey(name, _digest(secret), list(map(_parse_scope, scopes)), now(), expires_us)
        with self._editing() as keys:
            self.unused_name(name)
            keys.append(key)
        return secret

    def revoke(self, name: str) -> None:
        with self._editing() as keys:
            if all(key.name != name for key in keys):
                raise UsageError(f"There is no key named {name!r}. `mellow keys list` shows them.")
            keys[:] = [key for key in keys if key.name != name]

    @contextmanager
    def _editing(self) -> Iterator[list[AccessKey]]:
        """Yield the keys under a file lock, and save the list afterwards."""
        lock = open_private(self._path.with_suffix(".lock"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            keys = list(self.all())
            yield keys
            write_private(self._path, orjson.dumps(keys, option=orjson.OPT_INDENT_2))
        finally:
            os.close(lock)


def read_scopes(text: str) -> list[str]:
    """Parse scopes that are separated by commas or spaces."""
    words = text.replace(",", " ").split()
    if not words:
        raise UsageError("A key needs at least one scope.")
    return list(dict.fromkeys(map(_parse_scope, words)))


def read_expiry(text: str) -> int | None:
    """Parse a duration or a date into a time in microseconds. `never` gives None."""
    from mellow.store.filters import parse_period

    if text.strip().lower() == "never":
        return None
    try:
        moment = now() + parse_duration(text)
    except ValueError:
        try:
            _, moment = parse_period(text)
        except ValueError as error:
            raise UsageError(str(error)) from None
    if moment <= now():
        raise UsageError(f"{text} is in the past.")
    return moment


def _digest(secret: str) -> str:
    # A key is 192 random bits, so it needs neither a salt nor a slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _parse_scope(given: str) -> str:
    kind, _, agent = given.strip().partition(":")
    if kind.lower() == "agent" and agent:
        return f"agent:{agent}"
    if given.strip().lower() not in SCOPES:
        raise UsageError(f"There is no scope {given!r}. {suggestion(given, SCOPES)}")
    return given.strip().lower()
