"""Writes a report: Markdown for a person, which ends with the trace's export."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mellow.analysis.findings import Finding, diagnose
from mellow.analysis.traces import load_trace
from mellow.base.records import Record
from mellow.base.text import one_line, plural, shell_word
from mellow.core import Core
from mellow.doctor.render import as_text
from mellow.doctor.runner import CheckRunner
from mellow.formats.destination import checked_destination
from mellow.formats.export import Selection, export
from mellow.formats.writers import inline_code
from mellow.store.read.traces import records_in_trace
from mellow.views.report import sequence, setup
from mellow.views.report.oauth import oauth
from mellow.views.report.story import (
    TO_FILL_IN,
    ReporterNotes,
    Story,
    block,
    quoted,
    section,
)

_LONGEST_QUESTION = 300
_GATEWAY_ONLY = (
    " Only its calls through the gateway were recorded, so a tool's own request is refused. For "
    "such a program, add `--from` with the number of its first tool call, to go live there."
)

_MOST_FINDINGS = 10
_MOST_RECORDS_NAMED = 6
_NUMBERS_IN_A_COMMAND = re.compile(r"(?:`mellow (?:show|replay|fork|diff)|--from)(?: \d+\b)+")
_ABOUT_FINDINGS = (
    "From the rules of `mellow why`, the likeliest first. Numbers are this file's. Commands name "
    "records by id, and work after `mellow import`; only the reporter can fork."
)


class WrittenReport(NamedTuple):
    """Where a report was written, and what it holds."""

    path: Path
    records: int
    findings: int
    blanks: int
    """How many places are left to fill in."""
    has_content: bool


def default_name(trace_id: str) -> str:
    """The file name for a trace's report."""
    return f"mellow-report-{''.join(filter(str.isalnum, trace_id))[:8]}.md"


async def write_report(
    core: Core,
    trace_id: str,
    path: Path,
    notes: ReporterNotes | None = None,
    *,
    content: bool = True,
    replace: bool = False,
) -> WrittenReport:
    """Writes the report on a trace. `replace` allows it to overwrite a file."""
    checked_destination(path, core.home, replace=replace)
    trace = await load_trace(core.log, trace_id)
    story = Story(core.log, trace, has_content=content)
    findings = await diagnose(core.log, trace)
    sections = await _sections(core, story, notes or ReporterNotes(), findings, path.name)
    # The records were masked as they were stored. What the user has just typed was not.
    text = core.capture.caught_up_masker().text("\n\n".join(filter(None, sections)) + "\n")
    # A step may stand for several records, and the tree needs them all when it is opened again.
    logged = [*story.records, *await records_in_trace(core.log, trace_id, 0)]
    seqs = frozenset(record.seq for record in logged if record.seq)
    records = await export(
        core, Selection(seqs=seqs), path, content=content, preface=text, replace=replace
    )
    return WrittenReport(path, records, len(findings), text.count(TO_FILL_IN), story.holds_content)


async def _sections(
    core: Core, story: Story, notes: ReporterNotes, findings: Sequence[Finding], file_name: str
) -> list[str | None]:
    doctor = CheckRunner(core.home)
    await doctor.run()
    suspects = {record.id for finding in findings for record in finding.records}
    return [
        _opening(story),
        await sequence.results(story, notes),
        _findings(story, findings),
        await _reproduction(story, file_name),
        await setup.setup(story),
        setup.changed_settings(story, core.home, core.settings.current(), doctor.redactor()),
        await sequence.prompt(story, notes),
        sequence.exercised(story, notes),
        await sequence.tool_loop(story, notes, suspects),
        await oauth(story),
        setup.performance(story),
        section(
            "Doctor",
            "As it stood when the report was written, redacted.",
            block(as_text(doctor.sections(redact=True))),
        ),
        section("Evidence", "The trace's records and their chain. An edit below fails `verify`."),
    ]


