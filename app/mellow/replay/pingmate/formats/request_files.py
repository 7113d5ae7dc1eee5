"""Files of requests in either format: .http files and Postman collections."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.home import make_private_folder, write_private
from mellow.base.text import plural
from mellow.capture.masking import Masker
from mellow.replay.pingmate.draft import REFERENCE, Draft
from mellow.replay.pingmate.formats import environments
from mellow.replay.pingmate.formats.http_files import HttpFile, save_request
from mellow.replay.pingmate.formats.postman import Collection, looks_like_json
from mellow.replay.pingmate.formats.user_files import read_bytes
from mellow.replay.pingmate.variables import is_secret_variable

__all__ = [
    "Collection",
    "Imported",
    "import_collection",
    "open_requests",
    "read_requests",
    "saved_requests",
]

_SAVED_ENDINGS = (".http", ".rest", ".postman_collection.json")
_MOST_NAMED = 5


def open_requests(path: Path, data: bytes | None = None) -> HttpFile | Collection:
    """Parses a file of requests. Its content says which format it has."""
    if data is None:
        data = read_bytes(path)
    if looks_like_json(data) or path.suffix.lower() == ".json":
        return Collection(path, data)
    return HttpFile(path, data)


def read_requests(path: Path) -> list[Draft]:
    file = open_requests(path)
    return [file.draft(name) for name in file.requests]


def saved_requests(folder: Path) -> tuple[list[Draft], list[str]]:
    """The requests under a folder, and what is wrong with those that cannot be read."""
    drafts = []
    problems = []
    for path in sorted(folder.rglob("*")):
        if not path.name.lower().endswith(_SAVED_ENDINGS) or path.is_dir():
            continue
        try:
            file = open_requests(path)
        except UsageError as error:
            problems.append(str(error))
            continue
        for name in file.requests:
            try:
                drafts.append(file.draft(name))
            except UsageError as error:
                problems.append(str(error))
    return drafts, problems


@dataclass(slots=True)
class Imported:
    """What an import saved, and what it left out."""

    folder: Path
    drafts: list[Draft] = field(default_factory=list)
    """As they were saved, with their secrets still in them."""
    environments: list[str] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each thing that was left out, the requests that had it."""

    def __str__(self) -> str:
        what = plural(len(self.drafts), "request")
        if self.environments:
            what += f" and {plural(len(self.environments), 'environment')}"
        lines = [f"Imported {what} into {self.folder}."]
        for thing, names in self.left_out.items():
            listed = ", ".join(names[:_MOST_NAMED])
            if len(names) > _MOST_NAMED:
                listed += f" and {len(names) - _MOST_NAMED} more"
            lines.append(f"Left out: {thing}, in {listed}.")
        return "\n".join(lines)


def import_collection(collection: Collection, into: Path, masker: Masker) -> Imported:
    """Saves a collection, and the environments beside it, as .http files in a new folder."""
    if not collection.requests:
        raise UsageError(f"{collection.path} holds no request.")
    known = environments.read_environments(collection.path.parent)
    shared = collection.variables | environments.environment_named(collection.path.parent, None)
    title = _file_name(collection.title)
    names = itertools.chain([title], (f"{title}-{number}" for number in itertools.count(2)))
    imported = Imported(next(into / name for name in names if not (into / name).exists()))
    imported.environments = [name for name in known if name != environments.SHARED]
    make_private_folder(imported.folder)
    _write_environments(imported.folder, known | {environments.SHARED: shared}, masker)
    for name, item in collection.requests.items():
        missing_files: list[str] = []
        path = (
            imported.folder
            / f"{_file_name('-'.join(item.folders)) if item.folders else title}.http"
        )
        try:
            draft = collection.draft(name, missing_files)
            # A .http file's own variables would win over the environment's.
            own = {k: v for k, v in draft.variables.items() if collection.variables.get(k) != v}
            draft = replace(draft, variables=own, environment_wins=False)
            imported.drafts.append(save_request(draft, path, masker))
        except UsageError as error:
            reason = str(error).removeprefix(f"{collection.path}, {name}: ")
            imported.left_out[f"the request ({reason})"].append(name)
            continue
        for thing in collection.left_out(name):
            imported.left_out[thing].append(name)
        for file in missing_files:
            imported.left_out[f"the missing file {file}"].append(name)
    return imported


def _write_environments(
    folder: Path, known: Mapping[str, Mapping[str, str]], masker: Masker
) -> None:
    """Writes the secrets to the private file of environments, and the rest to the other."""
    files: defaultdict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for environment, variables in known.items():
        files[environments.PUBLIC][environment] = {}
        for name, value in variables.items():
            is_secret = is_secret_variable(name, value) or masker.text(value) != value
            file = environments.PUBLIC
            if is_secret and not REFERENCE.fullmatch(value):
                file = environments.PRIVATE
            files[file].setdefault(environment, {})[name] = value
    for file, document in files.items():
        write_private(folder / file, json.dumps(document, indent=2, ensure_ascii=False).encode())


def _file_name(title: str) -> str:
    return re.sub(r"[^\w-]+", "-", title).strip("-")[:60] or "requests"
