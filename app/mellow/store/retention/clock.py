"""Keeps a clock that jumps from deleting records early, or from keeping them for ever.

Now and then the log notes the clock beside the machine's uptime, which never jumps. Over a restart
there is only the clock, so a long absence and a jump look alike, and both are doubted for a day.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from mellow.base.units import DAY, HOUR, MINUTE, SECOND, now
from mellow.store.database import open_connection
from mellow.store.sql import Db, insert, one_value

_BOOT_ID, _UPTIME = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/uptime")
_WORTH_NOTING = 30 * MINUTE
_FOREVER = 30 * DAY


class Sighting(NamedTuple):
    lived_us: int
    """Time that has surely passed since the first sighting."""
    head_seq: int
    clock_us: int
    boot: str | None = None
    uptime_us: int = 0
    doubted_us: int = 0
    """How far the clock may be ahead."""
    doubted_until_us: int = 0
    """As time lived."""


def uptime() -> tuple[str | None, int]:
    """Which start of the machine this is, and how long ago it was. Only Linux tells."""
    try:
        return _BOOT_ID.read_text().strip(), int(float(_UPTIME.read_text().split()[0]) * SECOND)
    except OSError:
        return None, 0


def sight(db: Db, retention_us: int) -> Sighting:
    [(head_seq, recorded_us)] = db.execute("SELECT head_seq, recorded_us FROM chain")
    clock, (boot, uptime_us) = now(), uptime()
    last = _last(db) or Sighting(0, 0, recorded_us or clock)
    shown, is_measured = clock - last.clock_us, bool(boot) and boot == last.boot
    passed = uptime_us - last.uptime_us if is_measured else min(max(shown, 0), DAY)
    lived, leap, until = last.lived_us + passed, shown - passed, last.doubted_until_us
    doubted = last.doubted_us if lived < until else 0
    if leap > HOUR:
        # After one retention, every record from before the jump is due by any clock.
        until = max(until, lived + (max(retention_us or _FOREVER, DAY) if is_measured else DAY))
    doubted = max(0, doubted + leap) if lived < until else 0
    return Sighting(lived, head_seq, clock, boot, uptime_us, doubted, until)


def doubt(log: Path) -> int:
    """How far ahead the clock may be, for whatever else expires."""
    with suppress(sqlite3.Error), closing(open_connection(log)) as db:
        return sight(db, 0).doubted_us
    return 0


def is_news(db: Db, sighting: Sighting) -> bool:
    last = _last(db)
    return not last or abs(sighting.clock_us - last.clock_us) > _WORTH_NOTING


def note(db: Db, retention_us: int) -> None:
    sighting = sight(db, retention_us)
    db.execute("DELETE FROM sightings WHERE head_seq <= (SELECT anchor_seq FROM chain)")
    insert(db, "sightings", [sighting])


def surely_older(db: Db, sighting: Sighting, age_us: int) -> int:
    """The last seq that is this old, even if a wrong clock dated it in the future."""
    sql = "SELECT coalesce(max(head_seq), 0) FROM sightings WHERE lived_us < ?"
    return int(one_value(db, sql, sighting.lived_us - age_us))


def _last(db: Db) -> Sighting | None:
    found = db.execute("SELECT * FROM sightings ORDER BY rowid DESC LIMIT 1").fetchall()
    return Sighting._make(found[0]) if found else None
