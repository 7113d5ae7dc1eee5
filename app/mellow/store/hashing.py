"""The SHA-256 of a request's body, taken up from where that of an earlier request left off."""

import hashlib
from typing import TYPE_CHECKING

from mellow.records import Content

if TYPE_CHECKING:
    from hashlib import _Hash

_STRIDE = 8
"""Pieces between two places where a hash can be taken up."""
_STRIDES_BACK = 4
_REMEMBERED = 1024


class RequestHashes:
    def __init__(self) -> None:
        self._begun: dict[bytes, tuple[_Hash, int]] = {}
        """By the pieces that a hash has taken in, with their size."""

    def of(self, content: Content) -> str | None:
        """None where there is no history to save on."""
        pieces = content.pieces
        # The last pieces, after the messages, do not stand there in the next request.
        end = (len(pieces) - _STRIDE // 2) // _STRIDE * _STRIDE
        if end <= 0 or not content.request:
            return None
        digests = [piece.digest for piece in pieces[:end]]
        for start in range(end, 0, -_STRIDE)[:_STRIDES_BACK]:
            if begun := self._begun.get(_name(digests[:start])):
                break
        else:
            start, begun = 0, (hashlib.sha256(), 0)
        (so_far, size), body = begun, memoryview(content.request.body)
        if start < end:
            more = sum([len(piece.data) for piece in pieces[start:end]])
            so_far = _continued(so_far, body[size : size + more])
            if len(self._begun) >= _REMEMBERED:
                self._begun.clear()
            self._begun[_name(digests)] = so_far, (size := size + more)
        return _continued(so_far, body[size:]).hexdigest()


def _name(digests: list[bytes]) -> bytes:
    return hashlib.sha256(b"".join(digests)).digest()


def _continued(so_far: "_Hash", data: memoryview) -> "_Hash":
    (longer := so_far.copy()).update(data)
    return longer
