"""What happened: the prompt, the result, each step, and the tool loop."""

from collections.abc import Collection

from mellow.base.records import WITHHELD, Record
from mellow.base.text import one_line, plural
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


async def results(story: Story, told: ReporterNotes) -> str:
    expected = quoted("Expected", told.expected) if told.expected else f"Expected: {TO_FILL_IN}."
    observed = told.observed and quoted("Observed by the reporter", told.observed)
    # A program's own record holds only its exit status.
    last = story.turn or (story.of_kind("model") or story.records)[-1]
    label = f"Observed in the trace, as the result of {last.reference} ({last.outcome})"
    return section(
        "Expected and observed", expected, observed, quoted(label, await story.result(last))
    )


async def prompt(story: Story, told: ReporterNotes) -> str:
    smallest = f"The smallest that still shows it: {TO_FILL_IN}, if it is not the one below."
    if told.prompt:
        smallest = quoted("The smallest that still shows it, from the reporter", told.prompt)
    return section("Prompt", smallest, *await _recorded_prompt(story))


def exercised(story: Story, told: ReporterNotes) -> str:
    lines = [_step_line(depth, record) for depth, record in story.steps[:_MOST_STEPS]]
    if more := len(story.steps) - len(lines):
        lines.append(f"and {plural(more, 'more step')}")
    kinds = [
        "`seen`: directly exercised, and recorded as it happened.",
        *{_LEGEND[way] for _, record in story.steps if (way := _way_of(record)) in _LEGEND},
    ]
    inspected = f"Only inspected in source, and not run: {TO_FILL_IN}, if anything was."
    if told.inspected:
        inspected = quoted("Only inspected in source, and not run", told.inspected)
    legend = bullets([kinds[0], *sorted(kinds[1:])])
    return section("What was exercised", block("\n".join(lines)), legend, inspected)


async def tool_loop(story: Story, told: ReporterNotes, suspects: Collection[str]) -> str:
    """Of many calls, those that a finding names are told first."""
    screen = f"Final UI state: {TO_FILL_IN}. Mellow does not see the program's own interface."
    if told.screen:
        screen = quoted("Final UI state", told.screen)
    calls = [record for _, record in story.steps if record.kind == "tool"]
    if not calls:
        return section("Tool loop", "The trace has no tool call.", screen)
    parents = {record.parent_id for record in story.records if record.id in suspects}
    first = sorted(calls, key=lambda call: call.id not in suspects and call.id not in parents)
    chosen = sorted(first[:_MOST_TOOL_CALLS], key=lambda call: call.started_us)
    paragraphs = [text for call in chosen for text in await _tool_call(story, call)]
    if more := len(calls) - len(chosen):
        paragraphs.append(f"The export holds {plural(more, 'more tool call')}.")
    models = story.of_kind("model")
    initial = f"The initial request is {models[0].reference}: see Prompt." if models else None
    return section("Tool loop", initial, *paragraphs, "### In the end", screen)


async def _recorded_prompt(story: Story) -> list[str]:
    if not (calls := story.of_kind("model")):
        asked = story.turn and await story.given(story.turn)
        return [quoted("As recorded", asked) if asked else "The trace has no model call."]
    if not (conversation := conversation_of(await story.entry(calls[0]))):
        return [f"As recorded: {WITHHELD if calls[0].withheld else 'it cannot be read'}."]
    messages, tools = conversation.messages, [tool.name for tool in conversation.tools]
    system = "\n".join(one.text for one in messages if one.role in ("system", "developer"))
    asked = next((one.text for one in reversed(messages) if one.role == "user" and one.text), "")
    offered = f"the tools {inline_code(one_line(', '.join(tools), 300))}" if tools else "no tool"
    return [
        f"As recorded, {calls[0].reference} holds {plural(len(messages), 'message')} "
        f"and offers {offered}.",
        system and quoted("Its instructions", system),
        quoted("Its last user message", asked),
    ]


_LEGEND = {
    "inferred": "`inferred`: not seen itself, but worked out from the model calls around it.",
    "reported": "`reported`: not seen by this Mellow, but told by a span or an imported file.",
    "not seen": "`not seen`: a model asked for it, and no result followed.",
}


def _way_of(record: Record) -> str:
    if not record.seq:
        return "not seen"
    if record.inferred == "record":
        return "inferred"
    return "reported" if record.source in ("otlp", "import") else "seen"


def _step_line(depth: int, record: Record) -> str:
    outcome = " ".join(str(part) for part in (record.status, record.outcome) if part)
    what = "  " * min(depth, _DEEPEST) + one_line(f"{record.kind}  {record.summary}", 70)
    return f"{record.reference if record.seq else '':<6} {_way_of(record):<8} {outcome:<10} {what}"


async def _tool_call(story: Story, call: Record) -> list[str]:
    name = inline_code(call.tool or "unnamed")
    if not call.seq:
        return [f"### {name}, with no result", quoted("Asked for", call.summary)]
    beneath = [record for record in story.records if record.parent_id == call.id]
    approval = next((record for record in beneath if record.kind == "approval"), None)
    decision = "Approval decision: none is recorded, as for a tool that runs unasked."
    if approval:
        label = f"Approval decision, {approval.reference} ({approval.outcome})"
        decision = quoted(label, await story.result(approval))
    ended = call.started_us + (call.duration_us or 0)
    following = next((one for one in story.of_kind("model") if one.started_us >= ended), None)
    continuation = "Continuation: no model call followed."
    if following:
        label = f"Continuation, {following.reference} ({following.outcome})"
        continuation = quoted(label, await story.result(following))
    return [
        f"### {name}, {call.reference}",
        quoted("Arguments", await story.given(call)),
        decision,
        quoted(f"Result ({call.outcome})", await story.result(call)),
        continuation,
    ]
