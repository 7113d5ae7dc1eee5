"""Reads a tool's result: what it says once ids and times are left out, and whether it is empty."""

import re

from mellow.capture.linking import output_of
from mellow.capture.programs import PROGRAMS

_VARYING = [re.compile(pattern) for program in PROGRAMS for pattern in program.varying]
_NOISE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*|\b\d\d:\d\d:\d\d[\d.,]*"  # A time
    r"|\b1\d{9}(?:\d{3}|\.\d+)?\b"  # A Unix time
    r"|\b\d+(?:\.\d+)? ?(?:[mµun]?s|secs?|seconds?|milliseconds)\b"  # A duration
    r"|\b[\d,]+ tokens (?:left|remaining|used)"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{6,}"
    r"|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,}\b|\b(?:req|call|msg|run|toolu)[_-]\w*\d\w*"
    r"|\b(?:(?:request|req|trace|span|call|query|search|correlation|chunk|run)[ _-]?id|pid|nonce"
    r"""|timestamp|ts|took|(?:elapsed|duration|latency)\w*|attempt)["']?(?:[:=] ?| (?=\d))"""
    r"""["']?[\w.:+-]+""",
    re.IGNORECASE,
)
_OWN_ID = re.compile(r"""\A\{\s*["']id["']: ?["']?[\w-]+""")
_MAX_CHARS_CLEANED = 20_000
_EMPTY = re.compile(
    r"""\[\s*\]|\{\s*\}|\{\s*["']\w+["']: ?\[\s*\]\s*(?:,\s*["']\w+["']: ?0\s*)?\}"""
    r"|(?:no|0) [\w ]{0,30}(?:found|results?|match(?:es)?)\b[^\n]{0,80}|(?:nothing|not) found\.?",
    re.IGNORECASE,
)


def substance_of(result: str) -> str:
    """The result without what is new each time: ids, times, durations and a program's notes."""
    output = output_of(result)
    for pattern in _VARYING:
        output = pattern.sub("", output)
    if len(output) > _MAX_CHARS_CLEANED:
        half = _MAX_CHARS_CLEANED // 2
        return _NOISE.sub("", output[:half]) + output[half:-half] + _NOISE.sub("", output[-half:])
    return _NOISE.sub("", _OWN_ID.sub("{", output))


def is_empty(result: str) -> bool:
    """Whether it is an empty list, or says that nothing was found."""
    return len(result) < 1000 and _EMPTY.fullmatch(output_of(result)) is not None
