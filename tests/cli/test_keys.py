import stat

import pytest

from mellow.base.errors import UsageError
from mellow.ingest.server.keys import KeyRing
from tests.support.command import mellow
from tests.support.leaks import everything_in
from tests.support.wire import CHAT, ask


@pytest.mark.slow
async def test_a_key_is_shown_once_stored_hashed_and_revoked_at_once(home, gateway):
    made = await mellow("keys", "create", "ci", "--scope", "models", "Read", "--expires", "30d")
    key = made.out.removesuffix("\n")
    assert (made.status, key[:4], len(key)) == (0, "mlw_", 52)
    assert (await ask(gateway, "POST", CHAT, f"X-Mellow-Key: {key}")).status == 200
    listed = (await mellow("keys", "list", "--json")).json
    assert (listed["name"], listed["scopes"], listed["expired"]) == (
        "ci",
        ["models", "read"],
        False,
    )
    assert listed["expires_at"] > listed["created_at"]
    assert (await mellow("keys", "revoke", "ci")).status == 0
    assert (await ask(gateway, "POST", CHAT, f"X-Mellow-Key: {key}")).status == 401
    assert key[4:].encode() not in everything_in(home)
    assert stat.S_IMODE(home.data_file("keys.json").stat().st_mode) == 0o600


@pytest.mark.slow
@pytest.mark.parametrize(("expires", "said"), [("2001-01-01", "in the past"), ("", "--expires")])
async def test_a_bad_expiry_makes_no_key(home, expires, said):
    result = await mellow("keys", "create", "ci", "--scope", "read", "--expires", expires)
    assert (result.status, result.out, said in result.err) == (2, "", True)
    assert KeyRing(home).all() == []


@pytest.mark.parametrize(
    ("name", "scope", "said"),
    [("ci", "read", "exists"), ("a b", "read", "name"), ("b", "model", "Did you mean models")],
)
def test_a_bad_name_or_scope_changes_nothing(home, name, scope, said):
    ring = KeyRing(home)
    key = ring.create("ci", ["admin"])
    with pytest.raises(UsageError, match=said):
        ring.create(name, [scope])
    assert ring.all() == [ring.find(key)]
