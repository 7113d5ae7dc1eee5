"""What is particular to one agent program, as data.

Traces are built from evidence that any program gives. A row here only adds what its traffic does
not explain. Patterns apply to all traffic, since a transcript does not say which program wrote it,
so each must be distinctive. docs/internals/architecture.md has the steps for adding a program.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from mellow.base.records import Headers, Role, header


@dataclass(frozen=True, slots=True)
class Program:
    """One program's habits. Every field is optional, and patterns are regular expressions."""

    name: str
    user_agents: tuple[str, ...] = ()
    """How its `User-Agent` header starts."""
    services: tuple[str, ...] = ()
    """How the `service.name` of its spans starts. Those tell less of its work than its traffic."""
    session_headers: tuple[str, ...] = ()
    """The first of these that is present names the session, which its sub-agents share."""
    agent_header: str = ""
    """Names the agent that makes a call. The main agent leaves it out, or gives the session's."""
    default_agent: str = ""
    """The name of a sub-agent that was started without one."""
    telemetry: tuple[str, ...] = ()
    """Patterns for the host and the start of the path at which it reports on itself."""
    ids: tuple[str, ...] = ()
    """Patterns that find an id that it makes up and shows to the model, and has in no header."""
    varying: tuple[str, ...] = ()
    """Patterns for what it writes anew in each run, such as how long a command took."""
    shuffled: tuple[str, ...] = ()
    """Patterns for lists that it writes in any order."""
    has_background_agents: bool = False
    """Whether its requests depend on the moment at which a sub-agent ends."""
    stamps: tuple[str, ...] = ()
    """Patterns for text in the system prompt that changes with each request."""
    note_tags: tuple[str, ...] = ()
    """The tags around what it adds to the user's words and to results."""
    notes: tuple[str, ...] = ()
    """Patterns for the start of a text that it writes in the user's name."""
    prompts: Mapping[Role, str] = field(default_factory=dict)
    """Patterns for the start of a side call's or a compaction's instructions or question."""
    agent_names: tuple[str, ...] = ()
    """Patterns that find a sub-agent's name in its task."""
    handoff_results: tuple[str, ...] = ()
    """Patterns that find the next agent's name in the result of a hand-off."""
    submit_tools: tuple[str, ...] = ()
    """Tools whose call is the agent's answer, so that no result follows."""
    file_tools: tuple[str, ...] = ()
    """Tools that can change files, so that two of its runs must not share a folder."""
    exit_codes: tuple[str, ...] = ()
    """Patterns that find a command's exit code in the first or last lines of a result."""
    errors: tuple[str, ...] = ()
    """Patterns for its own words on a failed tool, in the first or last lines of a result."""
    wrappers: tuple[str, ...] = ()
    """Patterns for what it puts before or after a tool's output."""


