import json

from hypothesis import given
from hypothesis import strategies as st

from mellow.capture.request import RequestSplitter
from mellow.dialects.anthropic import DIALECT

VALUES = st.recursive(
    st.none() | st.integers(0, 20) | st.text('a"\\]},é', max_size=4) | st.just("x" * 300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner),
    max_leaves=5,
)
MESSAGES = st.lists(st.dictionaries(st.just("content"), VALUES) | VALUES, max_size=4)
REQUESTS = st.dictionaries(
    st.sampled_from(["model", "messages", "input", "system", "tools"]), MESSAGES | VALUES
)


def joined(split):
    return b"".join(part.raw for part in split.slices)


@given(st.lists(st.tuples(REQUESTS, st.sampled_from([None, 0, 2])), max_size=4))
def test_a_cut_is_lossless_whatever_was_cut_before(requests):
    splitter = RequestSplitter()
    for request, indent in requests * 2:
        body = json.dumps(request, indent=indent, ensure_ascii=False).encode()
        split = splitter.split(body, DIALECT)
        assert joined(split) == body
        assert [s.raw for s in split.slices] == [
            s.raw for s in RequestSplitter().split(body, DIALECT).slices
        ]
        model = request.get("model")
        assert split.model == (model if model and isinstance(model, str) else None)


@given(REQUESTS, st.data())
def test_damaged_json_is_cut_losslessly_or_not_at_all(request, data):
    splitter, body = RequestSplitter(), json.dumps(request).encode()
    splitter.split(body, DIALECT)
    start, end = (data.draw(st.integers(0, len(body))) for _ in range(2))
    damaged = body[:start] + data.draw(st.binary(max_size=2)) + body[end:]
    split = splitter.split(damaged, DIALECT)
    assert split is None or joined(split) == damaged


def test_resent_messages_are_the_same_slices():
    splitter, history = RequestSplitter(), [{"content": str(n)} for n in range(4)]
    first, second = (
        splitter.split(json.dumps({"messages": history[:n]}).encode(), DIALECT) for n in (3, 4)
    )
    assert second.slices[:4] == first.slices[:4]
    assert second.newest.raw == b', {"content": "3"}'


def test_a_flood_of_tiny_messages_is_not_cut_to_the_end():
    body = json.dumps({"model": "m", "messages": [{}] * 100_000}).encode()
    split = RequestSplitter().split(body, DIALECT)
    assert (joined(split), split.model) == (body, "m")
    assert len(split.slices) < 30_000
