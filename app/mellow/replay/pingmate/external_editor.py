"""Hands a text to the user's own editor."""

import asyncio
import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from mellow.base.errors import UsageError
from mellow.base.text import well_formed


async def edit_outside(text: str, file_name: str = "") -> str:
    """Open the text in $VISUAL or $EDITOR, and return it as it was saved."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with TemporaryDirectory(prefix="mellow-edit-") as folder:
        is_json = text.lstrip().startswith(("{", "["))
        usual_name = "field.json" if is_json else "field.txt"
        path = Path(folder) / (file_name or usual_name)
        written = well_formed(text).encode()
        path.write_bytes(written)
        # In a shell, since EDITOR may hold arguments, and on a thread, so that recording goes on.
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
    if not text.endswith("\n"):
        edited = edited.removesuffix("\n")
    return edited