def _opening(story: Story) -> str:
    if story.holds_content:
        contents = (
            "It holds the trace's prompts, answers, tool results, headers and hosts. Secrets that "
            "Mellow recognised are masked."
        )
    else:
        contents = (
            "It holds no content: only times, statuses, token counts, URLs without their "
            "queries, and the names of models, agents and tools."
        )
    title = one_line((story.run or story.records[0]).summary, 80)
    return f"# Mellow report: {inline_code(title)}\n\n{contents}"


async def _reproduction(story: Story, file_name: str) -> str:
    """The section with the commands that open the report and run the trace again."""
    if file_name.startswith("-"):  # It would be read as an option.
        file_name = f"./{file_name}"
    file = shlex.quote(file_name)
    commands = block(f"mellow verify {file}\nmellow tui {file}")
    opening = "These take this very file, and leave your own log alone:"
    return section("Reproduce it", opening, commands, *await _rerun_paragraphs(story, file))


async def _rerun_paragraphs(story: Story, file: str) -> list[str]:
    requests = [
        record
        for record in story.records
        if record.method and record.source not in ("otlp", "breakpoint")
    ]
    if any(record.withheld for record in story.records):
        return [f"Without content nothing can be replayed. Steps to reproduce: {TO_FILL_IN}."]
    if not requests:
        return [f"The trace holds no request to replay. Steps to reproduce: {TO_FILL_IN}."]
    offline = "This answers the program from the recording, with no network and no cost"
    replay = f"mellow run --replay {file} --"
    if story.run and story.run.source == "run":
        rerun = quoted(offline, f"{replay} {await story.input_text(story.run)}")
    elif story.agent_run:
        rerun = await _ask_command(story, story.agent_run)
    else:
        rerun = f"{quoted(offline, f'{replay} COMMAND')}\n\nThe COMMAND: {TO_FILL_IN}."
        if any(record.source == "gateway" for record in requests):
            rerun += _GATEWAY_ONLY
    return [rerun, _replay_command(requests, file)]


async def _ask_command(story: Story, run: Record) -> str:
    models = [f"{call.provider}/{call.model}" for call in story.of_kind("model")]
    target = run.agent or next(iter(models), "MODEL")
    question = await story.input_text(run)
    words = ["mellow", "ask"]
    if question.startswith("-"):
        words.append("--")
    if len(question) > _LONGEST_QUESTION:
        question = "PROMPT"
    command = shlex.join([*words, target, question])
    needs = "agent file" if run.agent else "provider"
    return quoted(f"With the reporter's {needs}, this asks again, in a new thread", command)


def _replay_command(requests: list[Record], file: str) -> str:
    last = ([record for record in requests if record.kind == "model"] or requests)[-1]
    commands = f"mellow import {file}\nmellow replay {shlex.quote(last.id)} --url URL"
    return quoted("This sends its last call to a server of yours", commands)


def _findings(story: Story, findings: Sequence[Finding]) -> str:
    if not findings:
        return section("Findings", "No rule of `mellow why` applies. That proves no result right.")
    paragraphs = [_finding(story, finding) for finding in findings[:_MOST_FINDINGS]]
    if more := len(findings) - len(paragraphs):
        paragraphs.append(f"And {plural(more, 'more finding')}.")
    return section("Findings", _ABOUT_FINDINGS, *paragraphs)


def _finding(story: Story, finding: Finding) -> str:
    records = ", ".join(record.reference for record in finding.records[:_MOST_RECORDS_NAMED])
    label = f"{inline_code(finding.rule)}, shown by {records}"
    if not story.has_content:
        return f"{label}."  # The rest of a finding quotes content.
    next_step = _with_ids(story, finding.next_step)
    return quoted(label, f"{finding.title}\n{finding.explanation}\nNext: {next_step}")


def _with_ids(story: Story, advice: str) -> str:
    """Replaces the record numbers in commands with ids, which an import does not change."""
    ids = {str(record.seq): shell_word(record.id) for record in story.records}

    def named(numbers: re.Match[str]) -> str:
        return " ".join(ids.get(word, word) for word in numbers[0].split(" "))

    return _NUMBERS_IN_A_COMMAND.sub(named, advice)
