"""A report's sections on what happened: the result, the prompt, the steps and the tool loop."""

from collections.abc import Collection

from mellow.base.records import REPORTED_SOURCES, WITHHELD, Record
from mellow.base.text import one_line, plural
from mellow.dialects.conversation import INSTRUCTION_ROLES
from mellow.dialects.reading import conversation_of
from mellow.formats.writers import inline_code
from mellow.views.report.story import (
    TO_FILL_IN,
    ReporterNotes,
    Story,
    block,
    bullets,
    quoted,
    section,
)

_MOST_STEPS = 60
_MOST_TOOL_CALLS = 8
_DEEPEST = 6
_LEGEND = {
    "inferred": "`inferred`: not seen itself, but worked out from the model calls around it.",
    "reported": "`reported`: not seen by this Mellow, but told by a span or an imported file.",
    "not seen": "`not seen`: a model asked for it, and no result followed.",
}


async def results(story: Story, notes: ReporterNotes) -> str:
    """The section on what was expected and what happened."""
    paragraphs = [f"Expected: {TO_FILL_IN}."]
    if notes.expected:
        paragraphs = [quoted("Expected", notes.expected)]
    if notes.observed:
        paragraphs.append(quoted("Observed by the reporter", notes.observed))
    # A program's own record holds only its exit status.
    last = story.agent_run or (story.of_kind("model") or story.records)[-1]
    label = f"Observed in the trace, as the result of {last.reference} ({last.outcome})"
    paragraphs.append(quoted(label, await story.output_text(last)))
    return section("Expected and observed", *paragraphs)


async def prompt(story: Story, notes: ReporterNotes) -> str:
    """The section with the reporter's smallest prompt and the recorded one."""
    smallest = f"The smallest that still shows it: {TO_FILL_IN}, if it is not the one below."
    if notes.prompt:
        smallest = quoted("The smallest that still shows it, from the reporter", notes.prompt)
    return section("Prompt", smallest, *await _recorded_prompt(story))


def exercised(story: Story, notes: ReporterNotes) -> str:
    """The section that lists the steps, and how each is known."""
    lines = [_step_line(depth, record) for depth, record in story.steps[:_MOST_STEPS]]
    if more := len(story.steps) - len(lines):
        lines.append(f"and {plural(more, 'more step')}")
    used = {_evidence_for(record) for _, record in story.steps}
    explanations = sorted(text for word, text in _LEGEND.items() if word in used)
    inspected = f"Only inspected in source, and not run: {TO_FILL_IN}, if anything was."
    if notes.inspected:
        inspected = quoted("Only inspected in source, and not run", notes.inspected)
    legend = bullets(["`seen`: directly exercised, and recorded as it happened.", *explanations])
    return section("What was exercised", block("\n".join(lines)), legend, inspected)


async def tool_loop(story: Story, notes: ReporterNotes, suspects: Collection[str]) -> str:
    """The section on the tool calls. If there are many, it picks those that a finding names."""
    screen = f"Final UI state: {TO_FILL_IN}. Mellow does not see the program's own interface."
    if notes.screen:
        screen = quoted("Final UI state", notes.screen)
    calls = [record for _, record in story.steps if record.kind == "tool"]
    if not calls:
        return section("Tool loop", "The trace has no tool call.", screen)
    parents = {record.parent_id for record in story.records if record.id in suspects}
    suspects_first = sorted(
        calls, key=lambda call: call.id not in suspects and call.id not in parents
    )
    chosen = sorted(suspects_first[:_MOST_TOOL_CALLS], key=lambda call: call.started_us)
    paragraphs = [text for call in chosen for text in await _tool_call(story, call)]
    if more := len(calls) - len(chosen):
        paragraphs.append(f"The export holds {plural(more, 'more tool call')}.")
    models = story.of_kind("model")
    initial = f"The initial request is {models[0].reference}: see Prompt." if models else None
    return section("Tool loop", initial, *paragraphs, "### In the end", screen)


async def _recorded_prompt(story: Story) -> list[str]:
    calls = story.of_kind("model")
    if not calls:
        question = await story.input_text(story.agent_run) if story.agent_run else ""
        if question:
            return [quoted("As recorded", question)]
        return ["The trace has no model call."]
    first = calls[0]
    conversation = conversation_of(await story.entry(first))
    if first.withheld:
        return [f"As recorded: {WITHHELD}."]
    if not conversation:
        return ["As recorded: it cannot be read."]
    messages = conversation.messages
    offered = "no tool"
    if conversation.tools:
        names = ", ".join(tool.name for tool in conversation.tools)
        offered = f"the tools {inline_code(one_line(names, 300))}"
    count = plural(len(messages), "message")
    paragraphs = [f"As recorded, {first.reference} holds {count} and offers {offered}."]
    system = "\n".join(one.text for one in messages if one.role in INSTRUCTION_ROLES)
    if system:
        paragraphs.append(quoted("Its instructions", system))
    question = next((one.text for one in reversed(messages) if one.role == "user" and one.text), "")
    return [*paragraphs, quoted("Its last user message", question)]


def _evidence_for(record: Record) -> str:
    """How the step is known: `seen`, or one of the words in the legend."""
    if not record.seq:
        return "not seen"
    if record.inferred == "record":
        return "inferred"
    if record.source in REPORTED_SOURCES:
        return "reported"
    return "seen"


def _step_line(depth: int, record: Record) -> str:
    outcome = " ".join(str(part) for part in (record.status, record.outcome) if part)
    what = "  " * min(depth, _DEEPEST) + one_line(f"{record.kind}  {record.summary}", 70)
    reference = record.reference if record.seq else ""
    return f"{reference:<6} {_evidence_for(record):<8} {outcome:<10} {what}"


async def _tool_call(story: Story, call: Record) -> list[str]:
    """The paragraphs on one call: arguments, approval, result and what the model did next."""
    name = inline_code(call.tool or "unnamed")
    if not call.seq:
        return [f"### {name}, with no result", quoted("Asked for", call.summary)]
    beneath = [record for record in story.records if record.parent_id == call.id]
    approval = next((record for record in beneath if record.kind == "approval"), None)
    decision = "Approval decision: none is recorded, as for a tool that runs unasked."
    if approval:
        label = f"Approval decision, {approval.reference} ({approval.outcome})"
        decision = quoted(label, await story.output_text(approval))
    ended = call.started_us + (call.duration_us or 0)
    following = next((one for one in story.of_kind("model") if one.started_us >= ended), None)
    continuation = "Continuation: no model call followed."
    if following:
        label = f"Continuation, {following.reference} ({following.outcome})"
        continuation = quoted(label, await story.output_text(following))
    return [
        f"### {name}, {call.reference}",
        quoted("Arguments", await story.input_text(call)),
        decision,
        quoted(f"Result ({call.outcome})", await story.output_text(call)),
        continuation,
    ]
