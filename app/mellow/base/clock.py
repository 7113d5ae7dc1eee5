"""Detects jumps of the system clock, so that records and agent memory never expire early.

A file in the data folder holds the last reading of the clock and of the machine's uptime, which
never jumps. If the two have since moved by different amounts, the difference is a jump.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mellow.base.home import write_private
from mellow.base.units import DAY, HOUR, MINUTE, SECOND, now

_FILE_NAME = "clock.json"
_SAVE_INTERVAL = 30 * MINUTE
_MAX_JUMPS = 100


class Jump(NamedTuple):
    """A change of the clock that the time which passed does not explain."""

    size_us: int
    age_us: int
    is_certain: bool
    """False across a restart, where a long absence looks the same as a jump."""


class Reading(NamedTuple):
    """The clock and the uptime at one moment, with the jumps before it."""

    clock_us: int
    boot_id: str | None = None
    uptime_us: int = 0
    jumps: Sequence[Jump] = ()


def expiry_cutoff(retention_us: int, jumps: Sequence[Jump] = ()) -> int:
    """Returns the time before which data has expired, leaving out recent jumps forward."""
    ahead = 0
    for jump in jumps:
        # One retention after a jump, everything from before it has expired by any clock.
        if jump.age_us < DAY or (jump.is_certain and jump.age_us < retention_us):
            ahead = max(0, ahead + jump.size_us)
    return now() - ahead - retention_us


def recent_jumps(folder: Path) -> Sequence[Jump]:
    """Reads the clock, saves the reading now and then, and returns the jumps, oldest first."""
    last = _load(folder)
    reading = Reading(now(), *uptime())
    if last:
        reading = reading._replace(jumps=_jumps_until(reading, last))
    if not last or abs(reading.clock_us - last.clock_us) > _SAVE_INTERVAL:
        save(folder, reading)
    return reading.jumps


def _jumps_until(reading: Reading, last: Reading) -> list[Jump]:
    by_clock = reading.clock_us - last.clock_us
    is_same_boot = reading.boot_id is not None and reading.boot_id == last.boot_id
    if is_same_boot:
        elapsed = reading.uptime_us - last.uptime_us
    else:
        elapsed = min(max(by_clock, 0), DAY)
    jumps = [jump._replace(age_us=jump.age_us + elapsed) for jump in last.jumps]
    if abs(by_clock - elapsed) > HOUR:
        jumps.append(Jump(by_clock - elapsed, age_us=0, is_certain=is_same_boot))
    return [jump for jump in jumps if jump.is_certain or jump.age_us < DAY][-_MAX_JUMPS:]


def uptime() -> tuple[str | None, int]:
    """Returns the id of this boot and the time since it. Only Linux gives them."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        seconds = float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return None, 0
    return boot_id, int(seconds * SECOND)


def save(folder: Path, reading: Reading) -> None:
    """Saves the reading. If the disk is full, the previous one still shows any jump."""
    with suppress(OSError):
        write_private(folder / _FILE_NAME, json.dumps(reading).encode())


def _load(folder: Path) -> Reading | None:
    try:
        clock_us, boot_id, uptime_us, jumps = json.loads((folder / _FILE_NAME).read_bytes())
        return Reading(clock_us, boot_id, uptime_us, [Jump(*jump) for jump in jumps])
    except (OSError, ValueError, TypeError):
        return None
