import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.text import plain_text
from mellow.views.markdown import markdown_lines


def rendered(text):
    return [plain_text(line).rstrip() for line in markdown_lines(text)]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("# Title\n\nSome **bold** and `code`", ["Title", "", "Some bold and code"]),
        ("1. one\n\n2. two\n   - inner", ["1. one", "", "2. two", "   • inner"]),
        ("```py\na\n\nb", ["│ a", "│", "│ b"]),
        ("| a | b |\n|---|---|\n| long | 1 |", ["a     b", "long  1"]),
        ("key __masked_0123456789__", ["key __masked_0123456789__"]),
        ("Edit __init__.py, __not this__", ["Edit __init__.py, not this"]),
        ("[here](http://x.example)", ["here (http://x.example)"]),
        ("<b>tag</b> [/a/b]\n[a]: b", ["<b>tag</b> [/a/b]", "[a]: b"]),
    ],
)
def test_markdown_reads_as_text(text, lines):
    assert rendered(text) == lines


@given(
    st.lists(st.sampled_from(["word", "\n", "\n\n", " ", "```", "> ", "- ", "|", "**", "#", "1."]))
)
def test_no_word_is_lost_however_the_text_breaks_off(fragments):
    text = "".join(fragments).replace("```", "\n```\n").replace("|", " | ")

    assert "".join(rendered(text)).count("word") == text.count("word")
