import pytest

from mellow.base.errors import UsageError
from mellow.runtime.agents import find_agent, load_agents

MODEL = 'model = "local/smol"\n'
TOOL = '[[tools]]\nname = "f"\nurl = "http://127.0.0.1:9/x"\n'
RULE = '[[requirements]]\ntext = "x"\n'
SHOP = f'''{MODEL}instructions = """
One
Two"""
max_steps = 3
{TOOL}method = "POST"
approval = "auto"
'''
CALL = '{ role = "assistant", tool_calls = [{ id = "1", function = { name = "f" } }] }'


def load(folder, text, name="shop.toml"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_agents(folder)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SHOP,
        SHOP.replace("\n", "\r\n"),
        "\n\n# Stock\n" + SHOP.rstrip(),
        SHOP.replace("model", "Model").replace("max_steps", "MAX-STEPS").replace("tools", "Tools"),
        SHOP.replace("POST", " post").replace("auto", "Auto"),
        SHOP.replace('"local/smol"', '" local/smol "').replace('/x"', '/x "'),
        SHOP.replace("= 3", '= "3"'),
    ],
    ids=["bom", "crlf", "blank lines", "key case", "value case", "spaces", "quoted number"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    [clean], _ = load(tmp_path, SHOP)
    assert clean.file.instructions == "One\nTwo"
    assert load(tmp_path, saved) == ([clean], [])


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("", "model", "is missing"),
        ('model = "smol"', "model", "provider/model"),
        ("model = smol", "is not valid TOML", "quotes"),
        (MODEL.encode("utf-16"), "is not UTF-8", "Save it as UTF-8"),
        (MODEL + 'instruction = "x"', "instruction", "Did you mean instructions?"),
        (MODEL + 'strategy = "best"', "strategy", "'multi-turn'"),
        (MODEL + "loop_budget = 0", "loop_budget", "1"),
        (MODEL + '[requirements]\ntext = "x"', "requirements", "[[double brackets]]"),
        (MODEL + RULE + 'matches = "("', "requirements[1].matches", "not a regular expression"),
        (MODEL + RULE + 'matches = "\\bx"', "requirements[1].matches", "'single quotes'"),
        (MODEL + RULE + 'check = "f"', "requirements[1].check", "module:name"),
        (MODEL + RULE + 'json_schema.type = "text"', "requirements[1].json_schema", "not a JSON"),
        (MODEL + RULE + 'json_schema = "a.json"', "requirements[1].json_schema", "JSON text"),
        (MODEL + RULE + 'matches = "a"\ncheck = "m:f"', "requirements[1]", "its own requirement"),
        (MODEL + RULE + 'judge = "smol"', "requirements[1].judge", "provider/model"),
        (MODEL + "max_steps = 0", "max_steps", "1"),
        (MODEL + "parameters.stream = false", "parameters", "Remove it"),
        (MODEL + "parameters.temperature = nan", "parameters", "Give a number"),
        (MODEL + TOOL.replace("[[tools]]", "[tools]"), "tools", "[[double brackets]]"),
        (MODEL + TOOL * 2, "tools", "its own name"),
        (MODEL + TOOL.replace('"f"', '"get stock"'), "tools[1].name", "letters, digits"),
        (MODEL + TOOL.replace("http://", ""), "tools[1].url", "whole URL"),
        (MODEL + TOOL.replace(":9", ":{port}"), "tools[1].url", "Write it out"),
        (MODEL + TOOL.replace("/x", "/{sku}"), "tools[1]", "Add parameters.sku"),
        (MODEL + TOOL + 'approval = "yes"', "tools[1].approval", "'ask'"),
        (MODEL + TOOL + 'headers."X-Key:" = "k"', "tools[1].headers.X-Key:", "no colon"),
        (MODEL + TOOL + 'headers.X-Key = "a\\nb"', "tools[1].headers.X-Key", "one line"),
        (MODEL + TOOL + 'headers.X-Key = "{KEY}"', "tools[1].headers.X-Key", "${NAME}"),
        (MODEL + 'examples = [{ role = "bot" }]', "examples[1].role", "'assistant'"),
        (MODEL + 'examples = [{ role = "user", text = "x" }]', "examples[1].text", "content"),
        (MODEL + f"examples = [{CALL}]", "examples", 'tool_call_id = "1"'),
        (MODEL + f"examples = [{CALL.replace('id =', 'di =')}]", "examples[1]", "Write it as"),
        (MODEL + 'examples = [{ role = "tool" }]', "examples", "Set its tool_call_id"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, text, key, fix):
    agents, [problem] = load(tmp_path, text)
    assert not agents
    assert problem.startswith(f"{tmp_path / 'shop.toml'}: {key}")
    assert fix in problem


@pytest.mark.parametrize("spelling", ["multi-turn", "Multi_Turn", "multiturn", " multi turn"])
def test_a_strategy_reads_the_same_however_it_is_spelled(tmp_path, spelling):
    [agent], _ = load(tmp_path, f'{MODEL}strategy = "{spelling}"')
    assert agent.file.strategy == "multi-turn"


def test_an_agent_is_found_by_its_name_and_never_by_a_path(tmp_path):
    load(tmp_path, MODEL)
    assert find_agent(tmp_path, "SHOP").name == "shop"
    assert find_agent(tmp_path, f"../{tmp_path.name}/shop").path is None
    with pytest.raises(UsageError, match="Did you mean shop"):
        find_agent(tmp_path, "shpo")


def test_a_bad_file_does_not_hide_the_others(tmp_path):
    for name in ("bad.toml", ".#shop.toml", "shop.toml~"):
        load(tmp_path, "?", name)
    agents, problems = load(tmp_path, MODEL, "Shop.TOML")
    assert ([agent.name for agent in agents], len(problems)) == (["Shop"], 1)


def test_a_missing_folder_holds_no_agents(tmp_path):
    assert load_agents(tmp_path / "agents") == ([], [])


def test_a_date_becomes_text(tmp_path):
    [agent], _ = load(tmp_path, MODEL + TOOL + "parameters.day.default = 2026-01-02")
    assert agent.file.tools[0].parameters == {"day": {"default": "2026-01-02"}}
