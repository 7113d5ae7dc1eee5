"""Finds the Python object that a user's file names as `module:name`."""

import hashlib
import importlib
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from mellow.base.errors import UsageError, suggestion

_REFERENCE = re.compile(r"[\w-]+(?:\.\w+)*:\w+(?:\.\w+)*")
_one_import_at_a_time = threading.RLock()


def checked_reference(reference: str) -> str:
    """Returns the reference, stripped. Raises ValueError unless it is `module:name`."""
    reference = reference.strip()
    if not _REFERENCE.fullmatch(reference):
        raise ValueError('must be "module:name", such as "shop:get_stock" for shop.py')
    return reference


def load_object(reference: str, near: Path | None) -> Any:
    """Imports the object that `module:name` refers to.

    It looks beside the file `near` (or in it, if it is a folder), then on the import path.
    """
    try:
        module_name, _, name = checked_reference(reference).partition(":")
    except ValueError as error:
        raise UsageError(f"{reference} {error}.") from None
    folder = None
    if near:
        folder = (near if near.is_dir() else near.parent).resolve()
    module = _import(module_name, folder)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [known for known in vars(module) if not known.startswith("_")]
        advice = suggestion(name, public) if public else "Define it there."
        raise UsageError(f"The module {module_name} has no {name}. {advice}") from None


def _import(name: str, folder: Path | None) -> ModuleType:
    with _one_import_at_a_time:
        full_name = _name_beside(name, folder) or name
        module = sys.modules.get(full_name)
        if module:
            return module
        importlib.invalidate_caches()
        try:
            with _search_path(folder):
                return importlib.import_module(full_name)
        except (Exception, SystemExit) as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing and f"{full_name}.".startswith(f"{missing}."):
                action = "Install"
                if folder:
                    action = f"Put {name.replace('.', '/')}.py in {folder}, or install"
                advice = f"{action} it where Mellow is installed."
                raise UsageError(f"There is no module {name}. {advice}") from None
            problem = f"{type(error).__name__}: {error}"
            raise UsageError(f"The module {name} cannot be imported: {problem}") from error


def _name_beside(name: str, folder: Path | None) -> str | None:
    """Returns the name to import a module in this folder by, or None if it is not there.

    Each folder becomes a package of its own, so that its email.py hides nobody else's.
    """
    if folder is None:
        return None
    top = name.partition(".")[0]
    is_package = (folder / top / "__init__.py").is_file()
    if not (is_package or (folder / f"{name.replace('.', '/')}.py").is_file()):
        return None
    package = f"mellow_user_{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder)]
    return f"{package}.{name}"


@contextmanager
def _search_path(folder: Path | None) -> Iterator[None]:
    """Lets a module import its neighbours, and leaves out the current directory."""
    before = sys.path
    # `python -c` and `python -m` put it first. A script's own folder is the script's choice.
    is_module = getattr(sys.modules.get("__main__"), "__spec__", None) is not None
    implied = {"", "."}
    if is_module:
        implied.add(str(Path.cwd()))
    sys.path = [entry for entry in before if entry not in implied]
    if folder:
        sys.path.append(str(folder))
    given = set(sys.path)
    try:
        yield
    finally:
        before += [entry for entry in sys.path if entry not in given]
        sys.path = before
