"""The queries behind tool and model scores.

SQLite does the work on rows, and Python sees only small histograms.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from mellow.base.records import Record
from mellow.base.units import DAY, HOUR, MINUTE, SECOND
from mellow.store.content import unpack
from mellow.store.filters import Filter
from mellow.store.read.filter_sql import Where
from mellow.store.read.reader import LogReader
from mellow.store.read.statistics import three_digits
from mellow.store.schema import RECORD_COLUMNS
from mellow.store.search_index import tag
from mellow.store.sql import MATERIALIZED, NOT_MATERIALIZED, placeholders

REACH = 2000
"""How many seqs apart two records of the same call can be, and still be matched."""
MOST_BINS = 512
BIN_WIDTHS = (
    *(SECOND // 10, SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR),
    *(6 * HOUR, *(DAY * 4**power for power in range(10))),
)
"""The widths that a bin of time can have. Each divides the next, so bins merge exactly."""

_ERROR_LENGTH = 200
_NEAREST_STEPS = 500

_IS_NEAR = f"seq BETWEEN :first - {REACH} AND :last"
_IS_PLAYED_BACK = """replay_of IS NOT NULL AND method IS NOT NULL
    AND source NOT IN ('pingmate', 'breakpoint', 'import')"""
# Left out are a judge's calls, and those that a recording, a guard or the user answered.
_IS_MODEL_CALL = f"""kind = 'model' AND model IS NOT NULL AND source != 'system'
    AND outcome != 'denied' AND NOT ({_IS_PLAYED_BACK}) AND ruling IS NULL
    AND duplicate_of IS NULL"""
_IS_TOOL_CALL = "kind IN ('tool', 'mcp') AND tool IS NOT NULL AND role IS NOT 'repeat'"
_IS_FAILURE = "outcome IN ('failed', 'truncated', 'interrupted')"
# Errors about a call's arguments, as the runtime and the MCP SDKs word them.
_BLAMES_ARGUMENTS = """(
    problem GLOB 'The argument[s ]*' OR problem GLOB 'There is no argument *'
    OR problem GLOB 'The call cannot be *' OR problem GLOB 'JSON has no NaN*'
    OR problem LIKE '%input validation error%' OR problem LIKE '%invalid arguments%'
    OR problem LIKE '%validation error% for %Arguments%'
    OR problem LIKE '%(error -32602)' AND problem NOT LIKE '%unknown tool%'
        AND problem NOT LIKE '%tool % not found%')"""

# One call can be recorded by the program (distance 0), by the MCP proxy (1) and by inference from
# traffic (2). Such records share a `call_key`, and only those of the least distance count.
_TOOLS = f"""
WITH played AS {MATERIALIZED} (
    SELECT id, ifnull(parent_id, '') AS parent_id FROM records NOT INDEXED
    WHERE {_IS_NEAR} AND {_IS_PLAYED_BACK}
), last_requests AS {MATERIALIZED} (
    SELECT parent_id AS tool_id, iif({_IS_FAILURE}, error, NULL) AS request_error, max(started_us)
    FROM records NOT INDEXED
    WHERE {_IS_NEAR} AND method IS NOT NULL AND inferred IS NOT NULL GROUP BY parent_id
), near AS {MATERIALIZED} (
    SELECT seq, id, tool, outcome, duration_us, ifnull(error, request_error) AS problem,
        ifnull(trace_id, id) || tool AS call_key,
        iif(inferred IS 'record', 2, kind = 'mcp') AS distance
    FROM records NOT INDEXED LEFT JOIN last_requests ON tool_id = id
    WHERE {_IS_TOOL_CALL} AND :where AND id NOT IN (SELECT parent_id FROM played)
        AND (inferred IS NOT 'record' OR ifnull(parent_id, '') NOT IN (SELECT id FROM played))
), waits AS {MATERIALIZED} (
    SELECT parent_id, sum(duration_us) AS wait_us FROM records NOT INDEXED
    WHERE {_IS_NEAR} AND kind = 'approval' GROUP BY 1
), calls AS {MATERIALIZED} (
    SELECT seq, tool, distance, problem, max(0, duration_us - ifnull(wait_us, 0)) AS took,
        CASE WHEN outcome IN ('denied', 'cancelled') THEN outcome
            WHEN outcome = 'ok' AND problem IS NULL THEN 'ok'
            WHEN {_BLAMES_ARGUMENTS} OR problem GLOB 'There is no tool *' THEN 'refused'
            ELSE 'failed' END AS ending
    FROM near LEFT JOIN waits ON waits.parent_id = near.id
    WHERE seq BETWEEN :first AND :last
        AND (distance < 1 OR call_key NOT IN (SELECT call_key FROM near WHERE distance < 1))
        AND (distance < 2 OR call_key NOT IN (SELECT call_key FROM near WHERE distance = 1))
), endings AS (
    SELECT json_array(
        tool, ending, count(*), sum(distance = 2), json_group_array(seq)
    ) AS row FROM calls GROUP BY tool, ending
), times AS (
    SELECT json_array(tool, {three_digits("took")}, count(*), total(took), min(took), max(took))
    AS row FROM calls WHERE ending IN ('ok', 'failed') AND took IS NOT NULL
    GROUP BY tool, {three_digits("took")}
), errors AS (
    SELECT json_array(tool, substr(problem, 1, {_ERROR_LENGTH}), count(*), max(seq)) AS row
    FROM calls WHERE ending = 'failed' GROUP BY tool, substr(problem, 1, {_ERROR_LENGTH})
)
SELECT (SELECT json_group_array(json(row)) FROM endings),
    (SELECT json_group_array(json(row)) FROM times),
    (SELECT json_group_array(json(row)) FROM errors)
