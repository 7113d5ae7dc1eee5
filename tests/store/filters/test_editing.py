import pytest
from hypothesis import assume, given

from mellow.store.filters.completion import term_for, with_term
from mellow.store.filters.parser import FilterError, parse_filter
from tests.support.filters import filter_like_texts


@pytest.mark.parametrize(
    ("text", "term", "expected"),
    [
        ("", "kind:model", "kind:model"),
        ('a -KIND:http "b  kind:c"', "kind:model", 'a kind:model "b  kind:c"'),
        ("a OR kind:http", "kind:model", "(a OR kind:http) kind:model"),
        ("kind:http OR kind:tool", "kind:model", "kind:model"),
        ("a", "kind:http OR kind:tool", "a (kind:http OR kind:tool)"),
        ("a AND kind:http AND -kind:tool b", None, "a b"),
        ("a OR b", None, "a OR b"),
    ],
)
def test_only_the_terms_about_the_key_change(text, term, expected):
    assert with_term(text, "kind", term) == expected


def test_a_term_is_found_under_any_name_of_its_key():
    assert term_for("a took>1s b duration_ms<5000", "duration") == "took>1s duration_ms<5000"
    assert term_for("until:1h (a OR since:2h)", "since") is None


@given(filter_like_texts)
def test_a_term_that_was_put_in_is_found_again(text):
    try:
        parse_filter(text)
    except FilterError:
        assume(False)
    assert term_for(with_term(text, "kind", "kind:mcp"), "kind") == "kind:mcp"
