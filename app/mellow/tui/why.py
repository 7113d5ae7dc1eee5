"""The Why dialog: a trace's findings, with keys that lead to their records."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from textual import events
from textual.app import ComposeResult

from mellow.analysis.findings import Diagnosis, Finding, common_causes, explain_trace
from mellow.analysis.traces import recent_traces, summarise_traces
from mellow.base.errors import UsageError
from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.base.text import Line, plain_text, plural
from mellow.doctor.missing_traffic import why_no_records
from mellow.store.filters import parse_filter
from mellow.store.read.labels import runs_matching
from mellow.store.read.traces import records_in_trace
from mellow.tui.keygate import release_keys
from mellow.tui.pane import EditRequest, Pane, ShowRecord, ShowTrace, StartBisect
from mellow.tui.request_options import find_request
from mellow.views.causes import cause_lines, causes_heading, causes_lines, causes_titles
from mellow.views.findings import absence_lines, finding_lines, note_lines, verdict_lines
from mellow.views.lines import BLANK
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import MAX_DIALOG_WIDTH, Dialog, Option
from mellow_widgets.item_viewer import ItemViewer

_FINDING_KEYS = {"enter": "show", "e": "edit", "o": "steps"}
_RUN_KEYS = {"a": "against", "c": "all runs"}
_MARGINS = 10
_MAX_RUNS_OFFERED = 200
_AGAINST = re.compile(r"`mellow why \S+ --against ID`")
_BISECT = re.compile(r"`mellow bisect \S+`")
_VERDICTS = {True: "passed", False: "failed", None: ""}


class WhyDialog(Dialog[tuple[str, int]]):
    """Lists findings or causes. Its answer is the key that was pressed, and the item's index."""

    DEFAULT_CSS = "WhyDialog Viewer { max-height: 75vh; }"

    def __init__(
        self,
        title: str,
        items: Sequence[Sequence[Line]],
        keys: Mapping[str, str],
        header: Line = (),
    ) -> None:
        super().__init__(title)
        self.hints = (*keys.items(), ("esc", "close"))
        self._keys = keys
        self._header = header
        self._viewer = ItemViewer()
        self._viewer.is_following = False
        if "enter" in keys:
            self._viewer.show_items(items)
        else:  # There is nothing to select.
            self._viewer.show_message([line for item in items for line in item])

    def compose_body(self) -> ComposeResult:
        if self._header:
            yield Bar([(" ", "plain"), *self._header])
            self._viewer.styles.margin = 0
        yield self._viewer

    def on_key(self, event: events.Key) -> None:
        if event.key in self._keys:
            event.stop()
            self.action_answer((event.key, self._viewer.cursor or 0))


async def explain(
    pane: Pane, records: Sequence[Record], filter_text: str, against: Sequence[str] = ()
) -> None:
    """Shows the findings for a trace's records, and goes to the one that the user picks.

    `filter_text` is the pane's filter, which chooses the runs whose causes `c` groups.
    """
    diagnosis = await explain_trace(pane.source.log, records, against)
    key, index = await pane.ask.dialog(_dialog_for(pane, diagnosis))
    if key == "a":
        await explain(pane, records, filter_text, [await _pick_good_run(pane, diagnosis)])
    elif key == "X":
        pane.post_message(StartBisect(diagnosis.trace_id or ""))
    elif key == "c":
        await explain_all(pane, filter_text)
    else:
        await _go_to(pane, diagnosis.findings[index], key)


def _dialog_for(pane: Pane, diagnosis: Diagnosis) -> WhyDialog:
    def reword(advice: str) -> str:
        return pane.with_keys(_BISECT.sub("`X`", _AGAINST.sub("`a`", advice)))

    width = _text_width(pane)
    if pane.source.core is None:
        note = "These numbers are the file's. For commands, `mellow import` it first."
        diagnosis = replace(diagnosis, notes=[*diagnosis.notes, note])
    keys = _RUN_KEYS if diagnosis.conduct else {}
    run = diagnosis.conduct.run.timeline.run if diagnosis.conduct else None
    if pane.source.core and run and run.source in ("run", *RUNTIME_SOURCES):
        keys = {"X": "bisect", **keys}
    findings = diagnosis.findings
    if not findings:
        return WhyDialog("Why", [verdict_lines(diagnosis, width, reword)], keys)
    title = "Why"
    if len(findings) > 1:
        title = f"Why: {len(findings)} findings, the likeliest first"
    blocks = [
        finding_lines(replace(finding, next_step=reword(finding.next_step)), number, width)
        for number, finding in enumerate(findings, 1)
    ]
    items = [[*lines, BLANK] for lines in blocks[:-1]]
    items.append([*blocks[-1], *note_lines(list(map(reword, diagnosis.notes)), width)])
    return WhyDialog(title, items, _FINDING_KEYS | keys)


async def _go_to(pane: Pane, finding: Finding, key: str) -> None:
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


async def _pick_good_run(pane: Pane, diagnosis: Diagnosis) -> str:
    """Asks for another run. The passing runs of the same case come first."""
    log = pane.source.log
    case = diagnosis.conduct.run.timeline.summary.labels.case if diagnosis.conduct else None
    runs = await summarise_traces(log, diagnosis.good_runs)
    runs += await recent_traces(log, limit=_MAX_RUNS_OFFERED)
    others = {run.trace_id: run for run in runs if run.trace_id != diagnosis.trace_id}
    if not others:
        raise UsageError("The log has no other run to set this one beside.")
    ordered = sorted(
        others.values(), key=lambda run: (run.labels.case != case, not run.labels.passed)
    )
    options = []
    for run in ordered:
        label = run.title
        if case and run.labels.case == case:
            label = f"Same case: {label}"
        verdict = _VERDICTS[run.labels.passed]
        options.append(Option(run.trace_id, label, verdict, tag=run.trace_id[:8]))
    return await pane.ask.pick("Contrast with which good run?", options)


async def explain_all(pane: Pane, filter_text: str) -> None:
    """Shows the causes of the runs that match, and then the findings of the one picked."""

    def show_progress(done: int, total: int) -> None:
        if done % 50 == 0:
            pane.show_status(f"Reading the runs: {done:,} of {total:,}")

    log = pane.source.log
    release_keys()
    trace_ids = await runs_matching(log, parse_filter(filter_text))
    found = await common_causes(log, trace_ids, show_progress)
    pane.show_status("")
    width = _text_width(pane)
    if not found.causes:
        await pane.ask.read("Why", causes_lines(found, width))
        return
    items = [cause_lines(cause, width) for cause in found.causes]
    title = f"Why: {plain_text(causes_heading(found))}"
    keys = {"enter": "explain the example", "o": "its runs"}
    key, index = await pane.ask.dialog(WhyDialog(title, items, keys, causes_titles()))
    cause = found.causes[index]
    trace_id = cause.example.trace_id
    if key == "o":
        options = [
            Option(run.trace_id, run.finding.title, _VERDICTS[run.passed], tag=run.trace_id[:8])
            for run in cause.runs
        ]
        trace_id = await pane.ask.pick(plural(len(options), "run"), options)
    await explain(pane, await records_in_trace(log, trace_id, 0), filter_text)


async def explain_absence(pane: Pane, filter_text: str) -> None:
    """Shows the likely reasons why the table is empty."""
    found = await why_no_records(pane.source.home, filter_text)
    reasons = [(topic, pane.with_keys(advice)) for topic, advice in found]
    await pane.ask.read("Why", absence_lines(reasons, _text_width(pane)))


def _text_width(pane: Pane) -> int:
    return min(pane.app.size.width, MAX_DIALOG_WIDTH) - _MARGINS
