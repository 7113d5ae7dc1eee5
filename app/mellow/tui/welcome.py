"""The texts of empty panes, which say what to do next."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from importlib import import_module

from mellow.base.text import Line, plural
from mellow.capture.providers import Listing
from mellow.core import Core
from mellow.tui import tabs
from mellow.tui.actions import short_key
from mellow.tui.pane import Pane
from mellow.views.lines import BLANK

_LOOK_AGAIN_SECONDS = 0.5
_POLL_SECONDS = 3
_HOW_TO_RECORD: list[Line] = [
    [("To record your agent unchanged, start it in another shell like this:", "plain")],
    [("  mellow run -- python agent.py", "literal")],
]


def step(key: str, text: str) -> Line:
    """One suggestion: a key, and what it does."""
    return [(f"  {short_key(key):<6}", "accent"), (text, "plain")]


def first_steps(pane: Pane, listings: Sequence[Listing] | None) -> list[Line]:
    """The text for an empty log. `listings` is None while providers are still being asked."""
    if pane.source.core is None:
        return [[("This file has no records.", "strong")]]
    title: Line = [("Nothing is recorded yet.", "strong")]
    if listings is None:
        return [title, BLANK, [("Looking for models…", "muted")]]
    if not any(listing.models for listing in listings):
        return how_to_connect(pane, listings)
    return [
        title,
        BLANK,
        *map(_provider_line, listings),
        BLANK,
        *_HOW_TO_RECORD,
        BLANK,
        step(tabs.SANDBOX.key, "Chat with a model in the Sandbox."),
        step(tabs.PINGMATE.key, "Write a request in PingMate."),
        step(pane.key_of("connect"), "Connect another model."),
        step(pane.key_of("demo"), "Play the demo: a scripted model, no key, no network."),
        step(pane.key_of("why"), "Find out why a request that you made is not here."),
    ]


def how_to_connect(pane: Pane, listings: Sequence[Listing]) -> list[Line]:
    """The text for when no model was found."""
    if pane.source.live_core.settings.current().discover:
        discovery = "Mellow also finds Ollama, llama.cpp and LM Studio once they start."
    else:
        discovery = "Discovery is off, so Mellow does not look for Ollama and the like."
    return [
        [("No model was found.", "strong")],
        *map(_provider_line, listings),
        BLANK,
        step(
            pane.key_of("connect"),
            "Connect a model: type its address, and Mellow tests and saves it.",
        ),
        step(pane.key_of("demo"), "Play the demo: a scripted model, no key, no network."),
        BLANK,
        *_HOW_TO_RECORD,
        BLANK,
        [(discovery, "muted")],
    ]


async def changing_listings(core: Core) -> AsyncIterator[list[Listing]]:
    """The providers' models: at once, and again when the settings change or a server starts."""
    # Listing models imports httpx, which must not hold up the first frame.
    await asyncio.to_thread(import_module, "httpx")
    listings = await core.catalogue.listings(max_age=1)
    yield listings
    while True:
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        max_age = float("inf")
        # Poll only local servers: a hosted provider is not asked every few seconds.
        if all(one.provider.origin.is_local and not one.models for one in listings):
            max_age = _POLL_SECONDS
        found = await core.catalogue.listings(max_age)
        if found != listings:
            listings = found
            yield listings


def no_traces() -> list[Line]:
    return [
        [("No traces yet.", "strong")],
        [("A trace is one run of an agent: its model calls, tools and requests.", "muted")],
        BLANK,
        *_HOW_TO_RECORD,
    ]


def invitation(pane: Pane, target_name: str, *, is_agent: bool) -> list[Line]:
    """The text for an empty Sandbox conversation."""
    key_of = partial(pane.key_of, while_typing=True)
    agent_step = step(key_of("new_agent"), "create an agent, which can have tools and requirements")
    if is_agent:
        agent_step = step(
            f"{key_of('leave_box')} {key_of('open_agent')}", "view or edit this agent's file"
        )
    return [
        BLANK,
        [(f"Say something to {target_name}.", "strong")],
        [("Each call and tool is recorded, and shows in Insights and the live log.", "muted")],
        BLANK,
        step(key_of("choose"), "choose another model or agent"),
        step(key_of("instruct"), "set the system prompt and the temperature"),
        agent_step,
        step(key_of("resume"), "resume an earlier conversation"),
    ]


def no_match(pane: Pane, filter_text: str, *, is_searching: bool) -> list[Line]:
    return [
        [("Searching…" if is_searching else "No record matches this filter.", "strong")],
        [(filter_text, "muted")],
        BLANK,
        step(pane.key_of("filter"), "change it"),
        step(pane.key_of("clear_filter"), "clear it"),
        step(pane.key_of("why"), "find out why a request is missing"),
        BLANK,
        [('body:"some text" also searches tools, settings and resent history.', "muted")],
    ]


def _provider_line(listing: Listing) -> Line:
    name = f"{listing.provider.name}  "
    if listing.problem:
        return [("  ✗     ", "bad"), (name, "plain"), (listing.problem, "muted")]
    found = f"{plural(len(listing.models), 'model')} at {listing.provider.origin.authority}"
    return [("  ●     ", "good"), (name, "plain"), (found, "muted")]
