"""A conversation, drawn from the events that its runs report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from mellow.base import jsontext
from mellow.base.records import Record
from mellow.base.text import Line, Tone, one_line, plural
from mellow.base.units import MILLISECOND, format_count, format_duration
from mellow.capture.masking import Masker, mask_so_far
from mellow.dialects.conversation import ToolCall, arguments_text
from mellow.runtime import events
from mellow.runtime.events import RunEvent, RunResult
from mellow.views import cells
from mellow.views.lines import BLANK, paragraph
from mellow.views.markdown import markdown_lines

_INDENT = "  "
_MAX_RESULT_LENGTH = 300
_DECISIONS = {"once": "approved", "run": "approved for this run", "always": "always approved"}


@dataclass(slots=True)
class Turn:
    """A message of the user's, and the run that answered it."""

    run_id: str
    trace_id: str
    message: str
    """As it was sent. In a conversation that was resumed, its secrets are masked."""
    footer: Line = ()
    """The run's time, tokens and trace, once it has ended."""


@dataclass(slots=True)
class Item:
    """One thing that the cursor can rest on."""

    record_id: str
    turn: Turn
    lines: list[Line]
    call_id: str | None = None
    answer: str = ""
    """The model's text as it came, if that is what the item shows."""


class Transcript:
    """The items of a conversation. A model's text is masked on screen, and exact if copied."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._unfinished: set[tuple[str, str]] = set()
        """The keys of the texts whose last word is still held back."""
        self.items: list[Item] = []
        self.turns: list[Turn] = []
        self._heading: list[Line] = []
        self._texts: dict[tuple[str, str], tuple[Item, str]] = {}
        """Each streamed text so far, with its item, by record id and event type."""

    def add(self, event: RunEvent | RunResult) -> None:
        if not isinstance(event, events.TextDelta | events.ReasoningDelta):
            self._flush_streamed_text()
        match event:
            case events.RunStarted():
                self.turns.append(Turn(event.record_id, event.trace_id, event.message))
                self._texts = {}
                self._heading = []
                message = self._masker.text(event.message)
                you: Line = [("you", "key")]
                self._append(event, [BLANK, you, *paragraph(message, indent=_INDENT)])
                self._heading = [BLANK, [(event.agent, "accent")]]
            case events.TextDelta() | events.ReasoningDelta():
                self._add_delta(event)
            case events.ToolCalled():
                call = ToolCall(None, event.tool_name, arguments_text(event.args))
                self._append(
                    event,
                    [_symbol_line("→", one_line(str(call), 1000), "literal")],
                    event.tool_call_id,
                )
            case events.RequestMade() | events.ApprovalDecided() | events.ToolReturned():
                self._add_under_call(event)
            case events.Retrying():
                discarded = [
                    self._texts.pop(key)[0]
                    for key in list(self._texts)
                    if key[0] == event.record_id
                ]
                self.items = [item for item in self.items if item not in discarded]
                self._append(event, _step_lines(event))
            case RunResult():
                self._finish(event)
            case _:
                self._append(event, _step_lines(event))

    def drop_from(self, turn: Turn) -> None:
        """Removes a turn, and those after it."""
        del self.turns[self.turns.index(turn) :]
        self.items = [item for item in self.items if item.turn in self.turns]

    def blocks(self) -> list[Sequence[Line]]:
        """The lines of each item. A turn's last item ends with its footer."""
        blocks: list[Sequence[Line]] = []
        for item, following in zip_longest(self.items, self.items[1:]):
            if item.turn.footer and (following is None or following.turn is not item.turn):
                blocks.append([*item.lines, item.turn.footer])
            else:
                blocks.append(item.lines)
        return blocks

    def _append(
        self, event: RunEvent | RunResult, lines: Sequence[Line], call_id: str | None = None
    ) -> Item:
        if self._heading:
            self.items[-1].lines += self._heading
            self._heading = []
        self.items.append(Item(event.record_id, self.turns[-1], list(lines), call_id))
        return self.items[-1]

    def _add_delta(self, event: events.TextDelta | events.ReasoningDelta) -> None:
        key = event.record_id, event.type
        item, text = self._texts.get(key) or (self._append(event, ()), "")
        text = event.text if event.replaces else text + event.text
        self._texts[key] = item, text
        if isinstance(event, events.TextDelta):
            item.answer = text
        self._unfinished.add(key)
        item.lines = _text_lines(event.type, mask_so_far(self._masker, text, by_model=True))

    def _flush_streamed_text(self) -> None:
        """Shows the streamed texts whole.

        While text arrives its last word is held back, because that may be half a secret.
        """
        for key in self._unfinished:
            item, text = self._texts[key]
            item.lines = _text_lines(key[1], self._masker.text(text, by_model=True))
        self._unfinished.clear()

    def _add_under_call(
        self, event: events.RequestMade | events.ApprovalDecided | events.ToolReturned
    ) -> None:
        """Puts the event after the others of its tool call, as parallel calls interleave."""
        same_call = (
            index
            for index in reversed(range(len(self.items)))
            if self.items[index].call_id == event.tool_call_id
        )
        item = Item(event.record_id, self.turns[-1], _call_lines(event), event.tool_call_id)
        self.items.insert(next(same_call, len(self.items) - 1) + 1, item)

    def _finish(self, result: RunResult) -> None:
        if result.outcome == "ok":
            if not result.text.strip():
                self._append(result, [[(f"{_INDENT}(no answer)", "muted")]])
            return
        tone: Tone = "warning" if result.outcome == "cancelled" else "bad"
        lines = [_symbol_line("✗", result.error or result.outcome, tone)]
        answers = [text for (_, kind), (_, text) in self._texts.items() if kind == "text-delta"]
        is_already_shown = bool(answers) and answers[-1] == result.text
        if result.text and not is_already_shown:
            lines += [
                [(f"{_INDENT}The best attempt:", "muted")],
                *markdown_lines(self._masker.text(result.text, by_model=True), _INDENT),
            ]
        self._append(result, lines)


