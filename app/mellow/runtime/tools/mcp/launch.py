"""How to start or reach an MCP server: an entry's settings with their variables filled in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mellow.capture.masking import Masker, options_in, pin_secrets
from mellow.runtime.tools.encoding import percent_encoded
from mellow.runtime.tools.entries import McpEntry
from mellow.runtime.tools.variables import with_variables


@dataclass(frozen=True, slots=True)
class Launch:
    """The URL or command of an MCP server. Entries with equal launches share a connection."""

    target: str | tuple[str, ...] = field(repr=False)
    """A URL, or a command."""
    settings: tuple[tuple[str, str], ...] = field(repr=False)
    """Its headers, or its environment."""
    folder: Path

    @classmethod
    def of(cls, entry: McpEntry, folder: Path, masker: Masker) -> Self:
        """Builds it from an entry, and has the secrets in it masked from now on."""
        given = entry.headers | entry.env
        settings = tuple((name, with_variables(text, masker)) for name, text in given.items())
        pin_secrets(settings, masker)
        if isinstance(entry.mcp, str):
            return cls(with_variables(entry.mcp, masker, percent_encoded), settings, folder)
        words = (with_variables(word, masker) for word in entry.mcp)
        command = tuple(_expand_home(word) for word in words)
        pin_secrets(options_in(command), masker)
        return cls(command, settings, folder)


def _expand_home(word: str) -> str:
    if word.startswith("~/"):
        return str(Path.home()) + word[1:]
    return word
