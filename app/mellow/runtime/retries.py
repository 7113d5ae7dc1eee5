"""Which failed model calls are worth another try, and how long to wait before it."""

import random
import re

from mellow.capture.retry_after import retry_after
from mellow.records import Headers, Record, header

LONGEST_WAIT_SECONDS = 60
FIRST_WAIT_SECONDS = 0.5

_LONGEST_BACKOFF_SECONDS = 8
_PASSING_STATUSES = (408, 409, 429)
# A stream that has begun under a 200 can report these only in words.
_PASSING_ERROR = re.compile(r"overloaded|rate.?limit|server_error|api_error|unavailable", re.I)
# These come as a 429, and last until somebody pays.
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|insufficient.balance|credit balance", re.I)


def may_pass(record: Record, headers: Headers) -> bool:
    """Whether the same request could succeed later."""
    if record.outcome == "ok":
        return False
    should_retry = header(headers, "x-should-retry").strip().lower()
    if should_retry in ("true", "false"):
        return should_retry == "true"
    if _OUT_OF_CREDIT.search(record.error or ""):
        return False
    if record.status is None:
        return True
    if record.status >= 400:
        return record.status in _PASSING_STATUSES or record.status >= 500
    if record.outcome == "truncated":
        # With a finish reason the model hit a limit. Without one the connection broke.
        return record.finish_reason is None
    return bool(_PASSING_ERROR.search(record.error or ""))


def wait_before_retry(headers: Headers, tries: int) -> float:
    """In seconds: what the provider asks for, or else twice as long after each try."""
    if (asked := retry_after(headers)) is not None:
        return asked
    backoff: float = min(FIRST_WAIT_SECONDS * 2 ** (tries - 1), _LONGEST_BACKOFF_SECONDS)
    return backoff * random.uniform(0.75, 1)
