import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.store.filters.keys import KEYS_BY_NAME
from mellow.store.filters.parser import FilterError, parse_filter, quote
from mellow.store.filters.tree import AllOf, AnyOf, Matches, Not, Words
from tests.support.filters import filter_like_texts
from tests.support.logs import made_up


def test_or_binds_more_loosely_than_terms_side_by_side():
    a, b, c = Words("a"), Words("b"), Words("c")
    assert parse_filter("a b OR -c") == AnyOf((AllOf((a, b)), Not(c)))
    assert parse_filter("a (b OR c)") == AllOf((a, AnyOf((b, c))))


def test_every_field_of_a_record_is_a_key():
    named = {"host", "tool", "agent", "trace", "header", "body", "since", "until"}
    assert made_up().as_json().keys() | named <= KEYS_BY_NAME.keys()


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("\ufeffKIND:Model\r\n", "kind:model"),
        ("kind=model AND a", "kind:model a"),
        ("kind!=model,http", "-(kind:model OR kind:http)"),
        ("NOT a !b", "-a -b"),
        ("kind:model,", "kind:model"),
        ("kind:m*", "kind:model,mcp"),
        ('model:"a b",c', '(model:"a b" OR model:c)'),
        ("“no units” 'of it'", '"no units" "of it"'),
        ("duration:>2s", "took>2000"),
        ("duration_ms:1.001", "duration:0.001001s"),
        ("tokens:1.1k", "tokens:1_100"),
        ("cost>$.5", "cost>0.5"),
        ("status:5XX", "status:5*"),
        ("since:2027-01-31 14:30 a", "since:2027-01-31T14:30 a"),
        ('header:x-warning="no sku"', 'header:"x-warning=no sku"'),
        ("https://a.example/b", '"https://a.example/b"'),
    ],
)
def test_other_spellings_mean_the_same(typed, clean):
    assert parse_filter(typed) == parse_filter(clean)


@pytest.mark.parametrize(
    ("text", "spot", "advice"),
    [
        ("a modle:x", "modle", "Did you mean model?"),
        ("duraton_ms>5", "duraton_ms", "Did you mean duration_ms?"),
        ("localhost:80", "localhost", "quotes"),
        ("kind:http,modl", "modl", "Did you mean model?"),
        ("kind:z*", "z*", "Use one of"),
        ("duration>fast", "fast", "500ms"),
        ("status>null", "null", "404 or 5xx"),
        ("model>a", "a", "cannot be compared"),
        ("a (b", "(", "never closed"),
        ("a) b", ")", "closes nothing"),
        ('a "b', '"', "never closed"),
        ("a OR", "OR", "each side"),
        ("model: a", "model:", "Put a value"),
        ("body~/(/", "/(/", "not a valid regular expression"),
        ("body~/(?aL)x/", "/(?aL)x/", "not a valid regular expression"),
        ("url~/(a{9999}){9999}/", "/(a{9999}){9999}/", "repeats too much"),
        ("a =>", "=>", "body:"),
    ],
)
def test_an_error_points_at_the_spot_and_says_what_to_do(text, spot, advice):
    with pytest.raises(FilterError) as raised:
        parse_filter(text)
    assert text[raised.value.start : raised.value.end] == spot
    assert advice in raised.value.problem


def test_the_pointer_allows_for_wide_and_control_characters():
    with pytest.raises(FilterError) as raised:
        parse_filter("在庫\x1b modle:x")
    assert str(raised.value).splitlines()[1:] == ["  在庫␛ modle:x", "        ^^^^^"]


@pytest.mark.parametrize("text", ["a " * 100_000, "a " * 201, "(" * 900, "-" * 900 + "a"])
def test_a_filter_past_the_limits_is_refused(text):
    with pytest.raises(FilterError, match="at most"):
        parse_filter(text)


@settings(max_examples=400)
@given(filter_like_texts | st.text())
def test_any_text_is_a_filter_or_an_error_within_it(text):
    try:
        assert parse_filter(text) is not None
    except FilterError as error:
        assert 0 <= error.start < error.end <= len(text) + 1


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1))
def test_a_quoted_value_means_just_itself(value):
    model = KEYS_BY_NAME["model"]
    assert parse_filter(f"(model:{quote(value)})") == Matches(model, value)


@pytest.mark.parametrize(("before", "after"), [(0, 100), (100, 100), (100, 0)])
def test_the_pointer_stands_under_its_spot_in_a_long_filter(before, after):
    with pytest.raises(FilterError) as raised:
        parse_filter("a " * before + "knid:model" + " b" * after)
    _, shown, pointer = str(raised.value).split("\n")
    assert shown[pointer.index("^") : len(pointer)] == "knid"
    assert len(shown) <= 80
