"""Named sets of variables, from http-client.env.json, its private twin, and Postman's exports."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mellow.base.errors import UsageError, suggestion
from mellow.base.text import well_formed
from mellow.replay.pingmate.formats.postman import read_environment
from mellow.replay.pingmate.formats.user_files import decoded, read_bytes
from mellow.replay.pingmate.variables import Private

SHARED = "$shared"

PUBLIC = "http-client.env.json"
PRIVATE = "http-client.private.env.json"
_ADDRESS = re.compile(r"(?i)(?:host(?:name)?|url|uri|port|endpoint|domain|server|base)$")


def read_environments(folder: Path) -> dict[str, dict[str, str]]:
    """A folder's environments by name, each with the shared variables added.

    `$shared` itself is listed only if it is the only one.
    """
    environments = _merged(folder)
    if len(environments) > 1:
        environments.pop(SHARED, None)
    return environments


def environment_named(folder: Path, name: str | None) -> dict[str, str]:
    """One environment's variables, or with no name just the shared ones."""
    environments = _merged(folder)
    if name is None or name in environments:
        return environments.get(name or SHARED, {})
    fix = f"Add it to {folder / PUBLIC}."
    if environments:
        fix = suggestion(name, environments)
    raise UsageError(f"There is no environment {name}. {fix}")


def _merged(folder: Path) -> dict[str, dict[str, str]]:
    environments = _from_postman(folder)
    for name, variables in _read(folder / PUBLIC).items():
        environments.setdefault(name, {}).update(variables)
    for name, variables in _read(folder / PRIVATE).items():
        environment = environments.setdefault(name, {})
        for key, value in variables.items():
            # An address is never masked, or no record would say where a request went.
            is_address = _ADDRESS.search(key) or "://" in value
            environment[key] = value if is_address else Private(value)
    shared = environments.get(SHARED, {})
    return {name: shared | variables for name, variables in environments.items()}


def _from_postman(folder: Path) -> dict[str, dict[str, str]]:
    environments: dict[str, dict[str, str]] = {}
    for path in sorted(folder.glob("*.[jJ][sS][oO][nN]")):
        if path.name.lower().endswith("postman_environment.json"):
            name, variables = read_environment(path)
            environments[name] = variables
        elif path.name.lower().endswith("postman_globals.json"):
            environments[SHARED] = read_environment(path)[1]
    return environments


def _read(path: Path) -> dict[str, dict[str, str]]:
    if not path.exists():
        return {}
    text = decoded(read_bytes(path), str(path))
    try:
        # Numbers keep their spelling, so that version 1.10 does not become 1.1.
        document = json.loads(text.rstrip() or "{}", parse_int=str, parse_float=str)
        document.pop("$schema", None)
        return {name: dict(_flattened(variables)) for name, variables in document.items()}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}. Correct it.") from None
    except (AttributeError, TypeError):
        example = '{"dev": {"host": "localhost:8000"}}'
        raise UsageError(f"{path} must map names to variables, as in {example}.") from None


def _flattened(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, str):
            yield prefix + name, well_formed(value)
        elif isinstance(value, bool):
            yield prefix + name, json.dumps(value)
