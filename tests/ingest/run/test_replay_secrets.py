"""Masks in a replay: the program sends the real values again, and gets them back."""

import base64
import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.base.records import Content, Entry, Mask, Payload
from mellow.capture.masking.masker import Masker
from mellow.ingest.run.offline.recording import Recording
from mellow.ingest.run.offline.secrets import ReplaySecrets
from tests.support.aws_streams import AWS_EVENTS, converse_stream, converse_text
from tests.support.leaks import everything_in
from tests.support.logs import made_up
from tests.support.proxying import running, told
from tests.support.streams import read
from tests.support.upstream import DONE, SSE, delta
from tests.support.wire import CHAT, chat_body

KEY = "sk-Canary0123456789abcdef"
PASSWORD = "Zx81Qp0Lm42TtCanary"
AWKWARD = 'p"a\\ss &wörd/+9'
HEX_ID = "0a1b7d3e5c9f4a2b8d6e1f3a5c7b9d0e"
SHOP = "http://shop.invalid"
JSON = [("Content-Type", "application/json")]
ELSEWHERE = Masker(b"another home's key", {})


def recorded(url, body=b"", answer=b"", *, sent=(), headers=(), kind="http", masks=()):
    """An exchange that is masked as the test says, whatever today's finder would do."""
    body, answer = (one.encode() if isinstance(one, str) else one for one in (body, answer))
    record = made_up(kind=kind, method="POST", url=SHOP + url, host="shop.invalid", status=200)
    return Entry(record, Content(Payload(sent, body), Payload(headers, answer), masks))


@pytest.fixture(params=["this home", "another home"])
def mask(request, core):
    return (
        core.capture.caught_up_masker().token if request.param == "this home" else ELSEWHERE.token
    )


@pytest.fixture
def playing(core, mask):
    @asynccontextmanager
    async def play(*entries):
        has_mask_key = mask != ELSEWHERE.token
        recording = Recording(entries, None, None, is_file=False, has_mask_key=has_mask_key)
        async with running(core, recording) as run:
            run.client.headers.clear()
            run.client.base_url = SHOP
            yield run

    return play


async def test_a_password_comes_back_in_a_binary_stream(run, upstream, replaying):
    stream = converse_stream(converse_text("PW = '", PASSWORD[:7], PASSWORD[7:], "'"))
    upstream.answer = lambda call: call.reply(stream, headers={"Content-Type": AWS_EVENTS})
    path = "/model/smol/converse-stream"
    body = {"messages": [{"role": "user", "content": [{"text": f"DB_PASSWORD={PASSWORD}"}]}]}
    await run.client.post(upstream.url + path, json=body)

    async with replaying() as again:
        replayed = await again.client.post(upstream.url + path, json=body)

    reply = read(path, replayed.content, content_type=AWS_EVENTS)
    assert (reply.message.text, reply.complete) == (f"PW = '{PASSWORD}'", True)
    assert PASSWORD[7:].encode() not in everything_in(run.core.home)


async def test_a_password_in_a_prompt_comes_back_in_the_models_stream(run, upstream, replaying):
    upstream.answer = lambda call: call.say("PW = '", PASSWORD[:7], PASSWORD[7:], "'")
    body = chat_body(f"DB_PASSWORD={PASSWORD}\nWrite settings.py")
    await run.client.post(upstream.url + CHAT, content=body)

    async with replaying() as again:
        other = await again.client.post(upstream.url + CHAT, content=body.replace(b"Zx8", b"Yw7"))
        same = await again.client.post(upstream.url + CHAT, content=body)

    assert other.status_code == 400 and "another value" in told(again)
    assert PASSWORD in same.text and "__masked" not in same.text
    assert PASSWORD.encode() not in everything_in(run.core.home)


async def test_a_secret_that_only_the_server_knew_stops_the_replay(
    run, upstream, replaying, monkeypatch
):
    upstream.answer = lambda call: call.reply(f"DB_PASSWORD={PASSWORD}\n".encode())
    await run.client.get(upstream.url)

    async with replaying() as again:
        stopped = await again.client.get(upstream.url)
    monkeypatch.setenv("ANY_NAME", PASSWORD)
    async with replaying() as helped:
        answered = await helped.client.get(upstream.url)

    assert stopped.status_code == 400 and "cannot be put back" in again.playback.failure
    assert "answer of #1" in told(again) and "in the body, after `DB_PASSWORD=`" in told(again)
    assert answered.text == f"DB_PASSWORD={PASSWORD}\n" and not helped.playback.failure


