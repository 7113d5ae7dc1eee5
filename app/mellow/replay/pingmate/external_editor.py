"""Hands a text to the user's own editor."""

import asyncio
import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from mellow.base.errors import UsageError
from mellow.base.text import well_formed


async def edit_outside(text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with TemporaryDirectory(prefix="mellow-edit-") as folder:
        path = Path(folder) / ("field.json" if text.lstrip()[:1] in ("{", "[") else "field.txt")
        written = well_formed(text).encode()
        path.write_bytes(written)
        # As git does, so that EDITOR may hold arguments. Recording goes on meanwhile.
        command = f"{editor} {shlex.quote(str(path))}"
        status = await asyncio.to_thread(subprocess.call, command, shell=True)
        if status:
            raise UsageError(
                f"{editor} ended with status {status}, so nothing changed. Check $EDITOR."
            )
        saved = path.read_bytes()
    if saved == written:
        return text
    edited = saved.decode("utf-8-sig", "replace")
    if "\r" not in text:
        edited = edited.replace("\r\n", "\n")
    # Most editors end a file with a line break that the user did not type.
    return edited if text.endswith("\n") else edited.removesuffix("\n")
