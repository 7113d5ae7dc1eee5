import hashlib

from hypothesis import given
from hypothesis import strategies as st

from mellow.base.records import Content, Payload, Piece
from mellow.store.chain import RequestHashes

_MESSAGES = st.lists(st.sampled_from([b"a", b"b", b"ab", b""]), max_size=40)


@given(st.lists(st.tuples(st.integers(0, 12), _MESSAGES), max_size=12))
def test_a_hash_that_is_taken_up_is_that_of_the_whole_body(turns):
    hashes, history = RequestHashes(), [b"opening"] * 30
    for dropped, added in turns:
        history = history[: max(len(history) - dropped, 20)] + added
        body = b"".join(history)
        content = Content(Payload((), body), pieces=list(map(Piece, history)))
        assert hashes.of(content) == hashlib.sha256(body).hexdigest()