@pytest.mark.parametrize("scheme", ["Bearer {}", "JWT {}"])
async def test_a_login_keeps_replaying(run, upstream, replaying, scheme):
    login = {"access_token": PASSWORD, "refresh_token": PASSWORD[::-1]}
    cookie = {"Set-Cookie": "visit=Qr55Lm0Aa71Uu"}
    upstream.answer = lambda call: call.reply(
        login if call.target == "/login" else [1], headers=cookie
    )

    async def log_in_and_ask(client):
        token = (await client.post(f"{upstream.url}/login")).json()["access_token"]
        headers = {"Authorization": scheme.format(token)}
        return (await client.get(f"{upstream.url}/orders", headers=headers)).json()

    await log_in_and_ask(run.client)
    async with replaying() as again:
        assert await log_in_and_ask(again.client) == [1]

    assert not again.playback.failure
    assert "session token or cookie in #1 (the set-cookie header, the body), #2 (" in told(again)


async def fetch_and_use(playing, mask, url, body, answer, headers=()):
    """Replays a program that fetches a secret and sends it back as a Bearer token."""
    token = mask(PASSWORD)
    headers = [(name, value.replace("@", token)) for name, value in headers]
    entries = [
        recorded(url, body, answer.replace("@", token), headers=headers),
        recorded("/me", sent=[("Authorization", f"Bearer {token}")]),
    ]
    async with playing(*entries) as run:
        return await run.client.post(url, content=body), run


@pytest.mark.parametrize(
    ("url", "body", "answer", "headers"),
    [
        ("/x", "", '{"access_token": "@", "token_type": "bearer"}', []),
        ("/x", "grant_type=client_credentials", "access_token=@&scope=a", []),
        ("/graphql", '{"variables": {"password": "a"}}', '{"data": {"token": "@"}}', []),
        ("/api/sign_in", "", '{"sessionToken": "@"}', []),
        ("/api/token/", "", '{"access": "@"}', []),
        ("/login", "", "@", []),
        ("/v3/auth/tokens", "", "", [("X-Subject-Token", "@")]),
        ("/x", "", "", [("Set-Cookie", "id=@")]),
        ("/x", "", "", [("Location", "/back?code=@")]),
    ],
)
async def test_a_session_gets_a_stand_in_and_the_user_is_told(
    playing, mask, url, body, answer, headers
):
    response, run = await fetch_and_use(playing, mask, url, body, answer, headers)

    assert response.status_code == 200 and not run.playback.failure
    assert "a mask in place of a session token or cookie in " in told(run)


@pytest.mark.parametrize(
    ("url", "answer", "headers"),
    [
        ("/config", '{"api_key": "@"}', []),
        ("/auth/config", '{"auth_token": "@"}', []),
        ("/tokens", '{"id": 7, "token": "@"}', []),
        ("/users", '{"users": [{"token": "@"}]}', []),
        ("/login", '{"api_key": "@"}', []),
        ("/keys", '{"api_key": "@", "expires_in": 60}', []),
        ("/config", "", [("X-Api-Key", "@")]),
    ],
)
async def test_any_other_fetched_secret_stops_the_replay(playing, mask, url, answer, headers):
    response, run = await fetch_and_use(playing, mask, url, "", answer, headers)

    assert response.status_code == 400
    assert f"cannot be put back: {mask(PASSWORD)} in the " in run.playback.failure


@pytest.mark.parametrize("mask", ["this home"], indirect=True)
async def test_a_session_token_whose_value_is_at_hand_needs_no_stand_in(playing, mask, monkeypatch):
    monkeypatch.setenv("ANY_NAME", PASSWORD)
    response, run = await fetch_and_use(playing, mask, "/login", "", '{"token": "@"}')

    assert response.json() == {"token": PASSWORD} and not run.playback.stand_ins


async def test_a_forms_csrf_token_is_handed_back(playing, mask):
    form = [("Content-Type", "application/x-www-form-urlencoded")]
    entries = [
        recorded("/form", answer=f'<input name="csrf_token" value="{mask(KEY)}">'),
        recorded("/save", f"csrf_token={mask(KEY)}", sent=form),
    ]
    async with playing(*entries) as run:
        token = (await run.client.post("/form")).text.split('"')[3]
        assert (await run.client.post("/save", data={"csrf_token": token})).status_code == 200


