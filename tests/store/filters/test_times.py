import time

import pytest

from mellow.base.units import DAY, HOUR, MINUTE, now, rfc3339, to_datetime
from mellow.store.filters.times import parse_period


@pytest.fixture
def zone(monkeypatch):
    def move_to(rule):
        monkeypatch.setenv("TZ", rule)
        time.tzset()

    return move_to


BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
HAVANA = "CST5CDT,M3.2.0/0,M11.1.0/1"


def length(text):
    first, last = parse_period(text)
    return last + 1 - first


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-31T14:30",
        " 2027/1/31 14:30\r\n",
        "20270131t14:30",
        "31.01.2027 14:30",
        "1/31/2027 2:30 PM",
        "31 Jan 2027 14:30",
        "January 31, 2027, 2:30pm",
        "2027-01-31T13:30Z",
        "2027-01-31 13:30 UTC",
        "2027-01-31T08:30-05:00",
    ],
)
def test_a_time_is_local_unless_it_names_a_zone(text, zone):
    zone(BERLIN)
    assert rfc3339(parse_period(text)[0]) == "2027-01-31T13:30:00.000000Z"
    assert length(text) == MINUTE


def test_a_time_from_the_json_output_is_that_very_microsecond():
    moment = now()
    assert parse_period(rfc3339(moment)) == (moment, moment)


@pytest.mark.parametrize("text", ["2h", "-2h", "2 hours ago", "120MIN"])
def test_a_duration_counts_back_from_now(text):
    before, (moment, _), after = now(), parse_period(text), now()
    assert before <= moment + 2 * HOUR <= after


def test_yesterday_ends_where_today_begins(zone):
    zone(BERLIN)
    first_today = parse_period("today")[0]
    assert parse_period("yesterday")[1] + 1 == first_today
    assert f"{to_datetime(first_today):%H:%M}" == "00:00"


def test_a_day_without_a_year_is_the_last_such_day():
    assert now() - 367 * DAY < parse_period("31 dec")[0] <= now()


@pytest.mark.parametrize(
    ("rule", "day", "hours"),
    [
        (BERLIN, "2027-03-28", 23),
        (BERLIN, "2027-10-31", 25),
        (HAVANA, "2027-03-13", 24),
        (HAVANA, "2027-03-14", 23),
        (HAVANA, "2027-11-07", 25),
    ],
)
def test_a_day_is_as_long_as_the_clocks_make_it(rule, day, hours, zone):
    zone(rule)
    assert length(day) == hours * HOUR


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("2027-10-31T02:30", "2027-10-31T02:30+0200 or 2027-10-31T02:30+0100"),
        ("2027-03-28T02:30", "The clocks changed"),
        ("03/04/2027", "2027-03-04 or 2027-04-03"),
        ("2027-02-30", "no such date"),
        ("25:00", "no such time"),
        ("soon", "Write it like"),
    ],
)
def test_an_ambiguous_or_impossible_time_is_refused_with_the_cause(text, advice, zone):
    zone(BERLIN)
    with pytest.raises(ValueError) as raised:
        parse_period(text)
    assert advice in str(raised.value)
