import random

from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.analysis.diff.alignment import Effort, align
from mellow.analysis.diff.words import Edit, diff_text

texts = st.lists(st.sampled_from([*"ab .\n\r,日本", "word ", "ab-100", ". "]), max_size=60).map(
    "".join
)
efforts = st.sampled_from([0, 30, 300, 10**6])


def changed(before, after):
    return [tuple(edit) for edit in diff_text(before, after, Effort()) if edit.is_change]


@settings(max_examples=300)
@given(texts | st.text(), texts | st.text(), efforts)
def test_applying_the_edits_to_before_gives_after(before, after, steps):
    edits = diff_text(before, after, Effort(steps))
    assert "".join(edit.before for edit in edits) == before
    assert "".join(edit.after for edit in edits) == after


@settings(max_examples=300)
@given(st.lists(st.integers(0, 4)), st.lists(st.integers(0, 4)), efforts)
def test_replacing_each_gap_turns_one_sequence_into_the_other(before, after, steps):
    patched = list(before)
    for removed, added in reversed(align(before, after, Effort(steps))):
        patched[removed.start : removed.stop] = [after[j] for j in added]
    assert patched == after


def test_only_the_changed_words_are_marked():
    assert changed("There are no units of ab-100.", "There are 42 units of AB-100.") == [
        ("no", "42"),
        ("ab-100", "AB-100"),
    ]


def test_neighbouring_words_are_one_change():
    assert changed("it is very cold today", "it is quite warm today") == [
        ("very cold", "quite warm")
    ]


def test_text_without_spaces_changes_by_character():
    assert changed("在庫は十個です", "在庫は五個です") == [("十", "五")]


def test_many_scattered_changes_in_a_long_text_are_each_found():
    before = [f"line {n} of the file\n" for n in range(20_000)]
    after = [line.replace("file", "book") if n % 20 == 0 else line for n, line in enumerate(before)]
    assert changed("".join(before), "".join(after)) == [("file", "book")] * 1000


def test_long_unrelated_texts_are_one_replacement():
    chance = random.Random(1)
    words = [f"w{n}" for n in range(3000)]
    before, after = (f"{end} {' '.join(chance.choices(words, k=60_000))} {end}" for end in "ab")
    assert diff_text(before, after, Effort()) == [Edit(before, after)]


def test_lines_moved_in_a_very_long_text_are_each_found():
    before = [f"line {n}\n" for n in range(100_000)]
    after = [before[-10], *before[:50_000], "new\n", *before[50_000:-10], *before[-9:]]
    assert changed("".join(before), "".join(after)) == [
        ("", "line 99990\n"),
        ("", "new\n"),
        ("line 99990\n", ""),
    ]


def test_a_very_long_shuffled_list_is_one_gap():
    before = list(range(100_000))
    after = random.Random(1).sample(before, len(before))
    assert align(before, after, Effort()) == [(range(100_000), range(100_000))]


def test_items_with_equal_hashes_are_told_apart():
    assert hash(-1) == hash(-2)
    assert align([-1, 5, -2], [-2, 5, -1], Effort())


def test_a_short_text_is_not_scattered_over_a_long_unrelated_one():
    before = "I'll look up the refund policy for your order"
    after = "Stop at the curb and wait for a gap in traffic, " * 20
    assert changed(before, after) == [(before, after)]
