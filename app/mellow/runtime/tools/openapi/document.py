"""Reads an OpenAPI file, and follows the references within it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.home import file_version
from mellow.base.jsontext import Json
from mellow.base.units import format_size

LARGEST_DOCUMENT = 32 * 2**20
_MAX_REF_CHAIN = 32


@dataclass(frozen=True, slots=True)
class Document:
    """A parsed OpenAPI document."""

    root: Json

    def target(self, reference: str) -> Any:
        """The value that a `$ref` points to. Raises UsageError."""
        if not reference.startswith("#/"):
            raise UsageError(
                f"has a $ref to {reference}, and Mellow follows only those that start with #/. "
                "Bundle the document into one file."
            )
        value: Any = self.root
        try:
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UsageError(f"has a $ref to {reference}, which is not there. Add it.") from None
        return value

    def resolved(self, value: Any) -> Json:
        """Follows `$ref`s to an object. Keys beside a `$ref` override the target's."""
        found = dict(jsontext.mapping(value))
        for _ in range(_MAX_REF_CHAIN):
            reference = found.pop("$ref", None)
            if not isinstance(reference, str):
                return found
            found = jsontext.mapping(self.target(reference)) | found
        raise UsageError(f"has a $ref to {reference} that leads only to other $refs. Fix it.")


def read_document(path: Path) -> Document:
    """Reads a document, which is cached until the file changes.

    Raises UsageError with a message that follows the file's name.
    """
    return _read(path, file_version(path))


@lru_cache(maxsize=8)
def _read(path: Path, _version: tuple[int, ...]) -> Document:
    root = jsontext.mapping(_parse(_read_text(path)))
    if "swagger" in root:
        raise UsageError("is Swagger 2. Convert it to OpenAPI 3.")
    if not str(root.get("openapi")).startswith("3."):
        raise UsageError('is not an OpenAPI 3 document: it has no "openapi" version of 3.0 or 3.1.')
    return Document(root)


def _read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise UsageError("is not a file. A relative path starts at the agent's folder.")
        if path.stat().st_size > LARGEST_DOCUMENT:
            raise UsageError(f"is over the limit of {format_size(LARGEST_DOCUMENT)}. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError("is not UTF-8 text. Save it as UTF-8.") from error


def _parse(text: str) -> Any:
    from mellow.runtime.tools.openapi.yaml_text import read_yaml

    is_json = text.lstrip().startswith("{")
    try:
        return jsontext.loads(text) if is_json else read_yaml(text)
    except ValueError as error:
        language = "JSON" if is_json else "YAML"
        raise UsageError(f"cannot be read as {language}: {error}.") from None
