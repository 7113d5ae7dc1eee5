"""Small functions for blocking SQL, which runs on a thread beside the event loop."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

Db = sqlite3.Connection

OLDEST_SQLITE = (3, 34)
_MAX_VARIABLES = 30_000

# Hints for a WITH clause. SQLite 3.34 does not know them, and gives the same rows more slowly.
_SUPPORTS_HINTS = sqlite3.sqlite_version_info >= (3, 35)
MATERIALIZED = "MATERIALIZED" if _SUPPORTS_HINTS else ""
NOT_MATERIALIZED = "NOT MATERIALIZED" if _SUPPORTS_HINTS else ""


def insert(db: Db, target: str, rows: Sequence[Sequence[Any]]) -> None:
    """Inserts rows, many to a statement. `executemany` would contend for the GIL after each."""
    if not rows:
        return
    width = len(rows[0])
    for chunk in chunked(rows, _MAX_VARIABLES // width):
        values = ",".join([placeholders(width)] * len(chunk))
        db.execute(f"INSERT INTO {target} VALUES {values}", list(chain.from_iterable(chunk)))


def insert_sparse(db: Db, table: str, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Inserts rows without the columns that are NULL in all. Python is slow to bind None."""
    columns = zip(names, zip(*rows, strict=True), strict=False)
    used = {name: values for name, values in columns if values.count(None) < len(rows)}
    insert(db, f"{table} ({', '.join(used)})", list(zip(*used.values(), strict=True)))


def run_in(db: Db, sql: str, values: Sequence[Any]) -> list[Any]:
    """Runs SQL that ends in `IN`, with the values as its list."""
    return [
        row
        for chunk in chunked(values)
        for row in db.execute(sql + placeholders(len(chunk)), chunk)
    ]


def one_value(db: Db, sql: str, *values: Any) -> Any:
    """The first column of the first row, or None if there is no row."""
    found = db.execute(sql, values).fetchall()
    return found[0][0] if found else None


def chunked(values: Sequence[Any], size: int = _MAX_VARIABLES) -> Iterator[Sequence[Any]]:
    """Splits the values into chunks, by default as large as one statement can bind."""
    return (values[start : start + size] for start in range(0, len(values), size))


def placeholders(count: int) -> str:
    """Returns a list of placeholders, such as `(?,?,?)`."""
    return f"({','.join('?' * count)})"
