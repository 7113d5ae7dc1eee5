"""The Why dialog: a trace's findings, with keys that lead to their records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mellow.analysis.findings import Finding, findings_among, notes_on
from mellow.base.records import Record
from mellow.doctor.missing_traffic import why_no_records
from mellow.tui.pane import EditRequest, Pane, ShowRecord, ShowTrace
from mellow.tui.request_options import find_request
from mellow.views.findings import absence_lines, finding_lines, note_lines, verdict_lines
from mellow.views.lines import BLANK
from mellow_widgets.dialogs import MAX_DIALOG_WIDTH, Dialog, Option
from mellow_widgets.item_viewer import ItemViewer

_KEYS = {"enter": "show step", "e": "edit request", "o": "list its steps"}
_MARGINS = 10


class WhyDialog(Dialog[tuple[str, Finding]]):
    """Lists findings. Its answer is the key that was pressed and the selected finding."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"choose('{key}')", show=False) for key in _KEYS
    ]
    HINTS = (("↑↓", "move"), *_KEYS.items(), ("esc", "close"))

    def __init__(self, findings: Sequence[Finding], notes: Sequence[str], width: int) -> None:
        title = "Why"
        if len(findings) != 1:
            title = f"Why: {len(findings)} findings, the likeliest first"
        super().__init__(title)
        blocks = [finding_lines(item, number, width) for number, item in enumerate(findings, 1)]
        self._findings = findings
        self._viewer = ItemViewer()
        self._viewer.is_following = False
        items = [[*lines, BLANK] for lines in blocks[:-1]]
        items.append([*blocks[-1], *note_lines(notes, width)])
        self._viewer.show_items(items)

    def compose_body(self) -> ComposeResult:
        yield self._viewer

    def action_choose(self, key: str) -> None:
        self.action_answer((key, self._findings[self._viewer.cursor or 0]))


async def explain(pane: Pane, records: Sequence[Record]) -> None:
    """Shows the findings for a trace's records, and goes to the one that the user picks."""
    log = pane.source.log
    width = _text_width(pane)
    logged = [record for record in records if record.seq]
    findings = [
        replace(finding, next_step=pane.with_keys(finding.next_step))
        for finding in await findings_among(log, logged)
    ]
    notes = [pane.with_keys(note) for note in await notes_on(log, records)]
    if pane.source.core is None:
        notes = [
            *notes,
            "These numbers are the file's. For commands, `mellow import` it first.",
        ]
    if not findings:
        await pane.ask.read("Why", verdict_lines(records, findings, notes, width, pane.with_keys))
        return
    key, finding = await pane.ask.dialog(WhyDialog(findings, notes, width))
    record = finding.records[0]
    if key == "o":
        options = [Option(item, item.summary, tag=item.reference) for item in finding.records]
        record = await pane.ask.pick(finding.title, options)
    if key == "e":
        pane.post_message(EditRequest(await find_request(pane.source.log, record)))
    elif record.trace_id:
        pane.post_message(ShowTrace(record))
    else:
        pane.post_message(ShowRecord(record))


async def explain_absence(pane: Pane, filter_text: str) -> None:
    """Shows the likely reasons why the table is empty."""
    found = await why_no_records(pane.source.home, filter_text)
    reasons = [(topic, pane.with_keys(advice)) for topic, advice in found]
    await pane.ask.read("Why", absence_lines(reasons, _text_width(pane)))


def _text_width(pane: Pane) -> int:
    return min(pane.app.size.width, MAX_DIALOG_WIDTH) - _MARGINS
