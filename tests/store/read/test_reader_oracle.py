"""Random filters over a random log must give what plain Python gives."""

from contextlib import suppress
from fnmatch import fnmatchcase
from random import Random

import pytest

from mellow.base.units import SECOND, rfc3339
from mellow.store.filters.parser import FilterError, parse_filter
from mellow.store.read import paging
from mellow.store.read.reader import LogReader
from mellow.store.read.statistics import TotalsCounter
from mellow.store.schema import SPAN, Order
from tests.support.filters import filter_like_text
from tests.support.logs import NOON, append, log_of, made_up

SIZE = 3 * SPAN + 100
WORDS = ["red", "green", "Blue", "blues", "rare"]
SORT_KEYS = {
    "time": lambda r: r.started_us,
    "duration": lambda r: -1 if r.duration_us is None else r.duration_us,
    "status": lambda r: r.status or -1,
    "kind": lambda r: r.kind,
}


def random_record(random, index):
    """Most start in order, some long before they are logged, and a stretch is imported."""
    late = random.choices([0, 5, 2000], [80, 19, 1])[0] + 2500 * (2600 < index < 2700)
    return made_up(
        " ".join(random.choices(WORDS, [30, 30, 20, 19, 1], k=3)),
        started_us=NOON + (index - late) // 3 * SECOND,
        kind=random.choice(["tool", "http", "mcp"]),
        outcome=random.choices(["ok", "failed", "denied"], [90, 9, 1])[0],
        model=random.choice([None, "GPT-4", "gpt-4o", "gpt_4", "Émile"]),
        host=random.choice([None, "a.example", "a.example:81", "[::1]:81"]),
        tool=random.choice([None, "get", "get_all", "put,get"]),
        status=random.choice([None, 200, 404, 500, 503]),
        duration_us=random.choice([None, random.randrange(50) * 100_000]),
        trace_id=random.choice([None, f"{index // 400}{random.randrange(9)}ab"]),
    )


def random_term(random):
    word, other = (random.choice(WORDS).lower() for _ in range(2))
    moment = NOON + random.randrange(SIZE // 3) * SECOND
    model = random.choice(["gpt-4", "gpt_4", "gpt-*", "gpt?4", "éMILE", "é*", "none*"])
    host = random.choice(["a.example", "a.example:81", "[::1]"])
    trace = f"{random.randrange(8)}{random.choice(['', '3'])}"

    def says(phrase):
        return lambda r: phrase in f" {r.summary.lower()} "

    terms = {
        word: says(f" {word} "),
        f'"{word} {other}"': says(f" {word} {other} "),
        "blu*": says(" blu"),
        "summary:ree": says("ree"),
        "summary~/^blues?\\s/": lambda r: r.summary.lower().startswith("blue"),
        "kind:http,mcp": lambda r: r.kind != "tool",
        "outcome:failed": lambda r: r.outcome == "failed",
        "outcome:denied": lambda r: r.outcome == "denied",
        f"model:{model}": lambda r: fnmatchcase((r.model or "").lower(), model.lower()),
        "model:null": lambda r: r.model is None,
        f"host:{host}": lambda r: r.host in (host, f"{host}:81"),
        "tool:get": lambda r: r.tool in ("get", "put,get"),
        "tool:get*": lambda r: r.tool is not None,
        "tool~/^get$/": lambda r: r.tool in ("get", "put,get"),
        "status:5xx": lambda r: r.status in (500, 503),
        "status!=404": lambda r: r.status != 404,
        "duration>2s": lambda r: (r.duration_us or 0) > 2 * SECOND,
        "duration>=4.5s": lambda r: (r.duration_us or 0) >= 4.5 * SECOND,
        f"since:{rfc3339(moment)}": lambda r: r.started_us >= moment,
        f"until:{rfc3339(moment)}": lambda r: r.started_us <= moment,
        f"trace:{trace}": lambda r: (r.trace_id or "").startswith(trace),
    }
    return random.choice(list(terms.items()))


def random_filter(random, depth=2):
    """Its text, and the same in Python."""
    shape = random.choice(["term", "not", "or", "and", "and"]) if depth else "term"
    if shape == "term":
        return random_term(random)
    (a, holds_a), (b, holds_b) = (random_filter(random, depth - 1) for _ in range(2))
    return {
        "not": (f"-({a})", lambda r: not holds_a(r)),
        "or": (f"({a} OR {b})", lambda r: holds_a(r) or holds_b(r)),
        "and": (f"({a} {b})", lambda r: holds_a(r) and holds_b(r)),
    }[shape]


@pytest.fixture
async def records(home):
    random = Random(1)
    return await append(home, [random_record(random, index) for index in range(SIZE)])


async def test_any_page_of_any_filter_is_what_python_finds(home, records, monkeypatch):
    monkeypatch.setattr(paging, "_FEW", 400)
    random = Random(2)
    async with LogReader.open(home.log_file) as log:
        for _ in range(400):
            text, holds = random_filter(random)
            order = Order(random.choice([*SORT_KEYS, *["time"] * 8]), random.random() < 0.3)
            backwards, limit = random.random() < 0.5, random.choice([1, 7, 60])
            beyond = random.choice([None, random.choice(records)])
            downwards = backwards != order.descending

            def place(record, by=SORT_KEYS[order.by]):
                return by(record), record.seq

            ahead = sorted(filter(holds, records), key=place, reverse=downwards)
            if beyond:
                ahead = [
                    r for r in ahead if r != beyond and (place(r) < place(beyond)) == downwards
                ]
            page = await log.page(
                parse_filter(text), limit=limit, backwards=backwards, beyond=beyond, order=order
            )
            assert page == ahead[:limit][:: -1 if backwards else 1], (text, order, beyond)


async def test_counts_live_records_and_records_in_flight_agree_with_python(home, records):
    random = Random(3)
    some = records[1000:1060]
    in_flight = [record._replace(seq=None) for record in some]
    async with LogReader.open(home.log_file) as log:
        for _ in range(100):
            text, holds = random_filter(random)
            condition = parse_filter(text)
            assert await log.count(condition) == sum(map(holds, records)), text
            appended = await log.appended(condition, after=1000, up_to=1060)
            assert appended == list(filter(holds, some)), text
            assert await log.matching(condition, in_flight) == list(filter(holds, in_flight)), text


async def test_whatever_parses_runs_and_every_way_of_asking_agrees(home):
    random, conditions = Random(4), {}
    for text in (filter_like_text(random) for _ in range(2500)):
        with suppress(FilterError):
            conditions[text] = parse_filter(text)
    assert len(conditions) > 200
    records = [made_up("a b", model="a", status=200), made_up("é model", tool="a,b", host="é:1")]
    async with log_of(home, records) as log:
        for text, condition in conditions.items():
            found = await log.page(condition, limit=5)
            assert found == await log.appended(condition, after=0, up_to=2), text
            counted = (await TotalsCounter(log, condition).refresh()).count
            assert len(found) == await log.count(condition) == counted, text
