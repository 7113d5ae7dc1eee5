"""The real programs: how each is started, and the scenario that the scripted model gives it.

Each scenario has a tool that works, one that fails and, where the program has them, two sub-agents
at once or a hand-off. For another scenario, give `Sandbox.record` a script of your own.
"""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.agents.installation import NODE_MODULES, python_of
from tests.agents.script import Call
from tests.agents.scripted_model import URL
from tests.support.paths import ROOT

SOURCES = Path(__file__).parent / "sources"

TASK = "Check the shop and report."
FIRST = "Look into the first item."
SECOND = "Look into the second item."
DONE = "All is checked."


@dataclass(frozen=True)
class Program:
    command: list
    """The task is added as its last argument."""
    script: dict
    works: str
    fails: str
    """The tools that work and fail, in the main conversation."""
    sub_agents: dict = field(default_factory=dict)
    """For each task that is handed down, the tool that starts it and the agent's name."""
    environment: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """What to write in its home folder."""
    logs: str | None = None
    """Where in its home folder it saves its conversations."""

    def at(self, url):
        """The same program, set up for a model and a shop at another address."""
        environment = {name: value.replace(URL, url) for name, value in self.environment.items()}
        files = {name: text.replace(URL, url) for name, text in self.files.items()}
        return replace(self, environment={**environment, "SCRIPTED_URL": url}, files=files)


def _coding_script(works, fails, delegate, finish=str):
    return {
        TASK: [["I will look.", works], fails, *delegate, DONE],
        FIRST: [works, finish("The first is fine.")],
        SECOND: [works, finish("The second is fine.")],
    }


CLAUDE_CODE = Program(
    command=[
        NODE_MODULES / "@anthropic-ai/claude-code-linux-x64/claude",
        *("--allowedTools", "Bash,Edit,Read,Agent", "--model", "claude-sonnet-4-5", "-p"),
    ],
    environment={"ANTHROPIC_BASE_URL": URL},
    logs=".claude/projects",
    script=_coding_script(
        Call("Bash", command="cat stock.txt"),
        Call("Read", file_path="missing.txt"),
        [
            [
                Call("Agent", description="First", prompt=FIRST, subagent_type="general-purpose"),
                Call("Agent", description="Second", prompt=SECOND, subagent_type="Explore"),
            ]
        ],
    ),
    works="Bash",
    fails="Read",
    sub_agents={FIRST: ("Agent", "general-purpose"), SECOND: ("Agent", "Explore")},
)


def _codex_waits_for(index):
    def wait(prompt):
        agents = re.findall(r'"agent_id":\s*"([^"]+)"', "".join(prompt.results))
        return Call("multi_agent_v1.wait_agent", targets=[agents[index]])

    return wait


_CODEX_SETTINGS = """
model = "gpt-5.4"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
"""
CODEX = Program(
    command=[NODE_MODULES / ".bin/codex", "exec", "-s", "danger-full-access"],
    logs=".codex/sessions",
    files={".codex/config.toml": f'{_CODEX_SETTINGS}openai_base_url = "{URL}/v1"'},
    script=_coding_script(
        Call("exec_command", cmd="cat stock.txt"),
        Call("exec_command", cmd="cat missing.txt"),
        [
            [
                Call("multi_agent_v1.spawn_agent", message=FIRST),
                Call("multi_agent_v1.spawn_agent", message=SECOND),
            ],
            _codex_waits_for(0),
            _codex_waits_for(1),
        ],
    ),
    works="exec_command",
    fails="exec_command",
    # Codex draws its agents' names at random.
    sub_agents={FIRST: ("spawn_agent", None), SECOND: ("spawn_agent", None)},
)
CODEX_HTTP = replace(
    CODEX,
    files={
        ".codex/config.toml": f"""{_CODEX_SETTINGS}model_provider = "scripted"
[model_providers.scripted]
name = "Scripted"
base_url = "{URL}/v1"
env_key = "CODEX_API_KEY"
wire_api = "responses"
"""
    },
)

