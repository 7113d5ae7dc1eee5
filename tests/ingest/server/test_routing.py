import json

import anthropic
import pytest

from mellow.capture.providers.provider import Provider
from tests.support.settings import write_settings
from tests.support.upstream import Upstream
from tests.support.waiting import logged
from tests.support.wire import CHAT, ask, chat_body


@pytest.fixture
async def other(home, upstream, monkeypatch):
    """A second provider, an Ollama. The first takes a key."""
    monkeypatch.setenv("FIRST_KEY", "first-key-12345")
    upstream.models = ["smol", "both"]
    async with Upstream(["big:latest", "both"]) as other:
        first = f'[providers.first]\nbase_url = "{upstream.url}/v1"\napi_key_env = "FIRST_KEY"'
        write_settings(
            home, f'{first}\n[providers.other]\napi = "ollama"\nbase_url = "{other.url}"'
        )
        yield other


async def test_the_only_provider_gets_any_model(gateway, upstream):
    assert (await ask(gateway, body=chat_body(model="unlisted"))).status == 200
    assert upstream.calls[0].target == CHAT


async def test_the_model_list_holds_every_providers_models(other, gateway):
    listed = json.loads((await ask(gateway, "GET", "/v1/models")).body)["data"]
    assert [(model["owned_by"], model["id"]) for model in listed] == [
        ("first", "smol"),
        ("first", "both"),
        ("other", "big:latest"),
        ("other", "both"),
    ]


async def test_a_call_goes_to_the_provider_that_lists_its_model(other, server, gateway):
    await ask(gateway, "POST", CHAT, "Authorization: Bearer own")
    await ask(gateway, "POST", "/v1/embeddings", body=b'\xef\xbb\xbf{"input":"x","model":"big"}')
    await ask(gateway, "POST", "/api/pull", body=b'{"model":"new"}')
    assert [e.record.provider for e in await logged(server, 3)] == ["first", "other", "other"]


@pytest.mark.parametrize(("model", "status"), [("both", 400), ("nowhere", 404), (None, 400)])
async def test_a_call_without_one_provider_is_told_the_routes(
    other, server, gateway, model, status
):
    got = await ask(gateway, body=chat_body(model=model))
    assert (got.status, "/p/first/… or /p/other/…" in got.message) == (status, True)
    assert (await logged(server))[0].record.outcome == "failed"


async def test_one_providers_key_is_not_routed_to_another(other, gateway, upstream):
    key = "Authorization: Bearer first-key-12345"
    await ask(gateway, "POST", CHAT, key, body=chat_body(model="big"))
    await ask(gateway, "POST", CHAT, key)
    await ask(gateway, "POST", f"/p/other{CHAT}", key)
    sent = [call.header("authorization") for call in (*upstream.calls, *other.calls)]
    assert sent == ["Bearer first-key-12345", None, "Bearer first-key-12345"]


async def test_a_provider_that_is_removed_from_the_settings_is_gone(home, other, gateway):
    await ask(gateway, "GET", "/v1/models")
    write_settings(home)
    assert (await ask(gateway, "GET", "/p/other/x")).status == 404
    assert (await ask(gateway)).status == 503


async def test_the_gateway_is_never_its_own_provider(home, gateway):
    write_settings(home, f'[providers.me]\nbase_url = "{gateway}/v1"')
    assert (await ask(gateway)).status == 503


async def test_a_remote_provider_is_reached_through_the_users_proxy(
    home, server, gateway, monkeypatch
):
    async with Upstream() as proxy:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.port}")
        base_url = f"http://p{proxy.port}.invalid"
        write_settings(home, f'[providers.far]\nbase_url = "{base_url}"')
        assert (await ask(gateway)).status == 200
    assert proxy.calls[0].target == base_url + CHAT
    assert (await logged(server))[0].record.locality == "cloud"


