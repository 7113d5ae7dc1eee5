"""Reads a JSONL export as a user's script would."""

import base64
import json

from tests.support.strangers_verifier import with_bodies


def export_lines(text):
    """The manifest, the records and the leaves. A request that lists pieces gets its `body`."""
    lines = list(with_bodies(map(json.loads, text.split("\n")[:-1])))
    for line in lines:
        request = line.get("request") or {}
        if request.pop("pieces", None):
            request["body"] = base64.b64decode(request["body"]).decode()
            del request["encoding"]
    return lines
