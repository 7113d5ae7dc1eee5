import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base import jsontext
from tests.support.json_values import json_values


@pytest.mark.parametrize("text", ['{"n":18446744073709551617}', r'{"s":"\ud83d"}', '{"f":NaN}'])
def test_what_a_strict_parser_would_change_comes_back_as_it_was(text):
    assert jsontext.dumps(jsontext.loads(text.encode())).encode() == text.encode()


def test_big_integers_and_nan_keep_their_values():
    assert jsontext.loads(b"18446744073709551617") == 2**64 + 1
    assert math.isnan(jsontext.loads(b"NaN"))


def test_a_byte_that_is_not_utf8_spoils_only_itself():
    assert jsontext.loads(b'{"s":"a\xffb"}') == {"s": "a\ufffdb"}


@pytest.mark.parametrize(
    "data", [b"", b"{", b"{} {}", b"\x28\xb5\x2f\xfd", b"[" * 100_000], ids=len
)
def test_anything_else_is_a_value_error(data):
    with pytest.raises(ValueError):
        jsontext.loads(data)
    assert jsontext.parse(data) is None


def test_whatever_is_read_can_be_written_from_a_deeper_stack():
    def write(value, frames):
        return write(value, frames - 1) if frames else jsontext.dumps(value, indent=1)

    values = [jsontext.parse("[" * depth + "]" * depth) for depth in range(50, 1000, 50)]
    assert values[3] is not None
    assert all(write(value, 300) for value in values)


def test_the_limit_on_nesting_holds_to_the_level():
    for inner in ("", "1", "NaN"):
        for spell in (str, str.encode):
            assert jsontext.parse(spell("[" * 200 + inner + "]" * 200)) is not None
            assert jsontext.parse(spell("[" * 201 + inner + "]" * 201)) is None


def test_a_wide_document_is_not_taken_for_a_deep_one():
    assert jsontext.loads(json.dumps([{"a": ["[{"]}] * 500)) == [{"a": ["[{"]}] * 500


@given(json_values)
def test_values_survive_a_round_trip(value):
    assert jsontext.loads(jsontext.dumps(value).encode()) == value


def test_escapes_are_resolved_at_any_depth():
    assert jsontext.unescape(r"a\nb \\\"c\\\" \\ud83d\\ude42 \d") == 'a\nb "c" 🙂 \\d'


def test_a_long_run_of_backslashes_is_left_alone():
    assert jsontext.unescape("\\" * 500_000) == "\\" * 500_000


@given(st.lists(json_values) | st.dictionaries(st.text(), json_values), st.sampled_from([None, 2]))
def test_the_scanner_finds_each_childs_bytes(value, indent):
    data = json.dumps(value, indent=indent, ensure_ascii=False).encode()
    children = jsontext.Scanner(data).children(0)
    found = {key: json.loads(data[start:end]) for key, start, end in children}
    assert found == (value if isinstance(value, dict) else dict(enumerate(value)))


@pytest.mark.parametrize("data", [b"{", b'{"a"}', b"{1:2}", b'{"a":1', b"[1 2]", b"[1,"])
def test_the_scanner_refuses_broken_json(data):
    with pytest.raises(ValueError):
        list(jsontext.Scanner(data).children(0))