"""


class Sums(NamedTuple):
    """Totals of one model's calls in one bin of time."""

    calls: float = 0
    failures: float = 0
    timed: float = 0
    duration_us: float = 0
    streamed: float = 0
    first_token_us: float = 0
    written_tokens: float = 0
    writing_us: float = 0
    cached_tokens: float = 0
    cacheable_tokens: float = 0
    priced: float = 0
    cost: float = 0
    lower_bounds: float = 0

    @property
    def cost_is_lower_bound(self) -> bool:
        return self.priced > 0 and (self.priced < self.calls or self.lower_bounds > 0)


_WRITES = "FILTER (WHERE output_tokens > 0 AND took > 0)"
_SUMS = f"""
    count(*), sum(failed), count(took), total(took), count(wait), total(wait),
    total(output_tokens) {_WRITES},
    total(iif(took - ifnull(wait, 0) < took / 100.0, took, took - ifnull(wait, 0))) {_WRITES},
    total(cached_tokens) FILTER (WHERE input_tokens > 0),
    total(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL), count(cost), total(cost),
    total(cost_is_lower_bound)"""

_MODELS = f"""
WITH near AS {MATERIALIZED} (
    SELECT seq, json_array(provider, model) AS name, started_us, {_IS_FAILURE} AS failed,
        iif(outcome = 'ok', duration_us, NULL) AS took,
        iif(outcome = 'ok', first_token_us, NULL) AS wait,
        input_tokens, output_tokens, cached_tokens, cost, cost_is_lower_bound,
        ifnull(trace_id, id) || model AS call_key, method IS NULL AS is_reported
    FROM records NOT INDEXED WHERE {_IS_MODEL_CALL} AND :where
), calls AS {NOT_MATERIALIZED} (
    SELECT * FROM near WHERE seq BETWEEN :first AND :last
        AND (NOT is_reported OR call_key NOT IN (SELECT call_key FROM near WHERE NOT is_reported))
), periods AS {MATERIALIZED} (
    SELECT name, (
        SELECT min(value) FROM json_each('{list(BIN_WIDTHS)}') WHERE value * {MOST_BINS} > period
    ) AS width
    FROM (SELECT name, max(started_us) - min(started_us) AS period FROM calls GROUP BY name)
), bins AS (
    SELECT json_array(name || '', width, min(started_us), {_SUMS}) AS row
    FROM calls JOIN periods USING (name) GROUP BY started_us / width, name
), latencies AS (
    SELECT json_array(name || '', {three_digits("took")}, count(*)) AS row
    FROM calls WHERE took IS NOT NULL GROUP BY {three_digits("took")}, name
), waits AS (
    SELECT json_array(name || '', {three_digits("wait")}, count(*)) AS row
    FROM calls WHERE wait IS NOT NULL GROUP BY {three_digits("wait")}, name
)
SELECT (SELECT json_group_array(json(row)) FROM bins),
    (SELECT json_group_array(json(row)) FROM latencies),
    (SELECT json_group_array(json(row)) FROM waits)
"""

