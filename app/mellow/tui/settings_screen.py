"""The settings, as a searchable list. Changes go to config.toml, where every process sees them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import ValidationError

from mellow.base.errors import UsageError
from mellow.base.settings import LogSettings, ProviderSettings
from mellow.base.text import plural
from mellow.base.tomledit import change_setting
from mellow.base.units import format_size
from mellow.capture.providers import Provider
from mellow.core import Core
from mellow.store.read.sizes import file_size, measure_log
from mellow.tui import connecting
from mellow.tui.pane import Pane
from mellow.tui.progress import with_progress
from mellow.tui.prompts import PromptCancelled
from mellow.tui.theme import usable_themes
from mellow.views.log_size import size_lines
from mellow_widgets.dialogs import Option
from mellow_widgets.form import Form, TextField

_Change = Callable[[Pane, Core], Awaitable[str]]
"""Changes one setting, and returns the status message to show, if any."""

_LOG_WARNING = (
    "This cannot be undone. It covers the activity log alone: agent memory, saved requests and "
    "exported files are separate, and stay."
)
_MEMORY_WARNING = "This cannot be undone. The activity log is separate, and keeps its records."


async def show_settings(pane: Pane) -> None:
    """Lets the user change one setting. Cancelling a change goes back to the list."""
    core = pane.source.live_core
    while True:
        change = await pane.ask.pick("Settings", _options(pane, core))
        try:
            status = await change(pane, core)
        except PromptCancelled:
            continue
        if status:
            pane.show_status(status, "good")
        return


def _options(pane: Pane, core: Core) -> list[Option[_Change]]:
    settings = core.settings.current()
    log = "Activity Log"
    content = settings.log.content
    kept = "bodies and headers are kept" if content == "full" else "no content is kept"
    discover = "on: Ollama, llama.cpp, LM Studio, key variables" if settings.discover else "off"
    size = format_size(file_size(core.log.path))
    budget = "no budget"
    if settings.log.max_size:
        budget = f"a budget of {format_size(settings.log.max_size)}"
    providers = [
        Option[_Change](partial(_change_provider, name), name, _about(saved), "Providers")
        for name, saved in settings.providers.items()
    ]
    return [
        Option(_connect, "Connect a model…", "test an address, and save it", "Providers"),
        *providers,
        Option(_toggle_discovery, "Discovery", discover, "Providers"),
        Option(
            _change_retention,
            "Retention",
            f"{_format_days(settings.log.retention)}: how long records stay",
            log,
        ),
        Option(_change_budget, "Size", f"{size}, with {budget}", log),
        Option(_change_content_policy, "Content policy", f"{content}: {kept}", log),
        Option(_prune, "Prune now", "delete what is past retention or budget", log),
        Option(_clear_log, "Clear", "delete every record", log),
        Option(
            _change_memory_retention,
            "Retention",
            f"{_format_days(settings.memory.retention)}: threads and notes",
            "Memory",
        ),
        Option(_clear_memory, "Clear", "delete every thread and note", "Memory"),
        Option(_change_port, "Port", str(settings.server.port), "Server"),
        Option(_change_theme, "Theme", pane.app.theme, "Appearance"),
    ]


def _about(provider: ProviderSettings) -> str:
    return " · ".join(filter(None, (provider.base_url, provider.api, provider.api_key_env)))


async def _connect(pane: Pane, core: Core) -> str:
    return (await connecting.connect(pane)).message


async def _change_provider(name: str, pane: Pane, core: Core) -> str:
    saved = core.settings.current().providers.get(name)
    options = [Option(False, "Edit and test"), Option(True, "Remove")]
    if await pane.ask.pick(f"Provider {name}", options):
        await pane.ask.confirm_or_cancel(
            f"Remove {name}?", "Agents that use its models will fail. Its records stay."
        )
        connecting.remove(core, name)
        return f"Removed the provider {name}."
    if saved:
        known = Provider(name, saved.api, saved.base_url, saved.api_key_env)
        return (await connecting.connect(pane, known)).message
    return ""


def _format_days(retention: float | None) -> str:
    if retention is None:
        return "forever"
    if retention == 1:
        return "1 day"
    return f"{retention:g} days"


async def _ask_for_days(pane: Pane, before: float | None) -> float | None:
    async def days_in(form: Form) -> float | None:
        try:
            return LogSettings.model_validate({"retention": form.text("days")}).retention
        except ValidationError:
            raise UsageError("Retention is a number of days, such as 30, or forever.") from None

    field = TextField(
        "days", "Keep for", _format_days(before), help="A number of days, or forever."
    )
    return await pane.ask.form(Form("Retention", [field]), days_in)


def _write_retention(core: Core, table: str, days: float | None) -> None:
    value = "forever" if days is None else f"{days:g}d"
    change_setting(core.settings.path, (table, "retention"), value)


async def _change_retention(pane: Pane, core: Core) -> str:
    days = await _ask_for_days(pane, core.settings.current().log.retention)
    expired = await core.recorder.retention.would_delete(days)
    if expired:
        await pane.ask.confirm_or_cancel(
            f"Delete {plural(expired, 'older record')} now?", _LOG_WARNING
        )
    _write_retention(core, "log", days)
    await with_progress(
        pane.ask, "Applying retention", lambda step: core.recorder.apply_policy(progress=step)
    )
    if days is None:
        return "Records are kept forever."
    return f"Records are kept for {_format_days(days)}."


async def _change_budget(pane: Pane, core: Core) -> str:
    async def budget_in(form: Form) -> tuple[str, int | None]:
        typed = form.text("size").strip()
        try:
            return typed, LogSettings.model_validate({"max_size": typed}).max_size
        except ValidationError:
            raise UsageError("A budget is a size, such as 500MB or 2GB, or unlimited.") from None

    before = core.settings.current().log.max_size
    measured = await asyncio.to_thread(measure_log, core.log.path)
    about = "Past it, the oldest records are deleted. Such as 2GB, or unlimited."
    field = TextField("size", "Budget", format_size(before) if before else "unlimited", help=about)
    form = Form("Size of the log", [field], size_lines(measured, before))
    typed, budget = await pane.ask.form(form, budget_in)
    due = await core.recorder.retention.would_delete_for_size(budget)
    if due:
        await pane.ask.confirm_or_cancel(
            f"Delete about {plural(due, 'older record')} now?", _LOG_WARNING
        )
    change_setting(core.settings.path, ("log", "max_size"), typed)
    await with_progress(
        pane.ask, "Applying the budget", lambda step: core.recorder.apply_policy(progress=step)
    )
    if budget is None:
        return "The log has no budget."
    return f"The log is kept under {format_size(budget)}."


async def _change_content_policy(pane: Pane, core: Core) -> str:
    options = [
        Option("full", "full", "keep bodies, headers and summaries, with secrets masked"),
        Option("metadata", "metadata", "keep times, models, statuses and tokens, and no content"),
    ]
    current = core.settings.current().log.content
    content = await pane.ask.pick("Content policy for new records", options, current=current)
    change_setting(core.settings.path, ("log", "content"), content)
    await core.recorder.apply_policy()
    if content == "full":
        return "New records keep their content. What was withheld cannot come back."
    return (
        "New records keep no content. Earlier records keep theirs until they are deleted. "
        "Agent memory and your drafts are separate."
    )


async def _prune(pane: Pane, core: Core) -> str:
    settings = core.settings.current().log
    limits = []
    if settings.retention is not None:
        limits.append(f"records older than {_format_days(settings.retention)}")
    if settings.max_size is not None:
        oldest = "the oldest" if limits else "the oldest records"
        limits.append(f"{oldest} beyond {format_size(settings.max_size)}")
    if not limits:
        return "Retention is forever and the size is unlimited, so there is nothing to prune."
    await pane.ask.confirm_or_cancel(f"Delete {', and '.join(limits)}?", _LOG_WARNING)
    deleted = await with_progress(pane.ask, "Pruning", lambda step: core.prune(progress=step))
    return f"Deleted {plural(deleted, 'record')}. {core.recorder.retention.warning or ''}".rstrip()


async def _clear_log(pane: Pane, core: Core) -> str:
    await pane.ask.confirm_or_cancel(
        f"Delete all {plural(await core.log.count(), 'record')}?", _LOG_WARNING
    )
    deleted = await with_progress(pane.ask, "Clearing", lambda step: core.clear(progress=step))
    return f"Deleted {plural(deleted, 'record')}."


async def _change_memory_retention(pane: Pane, core: Core) -> str:
    before = core.settings.current().memory.retention
    days = await _ask_for_days(pane, before)
    if days is not None and (before is None or days < before):
        await pane.ask.confirm_or_cancel(
            f"Forget what is unused for {_format_days(days)}?", _MEMORY_WARNING
        )
    _write_retention(core, "memory", days)
    return f"Threads and notes are kept: {_format_days(days)}."


async def _clear_memory(pane: Pane, core: Core) -> str:
    await pane.ask.confirm_or_cancel("Delete every thread and note?", _MEMORY_WARNING)
    core.runtime.memory.clear()
    return "Agent memory is empty."


async def _change_port(pane: Pane, core: Core) -> str:
    async def save(form: Form) -> str:
        typed = form.text("port").strip()
        value = int(typed) if typed.isdecimal() else typed
        change_setting(core.settings.path, ("server", "port"), value)
        return f"The server will use port {typed} when it next starts."

    port = str(core.settings.current().server.port)
    field = TextField("port", "Port", port, help="Where the gateway listens.")
    return await pane.ask.form(Form("Server", [field]), save)


async def _toggle_discovery(pane: Pane, core: Core) -> str:
    discover = not core.settings.current().discover
    change_setting(core.settings.path, ("discover",), discover)
    return f"Discovery is {'on' if discover else 'off'}."


async def _change_theme(pane: Pane, core: Core) -> str:
    themes = usable_themes(pane.app)
    options = [
        Option(name, name, "dark" if themes[name].dark else "light") for name in sorted(themes)
    ]
    theme = await pane.ask.pick("Theme", options, current=pane.app.theme)
    pane.app.theme = theme
    change_setting(core.settings.path, ("theme",), theme)
    return f"The theme is {theme}."
