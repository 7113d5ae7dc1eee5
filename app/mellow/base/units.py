"""Times and amounts, as people type and read them. Times are whole microseconds."""

import re
import time
from datetime import UTC, datetime, timedelta

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    name: size
    for size, names in {
        MILLISECOND: "ms",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*"
_LONGEST = 1000 * 365 * DAY


def now() -> int:
    """Returns the time in microseconds since 1970."""
    return time.time_ns() // 1000


def parse_duration(text: str) -> int:
    """Reads `250ms`, `1.5 s`, `1h30m` or `30 days` as microseconds."""
    typed = text.strip().lower()
    amounts = []
    if re.fullmatch(f"(?:{_AMOUNT})+", typed):
        amounts = re.findall(_AMOUNT, typed)
    if not amounts or any(unit not in _UNITS for _, unit in amounts):
        raise ValueError(f"{text!r} is not a duration. Write it like 500ms, 2s, 15m, 3h or 30d.")
    return min(_LONGEST, round(sum(float(number) * _UNITS[unit] for number, unit in amounts)))


def to_datetime(moment: int) -> datetime:
    """The moment in local time."""
    return (_EPOCH + timedelta(microseconds=moment)).astimezone()


def from_datetime(moment: datetime) -> int:
    """Returns microseconds since 1970. A datetime without a zone is taken as local time."""
    return (moment.astimezone() - _EPOCH) // timedelta(microseconds=1)


def rfc3339(moment: int) -> str:
    return f"{_EPOCH + timedelta(microseconds=moment):%Y-%m-%dT%H:%M:%S.%f}Z"


def format_duration(duration: int) -> str:
    if duration < 9.95 * MILLISECOND:
        return f"{duration / MILLISECOND:.1f} ms"
    if duration < 999.5 * MILLISECOND:
        return f"{duration / MILLISECOND:.0f} ms"
    if duration < 59.95 * SECOND:
        return f"{duration / SECOND:.1f} s"
    duration = max(duration, MINUTE)
    if duration < HOUR:
        return f"{duration // MINUTE}m {duration % MINUTE // SECOND:02}s"
    return f"{duration // HOUR}h {duration % HOUR // MINUTE:02}m"


def format_count(count: int) -> str:
    if count < 10_000:
        return str(count)
    if count < 999_500:
        return f"{count / 1e3:.0f}k"
    if count < 999_950_000:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1e9:.1f}B"


def format_size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    if size < 2**20:
        return f"{size / 2**10:.1f} KB"
    if size < 2**30:
        return f"{size / 2**20:.1f} MB"
    return f"{size / 2**30:.1f} GB"
