import hashlib

from hypothesis import given
from hypothesis import strategies as st

from mellow.base.records import Content, Payload, Piece
from mellow.store import chain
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


def test_a_history_is_hashed_once_however_many_pieces_follow_it(monkeypatch):
    hashed, continued = [], chain._continued
    monkeypatch.setattr(chain, "_continued", lambda *a: hashed.extend(a[1]) or continued(*a))
    hashes, history = RequestHashes(), []
    tools = [Piece(b"tool %d" % number) for number in range(40)]
    for turn in range(300):
        hashes.of(Content(Payload(), pieces=[*history, Piece(b"marked %d" % turn), *tools]))
        history.append(Piece(b"message %d" % turn))
    assert sum(piece.data == b"message 0" for piece in hashed) < 10
