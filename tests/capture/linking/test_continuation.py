"""The linker, the findings and the diff must agree wherever the evidence is conclusive."""

import pytest

from mellow.capture.linking.continuation import (
    AnswerIndex,
    TraceAnswerIndex,
    Transcript,
    find_continuation,
)
from mellow.capture.masking.masker import Masker
from mellow.dialects.conversation import Message, Text, ToolCall

LONG = "There are forty-two units of that article in the northern warehouse."
SECRET = "q7Zk2mVx9Lp4Rt8Wn3Yb6Hd1"


def messages(*contents):
    """By turns from the user and from the model."""
    return [
        Message(("user", "assistant")[n % 2], [Text(one) if isinstance(one, str) else one])
        for n, one in enumerate(contents)
    ]


def call(call_id, arguments='{"sku": "ab", "n": 1}'):
    return ToolCall(call_id, "stock", arguments)


def answered(*contents):
    *history, answer = messages(*contents)
    return Transcript.of(history, answer)


def last_resent(transcript):
    return transcript.resent[max(transcript.resent)]


def verdicts(earlier, later):
    """Whether each of the three links them: the linker, the findings and the diff."""
    earlier, later = answered(*earlier), Transcript.of(messages(*later, "Go on"), None)
    found = []
    for index in (AnswerIndex(), TraceAnswerIndex()):
        index.add("earlier", earlier.answer)
        found.append(any(index.candidates(last_resent(later), ())))
    return [*found, find_continuation(earlier, later, in_same_trace=False) is not None]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (["Apples?", "OK"], ["Apples?", "OK"]),
        (["Apples?", "<think>Hm.</think> OK"], ["Apples?", "OK"]),
        (["Apples?", call("call_0")], ["Apples?", call("own-1", '{"n":1,"sku":"ab"}')]),
        (["Apples?", call("D681PevKs")], ["A summary", call("D681PevKs", "{}")]),
        (["One", "A", "Two", LONG], ["A summary", "B", "Two", LONG]),
    ],
)
def test_good_evidence_convinces_all_three(earlier, later):
    assert verdicts(earlier, later) == [True, True, True]


@pytest.mark.parametrize("form", [("Use {}", "OK"), ("Log in", "I will use {}"), ("{}", "Got {}")])
def test_a_secret_that_was_masked_in_between_hides_no_turn(home, form):
    mask = Masker.for_home(home).token(SECRET)
    earlier, later = ([text.format(value) for text in form] for value in (SECRET, mask))
    assert verdicts(earlier, later) == [True, True, True]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (["Apples?", "OK"], ["Pears?", "OK"]),
        (["Apples?", LONG], ["Pears?", LONG]),
        (["Apples?", call("call_0")], ["Pears?", call("call_0", "{}")]),
    ],
)
def test_a_common_answer_or_id_counts_only_within_a_trace(earlier, later):
    assert verdicts(earlier, later) == [False, True, False]


def test_within_a_trace_the_same_history_beats_a_later_identical_answer():
    index = TraceAnswerIndex()
    for question in ("Apples?", "Pears?"):
        index.add(question, answered(question, "OK").answer)
    later = Transcript.of(messages("Apples?", "OK", "Go on"), None)
    assert next(index.candidates(last_resent(later), ())) == ["Apples?"]
