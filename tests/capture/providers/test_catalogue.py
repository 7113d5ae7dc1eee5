import pytest

from mellow.base.errors import UsageError
from mellow.capture.providers.provider import Provider
from tests.support.settings import write_settings
from tests.support.upstream import Upstream


async def test_only_candidates_that_list_models_are_found(home, core, monkeypatch):
    async with Upstream(["a", "b\ud83d"]) as running, Upstream() as gateway:
        async with Upstream() as stopped:
            pass
        servers = {"running": running, "stopped": stopped, "mellow": gateway}
        candidates = [Provider(name, "openai", one.url) for name, one in servers.items()]
        monkeypatch.setattr(
            "mellow.capture.providers.catalogue.local_candidates", lambda _: candidates
        )
        monkeypatch.setattr("mellow.capture.providers.catalogue.hosted_providers", lambda _: [])
        core.catalogue.gateway_port = gateway.port
        assert await core.catalogue.listings() == []
        home.settings_file.write_text("discover = true")
        [listing] = await core.catalogue.listings()
    assert (listing.provider.name, listing.models) == ("running", ["a", "b\ufffd"])


async def test_a_declared_provider_that_cannot_list_says_why(home, core):
    async with Upstream() as stopped:
        table = f'base_url = "{stopped.url}"'
    write_settings(home, f'[providers.a]\n{table}\n[providers.b]\n{table}\napi_key_env = "B_KEY"')
    down, keyless = await core.catalogue.listings()
    assert "Nothing is listening" in down.problem
    assert "B_KEY, which was not set" in keyless.problem


async def test_a_misspelt_provider_gets_a_suggestion(upstream, core):
    with pytest.raises(UsageError, match="Did you mean local"):
        await core.catalogue.provider("locla")
