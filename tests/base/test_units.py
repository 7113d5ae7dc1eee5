import pytest

from mellow.base.units import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    format_count,
    format_duration,
    format_size,
    from_datetime,
    parse_duration,
    rfc3339,
    to_datetime,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("250ms", 250_000),
        ("1.5 s", 1_500_000),
        (".5s", 500_000),
        ("1h30m", 90 * MINUTE),
        (" 30 DAYS\r\n", 30 * DAY),
        ("2w", 14 * DAY),
    ],
)
def test_a_duration_is_read_as_people_spell_it(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(
    "text", ["", "5", "s", "-2s", "1mo", "2s and more", "1e3s", "9" * 400 + "d"]
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="Write it like 500ms"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        (400, "0.4 ms"),
        (9_990, "10 ms"),
        (999_700, "1.0 s"),
        (59_990_000, "1m 00s"),
        (61 * SECOND, "1m 01s"),
        (25 * HOUR + MINUTE, "25h 01m"),
    ],
)
def test_a_duration_that_rounds_up_takes_the_next_unit(duration, expected):
    assert format_duration(duration) == expected


def test_counts_and_sizes_stay_short():
    counts = (9999, 10_000, 999_600, 999_960_000)
    assert [format_count(count) for count in counts] == ["9999", "10k", "1.0M", "1.0B"]
    assert [format_size(n) for n in (1023, 1536, 2**21)] == ["1023 B", "1.5 KB", "2.0 MB"]


def test_a_moment_keeps_its_last_microsecond():
    moment = 1_800_014_400_999_999
    assert from_datetime(to_datetime(moment)) == moment
    assert rfc3339(moment) == "2027-01-15T12:00:00.999999Z"
