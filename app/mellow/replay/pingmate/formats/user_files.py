"""Reads the files that requests are made from."""

import stat
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.units import format_size
from mellow.capture.bodies import BODY_LIMIT


def read_bytes(path: Path) -> bytes:
    """Read an ordinary file, up to the limit for a body. Raises UsageError."""
    try:
        # A pipe or a device might never end.
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is not an ordinary file. Correct the path.")
        with path.open("rb") as file:
            return within_limit(file.read(BODY_LIMIT + 1), str(path))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot read {path}: {reason}. Correct the path.") from None


def within_limit(data: bytes, name: str) -> bytes:
    """Return the data, or raise UsageError if it is too large for a body."""
    if len(data) > BODY_LIMIT:
        raise UsageError(f"{name} is over {format_size(BODY_LIMIT)}. Send it with curl instead.")
    return data


def decoded(data: bytes, name: str) -> str:
    """Decode UTF-8, with or without a byte-order mark. `name` is for the error."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
