import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.store.filters.completion import complete
from tests.support.filters import filter_like_texts


async def values(key):
    return ["gpt-4o", "my model", "openai/gpt-oss"] if key.name == "model" else []


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("mo|", ["model:"]),
        ("a -(MO|) b", ["a -(model:) b"]),
        ("mo|dle:x", ["model:x"]),
        ("-outcome:F|", ["-outcome:failed"]),
        ("(model:gpt| OR a)", ["(model:gpt-4o OR a)", "(model:openai/gpt-oss OR a)"]),
        ("model:my|", ['model:"my model"']),
        ('model:"my m|', ['model:"my model"']),
        ("model:gpt-4o,m|", ['model:gpt-4o,"my model"']),
        ('model:"my model",gpt-4|,b', ['model:"my model",gpt-4o,b']),
        ("locality:local,|", ["locality:local,cloud"]),
        ("since:y|", ["since:yesterday", "since:today"]),
        ("duration>|", ["duration>2s"]),
        ('"a mo|', []),
        ("body~/a mo|", []),
        ("nokey:|", []),
    ],
)
async def test_what_is_offered_at_the_cursor(typed, expected):
    text = typed.replace("|", "")
    offers = await complete(text, typed.index("|"), values)
    assert [text[: offer.start] + offer.text + text[offer.end :] for offer in offers] == expected


@pytest.mark.parametrize("text", ["", "a ", "-", "(", "kind:http -"])
async def test_every_key_is_offered_with_its_help_where_a_term_may_start(text):
    first, *others = await complete(text, len(text), values)
    assert first == (len(text), len(text), "kind:", "What sort of activity")
    assert "trace:" in [offer.text for offer in others]


@given(filter_like_texts, st.integers(0, 60))
def test_an_offer_always_replaces_text_around_the_cursor(text, cursor):
    cursor = min(cursor, len(text))
    for offer in asyncio.run(complete(text, cursor, values)):
        assert 0 <= offer.start <= cursor <= offer.end <= len(text)
