"""The tables of activity.db at format version 1, and the sort orders of records.

migrations.py has the changes since then. A new log goes through them too.
"""

from dataclasses import dataclass

from mellow.base.records import Record
from mellow.store.filters import TOKENS

# Unknown values sort below every known one.
SORT_EXPRESSIONS = {
    "time": "started_us",
    "duration": "coalesce(duration_us, -1)",
    "tokens": f"coalesce({TOKENS}, -1)",
    "cost": "coalesce(cost, -1)",
    "status": "coalesce(status, -1)",
    "kind": "kind",
    "source": "source",
    "destination": "coalesce(provider, host, '')",
}

APPLICATION_ID = int.from_bytes(b"Melo")
SPAN = 1024
"""The number of records that one row of the `spans` table covers."""

RECORD_COLUMNS = ", ".join(Record._fields)

SCHEMA = f"""
BEGIN IMMEDIATE;

-- Narrow, so that listing and scanning never read content.
CREATE TABLE records (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    started_us INTEGER NOT NULL,
    recorded_us INTEGER NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    locality TEXT NOT NULL,
    outcome TEXT NOT NULL,
    status INTEGER,
    duration_us INTEGER,
    first_token_us INTEGER,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cached_tokens INTEGER,
    cache_write_tokens INTEGER,
    reasoning_tokens INTEGER,
    cost REAL,
    withheld INTEGER NOT NULL,
    method TEXT,
    host TEXT,
    provider TEXT,
    model TEXT,
    finish_reason TEXT,
    agent TEXT,
    tool TEXT,
    trace_id TEXT,
    parent_id TEXT,
    replay_of TEXT,
    ruling TEXT,
    inferred TEXT,
    observed_parent_id TEXT,
    url TEXT,
    summary TEXT NOT NULL,
    error TEXT
);
CREATE INDEX records_by_start ON records (started_us);
CREATE INDEX records_by_duration ON records ({SORT_EXPRESSIONS["duration"]});
CREATE INDEX records_by_trace ON records (trace_id, started_us) WHERE trace_id IS NOT NULL;
CREATE INDEX traced_by_start ON records (started_us, trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX records_by_original ON records (replay_of) WHERE replay_of IS NOT NULL;

CREATE TABLE contents (
    seq INTEGER PRIMARY KEY,
    hash BLOB NOT NULL,      -- this record's link in the chain
    digest BLOB NOT NULL,    -- of its content, salted
    salt BLOB NOT NULL,
    pieces BLOB NOT NULL,    -- the ids of the pieces that make up the request body
    added BLOB NOT NULL,     -- those of them that search counts for this record
    envelope BLOB NOT NULL,  -- headers, masks and timings
    response BLOB NOT NULL
);

CREATE TABLE pieces (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    is_message INTEGER NOT NULL,
    data BLOB NOT NULL
);

-- Its rowid is the record's seq.
CREATE VIRTUAL TABLE search USING fts5 (words, content = '');
-- Segments are merged late under load, and sooner at rest (write/recorder.py).
INSERT INTO search (search, rank) VALUES ('automerge', 16), ('crisismerge', 64);
CREATE VIRTUAL TABLE search_terms USING fts5vocab (search, instance);

-- The range of start times in each full block of seqs, so that a search by seq can find a time.
CREATE TABLE spans (last_seq INTEGER PRIMARY KEY, earliest_us INTEGER, latest_us INTEGER);
CREATE TRIGGER span_filled AFTER INSERT ON records WHEN new.seq % {SPAN} = 0 BEGIN
    DELETE FROM spans WHERE last_seq < (SELECT min(seq) FROM records);
    INSERT OR REPLACE INTO spans SELECT new.seq, min(started_us), max(started_us)
    FROM records NOT INDEXED WHERE seq > new.seq - {SPAN} AND seq <= new.seq;
END;

-- Long activities still in flight, so that a killed process leaves a trace of them.
CREATE TABLE markers (id TEXT PRIMARY KEY, owner TEXT NOT NULL, record BLOB NOT NULL);

-- One row. The anchor is the link before the first record that is still here.
CREATE TABLE chain (
    anchor_seq INTEGER NOT NULL,
    anchor_hash BLOB NOT NULL,
    head_seq INTEGER NOT NULL,
    head_hash BLOB NOT NULL,
    recorded_us INTEGER NOT NULL,
    last_piece INTEGER NOT NULL,
    piece_cuts INTEGER NOT NULL  -- rises when pieces are deleted, so that writers forget their ids
);
INSERT INTO chain VALUES (0, zeroblob(32), 0, zeroblob(32), 0, 0, 0);

-- At most one row: the policy in force, once it has differed from the defaults.
CREATE TABLE policy (retention_days REAL, content TEXT NOT NULL);

-- At most one row: a pruning that is recorded but not finished. The next one takes it up.
CREATE TABLE pruning (
    through_seq INTEGER NOT NULL,
    through_piece INTEGER NOT NULL DEFAULT 0,  -- the highest id that a deleted record held
    -- On a full disk the search index is emptied. The records in this range are not yet back in it.
    unindexed_after INTEGER NOT NULL DEFAULT 0,
    unindexed_to INTEGER NOT NULL DEFAULT 0
);

-- Readings of the clock. Version 2 drops this table.
CREATE TABLE sightings (
    lived_us INTEGER NOT NULL,
    head_seq INTEGER NOT NULL,
    clock_us INTEGER NOT NULL,
    boot TEXT,
    uptime_us INTEGER NOT NULL,
    doubted_us INTEGER NOT NULL,
    doubted_until_us INTEGER NOT NULL
);

PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""


@dataclass(frozen=True, slots=True)
class Order:
    """A sort order, by a key of `SORT_EXPRESSIONS`. Ties go by `seq`, in the same direction."""

    by: str = "time"
    descending: bool = False


BY_TIME = Order()