PROGRAMS = (
    Program(
        "Claude Code",
        user_agents=("claude-cli/", "claude-code/"),
        services=("claude-code",),
        session_headers=("x-claude-code-session-id",),
        agent_header="x-claude-code-agent-id",
        default_agent="general-purpose",
        telemetry=(
            r"statsig\.anthropic\.com/",
            r"api\.anthropic\.com/api/(?:claude_code/metr|eval/)",
        ),
        ids=(r"in (?:the )?background with ID: (\w+)", r"/tool-results/(\w+)\.txt"),
        varying=(r"(?<=duration_ms[>:]) ?\d+", r"(?<=<total_tokens>)\d+(?= tokens left)"),
        has_background_agents=True,
        file_tools=("Bash", "Edit", "Write"),
        stamps=(r'x-anthropic-billing-header:[^\n"\\]*',),
        note_tags=(
            "system-reminder",
            "task-notification",
            "local-command-caveat",
            "local-command-stdout",
            "command-name",
            "command-message",
            "command-args",
        ),
        notes=(
            "This session is being continued from a previous",
            "Base directory for this skill:",
            r"\[Request interrupted by user",
            r"\[SYSTEM NOTIFICATION",
            r"Tool loaded\.$",
        ),
        prompts={
            "compaction": "CRITICAL: Respond with TEXT ONLY|Your task is to create a detailed summ",
            "title": "You are naming a coding session|Summarize this coding conversation in under",
            "topic-check": "Analyze if this message indicates a new conversation topic",
            "quota-check": "quota$",
            "side-call": r"\[SUGGESTION MODE",
        },
        exit_codes=(r"\AExit code (\d+)$",),
        errors=(r"\A<tool_use_error>",),
        wrappers=(r"\A<tool_use_error>", r"</tool_use_error>\Z"),
    ),
    Program(
        "Codex",
        user_agents=("codex_", "codex-"),
        services=("codex_", "codex-"),
        session_headers=("session-id", "session_id"),
        agent_header="thread-id",
        default_agent="default",
        telemetry=(r"ab\.chatgpt\.com/", r"chatgpt\.com/backend-api/codex/analytics-events"),
        varying=(
            r"\AChunk ID: \w+",
            r"(?m)^Wall time:? [\d.]+ seconds$",
            r'(?<="nickname":")[^"]+',
            r'(?<="duration_seconds":)[\d.]+',
        ),
        has_background_agents=True,
        file_tools=("exec_command", "shell", "shell_command", "apply_patch"),
        note_tags=(
            "environment_context",
            "user_instructions",
            "subagent_notification",
            "turn_aborted",
        ),
        notes=(r"# AGENTS\.md instructions", "Another language model started to solve this"),
        prompts={"compaction": "You are performing a CONTEXT CHECKPOINT COMPACTION"},
        exit_codes=(
            r"\A(?:Chunk ID: .*\n)?Wall time: .*\nProcess exited with code (-?\d+)$",
            r"\AExit code: (-?\d+)\nWall time",
        ),
        errors=(
            r"\A(?:apply_patch verification|exec_command|write_stdin) failed",
            r"\A(?:failed to parse function arguments|unsupported call): ",
        ),
        wrappers=(r"\A(?:Chunk ID: .*\n|Exit code: .*\n)?Wall time: .*\n(?:.*\n){0,3}?Output:$",),
    ),
    Program(
        "Gemini CLI",
        user_agents=("GeminiCLI",),
        telemetry=(r"play\.googleapis\.com/log",),
        varying=(r"(?m)^(?:Process Group PGID|Background PIDs): [\d, ]+$",),
        shuffled=(r"(?s)<available_skills>.*?</available_skills>", r"\(Available: '[^)]*\)"),
        file_tools=("run_shell_command", "write_file", "replace"),
        services=("gemini-cli",),
        note_tags=("session_context", "state_snapshot"),
        notes=(r"(?:System: )?Please continue\.$", "This is the Gemini CLI"),
        prompts={
            "compaction": "You are a specialized system component responsible for distilling",
            "routing": "You are a specialized Task Routing AI",
            "side-call": r"Analyze \*only\* the content and structure of your",
        },
        submit_tools=("complete_task",),
        exit_codes=(r"^Exit Code: (-?\d+)\n(?:Signal|Background PIDs|Process Group PGID): ",),
        errors=(r"\ASubagent '.*' finished\.\nTermination Reason: (?!GOAL)",),
        wrappers=(
            r"\A<untrusted_context>\n(?:Output: )?",
            r"\n(?:Exit Code: \d+\n)?(?:Process Group PGID: \d+\n)?</untrusted_context>\Z",
        ),
    ),
    Program(
        "opencode",
        user_agents=("opencode/",),
        file_tools=("bash", "edit", "write"),
        services=("opencode",),
        session_headers=("x-opencode-parent-session-id", "x-opencode-session-id"),
        agent_header="x-opencode-session-id",
        notes=("Continue if you have next steps, or stop", r"What did we do so far\?$"),
        prompts={
            "title": "You are a title generator",
            "compaction": "You are an? (?:anchored )?context summarization",
        },
        errors=(
            r'\A<task id="\w+" state="error">',
            r"\AThe arguments provided to the tool are invalid: ",
        ),
        wrappers=(r"\A<task id=.*>\n<task_result>\n", r"\n</task_result>\n</task>\Z"),
    ),
    Program(
        "OpenAI Agents",
        handoff_results=(r"""\A\{["']assistant["']: ["'](.+)["']\}\Z""",),
        errors=(r"\AAn error occurred while (?:running the tool|parsing tool arguments)",),
    ),
    Program(
        "LangGraph",
        telemetry=(r"(?:\w+\.)?api\.smith\.langchain\.com/(?:info|runs(?:/batch|/[\w-]{36})?)$",),
        notes=("Here is a summary of the conversation to date",),
        prompts={"compaction": r"<role>\s*Context Extraction Assistant"},
        errors=(r"\AError invoking tool '", r"\n Please fix your mistakes\.\Z"),
    ),
    Program(
        "pydantic-ai",
        notes=("Validation feedback:", r"\d+ validation errors?:"),
        submit_tools=("final_result",),
        errors=(r"\n\nFix the errors and try again\.\Z",),
    ),
    Program(
        "smolagents",
        agent_names=(r"You're a helpful agent named '([^'\n]+)'",),
        submit_tools=("final_answer",),
        errors=(r"^Now let's retry: take care not to repeat previous errors",),
        wrappers=(
            r"\A(?:Execution logs:|(?:Call id: .*\n)?Error:)\n",
            r"\nLast output from code snippet:\nNone\Z",
            r"\nNow let's retry: take care .*\s*\Z",
        ),
    ),
    Program("ReAct", submit_tools=("Finish", "Final Answer")),
    Program("mini-swe-agent", exit_codes=(r"\A<returncode>(-?\d+)</returncode>",)),
    Program(
        "Any program",
        telemetry=(
            r"(?:\w+\.i\.posthog\.com|[\w.]+\.ingest\.(?:\w+\.)?sentry\.io|api\.segment\.io)/",
            r"(?:http-intake\.logs\.[\w.]*datadoghq\.\w+|telemetry\.crewai\.com)/",
        ),
        prompts={
            "title": r"(?i:(?:### Task:\s*)?(?:please )?(?:generate|write|create) an? [^.\n]{0,50}"
            r"title[^.\n]{0,90}(?:conversation|chat|session|thread))"
        },
        exit_codes=(
            r"\A(?i:exit ?code|exit status|return ?code):? (-?\d+)\b",
            r"^\[?(?i:(?:the )?command (?:\w+ )?with )?(?i:exit code):? (-?\d+)\.?\]?\s*\Z",
        ),
        errors=(r"\AError (?:executing|calling) tool\b",),
    ),
)

