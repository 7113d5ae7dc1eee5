import pytest

from mellow.capture.providers.discovery import hosted_providers, local_candidates, pointed_at
from mellow.capture.providers.provider import Provider

MELLOW = "http://127.0.0.1:7001"
CORP = {
    "OPENAI_API_KEY": "corp-key",
    "OPENAI_BASE_URL": "https://corp.test/v1/",
    "ANTHROPIC_API_KEY": "real-key",
    "OLLAMA_HOST": "box.test",
}


def found(environment):
    providers = [*hosted_providers(environment), *local_candidates(environment)]
    return {provider.name: provider.base_url for provider in providers}


def after_env(environment, url=MELLOW):
    return environment | pointed_at(url, environment)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("[::1]", "http://[::1]:11434"),
        (" box.test:9000/ ", "http://box.test:9000"),
        ("https://box.test/", "https://box.test"),
        ("http://[", None),
    ],
)
def test_ollama_is_looked_for_where_its_variable_says(host, url):
    assert found({"OLLAMA_HOST": host}).get("ollama") == url


def test_a_key_belongs_to_the_server_that_the_sdk_would_send_it_to():
    assert found(CORP)["openai"] == "https://corp.test/v1"
    assert found(CORP)["anthropic"] == "https://api.anthropic.com"


@pytest.mark.parametrize("key", ["", " ", "unused", "ollama", "mlw_0123"])
def test_a_placeholder_or_mellow_key_makes_no_provider(key):
    assert hosted_providers({"OPENAI_API_KEY": key}) == []


@pytest.mark.parametrize("environment", [{}, CORP])
def test_pointing_a_shell_at_mellow_again_and_again_changes_no_provider(environment):
    once = after_env(environment)
    assert after_env(once) == once
    assert found(once) == found(after_env(once, "http://127.0.0.1:7002")) == found(environment)


def test_a_server_chosen_after_mellow_env_gets_its_own_key():
    changed = after_env(CORP) | {"OPENAI_BASE_URL": "https://new.test/v1", "OPENAI_API_KEY": "new"}
    assert found(changed)["openai"] == found(after_env(changed))["openai"] == "https://new.test/v1"


def test_no_placeholder_key_displaces_an_anthropic_token():
    assert "ANTHROPIC_API_KEY" not in pointed_at(MELLOW, {"ANTHROPIC_AUTH_TOKEN": "token"})


@pytest.mark.parametrize(
    ("api", "base", "target", "path"),
    [
        ("openai", "/v1", "/v1/embeddings", "/v1/embeddings"),
        ("openai", "", "/v1/embeddings", "/v1/embeddings"),
        ("openai", "/api/v3", "/v1/embeddings?a=1", "/api/v3/embeddings?a=1"),
        ("openai", "/v1", "/api/chat", "/api/chat"),
        ("anthropic", "/v1", "/v1/messages", "/v1/messages"),
        ("anthropic", "/claude", "/v1/messages", "/claude/v1/messages"),
    ],
)
def test_a_base_url_may_be_written_with_or_without_its_version(api, base, target, path):
    assert Provider("p", api, f"http://h{base}").url_for(target) == f"http://h{path}"


@pytest.mark.parametrize(
    ("variables", "name", "url"),
    [
        ("GOOGLE_API_KEY=a1b2c3", "gemini", "https://generativelanguage.googleapis.com"),
        ("GEMINI_API_KEY=a1b2c3 GOOGLE_GEMINI_BASE_URL=http://c.test", "gemini", "http://c.test"),
        ("GOOGLE_API_KEY=a1b2c3 GOOGLE_GENAI_USE_VERTEXAI=True", "gemini", None),
        ("ANTHROPIC_AUTH_TOKEN=a1b2c3 ANTHROPIC_BASE_URL=http://c", "anthropic", "http://c"),
        ("ANTHROPIC_AUTH_TOKEN=a1b2c3", "anthropic", None),
        ("ANTHROPIC_AUTH_TOKEN=sk-ant-a1b2", "anthropic", "https://api.anthropic.com"),
        ("OPENAI_API_KEY=a1b2c3 OPENAI_API_BASE=http://c.test/v1", "openai", "http://c.test/v1"),
        ("OPENAI_API_KEY=a1b2c3 AZURE_OPENAI_ENDPOINT=https://c.test", "openai", None),
        ("OPENAI_API_KEY=sk-or-v1-a1b2", "openai", None),
        ("GROQ_API_KEY=a1b2c3 GROQ_BASE_URL=http://c.test/", "groq", "http://c.test/openai/v1"),
        (
            "GROQ_API_KEY=a1b2c3 GROQ_BASE_URL=https://api.groq.com",
            "groq",
            "https://api.groq.com/openai/v1",
        ),
        ("OLLAMA_HOST=box.test/path", "ollama", "http://box.test:11434/path"),
    ],
)
def test_variables_mean_what_they_mean_to_the_sdks(variables, name, url):
    assert found(dict(pair.split("=") for pair in variables.split())).get(name) == url


def test_an_anthropic_token_is_sent_as_a_bearer_token():
    [provider] = hosted_providers({"ANTHROPIC_AUTH_TOKEN": "sk-ant-a1b2"})
    assert provider.key_header("t") == ("Authorization", "Bearer t")
