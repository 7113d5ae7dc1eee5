import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.analysis.diff.alignment import Effort
from mellow.analysis.diff.changes import ABSENT, path_text
from mellow.analysis.diff.documents import read_document
from mellow.analysis.diff.values import ValueDiff

scalars = st.sampled_from([None, True, False, 0, 1, 2**64, 2**64 + 1, 0.5, "", "a", "[1]", "[ 1]"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


def changes(before, after):
    found = ValueDiff(Effort(), "body").changes(before, after)
    return [(path_text(change.path), change.before, change.after) for change in found]


@settings(max_examples=400)
@given(values, values, st.sampled_from([0, 10**6]))
def test_there_are_no_changes_exactly_when_the_values_are_equal(before, after, steps):
    is_equal = json.dumps(before, sort_keys=True) == json.dumps(after, sort_keys=True)
    assert (not list(ValueDiff(Effort(steps), "body").changes(before, after))) == is_equal


@given(values, st.sampled_from([0, 10**6]))
def test_the_order_of_keys_is_no_change(value, steps):
    many = [{"z": 1, "a": value}] * 30
    reordered = json.loads(json.dumps(many, sort_keys=True))
    assert not list(ValueDiff(Effort(steps), "body").changes(many, reordered))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("18446744073709551617", "18446744073709551616"),
        ("0.10000000000000000001", "0.1"),
        ("1e400", "2e400"),
        ("true", "1"),
        ('"1"', "1"),
        ("NaN", "null"),
    ],
)
def test_values_that_python_would_confuse_differ(before, after):
    assert len(changes(read_document(f"[{before}]"), read_document(f"[{after}]"))) == 1


def test_one_number_in_two_spellings_is_no_change():
    assert not changes(read_document("[1, 1.50, NaN]"), read_document("[1.0, 1.5, NaN]"))


def test_null_differs_from_absent():
    assert changes({"a.b": None}, {}) == [('["a.b"]', None, ABSENT)]


def test_one_insertion_in_a_long_list_is_one_change():
    before = [n % 3 for n in range(100_000)]
    assert changes(before, [*before[:500], 7, *before[500:]]) == [("[500]", ABSENT, 7)]


def test_objects_are_recognised_when_all_changed_and_one_was_inserted():
    before = [{"sku": sku, "units": 0} for sku in "ab"]
    after = [{"sku": sku, "units": 5} for sku in "xab"]
    assert changes(before, after) == [
        ("[0]", ABSENT, {"sku": "x", "units": 5}),
        ("[1].units", 0, 5),
        ("[2].units", 0, 5),
    ]


def test_json_held_in_a_string_is_compared_by_path():
    assert changes({"result": '{"units":0}'}, {"result": '{"units":42}'}) == [
        ("result.units", 0, 42)
    ]


def test_a_huge_list_that_wholly_differs_is_one_change():
    before, after = list(range(100_000)), list(range(-100_000, 0))
    assert changes(before, after) == [("[0:100000]", before, after)]
