"""Compares Mellow's reading of real traffic with an independent one. `pytest -s` prints figures."""

import json
import lzma

import pytest

from mellow.base.records import header
from mellow.dialects.reading import ReplyReader
from mellow.dialects.registry import dialect_for
from tests.dialects.plain_reading import body_of, embedded_tokens, events_in, text_in, tokens_in
from tests.support.exchanges import CORPUS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CORPUS.exists(), reason="the corpus of real traffic is not here"),
]


@pytest.fixture(scope="module")
def answered():
    """Each exchange that succeeded, with its dialect and its reply."""
    found = []
    for entry in json.loads(lzma.decompress(CORPUS.read_bytes()))["log"]["entries"]:
        request, response = entry["request"], entry["response"]
        dialect = dialect_for(request["method"], request["url"])
        assert dialect, request["url"]
        headers = [(one["name"], one["value"]) for one in response["headers"]]
        reader = ReplyReader(dialect, header(headers, "content-type"), headers)
        reader.feed(body := body_of(response["content"]))
        if response["status"] == 200:
            found.append((entry, dialect, reader.close(body)))
    return found


def test_text_and_tokens_are_those_of_an_independent_reading(answered):
    different = []
    for entry, dialect, reply in answered:
        events = events_in(entry["response"]["content"])
        expected = ("", embedded_tokens(entry) or 0, 0)
        if dialect.is_chat:
            expected = ("".join(text_in(events)), *tokens_in(events))
        read = (reply.message.text, reply.usage.input_tokens or 0, reply.usage.output_tokens or 0)
        if read != expected:
            different.append((entry["comment"], read[1:], expected[1:], read[0] == expected[0]))
    print(f"{len(answered) - len(different)} of {len(answered)} read the same")
    assert different == []
