"""The texts of empty panes, which say what to do next."""

from collections.abc import Sequence
from pathlib import Path

from mellow.base.text import Line, plural
from mellow.capture.providers import Listing
from mellow.tui import tabs
from mellow.tui.pane import DashboardSource
from mellow.views.lines import BLANK

_HOW_TO_RECORD: list[Line] = [
    [("To record your agent unchanged, start it in another shell like this:", "plain")],
    [("  mellow run -- python agent.py", "literal")],
]


def step(key: str, text: str) -> Line:
    """One suggestion: a key, and what it does."""
    return [(f"  {key:<4}", "accent"), (text, "plain")]


def first_steps(source: DashboardSource, listings: Sequence[Listing] | None) -> list[Line]:
    """The text for an empty log. `listings` is None while providers are still being asked."""
    if source.core is None:
        return [[("This file holds no records.", "strong")]]
    title: Line = [("Nothing is recorded yet.", "strong")]
    if listings is None:
        return [title, BLANK, [("Looking for models…", "muted")]]
    if not any(listing.models for listing in listings):
        return how_to_connect(source, listings)
    return [
        title,
        BLANK,
        *map(_provider_line, listings),
        BLANK,
        *_HOW_TO_RECORD,
        BLANK,
        step(tabs.SANDBOX.key, "chat with a model in the Sandbox"),
        step(tabs.PINGMATE.key, "write a request in PingMate"),
        step("D", "play the demo: a scripted model, no key, no network"),
        step("w", "why a request that you made is not here"),
    ]


def how_to_connect(source: DashboardSource, listings: Sequence[Listing]) -> list[Line]:
    """The text for when no model was found."""
    settings = source.live_core.settings
    if settings.current().discover:
        discovery = [
            step("·", "Start Ollama, llama.cpp or LM Studio. Mellow finds them by itself."),
            step("·", "Or set OPENAI_API_KEY or ANTHROPIC_API_KEY, and start Mellow again."),
        ]
    else:
        discovery = [step(",", "Turn on Discovery in the settings, to find Ollama and the like.")]
    return [
        [("No model was found.", "strong")],
        *map(_provider_line, listings),
        BLANK,
        step("D", "Play the demo: a scripted model, no key, no network."),
        BLANK,
        *discovery,
        step("·", f"Name any server in {_with_tilde(settings.path)}:"),
        [("        [providers.mine]", "literal")],
        [('        base_url = "http://127.0.0.1:8000/v1"', "literal")],
    ]


def no_traces() -> list[Line]:
    return [
        [("No traces yet.", "strong")],
        [("A trace is one run of an agent: its model calls, tools and requests.", "muted")],
        BLANK,
        *_HOW_TO_RECORD,
    ]


def invitation(target_name: str) -> list[Line]:
    """The text for an empty Sandbox conversation."""
    return [
        BLANK,
        [(f"Say something to {target_name}.", "strong")],
        [("Each call and tool is recorded, and shows in Insights and the live log.", "muted")],
        BLANK,
        [("ctrl+o", "accent"), (" chooses another model or agent. ", "muted")],
        [("ctrl+t", "accent"), (" resumes an earlier conversation.", "muted")],
        [("mellow agent new NAME", "literal"), (" writes an agent with tools.", "muted")],
    ]


def no_match(filter_text: str, *, is_searching: bool) -> list[Line]:
    return [
        [("Searching…" if is_searching else "No record matches this filter.", "strong")],
        [(filter_text, "muted")],
        BLANK,
        step("/", "change it"),
        step("esc", "clear it"),
        step("w", "why a request may be missing: port, filter and time range"),
    ]


def _provider_line(listing: Listing) -> Line:
    name = f"{listing.provider.name}  "
    if listing.problem:
        return [("  ✗   ", "bad"), (name, "plain"), (listing.problem, "muted")]
    found = f"{plural(len(listing.models), 'model')} at {listing.provider.origin.authority}"
    return [("  ●   ", "good"), (name, "plain"), (found, "muted")]


def _with_tilde(path: Path) -> Path:
    if path.is_relative_to(Path.home()):
        return "~" / path.relative_to(Path.home())
    return path
