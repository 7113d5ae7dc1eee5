"""Reads how long a server asks its client to wait before another try."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

from mellow.records import Headers, header

_NUMBER = re.compile(r"\d+(?:\.\d+)?", re.ASCII)


def retry_after(headers: Headers) -> float | None:
    """The wait in seconds, from `retry-after-ms` or `Retry-After`. None if neither gives one."""
    milliseconds = header(headers, "retry-after-ms").strip()
    if _NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    asked = header(headers, "retry-after").strip()
    if _NUMBER.fullmatch(asked):
        return float(asked)
    until = _timestamp(asked)
    if until is None:
        return None
    # The server's own clock, since ours may differ.
    now = _timestamp(header(headers, "date")) or time.time()
    return max(0, until - now)


def _timestamp(date: str) -> float | None:
    try:
        parsed = parsedate_to_datetime(date)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
