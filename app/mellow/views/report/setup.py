"""A report's sections on what the trace ran on: the build, hosts, models and settings."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from statistics import median
from typing import Any

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.base.records import TRAFFIC_SOURCES, Record, Source, tokens_per_second
from mellow.base.settings import Settings
from mellow.base.text import one_line, plural
from mellow.base.units import format_duration, rfc3339
from mellow.dialects.reading import conversation_of
from mellow.doctor.redaction import Redactor
from mellow.doctor.render import physical_memory, this_build
from mellow.formats.writers import inline_code
from mellow.runtime.agents import find_agent
from mellow.runtime.tools.entries import FunctionEntry, HttpEntry
from mellow.views import trace_cells
from mellow.views.report.story import Story, block, bullets, quoted, section

_MOST_LISTED = 12
_AGENT_SETTINGS = {"model", "max_steps", "retries", "strategy", "loop_budget", "notes"}
_EXECUTORS: dict[Source, str] = {
    "run": "a program on the reporter's machine, under `mellow run`",
    "gateway": "a program that called the reporter's gateway",
    "mcp-proxy": "an MCP client on the reporter's machine, through `mellow mcp-proxy`",
    "otlp": "a program that sent its spans; where it ran is not known",
    "import": "another log or tool, from which it was imported",
    "pingmate": "PingMate, on the reporter's machine",
}


async def setup(story: Story) -> str:
    """The section on the build, the trace, its hosts and its models."""
    summary = story.trace.summary
    facts = [
        f"Build that wrote this report: {this_build()}",
        f"Trace: {inline_code(summary.trace_id)}, {plural(len(story.records), 'record')}",
        f"Started {rfc3339(summary.started_us)}, and took {trace_cells.duration(summary)}",
        f"Executed by: {_executor(story)}",
        *_destinations(story),
    ]
    models = [await _model(story, calls) for calls in _by_model(story)]
    return section("Setup", bullets([*facts, *(models or ["Model and provider: no model call"])]))


def performance(story: Story) -> str:
    """The section on each model's speed and the machine's memory."""
    speeds = [f"{_name(calls[0])}: {_speed(calls)}" for calls in _by_model(story)]
    memory = (
        f"Physical memory of the reporter's machine: {physical_memory()}. What a model takes of "
        "its server's memory is under Doctor, as `loaded`, if the server tells."
    )
    return section("Speed and memory", bullets([*speeds, memory]))


def changed_settings(story: Story, home: Home, settings: Settings, redactor: Redactor) -> str:
    """The section on the settings and agent files that differ from the defaults."""
    changed = settings.model_dump(exclude_defaults=True, exclude={"theme", "filters", "prices"})
    changed.get("server", {}).pop("allowed_hosts", None)
    used = {record.provider for record in story.records}
    providers = changed.get("providers", {})
    changed["providers"] = {name: table for name, table in providers.items() if name in used}
    paragraphs = [quoted("config.toml", redactor.text("\n".join(_assignments(changed))))]
    if not any(_assignments(changed)):
        paragraphs = ["config.toml: none."]
    own = [record for record in story.records if record.source not in TRAFFIC_SOURCES]
    for name in dict.fromkeys(record.agent for record in own if record.agent):
        with suppress(UsageError):  # It ran elsewhere, or its file is gone.
            lines = "\n".join(_assignments(_agent_settings(home, name)))
            paragraphs.append(f"The agent {inline_code(name)}:\n\n{block(redactor.text(lines))}")
    intro = "Those that differ from the defaults, as they stand now: the log does not keep them."
    return section("Changed settings", intro, *paragraphs)


def _executor(story: Story) -> str:
    """What ran the trace, in words."""
    first = story.run or story.records[0]
    if first.agent and "@" in first.agent and story.of_kind("workspace"):
        return f"the agent {inline_code(first.agent)}, in a remote workspace"
    if first.agent and first.source not in _EXECUTORS:
        return (
            f"the agent {inline_code(first.agent)}, in Mellow's runtime on the reporter's machine"
        )
    return _EXECUTORS.get(first.source, f"the reporter's machine (source `{first.source}`)")


def _destinations(story: Story) -> list[str]:
    # A request that was changed at a breakpoint was sent as another record, or not at all.
    sent = (one for one in story.records if one.host and not one.ruling)
    calls = Counter((one.host, one.locality, one.kind) for one in sent)
    lines = []
    for (host, locality, kind), count in calls.most_common(_MOST_LISTED):
        place = "Remote" if locality == "cloud" else "Local"
        lines.append(f"{place}: {plural(count, f'{kind} call')} to {inline_code(host)}")
    return lines


def _by_model(story: Story) -> list[list[Record]]:
    groups: defaultdict[str, list[Record]] = defaultdict(list)
    for call in story.of_kind("model"):
        groups[_name(call)].append(call)
    return list(groups.values())[:_MOST_LISTED]


def _name(call: Record) -> str:
    model = inline_code(call.model) if call.model else "an unnamed model"
    server = call.provider or call.host
    if not server:
        return f"{model} on an unknown provider"
    return f"{model} on {inline_code(server)}"


async def _model(story: Story, calls: list[Record]) -> str:
    text = f"Model and provider: {_name(calls[0])}, {plural(len(calls), 'call')}"
    conversation = conversation_of(await story.entry(calls[0]))
    if conversation and conversation.parameters:
        parameters = one_line(jsontext.dumps(conversation.parameters), 300)
        text += f", first with {inline_code(parameters)}"
    return text


def _speed(calls: list[Record]) -> str:
    speeds = list(filter(None, map(tokens_per_second, calls)))
    waits = [call.first_token_us for call in calls if call.first_token_us]
    speed = "tokens per second unknown, since no usage was reported"
    if speeds:
        speed = f"{median(speeds):,.1f} tokens per second (median of {plural(len(speeds), 'call')})"
    if waits:
        speed += f", first token after {format_duration(int(median(waits)))}"
    return speed


def _agent_settings(home: Home, name: str) -> dict[str, Any]:
    """The settings of an agent that are safe to report.

    Its prompts and tools are in the records already, and its URLs and commands may hold secrets.
    """
    file = find_agent(home.agents_folder, name).file
    approvals = {}
    for tool in file.tools:
        if isinstance(tool, HttpEntry) and tool.approval:
            approvals[tool.name] = tool.approval
        elif isinstance(tool, FunctionEntry) and tool.approval:
            approvals[tool.tool_name] = tool.approval
    return file.model_dump(include=_AGENT_SETTINGS, exclude_defaults=True) | {"approval": approvals}


def _assignments(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Nested settings as `dotted.key = value` lines."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _assignments(value, f"{prefix}{key}.")
        elif value is None:  # Only a retention can be changed to None.
            yield f'{prefix}{key} = "forever"'
        else:
            yield f"{prefix}{key} = {jsontext.dumps(value)}"
