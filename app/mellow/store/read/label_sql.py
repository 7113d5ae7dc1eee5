"""The SQL that gives each run's labels. Filters and lists share it, so that they agree."""

from mellow.base.records import SIDE_ROLES

IS_LABELLED = "(labels IS NOT NULL OR kind = 'run')"
"""The records that can label a run. The index `labelled` holds just these."""

RUN = "coalesce(trace_id, json_extract(labels, '$.trace'))"
"""The id of the trace that such a record labels."""

# `main`, because a filter on records in flight gives them the name `records`.
_LABELLED = f"main.records INDEXED BY labelled WHERE {IS_LABELLED}"

# A change outranks the root record, which is written last, and the user's mark outranks all.
_RANK = """seq + ((trace_id IS NULL) << 56)
    + ((json_extract(labels, '$.judged_by') IS 'user' AND {is_verdict}) << 57)"""

# Format 1 stored no verdict, but it did store how the program ended.
_IS_OLD_PROGRAM = "(labels IS NULL AND source = 'run' AND outcome IN ('ok', 'failed'))"
_HAS_VERDICT = f"(json_type(labels, '$.judged_by') IS NOT NULL OR {_IS_OLD_PROGRAM})"
_PASSED = "iif(labels IS NULL, outcome = 'ok', json_extract(labels, '$.passed'))"
_JUDGE = "ifnull(json_extract(labels, '$.judged_by'), 'exit status')"

_TAGS = "(SELECT group_concat(value) FROM json_each(labels, '$.tags'))"

FIRST_CALL = f"""(
    SELECT seq FROM main.records AS call INDEXED BY records_by_trace
    WHERE call.trace_id = {{trace}} AND call.kind = 'model' AND call.source != 'breakpoint'
        AND ifnull(call.role, '') NOT IN {SIDE_ROLES!r}
    ORDER BY call.started_us LIMIT 1
)"""
"""The seq of the model call whose question is a run's case, unless the run was given one."""
LAST_CALL = FIRST_CALL.replace("call.started_us", "call.started_us DESC")
"""The seq of the model call that gave a run's last answer."""


def _latest(columns: str, has_it: str, among: str, *, is_verdict: bool = False) -> str:
    """Selects `run` and the columns, from the record that has the last word on each run."""
    rank = _RANK.format(is_verdict=int(is_verdict))
    return (
        f"SELECT {RUN} AS run, {columns}, max({rank}) AS rank FROM {_LABELLED} "
        f"AND {has_it} AND {RUN} {among} GROUP BY {RUN}"
    )


def tags(among: str = "IS NOT NULL") -> str:
    """Selects `run` and `tags`. `among` is a test of the trace's id."""
    return _latest(f"{_TAGS} AS tags", "json_type(labels, '$.tags') IS NOT NULL", among)


def given_cases(among: str = "IS NOT NULL") -> str:
    """Selects `run` and `case_name`, for the runs that were given a case."""
    name = "json_extract(labels, '$.case')"
    return _latest(f"{name} AS case_name", f"{name} IS NOT NULL", among)


def verdicts(among: str = "IS NOT NULL") -> str:
    """Selects `run`, `passed`, `judged_by`, and `noted_in`: the seq of a mark with a note."""
    noted_in = "iif(trace_id IS NULL AND gist IS NOT NULL, seq, NULL)"
    columns = f"{_PASSED} AS passed, {_JUDGE} AS judged_by, {noted_in} AS noted_in"
    return _latest(columns, _HAS_VERDICT, among, is_verdict=True)


def runs_where(column: str, test: str) -> str:
    """Selects the ids of the runs whose label passes a test, which calls the label `column`."""
    if column == "tags":
        return f"SELECT run FROM ({tags()}) WHERE {test}"
    if column == "passed":
        return f"SELECT run FROM ({verdicts()}) WHERE {test}"
    return f"""SELECT run FROM (
        SELECT run, case_name, NULL AS first_seq FROM ({given_cases()})
        UNION ALL SELECT trace_id, question, seq FROM main.records
        WHERE question IS NOT NULL AND trace_id NOT IN (SELECT run FROM ({given_cases()}))
    ) WHERE {test} AND (first_seq IS NULL OR first_seq = {FIRST_CALL.format(trace="run")})"""


def changes_to_runs(test: str) -> str:
    """Selects the seqs of the changes to the runs in which a record passes the test."""
    runs = f"SELECT trace_id FROM records WHERE {test}"
    return f"SELECT seq FROM {_LABELLED} AND trace_id IS NULL AND {RUN} IN ({runs})"
