"""Where recordings are kept: `recordings/MODULE/NAME.jsonl`, beside the test's file."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

FOLDER = "recordings"

_LONGEST_NAME = 100
_DEEPEST_SEARCH = 5
_NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages", "build", "dist")
# With no capital, no dot and no hyphen before the id, no other test can have this file name.
_PLAIN_NAME = re.compile(r"(test[a-z0-9_]*)(?:\[([a-z0-9_-]+)\])?")


def recording_path(file: Path, names: Sequence[str]) -> Path:
    """The recording of what `names` lead to in a file, such as a class and its test.

    It depends on nothing else, so adding a test never renames another's recording.
    """
    name = "::".join(names)
    plain = _PLAIN_NAME.fullmatch(name)
    if plain and len(name) <= _LONGEST_NAME:
        stem = "-".join(filter(None, plain.groups()))
    else:
        import hashlib  # It is slow to import, and every suite loads this module.

        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", ".".join(names))[:_LONGEST_NAME].strip("-.")
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
        stem = f"{readable or 'test'}.{digest[:8]}"
    return file.parent / FOLDER / file.stem / f"{stem}.jsonl"


def find_recordings(places: Iterable[Path]) -> list[Path]:
    """The recordings beside these files, and in or under these folders."""
    folders = set()
    for place in places:
        if os.path.isfile(place):  # noqa: PTH113  Path.is_file raises for a name that is too long.
            folders.add(place.parent / FOLDER)
        else:
            folders.update(_recording_folders(str(place), _DEEPEST_SEARCH))
    return sorted(path for folder in folders for path in folder.glob("*/*.jsonl"))


def _recording_folders(folder: str, depth: int) -> Iterator[Path]:
    entries = []
    with suppress(OSError):
        entries = list(os.scandir(folder))
    if any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
        return
    for entry in entries:
        if entry.name == FOLDER:
            yield Path(entry.path)
        elif entry.name.startswith(".") or entry.name in _NOT_SEARCHED:
            continue
        elif depth and entry.is_dir(follow_symlinks=False):
            yield from _recording_folders(entry.path, depth - 1)
