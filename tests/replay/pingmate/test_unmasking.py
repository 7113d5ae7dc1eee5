from dataclasses import replace

import pytest

from mellow.base.errors import UsageError
from mellow.core import open_core
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.replay import Replayer
from tests.support.asking import ScriptedUser, send_draft
from tests.support.traffic import JSON, record_http
from tests.support.upstream import Upstream

KEY = "Canary-0123456789"
BEARER = [("Authorization", f"Bearer {KEY}")]


@pytest.fixture
def shop(upstream, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    upstream.answer = lambda call: call.reply({})
    return upstream


async def recorded(home, url, **options):
    """By a process that has ended, so that nothing is remembered."""
    async with open_core(home) as core:
        return Draft.of(await record_http(core, url, **{"headers": BEARER} | options))


async def sent(home, draft, user=None):
    async with open_core(home) as core:
        return await send_draft(core, draft, user)


async def test_secrets_go_back_where_they_were(home, shop):
    body = b'{"api_key": "%s"}' % KEY.encode()
    draft = await recorded(home, f"{shop.url}/?key={KEY}", method="POST", body=body)
    assert KEY not in repr(draft)
    await sent(home, draft)
    [call] = shop.calls
    assert (call.target, call.header("authorization"), call.body) == (
        f"/?key={KEY}",
        BEARER[0][1],
        body,
    )


async def test_a_secret_in_the_path_is_spelled_as_it_was(home, shop, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "123456:Canary")
    draft = await recorded(home, f"{shop.url}/bot123456:Canary/me")
    await sent(home, draft)
    assert ("Canary" in draft.url, shop.calls[0].target) == (False, "/bot123456:Canary/me")


async def test_a_rotated_key_is_taken_from_its_variable(home, shop, monkeypatch):
    again = Draft.of(await sent(home, await recorded(home, shop.url)))
    monkeypatch.setenv("SHOP_KEY", "Rotated-0123456789")
    await sent(home, again)
    assert shop.calls[-1].header("authorization") == "Bearer Rotated-0123456789"


async def test_an_unknown_secret_is_asked_for_and_may_be_left_out(home, shop, monkeypatch):
    draft = await recorded(home, shop.url)
    monkeypatch.delenv("SHOP_KEY")
    with pytest.raises(UsageError, match="SHOP_KEY"):
        await sent(home, draft)
    await sent(home, draft, ScriptedUser("typed-123456"))
    await sent(home, draft, ScriptedUser(""))
    assert [call.header("authorization") for call in shop.calls] == ["Bearer typed-123456", None]


async def test_a_secret_goes_to_another_origin_only_if_the_user_agrees(home, shop):
    draft = await recorded(home, shop.url)
    async with Upstream() as other:
        with pytest.raises(UsageError, match=f"Send it to {other.url}"):
            await sent(home, draft.with_url(other.url))
        assert other.calls == []
        await sent(home, draft.with_url(other.url), ScriptedUser(agrees=True))
        assert other.calls[0].header("authorization") == f"Bearer {KEY}"


async def test_a_mask_that_was_moved_or_copied_is_never_sent(home, shop):
    draft = await recorded(home, shop.url)
    token = draft.masks[0].token
    for moved in (replace(draft, body=token.encode()), Draft(url=shop.url, headers=draft.headers)):
        with pytest.raises(UsageError, match=token):
            await sent(home, moved)
    assert shop.calls == []


async def test_neither_an_import_nor_its_replays_get_a_secret_unasked(home, shop):
    draft = await recorded(home, shop.url, source="import")
    for generation in range(3):
        with pytest.raises(UsageError, match="imported"):
            await sent(home, draft)
        assert len(shop.calls) == generation
        draft = Draft.of(await sent(home, draft, ScriptedUser(KEY)))


async def test_a_replay_of_unknown_descent_gets_only_the_secret_it_carried(home, shop, monkeypatch):
    draft = await recorded(home, shop.url, replay_of="a0000000deadbeef")
    await sent(home, draft)
    monkeypatch.setenv("SHOP_KEY", "Rotated-0123456789")
    with pytest.raises(UsageError, match="SHOP_KEY"):
        await sent(home, draft)
    assert [call.header("authorization") for call in shop.calls] == [f"Bearer {KEY}"]


@pytest.mark.parametrize("spelled", ["{{$env.SHOP_KEY}}", r"\u007b{$env.SHOP_KEY}}"])
async def test_recorded_text_is_not_expanded_even_after_an_edit(home, shop, spelled):
    body = b'{"a": "%s"}' % spelled.encode()
    draft = await recorded(home, shop.url, method="POST", headers=JSON, body=body)
    await sent(home, draft.with_text(("a",), "{{$env.SHOP_KEY}}!"))
    assert shop.calls[0].json == {"a": "{{$env.SHOP_KEY}}!"}


async def test_a_draft_that_was_masked_for_keeping_sends_the_same(shop, core):
    headers = [
        ("Authorization", "Basic ann:hunter2-x"),
        ("X-Api-Key", "typed-123456"),
        ("Cookie", "a=cookie-123456; b={{$env.SHOP_KEY}}"),
        *JSON,
    ]
    body = b'{"api_key": "{{$processEnv SHOP_KEY}}", "password": "typed-654321"}'
    draft = Draft("POST", shop.url + "/?key={{$processEnv SHOP_KEY}}", headers, body)
    kept = draft.masked(core.capture.caught_up_masker()).masked(core.capture.caught_up_masker())
    assert not any(secret in repr(kept) for secret in ("hunter2", "typed-", "cookie-1"))
    replayer = Replayer(core.sender, ScriptedUser())
    request = (await replayer.prepare(kept)).request
    assert request == (await replayer.prepare(draft)).request
    assert request.headers[0] == ("Authorization", "Basic YW5uOmh1bnRlcjIteA==")
