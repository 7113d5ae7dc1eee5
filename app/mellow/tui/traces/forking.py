"""Asks what a fork should change."""

from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import one_line
from mellow.replay.fork import Changeable, Fork, changeable_at, fork_at
from mellow.tui.pane import Pane
from mellow.views.lines import note, paragraph
from mellow_widgets.dialogs import Option


async def choose_fork(pane: Pane, record: Record) -> Fork:
    """Asks what to change at this step, and returns the fork, ready to run."""
    core = pane.source.live_core
    options = [
        Option[Changeable | None](part, part.label, one_line(part.text))
        for part in await changeable_at(core, record)
    ]
    options.append(Option(None, "Nothing", "take this step again"))
    chosen = await pane.ask.pick("Fork here, and change", options)
    if chosen is None:
        return await fork_at(core, record, {}, asker=pane.ask)
    if chosen.kind == "model":
        listings = await core.catalogue.listings()
        names = [
            f"{listing.provider.name}/{model}"
            for listing in listings
            for model in listing.chat_models
        ]
        if names:
            model = await pane.ask.pick("Continue with", [Option(name, name) for name in names])
            return await fork_at(core, record, {"model": model}, asker=pane.ask)
    text = chosen.text
    advice = note("Enter continues the run from here, as a new trace.")
    while True:
        text = await pane.ask.long_text(chosen.label, advice, text)
        try:
            return await fork_at(core, record, {chosen.kind: text}, asker=pane.ask)
        except UsageError as error:
            advice = list(paragraph(str(error), "bad"))
