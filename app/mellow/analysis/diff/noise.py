"""Recognises noise: ids, dates and the like, which differ on every call.

When in doubt, a change is not noise.
"""

import re
from typing import Any

from mellow.analysis.diff.changes import Change, Noise
from mellow.capture.programs import STAMPS

_HEADERS: dict[Noise, str] = {
    "date": "date|expires|last-modified|age|x-amz-date",
    "id": r"(.*-)?(request|req|trace|span|correlation|transaction|invocation)-?id|cf-ray"
    "|x-amz-(id-2|cf-id)|traceparent|tracestate|sentry-trace|x-cloud-trace-context|x-vercel-id",
    "rate limit": ".*rate-?limit.*-(remaining|reset|used)(-.*)?",
    "timing": "server-timing|x-runtime|x-timer|.*-(processing|process|response|service)-(ms|time)",
    "fingerprint": "etag|content-md5|content-digest|x-served-by|x-amz-cf-pop",
    "transport detail": "content-length|transfer-encoding|content-encoding|connection|keep-alive"
    "|proxy-connection|x-stainless-retry-count|x-mellow-websocket|sec-websocket-(key|accept)",
}
_DATE_KEY = re.compile(
    "created|timestamp|(server|create)time|(created|updated|generated|completed)at"
)
_ID_KEY = re.compile("(request|trace|span|correlation|response)id")
_TIMING_KEY = re.compile("took(ms)?|(elapsed|latency)ms|(total|load|eval|prompteval)duration")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.{0,24}|1\d{9}(\d{3}|\.\d+)?")
_GENERATED_ID = re.compile(
    r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}|(chatcmpl|cmpl|gen|msg|resp|req)[-_][\w-]+"
)


def header_noise(change: Change) -> Noise | None:
    """The kind of noise that a changed header is, if any."""
    if change.subject == "set-cookie":
        before = _without_cookie_values(change.before)
        after = _without_cookie_values(change.after)
        return "id" if before == after else None
    return volatile_header(change.subject)


def volatile_header(name: str) -> Noise | None:
    """The kind of noise in a header with this lower-case name, if it changes on every call."""
    return next((noise for noise, names in _HEADERS.items() if re.fullmatch(names, name)), None)


def response_noise(change: Change) -> Noise | None:
    """The kind of noise that a change in a response's JSON is, if any.

    Both the key and the values must look like it. A request's body is never noise.
    """
    if not change.path or not isinstance(change.path[-1], str):
        return None
    key = change.path[-1].lower().replace("_", "").replace("-", "")
    # An id further in names a thing that was asked for, such as an order in a list.
    if key == "id" and len(change.path) == 1 and _both_match(_GENERATED_ID, change):
        return "id"
    if _DATE_KEY.fullmatch(key) and _both_match(_TIMESTAMP, change):
        return "date"
    if _ID_KEY.fullmatch(key) and _both_are((str, int), change):
        return "id"
    if key == "systemfingerprint":
        return "fingerprint"
    if _TIMING_KEY.fullmatch(key) and len(change.path) <= 2 and _both_are((int, float), change):
        return "timing"
    return None


def without_stamps(system: Any) -> Any:
    """A system prompt without the lines by which a program marks each request."""
    if isinstance(system, str):
        return STAMPS.compiled().sub("", system)
    if isinstance(system, list):
        return list(map(without_stamps, system))
    if isinstance(system, dict):
        return {key: without_stamps(value) for key, value in system.items()}
    return system


def _both_are(types: tuple[type, ...], change: Change) -> bool:
    return type(change.before) in types and type(change.after) in types


def _both_match(pattern: re.Pattern[str], change: Change) -> bool:
    sides = (change.before, change.after)
    return _both_are((str, int, float), change) and all(pattern.fullmatch(str(s)) for s in sides)


def _without_cookie_values(cookies: Any) -> str:
    """The cookies without values and dates. A cleared one, or a changed attribute, still shows."""
    return re.sub(r"(?im)(^[^=\n]*=|expires=)[^;\n]+", r"\1…", str(cookies))
