"""Dummy API keys for a machine that has none, since SDKs refuse to start without one."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from mellow.base.records import Headers, Mask
from mellow.ingest.run.offline.credentials import stand_ins_for

_SKIPS = re.compile(rb"\bskip(?:if|If|Unless)?\(")


def keys_in(recordings: Iterable[Path]) -> dict[str, str]:
    """A stand-in for each variable from which a recorded request took its key."""
    return stand_ins_for(request for path in recordings for request in _requests_in(path))


def _requests_in(path: Path) -> Iterator[tuple[str, Headers, list[Mask]]]:
    # Every recording of the suite is read, so none is verified. Its own test reports any damage.
    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        for text in file:
            if b'"masks":' in text:
                line = json.loads(text)
                if line.get("request"):
                    headers = [
                        (str(name), str(value)) for name, value in line["request"]["headers"]
                    ]
                    yield line["kind"], headers, [Mask(**mask) for mask in line["masks"]]


@contextmanager
def standing_in(keys: Mapping[str, str], *, is_shared: bool) -> Iterator[None]:
    """Sets those of the variables that are not set.

    A real key from a `.env` file still takes a stand-in's place. `is_shared` says that the code
    also serves unmarked tests, so one that is skipped without a key must still be skipped.
    """
    before = {name: os.environ.get(name) for name in keys if not os.environ.get(name)}
    if not before:
        yield
        return
    os.environ.update({name: keys[name] for name in before})
    usual: Any = type(os.environ)

    def is_hidden(name: object) -> bool:
        if name not in before or usual.get(os.environ, name) != keys[str(name)]:
            return False
        return _must_see_no_key(sys._getframe(2), is_shared=is_shared)

    class Environment(usual):  # type: ignore[misc]
        def __contains__(self, name: object) -> bool:
            return not is_hidden(name) and super().__contains__(name)

        def get(self, key: str, default: Any = None) -> Any:
            return default if is_hidden(key) else super().get(key, default)

        def setdefault(self, key: str, value: str) -> Any:
            if key in before and super().get(key) == keys[key]:
                self[key] = value
            return super().setdefault(key, value)

    environment = os.environ
    environment.__class__ = Environment
    try:
        yield
    finally:
        environment.__class__ = usual
        for name, value in before.items():
            if os.environ.get(name) != keys[name]:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _must_see_no_key(frame: FrameType, *, is_shared: bool) -> bool:
    """Whether the code that asks for a key is python-dotenv, or decides which tests to skip."""
    while frame.f_globals.get("__name__") in ("os", __name__) and frame.f_back:
        frame = frame.f_back
    if str(frame.f_globals.get("__name__")).startswith("dotenv."):
        return True
    return is_shared and _skips_tests(frame.f_code.co_filename)


@cache
def _skips_tests(file: str) -> bool:
    try:
        source = Path(file).read_bytes()
    except OSError:
        return False
    return (b"pytest" in source or b"unittest" in source) and bool(_SKIPS.search(source))
