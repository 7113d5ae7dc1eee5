import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.formats import json_stream
from mellow.formats.json_stream import InvalidJson, JsonStream

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK_SIZE", 3)


def read(text):
    """Walks an object of arrays, and reads each of their items whole."""
    stream = JsonStream(io.StringIO(text))
    found = {key: [stream.value() for _ in stream.items()] for key in stream.keys()}  # noqa: SIM118
    stream.expect_end()
    return found


@given(st.dictionaries(st.text(), st.lists(VALUES, max_size=3), max_size=3), st.booleans())
def test_it_reads_what_was_written_wherever_the_chunks_end(document, is_indented):
    assert read(json.dumps(document, indent=1 if is_indented else None)) == document


@pytest.mark.parametrize(
    "rest", ['"a":[1,]}', '"a":[1 2]}', '"a":["x', '"a":[],}', '"a"[]}', "1:[]}", '"a":[]} x', ""]
)
def test_an_error_names_its_line(rest):
    with pytest.raises(InvalidJson, match="on line 42"):
        read('{"ok":[' + "1,\n" * 41 + "1]," + rest)


def test_a_value_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(json_stream, "LARGEST_VALUE", 100)

    assert len(read(json.dumps({"a": ["x" * 60] * 9}))["a"]) == 9
    with pytest.raises(InvalidJson, match="over 100 B"):
        read(json.dumps({"a": ["x" * 200]}))
