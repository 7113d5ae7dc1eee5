"""Agents, as the TOML files in the agents folder describe them."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mellow.base.errors import UsageError, suggestion
from mellow.base.home import file_version
from mellow.base.text import one_line
from mellow.base.tomlfile import ANY_CASE, Table, read_toml
from mellow.dialects.conversation import Message
from mellow.dialects.registry import REPORTED_DIALECT
from mellow.runtime.channels import Channel
from mellow.runtime.fields import JsonTable, ModelName, Parameters, is_model_name, not_one_table
from mellow.runtime.requirements import STRATEGY_SPELLING, Requirement, Strategy
from mellow.runtime.tools.entries import ToolEntries

_A_LIST = BeforeValidator(not_one_table)


class Example(Table):
    """A message that opens every thread, written as OpenAI Chat has it."""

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


def _answered(examples: list[Example]) -> list[Example]:
    """Providers refuse a history in which calls and results do not pair up."""
    waiting: list[str | None] = []
    for example in examples:
        if example.role == "tool":
            if example.tool_call_id not in waiting:
                raise ValueError("has a result for no call. Set its tool_call_id to the call's id")
            waiting.remove(example.tool_call_id)
        elif waiting:
            break
        else:
            waiting = [call.id for call in example.message.tool_calls]
    if waiting:
        raise ValueError(
            "has a call with no result. Follow it with "
            f'{{ role = "tool", tool_call_id = "{waiting[0]}", content = "…" }}'
        )
    return examples


class AgentFile(Table):
    model: ModelName
    description: str = ""
    instructions: str = ""
    parameters: Parameters = Field(default_factory=dict)
    examples: Annotated[list[Example], _A_LIST, AfterValidator(_answered)] = Field(
        default_factory=list
    )
    max_steps: int = Field(default=12, ge=1)
    """Model calls in one attempt."""
    retries: int = Field(default=2, ge=0)
    """Further tries of a model call that failed for a reason that may pass."""
    tools: ToolEntries = Field(default_factory=list)
    requirements: Annotated[list[Requirement], _A_LIST] = Field(default_factory=list)
    strategy: Annotated[Strategy, STRATEGY_SPELLING] = "repair"
    loop_budget: int = Field(default=3, ge=1)
    """Attempts to meet the requirements, the first included."""
    notes: bool = False
    channels: Annotated[list[Channel], _A_LIST] = Field(default_factory=list)
    published: bool = False


class Agent(NamedTuple):
    name: str | None
    """None for a chat with a bare model."""
    file: AgentFile
    path: Path | None = None
    """Each run reads this file again if it has changed."""

    @classmethod
    def bare(cls, model: str) -> "Agent":
        return cls(None, AgentFile(model=model))

    @property
    def title(self) -> str:
        return self.name or self.file.model


def agent_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[tT][oO][mM][lL]"))


def read_agent(path: Path) -> Agent:
    return _read_version(path, file_version(path))


@lru_cache(maxsize=1024)
def _read_version(path: Path, _version: tuple[int, ...]) -> Agent:
    return Agent(path.stem, read_toml(path, AgentFile), path)


def load_agents(folder: Path) -> tuple[list[Agent], list[str]]:
    """The agents that can be read, and what is wrong with the others."""
    agents, problems = [], []
    for path in agent_paths(folder):
        try:
            agents.append(read_agent(path))
        except UsageError as error:
            problems.append(str(error))
    return agents, problems


def find_agent(folder: Path, name: str) -> Agent:
    """By the name of its file, or `provider/model`. A name is never taken as a path."""
    if is_model_name(name.strip()):
        return Agent.bare(name)
    paths = {path.stem: path for path in agent_paths(folder)}
    alike = (path for stem, path in paths.items() if stem.casefold() == name.casefold())
    if path := paths.get(name) or next(alike, None):
        return read_agent(path)
    advice = suggestion(name, paths) if paths else "Write one with `mellow agent new NAME`."
    raise UsageError(f"There is no agent {one_line(name, 80)!r}. {advice}")
