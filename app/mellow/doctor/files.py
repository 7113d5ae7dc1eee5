"""Checks Mellow's own files: the settings, the keys, the log, and the disk under them."""

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path

from mellow.base.errors import MellowError
from mellow.base.home import LOG_NAME, Home, network_file_system
from mellow.base.settings import Settings
from mellow.base.text import plural, shell_word, split_lines
from mellow.base.units import format_size
from mellow.doctor.check import Check
from mellow.doctor.context import CheckContext
from mellow.formats.verify import verify_log
from mellow.ingest.server.keys import KeyRing
from mellow.store.database import format_version, prepare
from mellow.store.errors import as_log_errors
from mellow.store.migrations import VERSION
from mellow.store.read.reader import LogReader
from mellow.store.read.sizes import file_size

_CHAIN_SECONDS = 8
_CHAIN_RECORDS = 200_000
_FULL = 16 * 2**20
_NEARLY_FULL = 512 * 2**20
_MOVE_HOME = "Set MELLOW_HOME to a folder on a local disk that you can write to."


def check_settings(context: CheckContext) -> Iterator[Check]:
    path = context.home.settings_file
    if context.settings is None:
        for problem in split_lines(context.settings_problem):
            yield Check.of_error("settings", problem, "Correct the file.")
    elif path.exists():
        yield Check("settings", "ok", f"{path} is valid.")
    else:
        yield Check("settings", "ok", f"The defaults are in force. There is no {path}.")


def check_disk(home: Home) -> Check:
    """Check that the data folder is writable, local, and has space."""
    folder = home.data_folder
    nearest = next(place for place in (folder, *folder.parents) if os.path.exists(place))  # noqa: PTH110
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return Check("disk", "failed", f"{folder} cannot be written to.", _MOVE_HOME)
    free = shutil.disk_usage(nearest).free
    free_text = f"{format_size(free)} free"
    advice = "Free some space, or set MELLOW_HOME."
    if free < _FULL:
        return Check("disk", "failed", f"Only {free_text}, so records will be lost.", advice)
    # Pruning writes the log anew beside the old one.
    if free < max(_NEARLY_FULL, file_size(_log_path(home))):
        return Check("disk", "warning", f"Only {free_text}, and pruning needs room too.", advice)
    network = network_file_system(_log_path(home))
    if network:
        slow = f"{folder} is on a network file system ({network}), where the log is slow."
        return Check("disk", "warning", slow, _MOVE_HOME)
    return Check("disk", "ok", f"{free_text} for {folder}.")


def check_keys(home: Home) -> Check:
    keys = []
    try:
        # Reading them would create the folder.
        if os.path.isdir(home.data_folder):  # noqa: PTH112
            keys = KeyRing(home).all()
    except MellowError as error:
        return Check.of_error("keys", str(error), "Create the keys again.")
    if not keys:
        return Check("keys", "ok", "No access keys.")
    counts = plural(len(keys), "access key")
    expired = sum(key.has_expired for key in keys)
    if expired:
        counts += f", {expired} expired"
    return Check("keys", "ok", f"{counts}.")


async def check_log(context: CheckContext) -> AsyncGenerator[Check, None]:
    """Check that the log opens and is private, and that its hash chain is intact."""
    path = _log_path(context.home)
    try:
        with as_log_errors(path):
            version = await asyncio.to_thread(format_version, path)
        if version:
            if version < VERSION:
                await prepare(path)
            async with LogReader.open(path) as log:
                records = await log.count()
                yield _check_log_file(path, records, context.settings)
                yield await _check_chain(log, records)
            return
        yield Check("log", "not tried", "there is none yet. The first record starts it.")
        yield Check("chain", "not tried", "there is no log yet.")
    except MellowError as error:
        yield Check.of_error("log", str(error), "Check the file's owner, or set MELLOW_HOME.")
        yield Check("chain", "not tried", "the log cannot be read.")


def _check_log_file(path: Path, records: int, settings: Settings | None) -> Check:
    quoted_path = shell_word(str(path))
    if not os.access(path, os.W_OK):
        return Check("log", "failed", f"{path} is read-only.", f"`chmod u+w {quoted_path}`")
    if path.stat().st_mode & 0o044 and path.parent.stat().st_mode & 0o011:
        return Check(
            "log", "warning", "Other users can read the log.", f"`chmod 600 {quoted_path}`"
        )
    state = f"{plural(records, 'record')} in {format_size(file_size(path))}"
    if settings:
        days = settings.log.retention
        if days:
            state += f", kept for {days:g} days"
        else:
            state += ", kept forever"
        if settings.log.max_size:
            state += f" within {format_size(settings.log.max_size)}"
        if settings.log.content == "metadata":
            state += ", without content"
    return Check("log", "ok", f"{state}.")


async def _check_chain(log: LogReader, records: int) -> Check:
    reason = f"checking it takes longer than {_CHAIN_SECONDS} s."
    too_long = Check("chain", "not tried", reason, "`mellow verify` checks it to the end.")
    if records > _CHAIN_RECORDS:
        return too_long
    try:
        async with asyncio.timeout(_CHAIN_SECONDS):
            verdict = await verify_log(log)
    except TimeoutError:
        return too_long
    except MellowError as error:
        return Check.of_error("chain", str(error), "`mellow verify` says more.")
    if verdict.fault:
        advice = "Keep a copy of the log as evidence. `mellow clear` then starts a sound one."
        return Check("chain", "failed", str(verdict.fault), advice)
    if verdict.notes:
        advice = "`mellow verify --against EXPORT` compares it with an earlier export."
        return Check("chain", "warning", " ".join(verdict.notes), advice)
    return Check("chain", "ok", f"Intact: {plural(verdict.records, 'record')} checked.")


def _log_path(home: Home) -> Path:
    """The log's path. Unlike `home.log_file`, this does not create the folder."""
    return home.data_folder / LOG_NAME
