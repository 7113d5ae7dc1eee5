"""Forwarding's saved position, its lock, and the header that marks its requests."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import orjson

from mellow.base.errors import MellowError
from mellow.base.home import Home, open_private, write_private
from mellow.capture.masking import Masker
from mellow.store.locks import try_lock

_LOCK_POLL_SECONDS = 0.05

SIGNATURE_HEADER = "x-mellow-forwarder"


@dataclass
class Cursor:
    """How far forwarding has come. It is kept in forward.json."""

    seq: int
    """The last record that was dealt with."""
    sent: int = 0
    rejected: int = 0
    pruned: int = 0
    """How many were deleted before they could be sent."""
    failures: int = 0
    """How many attempts in a row have failed."""
    retry_us: int = 0
    """When it is worth trying again."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = orjson.loads(path.read_bytes())
            return cls(**{key: int(value) for key, value in fields.items()})
        except (ValueError, TypeError, AttributeError):
            raise MellowError(
                f"{path} is damaged, so nothing is forwarded. Delete it to go on from now."
            ) from None

    def write(self, path: Path, *, replace: bool = True) -> None:
        write_private(path, orjson.dumps(self), replace=replace)


def cursor_file(home: Home) -> Path:
    return home.data_folder / "forward.json"


@asynccontextmanager
async def as_only_forwarder(home: Home) -> AsyncIterator[None]:
    """Waits until no other process is forwarding, and keeps them out for the block."""
    lock = open_private(home.data_file("forward.lock"))
    try:
        while not try_lock(lock):
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield
    finally:
        os.close(lock)


def signature_of(masker: Masker) -> str:
    """Returns the header value by which this home's own server recognises its forwarder."""
    return masker.token(SIGNATURE_HEADER).strip("_").rpartition("_")[2]
