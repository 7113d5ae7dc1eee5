from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.analysis.diff.records import compare
from mellow.analysis.diff.turns import compare_turns
from mellow.views.diff import diff_headline, diff_lines, turn_lines
from tests.support.entries import completion, exchange, history, model_call

STOCK = "http://127.0.0.1:9/stock?sku="
texts = st.lists(st.sampled_from(["a", "b", " ", "\n", ". ", "long " * 20]), max_size=20).map(
    "".join
)
PATHS = ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/models/m:generateContent"]
fields = st.sampled_from(["role", "content", "type", "text", "name", "function", "parts"])
values = st.recursive(
    st.sampled_from([None, 1, "", "user", "text"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=3),
    max_leaves=6,
)
parts = st.sampled_from(["messages", "input", "contents", "tools", "system", "prompt", "model"])
requests = st.dictionaries(parts, values, max_size=3)


def plain(lines):
    return ["".join(text for text, _ in line) for line in lines]


def read(before, after, **options):
    return plain(diff_lines(compare(before, after), **options))


def test_what_came_back_leads_then_the_request_then_the_folded():
    warned = [("Date", "Monday"), ("X-Warning", "unknown sku, defaulted to 0")]
    before = exchange({"units": 0}, url=f"{STOCK}ab-100", headers=warned, duration_us=28_000)
    after = exchange(
        {"units": 42}, url=f"{STOCK}AB-100", headers=[("date", "Tuesday")], duration_us=11_000
    )
    assert plain([diff_headline(compare(before, after))]) == ["200 → 200   28 → 11 ms"]
    assert read(before, after) == [
        "- x-warning: unknown sku, defaulted to 0",
        "units  0 → 42",
        "",
        "Changed in the request",
        "?sku  ab-100 → AB-100",
        "",
        "Folded: 1 date",
    ]
    assert read(before, after, unfolded=True)[-1] == "date  Monday → Tuesday"


def test_only_the_changed_words_of_an_answer_are_toned():
    calls = (model_call(completion(f"There are {n} units.")) for n in ("no", 42))
    lines = diff_lines(compare(*calls))
    assert plain(lines)[:3] == ["answer", "  - There are no units.", "  + There are 42 units."]
    toned = [span for line in lines for span in line if span[1] in ("added", "removed")]
    assert toned == [("no", "removed"), ("42", "added")]


def test_unchanged_lines_are_counted_not_shown():
    rows = [f"row {n}\n" for n in range(30)]
    after = exchange("".join([*rows[:10], "new\n", *rows[10:]]))
    assert read(exchange("".join(rows)), after)[:5] == [
        "  ⋯ 9 lines unchanged",
        "  row 9",
        "+ new",
        "  row 10",
        "  ⋯ 19 lines unchanged",
    ]


def test_a_long_line_is_cut_to_the_words_around_the_change():
    lines = read(*(exchange(f"{'some ' * 500}{word}{' more' * 500}") for word in ("cold", "warm")))
    assert lines[1] == "+ … some some some some warm more more more more …"


def test_a_change_of_spacing_can_be_seen():
    assert read(exchange("a b"), exchange("a  b\n"))[:2] == ["- a·b", "+ a··b↵"]


def test_a_number_and_its_text_read_differently():
    assert read(exchange({"n": 1}), exchange({"n": "1"}))[0] == 'n  1 → "1"'


def test_binary_bodies_read_by_size():
    assert read(exchange(b"\0" * 10), exchange(b"\0" * 2048))[0] == "binary  10 B → 2.0 KB"
    assert read(exchange(b"\0a"), exchange(b"\0b"))[0] == "binary  2 B → 2 B, other content"


def test_tokens_and_cost_show_where_they_differ():
    before = model_call(fields={"input_tokens": 1200, "output_tokens": 9, "cost": 0.00123})
    after = model_call(fields={"input_tokens": 1210, "output_tokens": 9})
    assert read(before, after)[:4] == [
        "The response is the same.",
        "",
        "tokens in    1,200 → 1,210",
        "cost         $0.00123 → unknown",
    ]


def test_a_withheld_record_is_never_called_the_same():
    assert read(exchange().without_content(), exchange()) == [
        "⚠ The first record's content was withheld, so it cannot be compared."
    ]


@settings(max_examples=300)
@given(texts, texts)
def test_any_change_of_text_shows_a_marked_line_and_no_line_break(before, after):
    lines = read(exchange(before), exchange(after))
    assert any(line.startswith(("- ", "+ ")) for line in lines) == (before != after)
    assert not any("\n" in line for line in lines)


def test_a_turn_names_the_break_beside_the_cached_tokens():
    before = model_call(
        messages=history("Hi", system="It is 12:04."), fields={"seq": 7, "cached_tokens": 1024}
    )
    after = model_call(
        messages=history("Hi", "Hello", system="It is 12:05."), fields={"cached_tokens": 0}
    )
    assert plain(turn_lines(compare_turns(before, after))) == [
        "✗ The cacheable prefix broke",
        "at messages[0] system, character 11",
        "  - It is 12:04.",
        "  + It is 12:05.",
        "",
        "from cache   1,024 → 0",
        "",
        "Since #7",
        "messages[0] system",
        "  - It is 12:04.",
        "  + It is 12:05.",
        "+ messages[2] assistant",
        "  Hello",
    ]


@settings(max_examples=150)
@given(requests, requests, st.sampled_from(PATHS), st.sampled_from(PATHS))
def test_model_requests_of_any_shape_can_be_read(before, after, first_path, second_path):
    calls = [
        exchange(body, request=body, kind="model", method="POST", url=f"http://127.0.0.1:9{path}")
        for body, path in ((before, first_path), (after, second_path))
    ]
    assert diff_lines(compare(*calls), unfolded=True)
    assert turn_lines(compare_turns(*calls))
    assert compare(calls[0], calls[0]).is_same
    assert compare_turns(calls[0], calls[0]).prefix_break is None
