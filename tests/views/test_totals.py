from mellow.base.text import plain_text
from mellow.store.read.statistics import Statistics
from mellow.views.totals import totals_line


def test_a_figure_without_room_is_left_out_whole():
    totals = Statistics(1_234_567, 12_345, 456_789, 1200, 8900, 10**9, 0, 0, 1234.5, 0, [1] * 24)

    wide, narrow, tiny = (plain_text(totals_line(totals, width)[0]) for width in (158, 78, 50))

    assert "p50 1.2ms, p95 8.9ms" in wide
    assert narrow == "1,234,567 events · 12,345 failed · 456,789 ↗cloud · 1.0B tokens · $1,234.50"
    assert tiny == "1,234,567 events · 12,345 failed · 456,789 ↗cloud"
