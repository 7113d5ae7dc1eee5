import pytest

from mellow.capture.context import Context
from mellow.capture.exchange import Request
from tests.support.waiting import logged

PINGMATE = Context("pingmate")


@pytest.mark.parametrize("target", ["/a/../b", "/a//b/./c?d=%2f"])
async def test_a_target_is_sent_as_it_was_recorded(core, upstream, target):
    await core.sender.send(PINGMATE, Request("GET", upstream.url + target))

    assert upstream.calls[0].target == target


async def test_a_redirect_to_nowhere_is_still_a_response(core, upstream):
    upstream.answer = lambda call: call.reply(b"", 302, {"Location": "mailto:a"})

    sent = await core.sender.send(PINGMATE, Request("GET", upstream.url))

    assert sent.entry.record.status == 302
    assert ("Location", "mailto:a") in sent.entry.content.response.headers


async def test_each_phase_is_timed_and_stored(core, upstream):
    for _ in range(2):
        await core.sender.send(PINGMATE, Request("GET", upstream.url), connect_anew=True)

    for record, content in await logged(core, 2):
        phases, ends = zip(*content.phase_ends_us, strict=True)
        assert phases == ("connect", "first byte")
        assert 0 < ends[0] <= ends[1] <= record.duration_us


async def test_an_exchange_ends_even_if_its_caller_fails(core, upstream):
    with pytest.raises(ZeroDivisionError):
        await core.sender.send(PINGMATE, Request("GET", upstream.url), on_start=lambda _: 1 / 0)

    assert len(await logged(core)) == 1


async def test_a_url_never_reaches_pythons_logging(core, upstream, caplog):
    caplog.set_level("INFO")

    await core.sender.send(PINGMATE, Request("GET", f"{upstream.url}/?key=CANARY123456"))

    assert upstream.calls and "CANARY" not in caplog.text


async def test_a_connection_is_reused_after_a_response_larger_than_its_buffer(core, upstream):
    body = b"0123456789abcdef" * 2**17
    upstream.answer = lambda call: call.reply(body)

    for _ in range(2):
        sent = await core.sender.send(PINGMATE, Request("POST", upstream.url, [], body))
        assert sent.body == body

    assert [call.body for call in upstream.calls] == [body, body]
    assert len({call.writer for call in upstream.calls}) == 1
