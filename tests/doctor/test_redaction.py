import json

import pytest

from mellow.base.home import Home
from mellow.doctor.redaction import Redactor
from mellow.doctor.render import as_text
from tests.support.doctor import examine, write_agent
from tests.support.settings import write_settings
from tests.support.upstream import Upstream

KEY = "sk-canary81LmXw02PdRt55Kc"


@pytest.fixture(autouse=True)
def known_user(monkeypatch, tmp_path):
    monkeypatch.setenv("LOGNAME", "canaryuser")
    monkeypatch.setenv("HOME", "/home/canary person")
    monkeypatch.setattr("socket.gethostname", lambda: "canarybox.lab.example")


async def test_no_canary_survives_in_the_text_or_the_json(tmp_path, monkeypatch):
    home = Home.at(tmp_path / "canary folder")
    monkeypatch.setenv("SHOP_KEY", KEY)
    monkeypatch.setenv("MELLOW_URL", "http://canaryshell.example:1337")
    write_settings(
        home,
        """
        [providers.local]
        base_url = "http://canarygpu.example:8000/canaryteam/v1"
        api_key_env = "SHOP_KEY"
        [providers.canarybox]
        base_url = "http://192.0.2.77/v1"
        [workspaces.team]
        url = "http://[2001:db8::77]:1337"
        api_key_env = "SHOP_KEY"
        """,
    )
    write_agent(
        home,
        """tools = [
            { name = "a", url = "http://canaryapi.example/canarypath?key=canaryquery" },
            { mcp = ["/opt/canaryproject/server", "--password", "canaryword"] },
            { openapi = "/srv/canaryclient/api.yaml" },
        ]""",
    )
    write_agent(home, "= broken", "other")
    # Every request ends at this proxy, so none of those hosts is looked up or called.
    async with Upstream(["ft:canaryorg:smol"]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        proxy.answer = lambda call: call.reply({"error": f"Tell canaryboss of {KEY[:-3]}"}, 403)
        examination = (await examine(home, probe=True)).examination

    plain, redacted = (json.dumps(examination.as_json(redact=it)) for it in (False, True))
    text = as_text(examination.sections(redact=True))
    for canary in ("canarygpu", "canaryboss", "canaryorg", "canary folder", "192.0.2.77", ":db8:"):
        assert canary in plain
    for canary in ("canary", "192.0.2", ":db8:", tmp_path.name):
        assert canary not in redacted + text
    assert "Provider local  http://<host-" in text
    assert "It refused (HTTP 403)." in text


@pytest.mark.parametrize(
    ("given", "redacted"),
    [
        ("http://127.0.0.1:11434/v1 answers.", "http://127.0.0.1:11434/v1 answers."),
        ('a = "http://[::1]/v1", "http://b.corp"', 'a = "http://[::1]/v1", "http://<host-1>"'),
        ("https://api.groq.com/openai/v1", "https://api.groq.com/openai/v1"),
        ("https://me:pw@a.corp/t/9f, or a.corp:80.", "https://<host-1>/…, or <host-1>:80."),
        ("10.1.2.3:80 and 10.1.2.4.", "<host-1>:80 and <host-2>."),
        ("/home/canary person/a.toml: bad", "~/a.toml: bad"),
        ("`chmod 600 /srv/acme/x.db`", "`chmod 600 …/x.db`"),
        ("CanaryUser/llama on CANARYBOX, a@b.example", "<user>/llama on <host-1>, <email>"),
        ("Python 3.11.7, providers.local.base_url", "Python 3.11.7, providers.local.base_url"),
    ],
)
def test_what_is_private_goes_and_what_helps_stays(home, given, redacted):
    assert Redactor(home, ["a.corp"]).text(given) == redacted
