"""Asks what should have happened and where to write, then writes a trace's report."""

from mellow.tui.keygate import release_keys
from mellow.tui.pane import Pane
from mellow.views.report.story import ReporterNotes
from mellow.views.report.writer import default_name, write_report
from mellow_widgets.dialogs import Option

_CONTENT = [
    Option(True, "With content", "prompts, answers and bodies; secrets are masked"),
    Option(False, "No content", "only times, statuses, counts and names"),
]


async def ask_for_report(pane: Pane, trace_id: str) -> None:
    expected = await pane.ask.text("Report: what should have happened?", "You can leave it empty.")
    content = await pane.ask.pick("Report", _CONTENT)
    core = pane.source.live_core
    path, replace = await pane.ask.new_file(
        "Write the report to", default_name(trace_id), core.home
    )
    pane.show_status("Writing the report…")
    release_keys()
    notes = ReporterNotes(expected.strip() or None)
    await write_report(core, trace_id, path, notes, content=content, replace=replace)
    pane.show_status(f"Wrote {path.absolute()}. Read it before you share it.", "good")
