"""Stores each piece of a request body once, however many requests repeat it."""

from collections.abc import Sequence
from typing import NamedTuple

from mellow.records import Piece
from mellow.store.packing import pack_all, unpack
from mellow.store.statements import Db, insert, run_in

_REMEMBERED_IDS = 40_000
_REMEMBERED_BYTES = 16 * 2**20


class Recipe(NamedTuple):
    ids: list[int]
    first_held: list[Piece]
    """The pieces that no earlier body held."""


class PieceIds:
    """Gives pieces their ids. Call `store` only inside a write transaction."""

    def __init__(self) -> None:
        self.by_digest: dict[bytes, int] = {}
        self._valid_for_cuts: int | None = None

    def forget(self) -> None:
        self.by_digest = {}

    def store(
        self, db: Db, bodies: Sequence[Sequence[Piece]], *, last_id: int, cuts: int
    ) -> list[Recipe]:
        if cuts != self._valid_for_cuts or len(self.by_digest) > _REMEMBERED_IDS:
            self.forget()
            self._valid_for_cuts = cuts
        ids = self.by_digest
        unknown = [[piece for piece in body if piece.digest not in ids] for body in bodies]
        digests = list({piece.digest for body in unknown for piece in body})
        ids.update(run_in(db, "SELECT digest, id FROM pieces WHERE digest IN", digests))

        recipes = []
        for body, candidates in zip(bodies, unknown, strict=True):
            first_held = []
            for piece in candidates:
                if piece.digest not in ids:
                    last_id = ids[piece.digest] = last_id + 1
                    first_held.append(piece)
            recipes.append(Recipe([ids[piece.digest] for piece in body], first_held))
        new = [piece for recipe in recipes for piece in recipe.first_held]
        packed = zip(new, pack_all([piece.data for piece in new]), strict=True)
        insert(db, "pieces", [(ids[p.digest], p.digest, p.is_message, data) for p, data in packed])
        return recipes


class PieceData:
    """Reads pieces, and keeps the latest, since the next record will hold most of them again."""

    def __init__(self, db: Db) -> None:
        self._db = db
        self._by_id: dict[int, bytes] = {}
        self._size = 0

    def of(self, ids: Sequence[int]) -> list[bytes]:
        """Raises KeyError or ValueError if a piece is missing or damaged."""
        if self._size > _REMEMBERED_BYTES or len(self._by_id) > _REMEMBERED_IDS:
            self._by_id, self._size = {}, 0
        wanted = [piece_id for piece_id in ids if piece_id not in self._by_id]
        sql = "SELECT id, digest, data FROM pieces WHERE id IN"
        for piece_id, digest, packed in run_in(self._db, sql, wanted):
            piece = Piece(unpack(packed))
            if piece.digest != digest:
                raise ValueError("a piece does not match its digest")
            self._by_id[piece_id] = piece.data
            self._size += len(piece.data)
        return [self._by_id[piece_id] for piece_id in ids]
