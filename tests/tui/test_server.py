import re

import httpx

from mellow.base.text import plain_text
from mellow.ingest.server.api.examples import example_of
from mellow.ingest.server.api.openapi import describe
from mellow.ingest.server.api.routes import ROUTES
from mellow.ingest.server.keys import SCOPES, KeyRing
from mellow.views.reference import Reference
from tests.support.doctor import write_agent
from tests.support.leaks import everything_in
from tests.support.waiting import eventually


async def test_the_doctor_shows_a_failure_probes_and_copies_redacted(home, upstream, dashboard):
    write_agent(home, 'tools = [{ mcp = "no-such-program" }]')
    upstream.answer = lambda call: call.reply({"error": "No credit [/left]"}, 402)
    async with dashboard() as user:
        await user.press("6")
        await user.sees("✗ 1 failed", "There is no program no-such-program", "→ Install it")
        assert all(call.method == "GET" for call in upstream.calls)
        await user.press("G")
        await user.sees("Try it with `P` in Server")

        await user.press("P")
        await user.choose("smol")
        await user.sees("✗ 2 failed", "No credit [/left]", "Add credit")
        await user.lacks("checking")

        await user.press("y")
        assert "$MELLOW_HOME/config.toml" in user.app.clipboard
        assert "No credit" not in user.app.clipboard


async def test_a_key_is_created_shown_once_and_revoked(home, dashboard):
    ring = KeyRing(home)
    async with dashboard() as user:
        await user.press("6", "right")
        await user.sees("There are no access keys")
        await user.press("n")
        await user.type("ci", "up", *"soon", "enter")
        await user.sees("✗", "▸ Expires")
        await user.press("end", "ctrl+u", *"30d")
        for scope in reversed(SCOPES):
            await user.press("up")
            if scope in ("models", "read", "ingest"):
                await user.press("space")
        await user.press("enter", "enter")
        await user.sees("cannot be shown again")
        secret = re.search(r"mlw_\w+", user.screen)[0]
        await user.press("y")
        await user.until(lambda: user.app.clipboard == secret)

        await user.press("escape")
        await user.is_on("read ingest")
        await user.lacks(secret)
        assert ring.find(secret).expires_us

        await user.press("x", "n")
        assert ring.find(secret)
        await user.press("x", "y")
        await user.sees("There are no access keys")
        assert ring.all() == []


async def test_a_route_opens_in_pingmate_with_a_key_that_is_never_stored(home, server, dashboard):
    async with dashboard() as user:
        await user.press("6", "left", "down", "down", "down")
        await user.sees("GET /v1/identity", "scopes")
        await user.press("enter")
        await user.choose("create")
        await user.sees("r send")
        await user.press("r")

        [key] = KeyRing(home).all()
        await user.sees(f'"{key.name}"')
        assert (key.scopes, bool(key.expires_us)) == (["read"], True)
        assert b"mlw_" not in everything_in(home)
        assert "mlw_" not in user.screen


async def test_no_route_is_aimed_at_a_port_where_the_server_is_not(dashboard):
    async with dashboard() as user:
        await user.press("6", "left", "enter")
        await user.sees("Your server is not running")


def test_the_reference_gives_parameters_body_and_scope():
    reference = Reference(describe(ROUTES))
    pages = {
        route.path: "\n".join(map(plain_text, reference.lines(route.method, route.path, None)))
        for route in ROUTES
    }

    assert "limit   integer  in the query, at least 1, at most 1000" in pages["/v1/activity"]
    for text in ("scope agent:NAME", "message       string  required", "tool-call"):
        assert text in pages["/v1/agents/{name}/run"]


async def test_every_routes_example_is_accepted(home, upstream, server, gateway):
    upstream.models = ["smol", "nomic-embed"]
    write_agent(home, "")
    listings, ring = await server.catalogue.listings(), KeyRing(home)
    async with httpx.AsyncClient(base_url=gateway, verify=False) as client:
        for number, route in enumerate(ROUTES):
            example = example_of(route, listings, "shop")
            key = example.scope and ring.create(f"key{number}", [example.scope])
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            sending = client.stream(
                route.method, example.target, json=example.body, headers=headers
            )
            async with sending as response:
                assert response.status_code == 200, route.path
                if route.path != "/v1/events":
                    await response.aread()
                    await eventually(lambda: not server.bus.in_flight)
