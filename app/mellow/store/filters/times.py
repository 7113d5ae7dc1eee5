"""Parses times as people type them. They are local unless they name a zone."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from mellow.base.units import MINUTE, SECOND, from_datetime, now, parse_duration, to_datetime

_CLOCK = re.compile(
    r"(\d{1,2})(?::(\d\d))?(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([ap]m)? ?(z|utc|[+-][\d:]+)?"
)
_END = r"(?:[t _]|, |$)"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.]?(\d\d?(?=[-/.])|\d\d(?=\d\d))[-/.]?(\d\d?){_END}")
_YEAR_LAST = re.compile(rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}){_END}")
_NAMED_DAY = re.compile(rf"(today|yesterday){_END}")
_MONTH_NAMED = re.compile(
    rf"(?:(\d\d?)[-. ]*([a-z]{{3,9}})|([a-z]{{3,9}})[-. ]*(\d\d?))(?:[-,. ]+(\d{{4}}))?{_END}"
)
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip


def parse_period(text: str) -> tuple[int, int]:
    """Returns the first and last microsecond meant: a date is a whole day, and 12:04 a minute."""
    typed = text.strip().lower()
    if typed == "now":
        return now(), now()
    with suppress(ValueError):
        moment = now() - parse_duration(typed.removeprefix("-").removesuffix("ago"))
        return moment, moment
    day, rest = _split_date(typed)
    with suppress(OverflowError):
        if day and not rest:
            midnight = datetime.combine(day, time())
            return _first_moment(midnight), _first_moment(midnight + timedelta(days=1)) - 1
        clock = _CLOCK.fullmatch(rest)
        if clock and (clock[2] or clock[5]):  # It needs minutes, or am or pm.
            return _time_of_day_period(day or to_datetime(now()).date(), clock)
    raise ValueError(
        f"{text!r} is not a time. Write it like 2h, yesterday, 14:30 or 2027-01-31T14:30."
    )


def _split_date(typed: str) -> tuple[date | None, str]:
    """The date that the text starts with, if any, and the rest of the text."""
    if found := _NAMED_DAY.match(typed):
        named = to_datetime(now()).date()
        if found[1] == "yesterday":
            named -= timedelta(days=1)
        return named, typed[found.end() :].strip()
    if found := _YEAR_FIRST.match(typed):
        year, month, day = map(int, found.groups())
    elif found := _YEAR_LAST.match(typed):
        first, second, year = map(int, found.groups())
        month, day = sorted((first, second))
        if month != day and day <= 12:
            raise ValueError(
                f"{found[0].strip()} could be either of two days. "
                f"Write {year}-{first:02}-{second:02} or {year}-{second:02}-{first:02}."
            )
    elif (found := _MONTH_NAMED.match(typed)) and (month := _month_number(found[2] or found[3])):
        day = int(found[1] or found[4])
        year = int(found[5] or _last_year_with(month, day))
    else:
        return None, typed
    if not 1 < year < 9999:
        year = 0  # `date` refuses it. In its first and last year, a zone can overflow.
    try:
        return date(year, month, day), typed[found.end() :].strip()
    except ValueError:
        raise ValueError(f"There is no such date as {found[0].rstrip('t _,')}.") from None


def _last_year_with(month: int, day: int) -> int:
    """Returns the year in which this day last came, since the log holds only the past."""
    today = to_datetime(now())
    if (month, day) > (today.month, today.day):
        return today.year - 1
    return today.year


def _month_number(name: str) -> int:
    """Returns the number of the month whose name starts like this, or 0."""
    return next((number for number, full in enumerate(_MONTHS, 1) if full.startswith(name)), 0)


def _first_moment(midnight: datetime) -> int:
    """Returns the start of a day. If the clocks change then, it has two midnights or none."""
    earlier, later = sorted(from_datetime(midnight.replace(fold=fold)) for fold in (0, 1))
    if to_datetime(earlier).date() == midnight.date():
        return earlier
    return later


def _time_of_day_period(day: date, clock: re.Match[str]) -> tuple[int, int]:
    hour, minute, second, fraction, am_pm, zone = clock.groups()
    hours = int(hour)
    if am_pm and hours <= 12:
        hours %= 12
        if am_pm == "pm":
            hours += 12
    offset = "Z" if zone in ("z", "utc") else zone or ""
    iso = f"{day}T{hours:02}:{minute or '00'}:{second or '00'}.{fraction or 0}{offset}"
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError(f"There is no such time of day as {clock[0]}.") from None
    start, again = (from_datetime(moment.replace(fold=fold)) for fold in (0, 1))
    if start != again:
        wall = f"{moment:%Y-%m-%dT%H:%M}"
        either = " or ".join(f"{wall}{to_datetime(one):%z}" for one in sorted((start, again)))
        raise ValueError(f"The clocks changed at {wall}, so it needs its zone. Write {either}.")
    if fraction:
        return start, start
    length = SECOND if second else MINUTE
    return start, start + length - 1
