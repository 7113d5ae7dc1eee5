import asyncio

from mellow.capture.context import Context
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import Abandoned, Notice, Recorded, Started, Streamed

RECORD = Context("cli").new_record("http", "GET /")


def test_a_subscriber_gets_its_types_in_order_until_it_leaves():
    bus = Bus()
    with bus.subscribe(Notice) as notices:
        for event in (Notice("a"), Started(RECORD), Notice("b")):
            bus.publish(event)
        assert notices.take() == ([Notice("a"), Notice("b")], 0)
    assert not bus.wants(Notice)


def test_a_slow_subscriber_keeps_the_newest_and_is_told_how_many_it_missed():
    bus = Bus()
    events = bus.subscribe(Notice, Recorded, limit=2)
    for event in (Recorded([RECORD] * 5), Notice("a"), Notice("b"), Notice("c")):
        bus.publish(event)
    assert events.take() == ([Notice("b"), Notice("c")], 6)
    assert events.take() == ([], 0)


def test_long_texts_fill_a_queue_sooner():
    bus = Bus()
    events = bus.subscribe(Streamed, limit=100)
    for _ in range(50):
        bus.publish(Streamed("id", "x" * 2**20))
    kept, skipped = events.take()
    assert (len(kept), skipped) == (3, 47)


async def test_a_lossless_subscriber_holds_producers_back_until_it_reads_or_leaves():
    bus = Bus()
    events = bus.subscribe(Notice, limit=2, lossless=True)
    for release in (events.take, events.close):
        for text in "abc":
            bus.publish(Notice(text))
        producer = asyncio.create_task(bus.wait_for_capacity())
        await asyncio.sleep(0)
        assert not producer.done()
        release()
        await producer
    assert [len(batch.events) async for batch in events.batches()] == [3]


def test_a_peers_events_are_neither_local_nor_in_flight_here():
    bus = Bus()
    local, everything = bus.subscribe(Started, local_only=True), bus.subscribe(Started)
    bus.publish_from_peer(Started(RECORD))
    assert (local.take().events, everything.take().events) == ([], [Started(RECORD)])
    assert bus.in_flight == {}


def test_an_activity_is_in_flight_until_it_is_recorded_or_abandoned():
    bus = Bus()
    for ending in (Recorded([RECORD]), Abandoned([RECORD.id])):
        bus.publish(Started(RECORD))
        assert bus.in_flight == {RECORD.id: RECORD}
        bus.publish(ending)
        assert bus.in_flight == {}


async def test_a_flood_lengthens_the_pause_also_for_a_queue_of_one(monkeypatch):
    pauses, bus = [], Bus()

    async def note(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("mellow.capture.events.bus.asyncio.sleep", note)
    with bus.subscribe(Notice, limit=1) as changes:
        batches = changes.batches(1, flooded_pause=5)
        for count in (1, 10_000, 1):
            for _ in range(count):
                bus.publish(Notice("x"))
            await anext(batches)
    assert pauses == [1, 4, 1]
