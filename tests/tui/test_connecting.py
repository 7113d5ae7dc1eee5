import tomllib

import pytest

from mellow.tui.connecting import base_url_of
from tests.support.leaks import everything_in
from tests.support.upstream import Upstream

KEY = "CANARY0123456789abcdefXYZ0123456789"


@pytest.fixture
async def elsewhere():
    """A model server that the settings do not name."""
    async with Upstream(["text-embedding", "smol", "large"]) as server:
        yield server


def providers_in(home):
    settings = tomllib.loads(home.settings_file.read_text("utf-8-sig"))
    return settings.get("providers") or settings.get("Providers", {})


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("8000", "http://127.0.0.1:8000"),
        (" localhost:11434/ ", "http://localhost:11434"),
        ("0.0.0.0:8080/v1/chat/completions", "http://127.0.0.1:8080/v1"),
        ("gpu-box:11434/api/chat", "http://gpu-box:11434"),
        ("llm.example.com/v1/models", "https://llm.example.com/v1"),
        ("'http://llm.example.com:8000/v1'", "http://llm.example.com:8000/v1"),
    ],
)
def test_an_address_is_read_as_people_type_it(typed, url):
    assert base_url_of(typed) == url


async def test_an_address_is_tested_saved_and_chatted_with(home, dashboard, elsewhere):
    async with dashboard() as user:
        await user.press("C")
        await user.type(str(elsewhere.port), "enter")
        await user.sees("Connected to local: 3 models")
        await user.is_on("smol")
        await user.choose("large")
        await user.type("Hi", "enter")
        await user.sees("Hello there")

    assert elsewhere.calls[0].json["model"] == "large"
    assert providers_in(home) == {"local": {"api": "openai", "base_url": f"{elsewhere.url}/v1"}}


@pytest.mark.parametrize(
    "written",
    [
        "# Mine\ndiscover=false   # stays\n",
        "\ufeffdiscover = false\r\n\r\n[server]\r\nport = 0\r\n",
        'discover = false\n[Providers.a]\nbase-url = "{url}/a"\n\n# Last\n[server]\nport = 0',
        'discover = false\nproviders.a.base_url = "{url}/a"\n[server]\nport = 0\n',
        'discover = false\nproviders = { a = { base_url = "{url}/a" } }\n',
    ],
    ids=["comments", "bom-crlf", "letter case", "dotted", "inline"],
)
async def test_the_settings_stay_as_the_user_wrote_them(home, core, dashboard, elsewhere, written):
    written = written.replace("{url}", elsewhere.url)
    home.settings_file.write_bytes(written.encode())
    async with dashboard() as user:
        await user.press("C")
        await user.type(elsewhere.url, "enter")
        await user.sees("Connected to local")

    saved = home.settings_file.read_bytes().decode()
    remaining = iter(saved)
    assert all(character in remaining for character in written)
    assert core.settings.current().providers["local"].base_url == f"{elsewhere.url}/v1"
    assert ("a" in providers_in(home)) == ("/a" in written)


async def test_a_failed_test_keeps_the_form_and_saves_only_if_told_to(home, dashboard, elsewhere):
    elsewhere.model_list = {"error": {"message": "No such route"}}
    async with dashboard() as user:
        await user.press("C")
        await user.type(elsewhere.url, "enter")
        await user.sees("✗ No such route", elsewhere.url)
        assert providers_in(home) == {}
        await user.press("up", "space", "enter")
        await user.sees("local lists no models")

    assert list(providers_in(home)) == ["local"]


async def test_a_pasted_key_is_used_and_never_written(home, dashboard, elsewhere):
    async with dashboard() as user:
        await user.press("C")
        await user.type(elsewhere.url, "tab", "tab", "tab")
        await user.paste(KEY)
        await user.press("enter")
        await user.choose("smol")
        await user.reads("set MELLOW_LOCAL_KEY")
        await user.type("Hi", "enter")
        await user.has_its_answer("Hello there", "run-end")
        assert "CANARY" not in user.screen

    assert elsewhere.calls[0].header("authorization") == f"Bearer {KEY}"
    assert b"CANARY" not in everything_in(home)


@pytest.mark.parametrize("pasted", [KEY, "sk-proj-CANARY0123456789abcdef", "CANARYshort"])
async def test_a_key_in_the_place_of_its_variable_is_refused(home, dashboard, elsewhere, pasted):
    async with dashboard() as user:
        await user.press("C")
        await user.type(elsewhere.url, "up", "space", "up", "up", "up")
        await user.paste(pasted)
        await user.press("enter")
        await user.sees("✗")

    assert b"CANARY" not in everything_in(home)
    assert elsewhere.requests == []


async def test_settings_list_change_and_remove_a_provider(home, dashboard, upstream, elsewhere):
    async with dashboard() as user:
        await user.press(",")
        await user.sees_in_a_line("Providers", "local", upstream.url)
        await user.choose("providers local")
        await user.choose("edit")
        await user.type(f"{elsewhere.url}/v1", "enter")
        await user.sees("Saved the provider local")
        assert providers_in(home)["local"]["base_url"] == f"{elsewhere.url}/v1"
        await user.press(",")
        await user.choose("providers local")
        await user.choose("remove")
        await user.press("y")
        await user.sees("Removed the provider local")

    assert providers_in(home) == {}


async def test_an_open_sandbox_sees_a_provider_that_is_added_to_the_file(
    home, dashboard, elsewhere
):
    async with dashboard() as user:
        await user.press("4")
        await user.sees("No model was found")
        with home.settings_file.open("a") as settings:
            settings.write(f'\n[providers.late]\nbase_url = "{elsewhere.url}/v1"\n')

        await user.sees("Say something to late/smol")
