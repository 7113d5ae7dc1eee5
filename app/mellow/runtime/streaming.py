"""Turns snapshots of a model's answer into deltas."""

from mellow.runtime.progress import Listener, ReasoningDelta, TextDelta
from mellow.text import well_formed

_FIRST_HALVES = "".join(map(chr, range(0xD800, 0xDC00)))


class Deltas:
    """What has been reported of one model call."""

    def __init__(self, record_id: str, listener: Listener | None) -> None:
        self.record_id = record_id
        self._listener = listener
        self._told: dict[type[TextDelta | ReasoningDelta], str] = {}

    @property
    def has_text(self) -> bool:
        return TextDelta in self._told

    def catch_up(self, text: str, reasoning: str) -> None:
        """For a snapshot, which may end in half of a character."""
        self.finish(text.rstrip(_FIRST_HALVES), reasoning.rstrip(_FIRST_HALVES))

    def finish(self, text: str, reasoning: str) -> None:
        for kind, whole in ((ReasoningDelta, reasoning), (TextDelta, text)):
            whole = well_formed(whole)
            if whole != self._told.get(kind, ""):
                self._tell(kind, whole)

    def _tell(self, kind: type[TextDelta | ReasoningDelta], text: str) -> None:
        if self._listener is None:
            return
        told = self._told.get(kind, "")
        self._told[kind] = text
        replaces = not text.startswith(told)
        more = text if replaces else text[len(told) :]
        self._listener(kind(record_id=self.record_id, text=more, replaces=replaces))
