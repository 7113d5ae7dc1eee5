import pytest

from mellow.capture.http.sender import SendOptions
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.replay import MOST_REDIRECTS
from tests.support.asking import send_draft
from tests.support.traffic import JSON
from tests.support.upstream import Upstream

FOLLOW = SendOptions(follow_redirects=True)
SECRETS = [("Authorization", "Bearer key-123456"), ("Cookie", "a=b"), ("X-Copy", "key-123456")]


def redirect_once(upstream, status, location):
    def answer(call):
        if len(upstream.calls) == 1:
            return call.reply(status=status, headers={"Location": location})
        return call.reply({})

    upstream.answer = answer


@pytest.mark.parametrize(
    ("status", "method", "body"),
    [(301, "GET", b""), (303, "GET", b""), (307, "POST", b"{}"), (308, "POST", b"{}")],
)
async def test_each_hop_is_a_record_with_the_method_that_http_asks_for(
    core, upstream, status, method, body
):
    redirect_once(upstream, status, "/next")
    entry = await send_draft(core, Draft("POST", upstream.url, [*JSON, *SECRETS], b"{}", FOLLOW))
    call = upstream.calls[1]
    assert (call.method, call.target, call.body) == (method, "/next", body)
    assert call.header("authorization") == "Bearer key-123456"
    assert (await core.log.find(entry.record.parent_id)).status == status


async def test_redirects_are_followed_only_on_request(core, upstream):
    redirect_once(upstream, 302, "/next")
    assert (await send_draft(core, Draft(url=upstream.url))).record.status == 302


async def test_another_origin_gets_no_secret_header(core, upstream):
    async with Upstream() as other:
        redirect_once(upstream, 307, other.url)
        await send_draft(core, Draft("GET", upstream.url, [*SECRETS, ("X-A", "1")], b"", FOLLOW))
        assert [name for name, _ in other.calls[0].headers] == ["Host", "X-A"]


async def test_another_origin_gets_no_body_with_a_secret(core, upstream):
    async with Upstream() as other:
        redirect_once(upstream, 307, other.url)
        draft = Draft("POST", upstream.url, JSON, b'{"password": "hunter2-x"}', FOLLOW)
        assert ((await send_draft(core, draft)).record.status, other.calls) == (307, [])


@pytest.mark.parametrize(
    "location", ["ftp://127.0.0.1/", "http://[broken", "http://127.0.0.1:99999/"]
)
async def test_a_location_that_is_no_web_address_ends_the_send(core, upstream, location):
    redirect_once(upstream, 302, location)
    assert (await send_draft(core, Draft(url=upstream.url, options=FOLLOW))).record.status == 302


async def test_a_loop_ends(core, upstream):
    upstream.answer = lambda call: call.reply(status=302, headers={"Location": "/"})
    await send_draft(core, Draft(url=upstream.url, options=FOLLOW))
    assert len(upstream.calls) == MOST_REDIRECTS + 1
