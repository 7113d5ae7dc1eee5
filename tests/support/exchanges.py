"""Exchanges recorded from real servers."""

import json
from functools import reduce
from operator import getitem
from types import SimpleNamespace

from mellow.dialects.conversation import Text, ToolResult
from tests.support.paths import ROOT, SHARED

OWN = ROOT / "tests" / "exchanges"
HOSTED = SHARED / "exchanges" / "hosted"
CORPUS = HOSTED.with_name("corpus.har.xz")
FILES = [*sorted(OWN.glob("*/*.json")), *sorted(HOSTED.glob("*.json"))]


def load(file):
    exchange = SimpleNamespace(**json.loads(file.read_bytes()))
    exchange.request, exchange.response = (
        (exchange.request or "").encode(),
        exchange.response.encode(),
    )
    return exchange


def texts_in_place(conversation, document):
    """What stands in the request at the path of each editable text."""
    parts = [part for message in conversation.messages for part in message.parts]
    paths = [part.path for part in parts if isinstance(part, Text | ToolResult) and part.path]
    return [reduce(getitem, path, document) for path in paths]
