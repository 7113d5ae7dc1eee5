"""SQL for code that runs in a thread of its own, beside the event loop."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

Db = sqlite3.Connection

OLDEST_SQLITE = (3, 34)
_MOST_VARIABLES = 30_000

# Hints for a WITH clause. SQLite 3.34 does not know them, and gives the same rows more slowly.
_TAKES_HINTS = sqlite3.sqlite_version_info >= (3, 35)
MATERIALIZED = "MATERIALIZED" if _TAKES_HINTS else ""
NOT_MATERIALIZED = "NOT MATERIALIZED" if _TAKES_HINTS else ""


def insert(db: Db, target: str, new: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement. `executemany` would contend for the GIL after every row."""
    if not new:
        return
    width = len(new[0])
    for some in portions(new, _MOST_VARIABLES // width):
        values = ",".join([slots(width)] * len(some))
        db.execute(f"INSERT INTO {target} VALUES {values}", list(chain.from_iterable(some)))


def insert_sparse(db: Db, table: str, names: Sequence[str], new: Sequence[Sequence[Any]]) -> None:
    """Leaves out the columns that are NULL in every row. Python is slow to bind None."""
    columns = zip(names, zip(*new, strict=True), strict=False)
    used = {name: values for name, values in columns if values.count(None) < len(new)}
    insert(db, f"{table} ({', '.join(used)})", list(zip(*used.values(), strict=True)))


def run_in(db: Db, sql: str, values: Sequence[Any]) -> list[Any]:
    """Runs SQL that ends in `IN`, with the values as its list."""
    return [row for some in portions(values) for row in db.execute(sql + slots(len(some)), some)]


def one_value(db: Db, sql: str, *values: Any) -> Any:
    """The first column of the first row, or None if there is no row."""
    found = db.execute(sql, values).fetchall()
    return found[0][0] if found else None


def portions(values: Sequence[Any], size: int = _MOST_VARIABLES) -> Iterator[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def slots(count: int) -> str:
    return f"({','.join('?' * count)})"
