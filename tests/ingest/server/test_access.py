import pytest

from mellow.base.units import now
from mellow.ingest.server.api.routes import ROUTES
from mellow.ingest.server.keys import KeyRing
from tests.support.leaks import assert_nowhere
from tests.support.settings import write_settings
from tests.support.waiting import logged
from tests.support.wire import CHAT, ask, connection

PROVIDER_KEY = "provider-CANARY-42"
SCOPES = {"models", "agents", "agent:shop", "agent:other", "read", "ingest", "admin"}
# Which scopes open each route, besides `admin`. A route that is new must be added here.
OPENED_BY = {
    "GET /health": SCOPES,
    "GET /openapi.json": SCOPES,
    "GET /v1/identity": SCOPES,
    **{f"GET /v1/{x}": {"read"} for x in ("activity", "activity/{id}", "traces/{id}", "events")},
    **{f"POST /v1/{x}": {"models"} for x in ("responses", "embeddings", "messages")},
    **{f"POST {x}": {"models"} for x in (CHAT, "/api/chat", "/p/{provider}/{rest}")},
    "GET /v1/models": {"models"},
    "GET /v1/agents": {"agents"},
    "POST /v1/agents/{name}/run": {"agents", "agent:shop"},
    "POST /v1/traces": {"ingest"},
}
FREE_ON_LOOPBACK = ({"models"}, {"ingest"}, SCOPES)


@pytest.fixture
def ring(home):
    return KeyRing(home)


@pytest.fixture
def paid(home, upstream, monkeypatch):
    """Mellow holds a key for the provider."""
    monkeypatch.setenv("PAID_KEY", PROVIDER_KEY)
    table = f'[providers.local]\nbase_url = "{upstream.url}/v1"\napi_key_env = "PAID_KEY"'
    write_settings(home, table)


@pytest.fixture
def remote(monkeypatch):
    """Every caller seems to be on another machine."""
    monkeypatch.setattr("mellow.ingest.server.gateway.is_loopback", lambda address: False)


def bearer(key):
    return f"Authorization: Bearer {key}"


async def test_a_loopback_caller_needs_no_key_for_what_costs_nothing(gateway):
    for method, target in [("GET", "/health"), ("GET", "/"), ("GET", "/v1/models"), ("POST", CHAT)]:
        assert (await ask(gateway, method, target)).status == 200
    for method, target in [("GET", "/openapi.json"), ("POST", "/v1/traces")]:
        assert (await ask(gateway, method, target)).status not in (401, 403)


async def status_of(gateway, route, *headers):
    target = route.path.format(name="shop", id="abc", provider="local", rest="x")
    async with connection(gateway) as client:  # The live log has no end to wait for.
        client.send(route.method, target, *headers)
        return (await client.head()).status


async def test_each_route_checks_its_scope(gateway, upstream, ring, monkeypatch):
    keys = {scope: ring.create(scope.replace(":", "-"), [scope]) for scope in SCOPES}
    for route in ROUTES:
        opening = OPENED_BY[f"{route.method} {route.path}"]
        for scope, key in keys.items():
            upstream.calls.clear()
            status = await status_of(gateway, route, bearer(key))
            if scope in (*opening, "admin"):
                assert status not in (401, 403), (route.path, scope)
            else:
                assert (status, upstream.calls) == (403, []), (route.path, scope)
        if opening not in FREE_ON_LOOPBACK:
            assert await status_of(gateway, route, bearer("not-mellows")) == 401, route.path
    monkeypatch.setattr("mellow.ingest.server.gateway.is_loopback", lambda address: False)
    assert [r.path for r in ROUTES if await status_of(gateway, r) != 401] == ["/health"]


async def test_another_machine_gets_only_health_without_a_key(remote, gateway, upstream, ring):
    assert (await ask(gateway, "GET", "/health")).status == 200
    for target in ("/", "/v1/models", "/openapi.json", "/v1/traces", CHAT, "/p/local/x"):
        for method in ("GET", "POST"):
            got = await ask(gateway, method, target, bearer("its-own"), "X-Forwarded-For: ::1")
            assert (got.status, got.header("www-authenticate")) == (401, "Bearer")
    assert upstream.calls == []
    assert (await ask(gateway, "POST", CHAT, bearer(ring.create("a", ["models"])))).status == 200


