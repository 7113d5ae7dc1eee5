import pytest

from mellow.analysis.scores.board import Scorer
from mellow.base.text import plain_text
from mellow.store.filters.tree import EVERYTHING
from mellow.views.charts import bar, columns, curve
from mellow.views.lines import line_width
from mellow.views.score_detail import model_lines, tool_lines
from mellow.views.scores import model_table, percent, tool_table
from tests.support.logs import NOON, log_of, made_up


def drawn(lines):
    return list(map(plain_text, lines))


def test_charts_tell_unknown_from_zero_and_zero_from_little():
    assert drawn(columns([1, None, 0, 0.001], 4, 2, "key")) == ["█   ", "█ ▁▁"]
    assert drawn(curve([0, 1, 0.5, None, 0], 5, 3, "key")) == [" ╭╮  ", " │╰  ", "─╯  •"]
    assert [bar(share, 2) for share in (0, 0.001, 1)] == ["", "▏", "██"]
    assert list(map(percent, (0, 0.001, 0.999, 1))) == ["0%", "<1%", "99%", "100%"]


@pytest.mark.parametrize(("width", "height"), [(77, 10), (120, 20), (157, 32)])
async def test_everything_fits_whatever_the_names_and_the_spread(home, width, height):
    name = "語[/a]\x1b[2J" * 12
    records = [
        made_up(**{kind: name}, kind=kind, duration_us=10**n, started_us=NOON - 20**n, cost=1e4)
        for kind in ("tool", "model")
        for n in range(12)
    ]
    async with log_of(home, records) as log:
        tools, models = await Scorer(log, EVERYTHING).refresh()
    details = [tool_lines(tools[0], width, height), model_lines(models[0], width, height)]
    for lines in (tool_table(tools, width), model_table(models, width), *details):
        assert max(map(line_width, lines)) <= width
        assert len(lines) <= height
        assert "\x1b" not in "".join(drawn(lines))