GEMINI_CLI = Program(
    command=[NODE_MODULES / ".bin/gemini", "--yolo", "-m", "gemini-2.5-pro", "-p"],
    environment={"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
    files={
        ".gemini/settings.json": json.dumps(
            {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": False},
                "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            }
        )
    },
    script=_coding_script(
        Call("read_file", file_path="stock.txt"),
        Call("read_file", file_path="missing.txt"),
        [
            [
                Call("invoke_agent", agent_name="generalist", prompt=FIRST),
                Call("invoke_agent", agent_name="generalist", prompt=SECOND),
            ]
        ],
        finish=lambda text: Call("complete_task", result={"response": text}),
    ),
    works="read_file",
    fails="read_file",
    sub_agents={FIRST: ("invoke_agent", "generalist"), SECOND: ("invoke_agent", "generalist")},
)

OPENCODE = Program(
    command=[NODE_MODULES / "opencode-linux-x64/bin/opencode", "run"],
    files={
        ".config/opencode/opencode.json": json.dumps(
            {
                "model": "anthropic/claude-sonnet-4-5",
                "provider": {"anthropic": {"options": {"baseURL": f"{URL}/v1"}}},
            }
        )
    },
    script=_coding_script(
        Call("bash", command="cat stock.txt", description="Show the stock"),
        Call("read", filePath="missing.txt"),
        [
            [
                Call("task", description="First", prompt=FIRST, subagent_type="general"),
                Call("task", description="Second", prompt=SECOND, subagent_type="explore"),
            ]
        ],
    ),
    works="bash",
    fails="read",
    sub_agents={FIRST: ("task", "general"), SECOND: ("task", "explore")},
)


def stock(sku):
    """A call of the tool that every program in `sources/` has. It asks the shop over HTTP."""
    return Call("get_stock", sku=sku)


def _shop_agent(command, script, **others):
    return Program(command, script, works="get_stock", fails="get_stock", **others)


def _python(environment, source, *arguments):
    return [python_of(environment), SOURCES / source, *arguments]


_ALONE = {TASK: [["I will look.", stock("AB-100")], stock("ZZ-999"), DONE]}
_DELEGATING = {
    TASK: [*_ALONE[TASK][:2], [Call("clerk", task=FIRST), Call("auditor", task=SECOND)], DONE],
    FIRST: [stock("CD-200"), "The first is sold out."],
    SECOND: [stock("EF-300"), "The second is in stock."],
}
_CLERK_AND_AUDITOR = {FIRST: ("clerk", "clerk"), SECOND: ("auditor", "auditor")}


def _delegating(command, script=_DELEGATING):
    return _shop_agent(command, script, sub_agents=_CLERK_AND_AUDITOR)


def code(source):
    """A turn of smolagents' CodeAgent."""
    return f"Thought: I will run this.\n<code>\n{source}\n</code>"


def _final(text):
    return Call("final_answer", answer=text)


def _fail_then_delegate(prompt):
    """ToolCallingAgent drops an answer whose call failed, so the two count as one turn."""
    if "ZZ-999" in prompt.messages[-1].text:
        return _DELEGATING[TASK][2]
    return stock("ZZ-999")


PROGRAMS = {
    "claude-code": CLAUDE_CODE,
    "codex": CODEX,
    "codex-http": CODEX_HTTP,
    "gemini-cli": GEMINI_CLI,
    "opencode": OPENCODE,
    "langgraph": _delegating(_python("langgraph", "with_langgraph.py")),
    "pydantic-ai": _delegating(_python("pydantic-ai", "with_pydantic_ai.py")),
    "openai-agents": _delegating(
        _python("openai-agents", "with_openai_agents.py"),
        {
            **_DELEGATING,
            TASK: [
                *_ALONE[TASK][:2],
                [Call("clerk", input=FIRST), Call("auditor", input=SECOND)],
                Call("transfer_to_reporter"),
                DONE,
            ],
        },
    ),
    "smolagents-code": _delegating(
        _python("smolagents", "with_smolagents.py", "CodeAgent"),
        {
            TASK: [
                code('print(get_stock(sku="AB-100"))'),
                code('print(get_stock(sku="ZZ-999"))'),
                code(f'print(clerk(task="{FIRST}"))'),
                code(f'print(auditor(task="{SECOND}"))'),
                code(f'final_answer("{DONE}")'),
            ],
            FIRST: [code('print(get_stock(sku="CD-200"))'), code('final_answer("Sold out.")')],
            SECOND: [code('print(get_stock(sku="EF-300"))'), code('final_answer("In stock.")')],
        },
    ),
    "smolagents-tools": _delegating(
        _python("smolagents", "with_smolagents.py", "ToolCallingAgent"),
        {
            TASK: [stock("AB-100"), _fail_then_delegate, _final(DONE)],
            FIRST: [stock("CD-200"), _final("The first is sold out.")],
            SECOND: [stock("EF-300"), _final("The second is in stock.")],
        },
    ),
    "vercel-ai": _delegating(["node", SOURCES / "with_vercel_ai.mjs"]),
    "boto3": _shop_agent(_python("boto3", "with_boto3.py", "converse"), _ALONE),
    "boto3-stream": _shop_agent(_python("boto3", "with_boto3.py", "converse_stream"), _ALONE),
}

MELLEA = _shop_agent(
    _python("mellea", "with_mellea.py"),
    {TASK: [[stock("AB-100"), stock("ZZ-999")], "This is an answer that is much too long.", DONE]},
    environment={"PYTHONPATH": str(ROOT / "app")},
)
"""It records itself through the plugin, so it is tested with the programs that export spans."""