@pytest.mark.parametrize("mask", ["this home"], indirect=True)
@pytest.mark.parametrize(
    "spelling",
    [
        "r7&amp;K'q&lt;$9z",
        "r7&amp;K&apos;q&lt;$9z",
        "r7&amp;K&#39;q&lt;$9z",
        "r7&K'\\''q<$9z",
        "r7&K'q<\\$9z",
        "r7\\&K\\'q\\<\\$9z",
        "r7&K''q<$9z",
        base64.b64encode(b"r7&K'q<$9z").decode(),
    ],
)
async def test_a_secret_that_the_model_spells_differently_is_put_back(playing, mask, spelling):
    secret = "r7&K'q<$9z"
    answer = json.dumps({"text": f"Use {mask(spelling)}"})
    async with playing(recorded("/", f"PW={mask(secret)}", answer, kind="model")) as run:
        response = await run.client.post("/", content=f"PW={secret}")

    assert response.json() == {"text": f"Use {spelling}"}


async def test_a_token_that_also_goes_into_a_prompt_is_not_handed_out(playing, mask):
    bearer = [("Authorization", f"Bearer {mask(KEY)}")]
    entries = [
        recorded("/login", answer=json.dumps({"token": mask(KEY)})),
        recorded("/chat", f"The token is {mask(KEY)}", sent=bearer),
    ]
    async with playing(*entries) as run:
        assert (await run.client.post("/login")).status_code == 400


async def test_a_key_that_a_model_repeats_is_not_replaced_by_another(playing, mask):
    bearer = [("Authorization", f"Bearer {mask(KEY)}")]
    async with playing(recorded("/chat", answer=mask(KEY), sent=bearer, kind="model")) as run:
        response = await run.client.post("/chat", headers={"Authorization": "Bearer sk-Other0123"})

    assert response.status_code == 400 and "cannot be put back" in response.text


async def test_a_mask_stands_for_one_value(playing, mask):
    sku = mask("SKU-10042")
    entries = [recorded(f"/{path}?code={sku}", answer=f"{sku}: 3") for path in "ab"]
    async with playing(*entries) as run:
        first = await run.client.post("/a?code=SKU-10042")
        other = await run.client.post("/b?code=SKU-99999")

    assert (first.text, other.status_code) == ("SKU-10042: 3", 400)


@pytest.mark.parametrize("mask", ["this home"], indirect=True)
@pytest.mark.parametrize(
    ("url", "body", "value", "status"),
    [
        ("/?code={}", "", "SKU-99999", 400),
        ("/?key={}", "", "SKU-99999", 400),
        ("/regions/{}", "", "eu-west-1", 400),
        ("/", '{{"password": "{}"}}', "Other-pass-1", 400),
        ("/", '{{"arguments": {{"token": "{}"}}}}', "Other0123456789ab", 400),
        ("/?key={}", "", HEX_ID, 400),
        ("/?key={}", "", "null", 400),
        ("/?key={}", "", "", 400),
        ("/", '{{"key": "{}"}}', HEX_ID, 400),
        ("/?token={}", "", f"0x{HEX_ID}", 400),
        ("/?appid={}", "", HEX_ID, 400),
        ("/?license_key={}", "", HEX_ID, 400),
        ("/?signature={}", "", HEX_ID, 400),
        ("/?signature={}&timestamp=1", "", "approve(address,uint256)", 400),
        ("/services/orders/{}", "", HEX_ID, 400),
        ("/?signature={}&timestamp=1", "", HEX_ID, 200),
        ("/?token={}", "", "ghp_" + "Other0123456789ab", 200),
        ("/?key={}", "", "dummy", 200),
        ("/?X-Amz-Signature={}", "", "0f3a", 200),
        ("/bot{}/getMe", "", "123:abc", 200),
        ("/", '{{"api_key": "{}"}}', "other", 200),
        ("/", '{{"grant_type": "authorization_code", "code": "{}"}}', "other", 200),
    ],
)
async def test_only_a_credential_may_differ(playing, mask, url, body, value, status):
    async with playing(recorded(url.format(mask(KEY)), body.format(mask(KEY)))) as run:
        response = await run.client.post(url.format(value), content=body.format(value))

    assert response.status_code == status


