"""Single keys that write the filter for the user. Each returns the new filter text."""

from mellow.base.records import Record
from mellow.base.tomledit import change_setting
from mellow.store.filters.completion import term_for, with_term
from mellow.store.filters.keys import KEYS_BY_NAME
from mellow.store.filters.parser import quote
from mellow.tui.pane import Pane
from mellow.tui.prompts import Ask, PromptCancelled
from mellow_widgets.dialogs import Option

_ERRORS = "outcome:failed,truncated,interrupted,denied"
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


def toggle_errors(text: str) -> str:
    return with_term(text, "outcome", None if term_for(text, "outcome") == _ERRORS else _ERRORS)


async def choose_value(ask: Ask, text: str, key: str) -> str:
    labels = _RANGES if key == "since" else {choice: choice for choice in KEYS_BY_NAME[key].choices}
    options: list[Option[str | None]] = [Option(f"{key}:{v}", label) for v, label in labels.items()]
    everything = Option[str | None](None, "All time" if key == "since" else f"Any {key}")
    title = "Time range" if key == "since" else key.title()
    return with_term(text, key, await ask.pick(title, [everything, *options]))


async def choose_cell(ask: Ask, text: str, record: Record) -> str:
    fields = record._asdict() | {"tool": record.tool and record.tool.split(",")[0]}
    keys = {KEYS_BY_NAME[name].name: str(fields[name]) for name in _CELL_KEYS if fields[name]}
    options = [
        Option((key, f"{sign}{key}:{quote(value)}"), f"{key}: {value}", tag=tag)
        for sign, tag in (("", "only"), ("-", "without"))
        for key, value in keys.items()
    ]
    key, term = await ask.pick("Filter by a cell", options)
    # Leaving one more value out keeps those that are left out already.
    earlier = term_for(text, key) if term.startswith("-") else None
    return with_term(text, key, f"{earlier} {term}" if earlier and earlier[0] == "-" else term)


async def choose_saved(pane: Pane, text: str, recent: list[str]) -> str:
    core = pane.subject.core
    saved = core.settings.current().filters if core else {}
    options = [Option(("use", value), name, value, "saved") for name, value in saved.items()]
    if core and text and text not in saved.values():
        options.insert(0, Option(("save", text), "Save this filter…", text))
    options += [Option(("use", value), value, tag="recent") for value in recent]
    options += [Option(("forget", n), f"Forget {n}") for n, value in saved.items() if value == text]
    if not options:
        pane.say("No filters yet. Type one with /, then save it here.")
        raise PromptCancelled
    step, value = await pane.ask.pick("Filters", options)
    if step == "use":
        return value
    name = value if step == "forget" else (await pane.ask.text("Name for the filter", text)).strip()
    if name:
        change_setting(
            pane.subject.live.settings.path, ("filters", name), text if step == "save" else None
        )
        pane.say(f"{'Saved' if step == 'save' else 'Forgot'} the filter {name}.", "good")
    raise PromptCancelled
