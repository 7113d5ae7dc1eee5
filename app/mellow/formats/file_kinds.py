"""Says what a file seems to be, for the message that refuses it."""

import re
from pathlib import Path

from mellow.base import jsontext
from mellow.base.text import one_line

_PEEKED_BYTES = 2**16
_KEYS_SHOWN = 4

# The first pattern that matches the file's start gives its name, and what to do with it.
_KINDS = (
    (rb"\A\s*\Z", "empty", ""),
    (rb"\A(?:\xff\xfe|\xfe\xff)", "text in UTF-16", "Save it as UTF-8."),
    (rb"\ASQLite format 3\0", "a SQLite database", "To open a log, name its home in MELLOW_HOME."),
    (rb"\APK\x03\x04", "a ZIP archive", "Unpack it first."),
    (rb"\A(?:\x1f\x8b|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd)", "compressed", "Unpack it first."),
    (rb"(?s)\A.{257}ustar", "a tar archive", "Unpack it first."),
    (rb"\A%PDF", "a PDF document", ""),
    (rb"\A(?:\x89PNG|\xff\xd8\xff|GIF8)", "an image", ""),
    (rb"\APAR1", "a Parquet table", "Save its rows as JSON Lines."),
    (rb"\A(?:\xd4\xc3\xb2\xa1|\x0a\x0d\x0d\x0a)", "a packet capture", "Save the traffic as HAR."),
    (rb"\A\d+:\d+:\w+;", "a dump from mitmproxy", "Save it as HAR."),
    (rb"[\0-\x08]", "binary data", ""),
    (rb"schema\.(?:get)?postman\.com", "a Postman collection", "Use it with `mellow send`."),
    (rb'(?m)^\W*(?:openapi|swagger)"?\s*:', "an OpenAPI document", "An agent's file can name it."),
    (rb'"nbformat"\s*:|\A\W*cells"\s*:', "a Jupyter notebook", ""),
    (rb'"mapping"\s*:\s*\{', "ChatGPT's export of conversations", ""),
    (
        rb'"display":.*"pastedContents"',
        "Claude Code's list of prompts",
        "Import ~/.claude/projects.",
    ),
    (rb'\A\{"session_id":.*"ts":', "Codex's list of prompts", "Import ~/.codex/sessions."),
    (rb"(?m)^interactions:", "a VCR cassette", ""),
    (rb"(?m)^(?:GET|POST|PUT|PATCH|DELETE) \S", "a .http file", "Use it with `mellow send`."),
    (rb"(?i)\A\W*<(?:!doctype html|html)", "an HTML page", ""),
    (rb"\A\W*<\w", "XML", ""),
    (rb"\A(?:[^\n,{\[]*,){2}[^\n]*\n", "a table in CSV", ""),
)


def seems_to_be(path: Path) -> str:
    """Sentences that say what the file seems to be and, if there is a way, how to use it."""
    with path.open("rb") as file:
        opening = file.read(_PEEKED_BYTES)
    for pattern, name, advice in _KINDS:
        if re.search(pattern, opening):
            return f"{path} seems to be {name}. {advice}".strip()
    text = opening.decode("utf-8-sig", "replace").lstrip()
    if not text.startswith(("{", "[")):
        return f"{path} seems to be plain text."
    value = jsontext.parse(text) or jsontext.parse(text.partition("\n")[0])
    first = value[0] if isinstance(value, list) and value else value
    keys = list(jsontext.mapping(first))
    if not keys:
        return f"{path} seems to be JSON."
    shown = ", ".join([one_line(key, 30) for key in keys[:_KEYS_SHOWN]])
    return f"{path} seems to be JSON with fields such as {shown}."
