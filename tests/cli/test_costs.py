"""A lower bound reads as one wherever a cost is shown."""

import csv

import pytest

from mellow.base.text import plain_text
from mellow.store.filters.parser import parse_filter
from mellow.store.read.statistics import TotalsCounter
from mellow.views.cells import dollars
from mellow.views.totals import totals_line
from tests.support.command import mellow
from tests.support.logs import append, log_of, made_up


def calls():
    common = {"kind": "model", "model": "big", "trace_id": "ab" * 16, "method": "POST"}
    return [made_up(cost=0.25, **common), made_up(cost=0.5, cost_is_lower_bound=True, **common)]


@pytest.mark.parametrize(
    ("amount", "shown"), [(0.129, "≥$0.12"), (0.29, "≥$0.29"), (0.00567, "≥$0.0056"), (1e-6, "≥$0")]
)
def test_a_lower_bound_is_rounded_down(amount, shown):
    assert dollars(amount, is_lower_bound=True) == shown


async def test_the_dashboards_total_is_a_lower_bound_if_one_call_is(home):
    async with log_of(home, calls()) as log:
        for condition, shown in (("", "· ≥$0.75"), ("cost_is_lower_bound:false", "· $0.25")):
            totals = await TotalsCounter(log, parse_filter(condition)).refresh()
            for width in (80, 160):
                assert shown in plain_text(totals_line(totals, width)[0])


@pytest.mark.slow
async def test_every_command_marks_a_lower_bound(home, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    await append(home, calls())

    assert "≥$0.50" in (await mellow("show", 2)).out
    assert "$0.25 → ≥$0.50" in (await mellow("diff", 1, 2)).out
    for command in (["trace"], ["trace", "last"], ["score"]):
        assert "≥$0.75" in (await mellow(*command)).out
        assert '"cost_is_lower_bound":true' in (await mellow(*command, "--json")).out
    await mellow("export", "kind:model", "-o", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["cost_is_lower_bound"] for row in rows] == ["false", "true"]
