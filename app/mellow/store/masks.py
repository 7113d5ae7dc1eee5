"""The table of every mask in the log. An export tests its clear text against it."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from mellow.capture.masking import TOKEN, fast_find
from mellow.store.content import unpack
from mellow.store.sql import Db, insert, run_in

_EVERY_TEXT = (
    "SELECT seq, envelope FROM contents UNION ALL SELECT seq, response FROM contents "
    # A piece does not say which records hold it, so its masks are kept as long as the newest.
    "UNION ALL SELECT (SELECT head_seq FROM chain), data FROM pieces"
)


def note_masks(db: Db, seq: int, texts: Iterable[bytes]) -> None:
    """Adds the masks in these texts. They are kept until this record is pruned."""
    tokens = {
        token
        for text in texts
        if fast_find(text, b"__masked_") >= 0
        for token in TOKEN.findall(text.decode("latin-1"))
    }
    insert(db, "masks", [(token, seq) for token in tokens])


def note_stored_masks(db: Db) -> None:
    """Fills the table for a log of version 1."""
    for seq, packed in db.execute(_EVERY_TEXT):
        with suppress(ValueError, TypeError):  # Damage is for `mellow verify` to report.
            note_masks(db, seq, [unpack(packed)])


def masks_among(db: Db, tokens: Collection[str]) -> list[str]:
    """Those of the tokens that the log holds."""
    return [row[0] for row in run_in(db, "SELECT token FROM masks WHERE token IN", list(tokens))]
