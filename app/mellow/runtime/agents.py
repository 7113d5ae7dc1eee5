"""An agent's definition: the model of its TOML file, and finding, reading and creating them."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mellow.base.errors import UsageError, suggestion
from mellow.base.home import file_version, make_private_folder, write_private
from mellow.base.text import one_line
from mellow.base.tomlfile import ANY_CASE, Table, read_toml
from mellow.dialects.conversation import Message
from mellow.dialects.registry import REPORTED_DIALECT
from mellow.runtime.channels import Channel
from mellow.runtime.fields import JsonTable, ModelName, Parameters, is_model_name, not_one_table
from mellow.runtime.requirements import Requirement, Strategy, normalize_strategy
from mellow.runtime.tools.entries import ToolEntries

_MUST_BE_LIST = BeforeValidator(not_one_table)
_STARTER = r"""# Try it: mellow ask {name} "Hello"
# An edit applies from the next message on.

model = {model}  # provider/model
description = ""
instructions = "You are a helpful assistant. Answer briefly."
# parameters = {{ temperature = 0 }}

# max_steps = 12       # model calls in one attempt
# retries = 2          # if the provider is busy or unreachable
# notes = true         # lets it keep notes across threads

# An answer that fails a requirement is tried again.
# strategy = "repair"  # rejection, repair or multi-turn
# loop_budget = 3      # attempts in all

# [[requirements]]
# text = "Give the number of units"
# matches = '\d+'      # or json_schema, or check = "module:function"
#                      # With none of these, a model judges.

# [[tools]]
# name = "get_stock"
# description = "Units in stock for a SKU"
# approval = "auto"    # auto, ask or deny
# url = "http://127.0.0.1:8001/stock?sku={{sku}}"
# parameters.sku = {{ type = "string" }}
"""


class Example(Table):
    """An example message that comes before every thread, in OpenAI Chat's format."""

    role: Annotated[Literal["system", "user", "assistant", "tool"], ANY_CASE]
    content: str = ""
    tool_calls: list[JsonTable] = Field(default_factory=list)
    tool_call_id: str | None = None
    name: str | None = None

    @property
    def message(self) -> Message:
        return REPORTED_DIALECT.read_message(dict(self))

    @model_validator(mode="after")
    def _check_calls(self) -> Self:
        for call in self.message.tool_calls:
            if not call.id or not call.name or call.parsed_arguments() is None:
                raise ValueError(
                    "has a tool call that is not whole. Write it as "
                    '{ id = "1", function = { name = "f", arguments = { x = 1 } } }'
                )
        return self


def _check_calls_have_results(examples: list[Example]) -> list[Example]:
    """Checks that tool calls and results pair up. Providers refuse a history where they don't."""
    unanswered: list[str | None] = []
    for example in examples:
        if example.role == "tool":
            if example.tool_call_id not in unanswered:
                raise ValueError("has a result for no call. Set its tool_call_id to the call's id")
            unanswered.remove(example.tool_call_id)
        elif unanswered:
            break
        else:
            unanswered = [call.id for call in example.message.tool_calls]
    if unanswered:
        raise ValueError(
            "has a call with no result. Follow it with "
            f'{{ role = "tool", tool_call_id = "{unanswered[0]}", content = "…" }}'
        )
    return examples


class AgentFile(Table):
    """The contents of an agent's TOML file."""

    model: ModelName
    description: str = ""
    instructions: str = ""
    parameters: Parameters = Field(default_factory=dict)
    examples: Annotated[list[Example], _MUST_BE_LIST, AfterValidator(_check_calls_have_results)] = (
        Field(default_factory=list)
    )
    max_steps: int = Field(default=12, ge=1)
    """The most model calls in one attempt."""
    retries: int = Field(default=2, ge=0)
    """How often to retry a model call that failed for a temporary reason."""
    tools: ToolEntries = Field(default_factory=list)
    requirements: Annotated[list[Requirement], _MUST_BE_LIST] = Field(default_factory=list)
    strategy: Annotated[Strategy, BeforeValidator(normalize_strategy)] = "repair"
    loop_budget: int = Field(default=3, ge=1)
    """Attempts to meet the requirements, the first included."""
    notes: bool = False
    channels: Annotated[list[Channel], _MUST_BE_LIST] = Field(default_factory=list)
    published: bool = False


class Agent(NamedTuple):
    """An agent's definition, with its name and the file that it came from."""

    name: str | None
    """None for a chat with a bare model."""
    file: AgentFile
    path: Path | None = None
    """Each run reads this file again if it has changed."""

    @classmethod
    def bare(cls, model: str) -> "Agent":
        """An agent that is only a model, with no instructions or tools."""
        return cls(None, AgentFile(model=model))

    @property
    def title(self) -> str:
        return self.name or self.file.model


def agent_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[tT][oO][mM][lL]"))


def read_agent(path: Path) -> Agent:
    """Reads an agent's file, which is cached until it changes. Raises UsageError."""
    return _read_version(path, file_version(path))


@lru_cache(maxsize=1024)
def _read_version(path: Path, _version: tuple[int, ...]) -> Agent:
    return Agent(path.stem, read_toml(path, AgentFile), path)


def load_agents(folder: Path) -> tuple[list[Agent], list[str]]:
    """The agents that can be read, and what is wrong with the others."""
    agents = []
    problems = []
    for path in agent_paths(folder):
        try:
            agents.append(read_agent(path))
        except UsageError as error:
            problems.append(str(error))
    return agents, problems


def find_agent(folder: Path, name: str) -> Agent:
    """Finds an agent by its file's name, or makes a bare one for `provider/model`.

    A name is never taken as a path. Raises UsageError.
    """
    if is_model_name(name.strip()):
        return Agent.bare(name)
    paths = {path.stem: path for path in agent_paths(folder)}
    same_but_for_case = (path for stem, path in paths.items() if stem.casefold() == name.casefold())
    if path := paths.get(name) or next(same_but_for_case, None):
        return read_agent(path)
    advice = "Write one with `mellow agent new NAME`."
    if paths:
        advice = suggestion(name, paths)
    raise UsageError(f"There is no agent {one_line(name, 80)!r}. {advice}")


def unused_agent_name(folder: Path, name: str) -> str:
    """The name without `.toml`. Raises UsageError if it is no name for a new agent."""
    name = re.sub(r"(?i)\.toml\Z", "", name)
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise UsageError("An agent's name is up to 60 letters, digits, - and _, such as shop.")
    for taken in agent_paths(folder):
        if taken.stem.casefold() == name.casefold():
            raise UsageError(f"{taken} exists already. Edit it, or choose another name.")
    return name


def create_agent(folder: Path, name: str, model: str) -> Path:
    """Writes a starter agent's file, and returns its path. Raises UsageError for a bad name."""
    import tomlkit

    name = unused_agent_name(folder, name)
    make_private_folder(folder)
    path = folder / f"{name}.toml"
    starter = _STARTER.format(name=name, model=tomlkit.string(model).as_string())
    write_private(path, starter.encode(), replace=False)
    return path
