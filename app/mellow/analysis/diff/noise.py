"""What differs on every call, and so says nothing. When in doubt, a change is not noise."""

import re
from typing import Any

from mellow.analysis.diff.changes import Change, Noise

_HEADERS: dict[Noise, str] = {
    "date": "date|expires|last-modified|age|x-amz-date",
    "id": r"(.*-)?(request|req|trace|span|correlation|transaction|invocation)-?id|cf-ray"
    "|x-amz-(id-2|cf-id)|traceparent|tracestate|sentry-trace|x-cloud-trace-context|x-vercel-id",
    "rate limit": ".*rate-?limit.*-(remaining|reset|used)(-.*)?",
    "timing": "server-timing|x-runtime|x-timer|.*-(processing|process|response|service)-(ms|time)",
    "fingerprint": "etag|content-md5|content-digest|x-served-by|x-amz-cf-pop",
    "transport detail": "content-length|transfer-encoding|content-encoding|connection|keep-alive"
    "|proxy-connection|x-stainless-retry-count",
}
_DATE_KEY = re.compile(
    "created|timestamp|(server|create)time|(created|updated|generated|completed)at"
)
_ID_KEY = re.compile("(request|trace|span|correlation|response)id")
_TIMING_KEY = re.compile("took(ms)?|(elapsed|latency)ms|(total|load|eval|prompteval)duration")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.{0,24}|1\d{9}(\d{3}|\.\d+)?")
_GENERATED_ID = re.compile(
    r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}|(chatcmpl|cmpl|gen|msg|resp|req)[-_][\w-]+"
)


def header_noise(change: Change) -> Noise | None:
    if change.subject == "set-cookie":
        before, after = (_without_cookie_values(side) for side in (change.before, change.after))
        return "id" if before == after else None
    return volatile_header(change.subject)


def volatile_header(name: str) -> Noise | None:
    return next((noise for noise, names in _HEADERS.items() if re.fullmatch(names, name)), None)


def response_noise(change: Change) -> Noise | None:
    """Both the name and the values must look the part. Requests' bodies are never folded."""
    if not change.path or not isinstance(name := change.path[-1], str):
        return None
    key = name.lower().replace("_", "").replace("-", "")
    if key == "id":
        # An id further in names a thing that was asked for, such as an order in a list.
        return "id" if len(change.path) == 1 and _both_match(_GENERATED_ID, change) else None
    if _DATE_KEY.fullmatch(key):
        return "date" if _both_match(_MOMENT, change) else None
    if _ID_KEY.fullmatch(key):
        return "id" if _both_are((str, int), change) else None
    if key == "systemfingerprint":
        return "fingerprint"
    is_timing = _TIMING_KEY.fullmatch(key) and len(change.path) <= 2
    return "timing" if is_timing and _both_are((int, float), change) else None


def _both_are(types: tuple[type, ...], change: Change) -> bool:
    return type(change.before) in types and type(change.after) in types


def _both_match(pattern: re.Pattern[str], change: Change) -> bool:
    sides = (change.before, change.after)
    return _both_are((str, int, float), change) and all(pattern.fullmatch(str(s)) for s in sides)


def _without_cookie_values(cookies: Any) -> str:
    """A cookie that is cleared, or whose attributes change, still differs afterwards."""
    return re.sub(r"(?im)(^[^=\n]*=|expires=)[^;\n]+", r"\1…", str(cookies))
