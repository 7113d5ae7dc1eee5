"""Changes a user's TOML file, and keeps the rest of it as they wrote it."""

import codecs
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from mellow.base.errors import UsageError
from mellow.base.home import make_private_folder, write_private
from mellow.base.settings import Settings
from mellow.base.text import well_formed
from mellow.base.tomlfile import Table, read_toml


def edit_toml(path: Path, model: type[Table], change: Callable[[Any], None]) -> None:
    """Calls `change` on the file's tomlkit document, and saves it if it still fits the model."""
    text = ""
    if path.exists():
        read_toml(path, model)
        text = editable_text(path)
    document = tomlkit.parse(text)
    change(document)
    replace_toml(path, model, tomlkit.dumps(document))


def editable_text(path: Path) -> str:
    """A file's text without its BOM, and with LF if every line ends in CRLF."""
    try:
        saved = path.read_bytes()
        text = saved.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    if _is_crlf(saved):
        return text.replace("\r\n", "\n")
    return text


def replace_toml(path: Path, model: type[Table], text: str) -> None:
    """Saves the text if it fits the model. The file keeps its line endings and its BOM."""
    path = path.resolve()  # It may be a link into the user's dotfiles.
    saved = path.read_bytes() if path.exists() else b""
    if _is_crlf(saved):
        text = text.replace("\n", "\r\n")
    data = well_formed(text).encode()
    if saved.startswith(codecs.BOM_UTF8):
        data = codecs.BOM_UTF8 + data
    make_private_folder(path.parent)
    trial = path.with_name(f".{path.name}.new")
    try:
        write_private(trial, data)
        read_toml(trial, model)
        if path.exists():
            shutil.copymode(path, trial)
        trial.replace(path)
    except UsageError as error:
        raise UsageError(str(error).replace(f"{trial}: ", "")) from None
    finally:
        trial.unlink(missing_ok=True)


def change_setting(path: Path, keys: Sequence[str], value: object) -> None:
    """Sets the value under these keys in config.toml. None removes the key."""

    def change(table: Any) -> None:
        for name in keys[:-1]:
            table = table.setdefault(existing_key(name, table), tomlkit.table())
        if value is None:
            table.pop(existing_key(keys[-1], table), None)
        else:
            table[existing_key(keys[-1], table)] = value

    edit_toml(path, Settings, change)


def existing_key(name: str, table: Any) -> str:
    """Returns the table's key that equals `name` in any letter case, or else `name`."""
    return next((key for key in table if key.lower() == name.lower()), name)


def _is_crlf(saved: bytes) -> bool:
    return saved.count(b"\r\n") == saved.count(b"\n") > 0