def footer_of(run: Record, records: Iterable[Record]) -> Line:
    """A run's time, its model calls' tokens and cost, and its trace. `records` are the trace's."""
    parts = [cells.duration(run)[0]]
    calls = [record for record in records if record.kind == "model"]
    counted = [call for call in calls if call.output_tokens is not None]
    if counted:
        tokens_in = format_count(sum(call.input_tokens or 0 for call in counted))
        tokens_out = format_count(sum(call.output_tokens or 0 for call in counted))
        at_least = "≥" if len(counted) < len(calls) else ""
        parts.append(f"{at_least}{tokens_in}→{tokens_out} tokens")
    cost = sum(call.cost or 0 for call in calls)
    if cost:
        parts.append(cells.dollars(cost, not all(call.has_exact_cost for call in calls)))
    # A call that was changed at a breakpoint has a second record, of the server's version.
    made = [call for call in calls if call.source != "breakpoint"]
    if len(made) > 1:
        parts.append(plural(len(made), "model call"))
    parts.append(f"trace {(run.trace_id or '')[:8]}")
    return [(_INDENT + " · ".join(parts), "muted")]


def _text_lines(event_type: str, text: str) -> list[Line]:
    if event_type == "text-delta":
        return markdown_lines(text, _INDENT)
    return list(paragraph(f"(thinking) {text.strip()}", "muted", _INDENT))


def _symbol_line(
    mark: str, text: str, tone: Tone, depth: int = 1, mark_tone: Tone | None = None
) -> Line:
    """An indented line that starts with a symbol."""
    return [(f"{_INDENT * depth}{mark} ", mark_tone or tone), (one_line(text, 2000), tone)]


def _call_lines(
    event: events.RequestMade | events.ApprovalDecided | events.ToolReturned,
) -> list[Line]:
    if isinstance(event, events.RequestMade):
        tone: Tone = "good" if event.outcome == "ok" else "bad"
        request = [
            *_symbol_line("·", event.title, "muted", 2),
            (f"  {event.status or event.outcome}", tone),
        ]
        return [request, *(_symbol_line("⚠", warning, "warning", 2) for warning in event.warnings)]
    if isinstance(event, events.ApprovalDecided):
        if event.decision == "deny":
            return [_symbol_line("⊘", "not approved", "muted", 2, "bad")]
        edited = "" if event.args is None else f" as {jsontext.dumps(event.args)}"
        return [_symbol_line("✓", _DECISIONS[event.decision] + edited, "muted", 2, "good")]
    took = f"  ran for {format_duration(event.execution_time * MILLISECOND)}"
    if event.success:
        result = one_line(arguments_text(event.result), _MAX_RESULT_LENGTH)
        return [[*_symbol_line("←", result, "muted", mark_tone="literal"), (took, "muted")]]
    return [_symbol_line("✗", one_line(event.error or "failed", _MAX_RESULT_LENGTH), "bad")]


def _step_lines(event: RunEvent) -> list[Line]:
    match event:
        case events.Retrying():
            return [
                _symbol_line(
                    "↻", f"Trying again in {event.wait_seconds:.1f} s: {event.reason}", "warning"
                )
            ]
        case events.Validated():
            met = sum(result.passed for result in event.results)
            title = (
                f"{_INDENT}attempt {event.attempt}: {met} of {len(event.results)} requirements met"
            )
            lines: list[Line] = [[(title, "good" if event.passed else "warning")]]
            for result in event.results:
                if result.passed:
                    lines.append(_symbol_line("✓", result.requirement, "muted", 2, "good"))
                else:
                    lines.append(
                        [
                            *_symbol_line("✗", result.requirement, "bad", 2),
                            (f"  {one_line(result.reason, 400)}", "muted"),
                        ]
                    )
            return lines
        case events.Repairing():
            return [
                BLANK,
                _symbol_line("↻", f"attempt {event.attempt}, by {event.strategy}", "accent"),
            ]
        case events.Delivered():
            tone: Tone = "good" if event.acknowledged else "bad"
            return [_symbol_line("↗", f"{event.channel}: {event.detail}", tone)]
    return [_symbol_line("·", event.type, "muted")]
