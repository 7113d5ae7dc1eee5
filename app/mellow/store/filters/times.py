"""Times as people type them, in local time unless they name a zone."""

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
    """The first and last microsecond covered: a date is a whole day, and 12:04 a minute."""
    spelled = text.strip().lower()
    if spelled == "now":
        return now(), now()
    with suppress(ValueError):
        moment = now() - parse_duration(spelled.removeprefix("-").removesuffix("ago"))
        return moment, moment
    day, rest = _day(spelled)
    with suppress(OverflowError):
        if day and not rest:
            midnight = datetime.combine(day, time())
            return _first_moment(midnight), _first_moment(midnight + timedelta(days=1)) - 1
        if (clock := _CLOCK.fullmatch(rest)) and (clock[2] or clock[5]):
            return _at_clock(day or to_datetime(now()).date(), clock)
    raise ValueError(
        f"{text!r} is not a time. Write it like 2h, yesterday, 14:30 or 2027-01-31T14:30."
    )


def _day(spelled: str) -> tuple[date | None, str]:
    """The date that the text starts with, if any, and the rest of the text."""
    if found := _NAMED_DAY.match(spelled):
        days_back = timedelta(days=found[1] == "yesterday")
        return to_datetime(now()).date() - days_back, spelled[found.end() :].strip()
    if found := _YEAR_FIRST.match(spelled):
        year, month, day = map(int, found.groups())
    elif found := _YEAR_LAST.match(spelled):
        first, second, year = map(int, found.groups())
        month, day = sorted((first, second))
        if month != day and day <= 12:
            raise ValueError(
                f"{found[0].strip()} could be either of two days. "
                f"Write {year}-{first:02}-{second:02} or {year}-{second:02}-{first:02}."
            )
    elif (found := _MONTH_NAMED.match(spelled)) and (month := _month(found[2] or found[3])):
        day, today = int(found[1] or found[4]), to_datetime(now())
        # Without a year it is the last such day, since the log holds only the past.
        year = int(found[5] or today.year - ((month, day) > (today.month, today.day)))
    else:
        return None, spelled
    try:
        return date(year if 1 < year < 9999 else 0, month, day), spelled[found.end() :].strip()
    except ValueError:
        raise ValueError(f"There is no such date as {found[0].rstrip('t _,')}.") from None


def _month(name: str) -> int:
    return next((number for number, full in enumerate(_MONTHS, 1) if full.startswith(name)), 0)


def _first_moment(midnight: datetime) -> int:
    """Where the clocks change at midnight, a day may have two of them, or none."""
    moments = sorted(from_datetime(midnight.replace(fold=fold)) for fold in (0, 1))
    return moments[to_datetime(moments[0]).date() != midnight.date()]


def _at_clock(day: date, clock: re.Match[str]) -> tuple[int, int]:
    hour, minute, second, fraction, half, zone = clock.groups()
    hours = int(hour) % 12 + 12 * (half == "pm") if half and int(hour) <= 12 else int(hour)
    offset = "Z" if zone in ("z", "utc") else zone or ""
    spelled = f"{day}T{hours:02}:{minute or '00'}:{second or '00'}.{fraction or 0}{offset}"
    try:
        moment = datetime.fromisoformat(spelled)
    except ValueError:
        raise ValueError(f"There is no such time of day as {clock[0]}.") from None
    start, again = (from_datetime(moment.replace(fold=fold)) for fold in (0, 1))
    if start != again:
        wall = f"{moment:%Y-%m-%dT%H:%M}"
        either = " or ".join(f"{wall}{to_datetime(one):%z}" for one in sorted((start, again)))
        raise ValueError(f"The clocks changed at {wall}, so it needs its zone. Write {either}.")
    return start, start + (1 if fraction else SECOND if second else MINUTE) - 1
