"""Masks the secrets in an export that became known only after they were recorded."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from mellow.base.records import Content, Mask, Payload, Piece, Record, join_pieces
from mellow.base.text import well_formed
from mellow.capture.masking import (
    Candidates,
    Masker,
    find_secrets,
    is_distinctive,
    looks_random,
    mask_fragments,
)
from mellow.dialects.aws_events import rewritten
from mellow.store.chain import ChainedRecord, leaf
from mellow.store.read.chain_reader import ChainReader

_TEXT_FIELDS = (
    "summary", "label", "gist", "error", "url", "host", "model", "agent", "tool", "finish_reason",
    "question", "labels",
)  # fmt: skip

_SEAM_BYTES = 4096
"""How far to look on each side of a cut between two pieces, for a secret that crosses it."""
_MAX_CACHED_PIECES = 100_000
_MAX_CACHED_BYTES = 32 * 2**20


class Remasker:
    """Masks secrets that the log holds in clear, because they were recognised only later.

    First give everything that will be exported to `learn_from`, then mask each record.
    """

    def __init__(self, log: ChainReader, masker: Masker) -> None:
        """Takes a masker that `Masker.of_known_secrets` made."""
        self._log = log
        self._masker = masker
        self._candidates = Candidates()
        self._pieces_read: set[int] = set()
        self._is_needed = False
        self._pieces = _PieceMasker(masker)

    def learn_from(self, record: Record, *, with_content: bool) -> None:
        texts = [_text_of(record)]
        if with_content and record.seq:
            content = self._log.content(record.seq, self._pieces_read)
            texts.append(content.output.encode())
            for side in filter(None, (content.request, content.response)):
                texts += ["\n".join(value for _, value in side.headers).encode(), side.body]
        self.learn_from_text(b"\n".join(texts))

    def learn_from_text(self, data: bytes) -> None:
        masker = self._masker
        # A mask is a keyed hash, so clear text can be tested against it.
        by_token = {masker.token(text): text for text in self._candidates.in_text(data)}
        secrets = [by_token[token] for token in self._log.masks_among(by_token)]
        # An earlier release recognised fewer forms.
        found = [find.secret for find in find_secrets(data) if looks_random(find.secret)]
        for secret in secrets + found:
            if is_distinctive(secret) and "__mask" not in secret:
                masker.known.pin(secret)
        self._is_needed = self._is_needed or bool(masker.find(data))

    def text(self, text: str) -> str:
        return self._masker.text(text)

    def masked(self, chained: ChainedRecord) -> ChainedRecord:
        """Returns the record with its secrets masked, or the same object if it has none."""
        if not self._is_needed:
            return chained
        record = self._record(chained.record)
        content = None
        if chained.content:
            content = self._content(chained.content, chained.record.url)
        if (record, content) == (chained.record, chained.content):
            return chained
        # With the salt or the digest, anyone could test guesses of the secret against a hash.
        masked = chained._replace(record=record, content=content, salt=b"")
        original_leaf = leaf(chained.record, chained.digest)
        if leaf(record, chained.digest) == original_leaf:
            return masked._replace(is_remasked=content is not None)
        return masked._replace(is_remasked=True, digest=b"", leaf=original_leaf)

    def _record(self, record: Record) -> Record:
        texts = {name: getattr(record, name) for name in _TEXT_FIELDS}
        masked: dict[str, Any] = {name: self.text(text) for name, text in texts.items() if text}
        return record._replace(**masked)

    def _content(self, content: Content, url: str | None) -> Content:
        masks = self._masker.url(url or "")[1]
        request = content.request
        pieces = content.pieces
        if request:
            request, header_masks = self._with_masked_headers(request)
            pieces, body_masks = self._pieces.masked(pieces, request.body)
            if body_masks:
                request.body = join_pieces(pieces)
            masks += body_masks + header_masks
        response = content.response
        if response:
            body = rewritten(response.body, self._response_text)
            response = replace(self._with_masked_headers(response)[0], body=body)
        return replace(
            content,
            request=request,
            pieces=pieces,
            response=response,
            masks=list(dict.fromkeys([*content.masks, *masks])) if masks else content.masks,
            output=self.text(content.output),
        )

    def _response_text(self, text: bytes) -> bytes:
        return self._masker.data(mask_fragments(self._masker, text))[0]

    def _with_masked_headers(self, payload: Payload) -> tuple[Payload, list[Mask]]:
        masks = []
        headers = []
        for name, value in payload.headers:
            masked, more = self._masker.data(value.encode(), f"header {name.lower()}")
            headers.append((name, masked.decode()))
            masks += more
        return replace(payload, headers=headers), masks


class _PieceMasker:
    """Masks each piece of a request once, however often it was resent."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._masked: dict[bytes, tuple[Piece, list[Mask]] | None] = {}
        """By the clear piece's digest. None if it holds no secret."""
        self._cuts_secret: dict[tuple[bytes, bytes], bool] = {}
        self._size = 0

    def masked(self, pieces: Sequence[Piece], body: bytes) -> tuple[list[Piece], list[Mask]]:
        if len(self._cuts_secret) + len(self._masked) > _MAX_CACHED_PIECES or (
            self._size > _MAX_CACHED_BYTES + len(body)
        ):
            self._masked.clear()
            self._cuts_secret.clear()
            self._size = 0
        result = []
        masks = []
        for piece in self._with_secrets_whole(pieces, body):
            if piece.digest not in self._masked:
                self._masked[piece.digest] = self._mask(piece)
            masked, more = self._masked[piece.digest] or (piece, [])
            result.append(masked)
            masks += more
        return result, masks

    def _mask(self, piece: Piece) -> tuple[Piece, list[Mask]] | None:
        data, masks = self._masker.data(piece.data)
        if not masks:
            return None
        self._size += len(data)
        return Piece(data, piece.is_message), list(dict.fromkeys(masks))

    def _with_secrets_whole(self, pieces: Sequence[Piece], body: bytes) -> list[Piece]:
        """Joins the pieces that were cut in the middle of a secret."""
        joined = list(pieces[:1])
        cut = 0
        for before, after in pairwise(pieces):
            cut += len(before.data)
            pair = before.digest, after.digest
            if pair not in self._cuts_secret:
                start = max(0, cut - _SEAM_BYTES)
                found = self._masker.find(body[start : cut + _SEAM_BYTES])
                self._cuts_secret[pair] = any(one.start < cut - start < one.end for one in found)
            if self._cuts_secret[pair]:
                joined[-1] = Piece(joined[-1].data + after.data, after.is_message)
            else:
                joined.append(after)
        return joined


def _text_of(record: Record) -> bytes:
    return well_formed("\n".join(getattr(record, name) or "" for name in _TEXT_FIELDS)).encode()
