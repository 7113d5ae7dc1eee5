import pytest

from mellow.base.errors import UsageError
from mellow.base.tomlfile import read_toml
from mellow.runtime.agents import AgentFile

HTTP = 'name = "f"\nurl = "http://127.0.0.1:9/x"\n'


def entry(folder, text):
    (folder / "a.toml").write_text(f'model = "local/smol"\n[[tools]]\n{text}')
    return read_toml(folder / "a.toml", AgentFile).tools[0]


def test_a_command_is_a_list_or_a_line_and_keys_have_any_case(tmp_path):
    clean = entry(tmp_path, 'mcp = ["node", "a b.js"]\nenv.PORT = "80"\napprovals.x = "auto"')
    assert entry(tmp_path, 'MCP = "node \'a b.js\'"\nEnv.PORT = 80\nApprovals.x = "Auto"') == clean


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('name = "f"', "tools[1] must have exactly one of these keys: url, function, openapi, mcp"),
        (HTTP + 'mcp = "x"', "tools[1] must have exactly one"),
        (HTTP + 'body = "form"', 'Add method = "POST"'),
        (HTTP + 'method = "PUT"\nbody = "json"\nfiles.a = "a"', 'need body = "multipart"'),
        ('function = "shop.stock"', 'tools[1].function must be "module:name"'),
        ('openapi = "http://127.0.0.1:9/openapi.json"', "Save the document"),
        ('openapi = "a.json"\nserver = "http://127.0.0.1:9/{v}"', "Write it out"),
        ('openapi = "a.json"\napprovals.x = "yes"', "tools[1].approvals.x must be 'auto'"),
        ('openapi = "a.json"\nonyl = []', "Did you mean only?"),
        ("mcp = []", "tools[1].mcp must be a URL, or a command"),
        ('mcp = "node \'a"', "never closed"),
        ('mcp = "node"\nheaders.A = "b"', "use env"),
        ('mcp = "http://127.0.0.1:9"\nenv.A = "b"', "use headers"),
    ],
)
def test_a_mistake_gets_one_message_with_its_fix(tmp_path, text, problem):
    with pytest.raises(UsageError) as raised:
        entry(tmp_path, text)
    assert problem in str(raised.value) and "\n" not in str(raised.value)
