"""Reads the .env file that a .http file names with `{{$dotenv NAME}}`."""

import io
from pathlib import Path

from dotenv.parser import parse_stream

from mellow.base.errors import UsageError
from mellow.replay.pingmate.formats.user_files import decoded, read_bytes


def dotenv_value(http_file: Path | None, name: str) -> str:
    """The value in the nearest .env file, beside the .http file or above it. Raises UsageError."""
    folders = http_file.absolute().parents if http_file else ()
    path = next((folder / ".env" for folder in folders if (folder / ".env").is_file()), None)
    if path is None:
        raise UsageError(
            f"{{{{$dotenv {name}}}}} needs a .env file beside the request's .http file. Add one."
        )
    values = {}
    damaged = None
    text = decoded(read_bytes(path), str(path))
    # Not `dotenv_values`, which would only log a line that it cannot read.
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
        elif binding.error and name in binding.original.string:
            damaged = binding
    if damaged:
        raise UsageError(f'{path} has a line for {name} that cannot be read. Write {name}="…".')
    if name not in values:
        raise UsageError(f"{path} has no {name}. Add it, or correct the name.")
    return values[name]