SUBMIT_TOOLS = frozenset(name for program in PROGRAMS for name in program.submit_tools)
FILE_TOOLS = frozenset(name for program in PROGRAMS for name in program.file_tools)
SERVICES = tuple(start for program in PROGRAMS for start in program.services)

_BY_USER_AGENT = {start: program for program in PROGRAMS for start in program.user_agents}
_USER_AGENTS = tuple(_BY_USER_AGENT)
_NOTE_TAGS = tuple(tag for program in PROGRAMS for tag in program.note_tags)


class Patterns:
    """One field's patterns, of all programs. They are compiled on first use."""

    def __init__(self, field_of: Callable[[Program], Iterable[str]]) -> None:
        either = "|".join(f"(?:{one})" for program in PROGRAMS for one in field_of(program))
        self.compiled = cache(lambda: re.compile(either, re.MULTILINE))

    def find(self, text: str) -> str | None:
        """The group of the first match, or all of it if it has no group."""
        found = self.compiled().search(text)
        if found is None:
            return None
        return found[found.lastindex or 0]


STAMPS = Patterns(lambda program: program.stamps)
_TELEMETRY = Patterns(lambda program: program.telemetry)
_TELEMETRY_PATH = re.compile(
    r"(?:\A|/ote?lp?)/v1/(?:traces|metrics|logs)\Z|/v1/traces(?:/ingest)?\Z|/api/\d+/envelope/\Z"
    r"|/api/public/ingestion\Z|/runs/multipart\Z|/api/event_logging/"
)
"""OTLP, Sentry and the like, at whatever host they are run."""
_BOOKKEEPING_FIELD = re.compile(
    r"(\w+_)?metadata|requestMetadata|labels|trace|user|safety_identifier|prompt_cache_key"
    r"|(litellm_)?(session|request|call|trace|user|user_prompt)_id"
)
_ADDRESS = re.compile(r"\w+://(?P<host>[^/:?]*)[^/?]*(?P<path>[^?]*)")
_NOTES = Patterns(lambda program: program.notes)


def program_of(headers: Headers) -> Program | None:
    """The program that sent a request, if its headers tell."""
    user_agent = header(headers, "user-agent")
    if user_agent.startswith(_USER_AGENTS):
        return next(one for start, one in _BY_USER_AGENT.items() if user_agent.startswith(start))
    # A proxy or an SDK may have put its own name there.
    for name, _ in headers:
        if name in _BY_OWN_HEADER:
            return _BY_OWN_HEADER[name]
    return None


_BY_OWN_HEADER = {
    spelling: program
    for program in PROGRAMS
    for name in program.session_headers
    if name.startswith("x-")
    for spelling in (name, name.title())
}


def is_bookkeeping_field(name: str) -> bool:
    """Whether a top-level field of a model call is one that the model never reads."""
    return _BOOKKEEPING_FIELD.fullmatch(name) is not None


def steady_text(text: str, program: Program | None) -> str:
    """A text without its stamps, and without what a known program writes anew in each run."""
    text = STAMPS.compiled().sub("", text)
    if program:
        for pattern in program.varying:
            text = re.sub(pattern, "…", text)
        for pattern in program.shuffled:
            text = re.sub(pattern, _sorted_words, text)
    return text


def _sorted_words(passage: re.Match[str]) -> str:
    return " ".join(sorted(re.findall(r"\w+", passage[0])))


def is_telemetry(method: str, url: str) -> bool:
    """Whether a request only reports on the program, so that nothing acts on its answer."""
    address = _ADDRESS.match(url)
    if not address:
        return False
    if method == "POST" and _TELEMETRY_PATH.search(address["path"]):
        return True
    return _TELEMETRY.compiled().match(address["host"] + address["path"]) is not None


def without_notes(text: str) -> str:
    """A message or a result without the tagged notes that programs add, such as reminders."""
    if "</" not in text:
        return text.strip()
    for tag in _NOTE_TAGS:
        kept = []
        position = 0
        while (start := text.find(f"<{tag}>", position)) >= 0:
            end = text.find(f"</{tag}>", start)
            if end < 0:
                break
            kept.append(text[position:start])
            position = end + len(f"</{tag}>")
        text = "".join([*kept, text[position:]])
    return text.strip()


def users_words(texts: Iterable[str]) -> str:
    """What the user wrote, among the texts of a message. Empty if a program wrote them all."""
    words = [without_notes(text) for text in texts]
    return "\n".join([text for text in words if text and not _NOTES.compiled().match(text)])
