from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from mellow.base.text import plain_text
from mellow_widgets.wrapping import WrappedLine


@given(st.text("ab 語🙂\t\x1b", max_size=200), st.integers(4, 40))
def test_rows_fit_lose_nothing_and_are_the_same_from_either_end(text, width):
    line = WrappedLine([(text, "plain")], width)
    starts = [0]
    while (end := line.row_end(starts[-1])) < len(line.text):
        starts.append(end)
    rows = [" " * line.indent_at(start) + plain_text(line.row(start, [])) for start in starts]

    assert all(cell_len(row) <= width for row in rows)
    assert "".join(rows).replace(" ", "") == line.text.replace(" ", "")
    assert [line.row_at(start - 1) for start in starts[1:]] == starts[:-1]
