import asyncio
import logging

import pytest

from mellow.runtime.events import Delivered
from tests.support.leaks import assert_nowhere
from tests.support.shop import Shop
from tests.support.upstream import Upstream
from tests.support.waiting import eventually, logged

PLAIN = '[[channels]]\nurl = "TOOLS/hook"\n'
SLACK = f'{PLAIN}format = "Slack"\n'


@pytest.fixture
def shop(home, upstream):
    return Shop(home, upstream, PLAIN)


async def deliveries(shop, core, answer="42"):
    events = []
    result = await shop.says(answer).run(core, listener=events.append)
    assert result.outcome == "ok"
    return [event for event in events if isinstance(event, Delivered)]


async def channel_records(core):
    return [entry.record for entry in await logged(core, 3) if entry.record.kind == "channel"]


async def test_delivery_and_acknowledgment_are_two_records_of_the_trace(shop, core):
    [report] = await deliveries(shop, core, "a <b> & c")
    delivery, acknowledgment = await channel_records(core)
    assert (report.sent, report.acknowledged) == (True, True)
    assert (delivery.summary, delivery.status) == ("Deliver to webhook → sent", None)
    assert (acknowledgment.parent_id, acknowledgment.status) == (delivery.id, 200)
    body = {"text": "a <b> & c", "agent": "shop", "traceId": delivery.trace_id}
    assert shop.upstream.calls[-1].json == body


async def test_slack_gets_text_as_text_and_acknowledges_with_ok(shop, core):
    shop.write(SLACK)
    shop.other = lambda call: call.reply(b"ok")
    [report] = await deliveries(shop, core, "<!channel> R&D &lt;")
    assert report.acknowledged
    assert shop.upstream.calls[-1].json == {"text": "&lt;!channel&gt; R&amp;D &amp;lt;"}


async def hang_up(call):
    call.writer.close()


@pytest.mark.parametrize(
    ("file", "receiver", "reason"),
    [
        (PLAIN, lambda call: call.reply(b"boom", 500), "answered 500 boom"),
        (PLAIN, lambda call: call.reply(b"", 302, {"Location": "/login"}), "answered 302"),
        (PLAIN + "timeout = 0.3", lambda call: call.closed_by_caller(), "within 0.3 s"),
        (PLAIN, hang_up, "broke before the answer"),
        (SLACK, lambda call: call.reply(b"<html>"), "where Slack says ok"),
    ],
)
async def test_sent_is_not_taken_for_received(shop, core, file, receiver, reason):
    shop.write(file)
    shop.other = receiver
    [report] = await deliveries(shop, core)
    assert (report.sent, report.acknowledged, reason in report.detail) == (True, False, True)
    assert [record.outcome for record in await channel_records(core)] == ["ok", "failed"]


async def test_what_never_left_is_not_sent_and_the_next_channel_is_served(shop, core, monkeypatch):
    async with Upstream() as gone:
        pass
    monkeypatch.setenv("TYPO", "example.test/hook")
    tables = [f'url = "{gone.url}/hook"', 'url_env = "UNSET"', 'url_env = "TYPO"']
    shop.write("".join(f"[[channels]]\n{table}\n" for table in tables) + PLAIN)
    reports = await deliveries(shop, core)
    assert [report.sent for report in reports] == [False, False, False, True]
    reasons = ["not sent: Nothing is listening", "UNSET is not set", "TYPO must be a whole URL"]
    assert all(reason in one.detail for reason, one in zip(reasons, reports, strict=False))
    assert [one.outcome for one in await channel_records(core)] == ["failed"] * 3 + ["ok"] * 2


@pytest.mark.parametrize("path", ["/services/T0/Canary12345", "/canary", "/in?to=canary"])
@pytest.mark.parametrize("table", ['url = "TOOLSPATH"', 'url_env = "HOOK"'])
async def test_the_url_is_kept_secret_even_if_echoed(shop, core, monkeypatch, caplog, table, path):
    monkeypatch.setenv("HOOK", shop.upstream.url + path)
    shop.write(f"[[channels]]\n{table}".replace("PATH", path))
    shop.other = lambda call: call.reply(f"Cannot POST {call.target}".encode(), 404)
    with caplog.at_level(logging.INFO):
        [report] = await deliveries(shop, core)
    assert shop.upstream.calls[-1].target == path
    assert "canary" not in (report.detail + caplog.text).lower()
    shop.write("")
    await assert_nowhere(core, "canary", 4)


async def test_a_channel_gets_the_exact_answer_and_its_record_no_secret(shop, core):
    shop.write(f'{PLAIN}[[channels]]\nurl = "TOOLS/canary"')
    answer = f"Post to {shop.upstream.url}/canary"
    await deliveries(shop, core, answer)
    assert shop.upstream.calls[1].json["text"] == answer
    sent = [entry for entry in await logged(core) if entry.record.kind == "channel"]
    assert sent and "canary" not in repr(sent)


async def test_a_failed_run_delivers_nothing(shop, core):
    shop.turns.append(lambda call: call.reply(b"", 404))
    assert (await shop.run(core)).outcome == "failed"
    assert len(shop.upstream.calls) == 1


async def test_a_cancel_while_waiting_leaves_it_sent_and_unacknowledged(shop, core):
    shop.other = lambda call: call.closed_by_caller()
    running = asyncio.create_task(shop.says("42").run(core))
    await eventually(lambda: any("Ackn" in one.summary for one in core.bus.in_flight.values()))
    running.cancel()
    assert [record.outcome for record in await channel_records(core)] == ["ok", "cancelled"]


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("", "needs url or url_env"),
        ('url = "hooks.test/CANARY"', "must be a whole URL"),
        ('url_env = "https://hooks.test/CANARY"', "must name an environment variable"),
        ('url_env = "A"\nformat = "teams"', "'plain' or 'slack'"),
    ],
)
def test_a_wrong_table_is_explained_without_its_url(shop, core, table, problem):
    shop.write(f"[[channels]]\n{table}")
    [said] = core.runtime.agents()[1]
    assert (problem in said, "CANARY" in said) == (True, False)
