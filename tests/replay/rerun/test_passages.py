import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.dialects.registry import REPORTED_DIALECT
from mellow.dialects.request_editing import ModelRequest
from mellow.replay.rerun import RemovePassages
from mellow.replay.rerun.passages import keep_passages, passages_in

WORDS = ["Rule 1", "Rule 10.", "- a", "1. b", "x" * 300, " ", "\n", "\n\n", "\r\n", "{", "[1]"]
TEXTS = st.lists(st.sampled_from(WORDS)).map("".join)


@pytest.mark.parametrize(
    ("text", "passages", "without_first"),
    [
        ("Rule 1\r\n\r\nRule 10\nin two lines", ["Rule 1", "Rule 10\nin two lines"], None),
        ("Rules:\n- a\n- b", ["Rules:", "- a", "- b"], "- a\n- b"),
        (
            '{"order": {"id": 7, "note": "Hi"}}',
            ['"id": 7', '"note": "Hi"'],
            '{"order":{"note":"Hi"}}',
        ),
    ],
)
def test_a_text_is_cut_where_a_reader_would(text, passages, without_first):
    assert passages_in(text) == passages
    assert keep_passages(text, lambda one: one != passages[0]) == (without_first or passages[1])


@given(TEXTS)
def test_keeping_all_changes_nothing_and_the_passages_hold_every_word(text):
    assert keep_passages(text, lambda _: True) == text
    if not text.lstrip().startswith("["):
        assert "".join("".join(passages_in(text)).split()) == "".join(text.split())


def test_a_passage_goes_from_prompts_results_and_descriptions_but_not_from_a_longer_one():
    body = {
        "messages": [
            {"role": "system", "content": "Rule 1\n\nRule 10"},
            {"role": "tool", "tool_call_id": "a", "content": "Rule 1\n\nPaid"},
        ],
        "tools": [{"function": {"name": "pay", "description": "Pays.\n\nRule 1"}}],
    }
    RemovePassages(["Rule 1"])(ModelRequest(REPORTED_DIALECT, "", (), body))
    assert [one["content"] for one in body["messages"]] == ["Rule 10", "Paid"]
    assert '"Pays."' in json.dumps(body)
    RemovePassages(["ule"], also_within=True)(ModelRequest(REPORTED_DIALECT, "", (), body))
    assert body["messages"][0]["content"] == "R 10"
