"""What the pages of the Server tab share, including the keys that they know in full."""

import os
from collections.abc import Collection, Sequence

from textual.message import Message

from mellow.base.errors import UsageError
from mellow.base.text import Line
from mellow.base.units import HOUR, now
from mellow.capture.masking.masker import Masker
from mellow.ingest.server.keys import KeyRing
from mellow.tui.pane import Pane
from mellow.tui.prompts import Ask
from mellow_widgets.dialogs import Option, Prompt

_VARIABLE = "MELLOW_KEY"


class Page(Pane):
    DEFAULT_CSS = "Page { height: 1fr; }"

    class Changed(Message):
        """Its standing or its actions may have."""

    @property
    def standing(self) -> Line:
        """A few words for the right of the page bar."""
        raise NotImplementedError

    @property
    def actions(self) -> Collection[str]:
        raise NotImplementedError


class KeyCache:
    def __init__(self, ring: KeyRing, masker: Masker) -> None:
        self._ring = ring
        self._masker = masker
        self._secrets = list(filter(None, [masker.read_variable(_VARIABLE)]))

    def create(self, name: str, scopes: Sequence[str], expires_us: int | None) -> str:
        return self._keep(self._ring.create(name, scopes, expires_us))

    async def key_for(self, scope: str, ask: Ask) -> str | None:
        """None if the user would see the refusal."""
        if secret := next((one for one in self._secrets if self._allows(one, scope)), None):
            return secret
        options = [
            Option("create", "Create one", "with this scope alone, for an hour"),
            Option("paste", "Paste one", f"or set {_VARIABLE} before you start Mellow"),
            Option("none", "Go without", "to see the refusal"),
        ]
        choice = await ask.pick(f"This route needs a key with the scope {scope}", options)
        if choice == "create":
            return self.create(f"pingmate-{os.urandom(2).hex()}", [scope], now() + HOUR)
        if choice == "none":
            return None
        secret = (await ask.dialog(Prompt("Paste the key", is_secret=True))).strip()
        if not self._allows(secret, scope):
            raise UsageError(f"That key is unknown, has expired, or lacks the scope {scope}.")
        return self._keep(secret)

    def _allows(self, secret: str, scope: str) -> bool:
        key = self._ring.find(secret)
        return key is not None and not key.has_expired and key.allows(scope)

    def _keep(self, secret: str) -> str:
        self._secrets.append(secret)
        # A draft holds only the key's mask, which a send turns back into what the masker knows.
        self._masker.known.pin(secret)
        return secret