@pytest.fixture
async def three(home, upstream, monkeypatch):
    """Scripted providers that list what OpenAI, Anthropic and Groq might."""
    monkeypatch.setenv("GROQ_KEY", "groq-key-12345")
    upstream.models = ["gpt-4o", "o3-2025-04-16", "whisper-1"]
    async with Upstream() as claude, Upstream(["meta/llama"]) as groq:
        haiku = {"id": "claude-haiku-4-5-20251001", "display_name": "Haiku", "type": "model"}
        claude.model_list = {"data": [haiku | {"created_at": "2025-10-01T00:00:00Z"}]}
        write_settings(
            home,
            f'[providers.openai]\nbase_url = "{upstream.url}/v1"\n'
            f'[providers.claude]\napi = "anthropic"\nbase_url = "{claude.url}"\n'
            f'[providers.groq]\nbase_url = "{groq.url}/v1"\napi_key_env = "GROQ_KEY"',
        )
        yield


FORM = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nmeta/llama\r\n--b--\r\n'
OWN_KEY = "Authorization: Bearer own"


@pytest.mark.parametrize(
    ("line", "headers", "body", "provider"),
    [
        ("POST /v1/messages", [], chat_body(model="claude-haiku-4-5"), "claude"),
        ("POST /v1/messages", [], chat_body(model="claude-3-opus-latest"), "claude"),
        (f"POST {CHAT}", [], chat_body(model="claude-haiku-4-5"), "claude"),
        (f"POST {CHAT}", [], chat_body(model="o3"), "openai"),
        ("GET /v1/models/meta%2Fllama", [OWN_KEY], b"", "groq"),
        ("GET /v1/models/gpt-4o", [], b"", "openai"),
        ("GET /v1/responses/resp_1", [], b"", "openai"),
        ("POST /v1/conversations", [], b"{}", "openai"),
        ("GET /v1/files", ["Authorization: Bearer groq-key-12345"], b"", "groq"),
        ("GET /v1/files", ["anthropic-version: 2023-06-01"], b"", "claude"),
        ("POST /v1/audio/x", [OWN_KEY, "Content-Type: multipart/form-data"], FORM, "groq"),
    ],
)
async def test_aliases_and_calls_without_a_model_find_their_provider(
    three, server, gateway, line, headers, body, provider
):
    assert (await ask(gateway, *line.split(), *headers, body=body)).status == 200
    assert (await logged(server))[0].record.provider == provider


async def test_a_prompt_whose_model_cannot_be_read_goes_nowhere_by_guess(three, gateway, upstream):
    assert (await ask(gateway, body=chat_body()[:-1].replace(b"model", b"x"))).status == 400
    assert not upstream.calls


async def test_anthropics_sdk_reads_the_model_list(three, gateway):
    async with anthropic.AsyncAnthropic(base_url=gateway, api_key="unused") as client:
        models = {model.id: model async for model in client.models.list()}
    haiku = models["claude-haiku-4-5-20251001"]
    assert (haiku.display_name, haiku.created_at.year, haiku.type) == ("Haiku", 2025, "model")
    assert (models["gpt-4o"].display_name, models["gpt-4o"].type) == ("gpt-4o", "model")


async def test_another_providers_key_is_taken_out_of_the_query_too(other, gateway):
    await ask(gateway, "POST", f"{CHAT}?key=first-key-12345&a=1", body=chat_body(model="big"))
    assert other.calls[0].target == f"{CHAT}?a=1"


async def test_a_vendors_key_goes_to_a_named_proxy_but_not_to_a_server_that_was_found(
    home, gateway, upstream, monkeypatch
):
    key = "Bearer sk-proj-a1b2c3d4"
    async with Upstream(["found"]) as found:
        candidates = [Provider("ollama", "ollama", found.url)]
        monkeypatch.setattr(
            "mellow.capture.providers.catalogue.Catalogue.candidates", lambda _: candidates
        )
        write_settings(
            home,
            f'[providers.a]\nbase_url = "{upstream.url}"\n[providers.b]\nbase_url = "{gateway}"',
        )
        for model in ("smol", "found"):
            await ask(gateway, "POST", CHAT, f"Authorization: {key}", body=chat_body(model=model))
    assert [call.header("authorization") for call in upstream.calls + found.calls] == [key, None]
