"""Where the repository's files are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
"""Other people's data, which a plain clone does not have. A test that needs it skips without it."""