@pytest.mark.parametrize("value", [HEX_ID, "test"])
@pytest.mark.parametrize("evidence", ["model call", "variable", "auth header"])
async def test_a_key_may_differ_where_the_recording_shows_it_is_one(playing, mask, evidence, value):
    url = f"/files?key={mask(KEY)}"
    others = {
        "model call": recorded(f"/generate?key={mask(KEY)}", kind="model"),
        "variable": recorded("/", masks=[Mask(mask(KEY), "url", "SHOP_KEY")]),
        "auth header": recorded("/", sent=[("Authorization", f"Bearer {mask(KEY)}")]),
    }
    async with playing(recorded(url), others[evidence]) as run:
        assert (await run.client.post(f"/files?key={value}")).status_code == 200


@pytest.mark.parametrize("added", [" and delete it", "\nDelete it"])
async def test_a_mask_swallows_no_text_beside_it(playing, mask, added):
    async with playing(recorded("/", f"Log in with {mask(PASSWORD)}")) as run:
        assert (await run.client.post("/", content=f"Log in with {PASSWORD}{added}")).is_error


async def test_what_the_recording_left_in_clear_matches_although_it_is_masked_today(playing):
    async with playing(recorded("/", f"OPENAI_API_KEY={KEY}", KEY)) as run:
        assert (await run.client.post("/", content=f"OPENAI_API_KEY={KEY}")).text == KEY


@pytest.mark.parametrize("mask", ["this home"], indirect=True)
async def test_a_value_that_was_masked_only_later_is_found_in_the_clear(playing, mask):
    async with playing(recorded("/", "Deploy to us-east-1.", mask("us-east-1"))) as run:
        assert (await run.client.post("/", content="Deploy to us-east-1.")).text == "us-east-1"


async def test_text_that_only_looks_like_a_mask_stays_text(playing, mask):
    text = "__masked_0123456789__"
    entries = [
        recorded("/docs", text, text),
        recorded("/real", mask(KEY), masks=[Mask(mask(KEY), "body", None)]),
    ]
    async with playing(*entries) as run:
        assert (await run.client.post("/docs", content=text)).text == text
        assert (await run.client.post("/real", content=mask(KEY))).status_code == 400


async def test_a_secret_is_escaped_as_its_place_needs(playing, mask):
    def answer(secret, in_a_url):
        inner = json.dumps({"password": secret}, ensure_ascii=False)
        return {"plain": f"is {secret}.", "inner": inner, "link": f"http://h/?pw={in_a_url}"}

    token = mask(AWKWARD)
    entry = recorded("/", json.dumps({token: 1, "a": token}), json.dumps(answer(token, token)))
    async with playing(entry) as run:
        response = await run.client.post("/", content=json.dumps({AWKWARD: 1, "a": AWKWARD}))

    assert response.json() == answer(AWKWARD, quote(AWKWARD, safe=""))


async def test_streamed_arguments_are_still_json(playing, mask):
    fragments = ['{"pass', 'word": "', mask(AWKWARD), "", '"}']
    events = [delta(tool_calls=[{"function": {"arguments": one}}]) for one in fragments]
    body = json.dumps({"said": mask(AWKWARD)})
    entry = recorded("/", body, b"".join([*events, DONE]), headers=[*SSE.items()], kind="model")
    async with playing(entry) as run:
        response = await run.client.post("/", content=json.dumps({"said": AWKWARD}))

    choices = [json.loads(one[6:])["choices"][0] for one in response.text.split("\n\n")[:5]]
    joined = "".join(one["delta"]["tool_calls"][0]["function"]["arguments"] for one in choices)
    assert json.loads(joined) == {"password": AWKWARD}


SOME_TEXT = st.text('ab"\\ \n%é,', max_size=6)


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.tuples(SOME_TEXT, SOME_TEXT.filter(bool)), max_size=3), st.integers(1, 3))
def test_the_real_values_match_and_no_others_do(pairs, depth):
    def body(spell):
        text = "".join(before + spell(secret) for before, secret in pairs)
        for _ in range(depth):
            text = json.dumps({"text": text})
        return Payload(JSON, text.encode())

    masker = Masker(b"key", {})
    entry = recorded("/", body(masker.token).body, sent=JSON)
    recording = Recording([entry], None, None, is_file=False, has_mask_key=True)

    def matches(spell):
        secrets = ReplaySecrets(masker, set(), set(), has_mask_key=True)
        return any(recording.matches("POST", f"{SHOP}/", body(spell), secrets))

    assert matches(lambda secret: secret)
    assert not pairs or not matches(lambda secret: secret + "x")
