import pytest

from mellow.base.errors import UsageError
from mellow.base.settings import SettingsFile

CLEAN = (
    'discover = false\n[server]\nport = 7\n[providers.a]\napi = "ollama"\nbase_url = "http://h"\n'
)
PROVIDER = '[providers.a]\nbase_url = "http://h"\n'


def read(home, data):
    home.settings_file.write_bytes(data if isinstance(data, bytes) else data.encode())
    return SettingsFile(home.settings_file).current()


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("server", "Server").replace("ollama", "Ollama"),
        CLEAN.replace("base_url", "base-url").replace("//h", "//h/").replace("7", '"7"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(home, variant):
    assert read(home, variant) == read(home, CLEAN)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[server]\nprot = 1", "server.prot is not a known key. Did you mean port?"),
        ('[server]\nport = "high"', "server.port must be a whole number."),
        ("[server]\nport = 70000", "server.port must be less than or equal to 65535."),
        ("[server]\nport = 1\nPort = 2", "server.Port is given twice. Remove one."),
        ("server = 1", "server must be a table."),
        ('[log]\nretention = "soon"', 'log.retention must be a number of days, such as "30d"'),
        ("[providers.a]", "providers.a.base_url is missing. Add it."),
        (PROVIDER + 'api = "grpc"', "providers.a.api must be 'openai', 'anthropic'"),
        (PROVIDER + 'api_key = "sk-CANARY"', "Did you mean api_key_env?"),
        (PROVIDER + 'api_key_env = "sk-CANARY"', "providers.a.api_key_env must name an environ"),
        ('[providers.a]\nbase_url = "http://u:CANARY@h"', "providers.a.base_url must hold no"),
        ("discover = CANARY", "is not valid TOML: Invalid value (at line 1"),
        ("\ntheme =\xa0'x'", "It has a no-break space there."),
        ("theme = “x”", "It has a left double quotation mark there."),
        ("```toml\n", "Remove the lines that start with ```."),
        ("a = " + "[" * 5000, "is nested too deeply"),
        pytest.param("a" + ".a . 'b'" * 100 + "=1", "has a key of over 200 parts", id="deep key"),
        pytest.param("#" * 2**22 + "\n", "is over 4.0 MB", id="large"),
        ("a = " + "9" * 5000, "is not valid TOML"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text. Save it as UTF-8."),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_the_key_and_the_fix_but_no_value(home, text, said):
    with pytest.raises(UsageError) as raised:
        read(home, text)
    assert str(raised.value).startswith(f"{home.settings_file}: ")
    assert said in str(raised.value)
    assert "CANARY" not in str(raised.value)


def test_an_edit_takes_effect_and_a_broken_one_is_reported_once(home):
    problems = []
    file = SettingsFile(home.settings_file, problems.append)
    home.settings_file.write_text(CLEAN)
    assert file.current().server.port == 7
    home.settings_file.write_text("[server")
    assert [file.current().server.port for _ in range(2)] == [7, 7]
    assert len(problems) == 1
