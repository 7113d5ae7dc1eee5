"""Lists the values that a filter key has in the log."""

import aiosqlite
import orjson

from mellow.store.database import rows
from mellow.store.filters import AnyOf, Filter, Key, Matches
from mellow.store.read import label_sql
from mellow.store.read.filter_sql import Where
from mellow.store.search_index import TAGGED_FIELDS, filter_forms, tag

_MAX_VALUES = 500
_RECENT_RECORDS = 5000
_RECENT_IDS = 50

# Hops from each tag to the next, without reading the records that share one.
_ONE_RECORD_OF_EACH_TAG = f"""
WITH RECURSIVE tags (tag) AS (
    SELECT ?1 UNION ALL
    SELECT (SELECT term FROM search_terms WHERE term >= tag || '!' AND term <= ?1 || '~' LIMIT 1)
    FROM tags WHERE tag IS NOT NULL LIMIT {_MAX_VALUES + 1}
)
SELECT (SELECT doc FROM search_terms WHERE term = tag LIMIT 1) FROM tags WHERE tag > ?1
"""


async def values_of(db: aiosqlite.Connection, key: Key) -> list[str]:
    """Returns a field's values in alphabetical order, or for an id key the newest ids."""
    column = key.column
    if column in TAGGED_FIELDS:
        sql = f"SELECT {column} FROM records WHERE seq IN ({_ONE_RECORD_OF_EACH_TAG})"
        found = await rows(db, sql, tag(column, ""))
        values = {one for (value,) in found for one in filter_forms(column, str(value))}
        return sorted(values, key=str.lower)
    if column == "tags":
        found = await rows(
            db, f"SELECT DISTINCT tags FROM ({label_sql.tags()}) WHERE tags NOT NULL"
        )
        return sorted({one for (tags,) in found for one in tags.split(",")}, key=str.lower)
    if column == "case_name":
        sql = f"SELECT DISTINCT case_name FROM ({label_sql.given_cases()}) LIMIT {_MAX_VALUES}"
        return sorted([case for (case,) in await rows(db, sql)], key=str.lower)
    if key.type == "id":
        recent = f"SELECT {column} FROM records ORDER BY seq DESC LIMIT {_RECENT_RECORDS}"
        sql = f"SELECT DISTINCT {column} FROM ({recent}) WHERE {column} NOT NULL LIMIT ?"
        return [value for (value,) in await rows(db, sql, _RECENT_IDS)]
    return []


async def expand_glob(db: aiosqlite.Connection, term: Filter) -> Filter:
    """Expands a glob into the values that it matches, which the full-text index can find."""
    if not isinstance(term, Matches) or term.syntax != "glob":
        return term
    key = term.key
    # A host has two forms, and a glob that matches it without the port need not match it with.
    if key.column not in TAGGED_FIELDS or key.type == "host":
        return term
    values = await values_of(db, key)
    if len(values) >= _MAX_VALUES:
        return term
    where = Where(term)
    sql = f"SELECT * FROM (SELECT value AS {key.column} FROM json_each(?)) WHERE {where.sql}"
    found = await rows(db, sql, orjson.dumps(values).decode(), *where.values)
    # If no value matches, search for the glob's own text, which is sure to be absent.
    return AnyOf(tuple(Matches(key, value) for (value,) in found or [(term.value,)]))