_CALLS = f"""
WITH calls AS {MATERIALIZED} (
    SELECT *, error AS problem, ifnull(
        (SELECT seq FROM records WHERE id = call.parent_id AND kind = 'model'),
        (SELECT seq FROM (
            SELECT seq, kind, tool FROM records INDEXED BY records_by_trace
            WHERE trace_id = call.trace_id AND started_us <= call.started_us
            ORDER BY started_us DESC LIMIT {_NEAREST_STEPS}
        ) WHERE kind = 'model' AND instr(',' || tool || ',', ',' || call.tool || ',') LIMIT 1)
    ) AS asker
    FROM records AS call WHERE seq IN (SELECT value FROM json_each(?))
)
SELECT (SELECT data FROM contents JOIN pieces ON id = json_extract(unpack_numbers(pieces), '$[0]')
        WHERE contents.seq = calls.seq),
    iif({_BLAMES_ARGUMENTS}, problem, NULL), asker,
    (SELECT group_concat(pieces.id) FROM contents, json_each(unpack_numbers(pieces)) AS part
        JOIN pieces ON pieces.id = part.value WHERE contents.seq = asker AND NOT is_message),
    {RECORD_COLUMNS}
FROM calls
"""


class ToolRows(NamedTuple):
    """The histograms behind tool scores, for one range of seqs."""

    endings: list[tuple[str, str, int, int, list[int]]]
    """A tool, how its calls ended, how many did, how many of them were inferred, and their seqs."""
    times: list[tuple[str, int, int, float, int, int]]
    """A tool, a rounded duration, and the count, sum, least and most of the calls that took it."""
    errors: list[tuple[str, str | None, int, int]]
    """A tool, an error, how often it came, and the seq of its latest call."""


class ModelRows(NamedTuple):
    """The histograms behind model scores, for one range of seqs.

    Each row starts with the provider and the model, as a JSON array.
    """

    bins: list[list[Any]]
    """Then the bin's width, its first start, and its `Sums`."""
    latencies: list[tuple[str, int, int]]
    first_tokens: list[tuple[str, int, int]]


class StoredCall(NamedTuple):
    """A tool call, with what is needed to check its arguments."""

    record: Record
    given: bytes
    """The arguments."""
    refusal: str | None
    """The error, if it blames the arguments."""
    asker_seq: int | None
    """The model call that asked for it."""
    offer: str | None
    """A key that is equal for model calls which differ only in messages, and so in no tools."""


async def tool_rows(log: LogReader, condition: Filter, seqs: range) -> ToolRows:
    return ToolRows(*await _run_summary(log, _TOOLS, condition, seqs))


async def model_rows(log: LogReader, condition: Filter, seqs: range) -> ModelRows:
    return ModelRows(*await _run_summary(log, _MODELS, condition, seqs))


async def stored_calls(log: LogReader, seqs: Sequence[int]) -> list[StoredCall]:
    found = await log.query(_CALLS, orjson.dumps(seqs).decode())
    return [
        StoredCall(Record._make(record), _unpack_arguments(packed), refusal, asker, offer)
        for packed, refusal, asker, offer, *record in found
    ]


async def tool_listings(log: LogReader, trace_id: str | None) -> list[Record]:
    """Returns a trace's successful MCP `tools/list` calls."""
    found = await log.query(
        f"SELECT {RECORD_COLUMNS} FROM records WHERE trace_id = ? AND kind = 'mcp' "
        "AND outcome = 'ok' AND role = 'tool-list' ORDER BY started_us LIMIT 32",
        trace_id,
    )
    return list(map(Record._make, found))


async def actions_after(
    log: LogReader, actions: Sequence[str], condition: Filter, seq: int
) -> list[tuple[int, str, str | None, str, str | None]]:
    """Returns the system records after `seq` that note one of these actions on a call.

    Each row has the seq, the action, the model, the call's id, and the call's tool if the call
    matches the filter.
    """
    where = Where(condition, on_few=True)
    return await log.query(
        f"""SELECT seq, tool, model, parent_id,
            (SELECT tool FROM records WHERE id = ruling.parent_id AND {where.sql})
        FROM records AS ruling WHERE seq IN (SELECT rowid FROM search(?) WHERE rowid > ?)
            AND kind = 'system' AND tool IN {placeholders(len(actions))} ORDER BY seq""",
        *(*where.values, " OR ".join(tag("tool", action) for action in actions), seq, *actions),
    )


async def _run_summary(log: LogReader, sql: str, condition: Filter, seqs: range) -> list[Any]:
    where = Where(condition, seqs=range(seqs.start - REACH, seqs.stop + REACH))
    sql = sql.replace(":first", str(seqs.start)).replace(":last", str(seqs.stop - 1))
    [columns] = await log.query(sql.replace(":where", where.sql), *where.values)
    return list(map(orjson.loads, columns))


def _unpack_arguments(packed: bytes | None) -> bytes:
    try:
        return unpack(packed or b"")
    except ValueError:  # Damage is for `mellow verify` to report.
        return b""
