import asyncio

import pytest

from tests.support.command import mellow
from tests.support.traffic import record_chat, record_http
from tests.support.transcripts import FIND, REFUND, TOO_MUCH, import_runs, transcript
from tests.support.waiting import logged

pytestmark = pytest.mark.slow


async def test_findings_go_to_standard_output_and_decide_the_exit_status(core):
    healthy = (await record_chat(core, trace_id="ab" * 16)).record
    warned = (await record_http(core, response_headers=[("X-Warning", "no \x1b[2J sku")])).record
    await logged(core, 2)
    last, as_json, well, unknown = await asyncio.gather(
        mellow("why"),
        mellow("why", warned.id, "--json"),
        mellow("why", healthy.trace_id[:8]),
        mellow("why", "nothing"),
    )
    assert [result.status for result in (last, as_json, well, unknown)] == [1, 1, 0, 2]
    assert "1. GET /stock answered 200 with a warning in a header" in last.out
    assert "x-warning: no ␛[2J sku" in last.out
    [finding] = as_json.json["findings"]
    assert (finding["rule"], finding["records"][0]["id"]) == ("hidden-warning", warned.id)
    assert well.out.startswith("No findings in trace abababab")
    assert (unknown.out, "mellow trace" in unknown.err) == ("", True)


async def test_an_empty_log_explains_port_filter_and_time_range(gateway):
    result = await mellow("why")
    assert result.status == 1
    for expected in (gateway, "Filter", "Time range", "30 days", "`mellow run -- CMD`"):
        assert expected in result.out


async def test_a_run_is_contrasted_and_many_are_grouped(core, tmp_path):
    runs = [transcript(FIND, last, "Done.") for last in (TOO_MUCH, REFUND)]
    runs.append(transcript("I cannot do that.", passed=False))
    wrong, good, _ = await import_runs(core, tmp_path, *runs)
    contrasted, grouped, unmatched = await asyncio.gather(
        mellow("why", wrong[:8], "--against", good[:8], "--json"),
        mellow("why", "--all", "passed:false"),
        mellow("why", "--all", "tag:none"),
    )
    assert [result.status for result in (contrasted, grouped, unmatched)] == [1, 1, 2]
    assert contrasted.json["findings"][0]["rule"] == "write-differs"
    assert (contrasted.json["against"], contrasted.json["answer"]) == ([good], "Done.")
    assert grouped.out.startswith("1 of 1 run with a finding")
    assert "gave up without trying any of its tools" in grouped.out