async def test_spending_mellows_key_needs_the_models_scope(paid, server, gateway, upstream, ring):
    for target in (CHAT, "/p/local/chat/completions"):
        assert (await ask(gateway, "POST", target)).status == 401
    assert (await ask(gateway, "POST", CHAT, bearer(ring.create("r", ["read"])))).status == 403
    assert upstream.calls == []
    assert [entry.record.outcome for entry in await logged(server, 3)] == ["denied"] * 3


@pytest.mark.parametrize(
    "place",
    [
        "Authorization: Bearer {}",
        "authorization: bearer {}",
        "x-api-key: {}",
        "api-key: {}",
        "x-goog-api-key: {}",
        "X-Mellow-Key: {}",
        "X-Anything: key={}",
        "?key={}",
    ],
)
async def test_a_mellow_key_is_swapped_for_the_providers(
    paid, server, gateway, upstream, ring, place
):
    key = ring.create("ci", ["models"])
    where = [CHAT + place.format(key)] if place[0] == "?" else [CHAT, place.format(key)]
    assert (await ask(gateway, "POST", *where)).status == 200
    [call] = upstream.calls
    assert call.header("authorization") == f"Bearer {PROVIDER_KEY}"
    assert "mlw_" not in repr(call)
    await assert_nowhere(server, key)
    [entry] = await assert_nowhere(server, PROVIDER_KEY)
    assert [mask.variable for mask in entry.content.masks] == ["PAID_KEY"]


async def test_another_credential_passes_and_mellow_adds_none(paid, gateway, upstream, ring):
    key = ring.create("ci", ["models"])
    await ask(gateway, "POST", CHAT, "x-api-key: own")
    await ask(gateway, "POST", CHAT, "x-api-key: own", f"X-Mellow-Key: {key}")
    await ask(gateway, "POST", f"{CHAT}?key=own&api_key={key.replace('_', '%5F')}")
    assert [call.header("x-api-key") for call in upstream.calls] == ["own", "own", None]
    assert upstream.calls[2].target == f"{CHAT}?key=own"
    assert [call.header("authorization") for call in upstream.calls] == [None] * 3
    assert "mlw" not in repr(upstream.calls)


async def test_text_that_only_starts_like_a_key_is_relayed(gateway, upstream):
    assert (await ask(gateway, "POST", f"{CHAT}?db=mlw_prod", "X-Title: mlw_bot")).status == 200
    assert upstream.calls[0].header("x-title") == "mlw_bot"


async def test_a_bad_expired_or_revoked_key_is_401_at_once(gateway, upstream, ring):
    key = ring.create("ci", ["models"])
    assert (await ask(gateway, "POST", CHAT, bearer(key))).status == 200
    ring.revoke("ci")
    expired = ring.create("old", ["models"], now() - 1)
    for line in (bearer(key), bearer(expired), bearer(key[:20]), "X-Mellow-Key: \xff"):
        assert (await ask(gateway, "POST", CHAT, line)).status == 401
    assert len(upstream.calls) == 1


async def test_a_damaged_key_file_lets_nobody_in(home, gateway, ring):
    key = ring.create("ci", ["models"])
    home.data_file("keys.json").write_text("[{")
    got = await ask(gateway, "POST", CHAT, bearer(key))
    assert (got.status, "keys.json" in got.message) == (503, True)


@pytest.mark.parametrize(
    "headers",
    [
        ["Host: other.example"],
        ["Host: localhost.other.example:80"],
        ["Host: mlw_" + "0" * 48],
        ["Origin: https://other.example", "Content-Type: text/plain"],
        ["Host: other.example", "Origin: http://other.example"],
        ["Origin: null"],
        ["Origin: http://localhost:1"],
        ["Sec-Fetch-Site: cross-site"],
    ],
)
async def test_web_pages_are_refused_on_every_route(gateway, upstream, ring, headers):
    key = bearer(ring.create("all", ["admin"]))
    assert {await status_of(gateway, route, key, *headers) for route in ROUTES} == {403}
    assert upstream.calls == []


async def test_settings_admit_a_containers_host_name_and_an_origin(home, gateway):
    allowed = 'allowed_hosts = ["Host.Docker.Internal"]\nallowed_origins = ["http://app.test"]'
    write_settings(home, server=allowed)
    for line in ("Host: host.docker.internal:80", "Origin: http://app.test", f"Origin: {gateway}"):
        assert (await ask(gateway, "GET", "/health", line)).status == 200


async def test_the_gateway_is_not_a_forward_proxy(gateway, upstream):
    assert (await ask(gateway, "GET", f"{upstream.url}/v1/x")).status == 404
    assert upstream.calls == []
