"""The base class of the Server tab's pages, and the cache of access keys that they share."""

import os
from collections.abc import Collection, Sequence

from textual.message import Message

from mellow.base.errors import UsageError
from mellow.base.text import Line
from mellow.base.units import HOUR, now
from mellow.capture.masking import Masker
from mellow.ingest.server.keys import KeyRing
from mellow.tui.pane import Pane
from mellow.tui.prompts import Ask
from mellow_widgets.dialogs import Option, Prompt

_VARIABLE = "MELLOW_KEY"


class Page(Pane):
    """One page of the Server tab."""

    DEFAULT_CSS = "Page { height: 1fr; }"

    class Changed(Message):
        """The page's status line or its actions may have changed."""

    @property
    def status_line(self) -> Line:
        """A few words for the right of the page bar."""
        raise NotImplementedError

    @property
    def actions(self) -> Collection[str]:
        """The names of the actions that the page has now."""
        raise NotImplementedError


class KeyCache:
    """The access keys that this dashboard knows in full. The key ring stores only hashes."""

    def __init__(self, ring: KeyRing, masker: Masker) -> None:
        self._ring = ring
        self._masker = masker
        self._secrets: list[str] = []
        from_environment = masker.read_variable(_VARIABLE)
        if from_environment:
            self._secrets.append(from_environment)

    def create(self, name: str, scopes: Sequence[str], expires_us: int | None) -> str:
        return self._remember(self._ring.create(name, scopes, expires_us))

    async def key_for(self, scope: str, ask: Ask) -> str | None:
        """A key with this scope. If none is known it asks, and None means "go without"."""
        for known in self._secrets:
            if self._allows(known, scope):
                return known
        options = [
            Option("create", "Create one", "with only this scope, valid for an hour"),
            Option("paste", "Paste one", f"or set {_VARIABLE} before you start Mellow"),
            Option("none", "Send none", "to see how the server refuses"),
        ]
        choice = await ask.pick(f"This route needs a key with the scope {scope}", options)
        if choice == "create":
            return self.create(f"pingmate-{os.urandom(2).hex()}", [scope], now() + HOUR)
        if choice == "none":
            return None
        secret = (await ask.dialog(Prompt("Paste the key", is_secret=True))).strip()
        if not self._allows(secret, scope):
            raise UsageError(f"That key is unknown, has expired, or lacks the scope {scope}.")
        return self._remember(secret)

    def _allows(self, secret: str, scope: str) -> bool:
        key = self._ring.find(secret)
        return key is not None and not key.has_expired and key.allows(scope)

    def _remember(self, secret: str) -> str:
        self._secrets.append(secret)
        # A draft holds only the key's mask. The masker must know the key to restore it on sending.
        self._masker.known.pin(secret)
        return secret
