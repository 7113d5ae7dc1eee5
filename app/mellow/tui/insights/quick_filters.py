"""Single keys that write the filter for the user. Each returns the new filter text."""

from mellow.base.records import Record
from mellow.base.tomledit import change_setting
from mellow.store.filters import KEYS_BY_NAME, quote, term_for, with_term
from mellow.tui.pane import Pane
from mellow.tui.prompts import Ask, PromptCancelled
from mellow_widgets.dialogs import Option

_RANGES = {
    "5m": "Last 5 minutes",
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "today": "Today",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
}
_CELL_KEYS = (
    "kind", "source", "locality", "provider", "host", "model", "tool", "agent", "method", "status",
    "outcome", "trace_id", "replay_of",
)  # fmt: skip


def toggle_errors(text: str, term: str) -> str:
    """Adds the term that shows only errors, or removes it."""
    before, found, after = text.partition(term)
    if found and not before.endswith("-") and not after.startswith(","):
        return f"{before.strip()} {after.strip()}"
    return with_term(text, "outcome", term)


async def choose_value(ask: Ask, text: str, key: str) -> str:
    """Asks for a value of one filter key, and sets that key's term."""
    if key == "since":
        title = "Time range"
        any_label = "All time"
        labels = _RANGES
    else:
        title = key.title()
        any_label = f"Any {key}"
        labels = {choice: choice for choice in KEYS_BY_NAME[key].choices}
    options = [Option[str | None](None, any_label)]
    options += [Option(f"{key}:{value}", label) for value, label in labels.items()]
    return with_term(text, key, await ask.pick(title, options))


async def choose_cell(ask: Ask, text: str, record: Record) -> str:
    """Asks for one of the record's fields, and adds a term that keeps or excludes its value."""
    fields = record._asdict()
    if record.tool:
        fields["tool"] = record.tool.split(",")[0]
    keys = {KEYS_BY_NAME[name].name: str(fields[name]) for name in _CELL_KEYS if fields[name]}
    options = [
        Option((key, f"{sign}{key}:{quote(value)}"), f"{key}: {value}", tag=tag)
        for sign, tag in (("", "only"), ("-", "without"))
        for key, value in keys.items()
    ]
    key, term = await ask.pick("Filter by a cell", options)
    # Excluding one more value keeps those that are excluded already.
    earlier = term_for(text, key)
    if term.startswith("-") and earlier and earlier.startswith("-"):
        term = f"{earlier} {term}"
    return with_term(text, key, term)


async def choose_saved(pane: Pane, text: str, recent: list[str]) -> str:
    """Offers the saved and recent filters, and to save or forget the current one.

    Saving and forgetting leave the filter as it is, so they end with PromptCancelled.
    """
    core = pane.source.core
    saved = core.settings.current().filters if core else {}
    options = [Option(("use", value), name, value, "saved") for name, value in saved.items()]
    if core and text and text not in saved.values():
        options.insert(0, Option(("save", text), "Save this filter…", text))
    options += [Option(("use", value), value, tag="recent") for value in recent]
    options += [Option(("forget", n), f"Forget {n}") for n, value in saved.items() if value == text]
    if not options:
        pane.show_status("No filters yet. Type one with /, then save it here.")
        raise PromptCancelled
    action, value = await pane.ask.pick("Filters", options)
    if action == "use":
        return value
    if action == "save":
        name = (await pane.ask.text("Name for the filter", text)).strip()
        if name:
            change_setting(pane.source.live_core.settings.path, ("filters", name), text)
            pane.show_status(f"Saved the filter {name}.", "good")
    elif value:
        change_setting(pane.source.live_core.settings.path, ("filters", value), None)
        pane.show_status(f"Forgot the filter {value}.", "good")
    raise PromptCancelled
