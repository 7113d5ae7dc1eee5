"""Rules for an answer that is cut off, missing or refused, and for a prompt left unfilled."""

import re
from collections.abc import Iterator

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import (
    Finding,
    display_name,
    grouped,
    how_often,
    lines,
    quote,
    try_again,
)
from mellow.analysis.findings.tool_uses import ModelTurn
from mellow.base.text import one_line
from mellow.dialects.conversation import Attachment, ToolCall
from mellow.dialects.registry import ending_of, hit_token_limit

_DELIBERATE_LIMIT = 64
"""Whoever allows no more tokens than this wants only the start of an answer."""
_PLACEHOLDER = re.compile(r"(?<!\S)\$?\{(\{ ?)?[a-z][a-z_]{2,30}(?(1) ?\})\}(?![\w/])")
_STRINGIFIED = re.compile(r"\[object Object\]|<[\w. ]+ object at 0x[0-9a-f]+>")
_ABOUT_TEMPLATES = re.compile(r"[`=;]|format|template|placeholder|string|code|error", re.IGNORECASE)


def cut_off_answers(case: Case) -> Iterator[Finding]:
    turns = [turn for turn in case.successful_turns if hit_token_limit(turn.record)]
    if not turns or is_deliberately_cut_off(case, turns[0]):
        return
    turn = turns[0]
    limits = case.limits(turn)
    limit = "that the server set"
    if limits and limits.token_limit:
        limit = f"of {limits.token_limit:,}"
    rule = "cut-off-answer"
    likelihood = 85
    if turn.answer.text:
        evidence = quote(f"…{turn.answer.text[-100:]}")
        likelihood = 74
    elif limits and limits.tools and not turn.answer.reasoning:
        # Ollama drops a call that is not whole, and leaves nothing to show for its tokens.
        rule = "cut-off-tool-call"
        evidence = "What it wrote was dropped, as a tool call is when it is not whole."
    else:
        evidence = "It had written no answer by then."
    yield Finding(
        rule,
        f"{display_name(turn.record)} was stopped by the token limit {limit}",
        lines(evidence, how_often(len(turns))),
        f"Raise max_tokens or the context's size. {try_again(turn.record, '--parameters JSON')}",
        [turn.record for turn in turns],
        likelihood,
    )


def is_deliberately_cut_off(case: Case, turn: ModelTurn) -> bool:
    """Whether the request set so small a token limit that it wanted only the answer's start."""
    limits = case.limits(turn)
    text = turn.answer.text.strip()
    is_deliberate = limits and limits.token_limit and limits.token_limit <= _DELIBERATE_LIMIT
    is_in_a_cut_run = case.run and case.run.outcome == "truncated"
    return bool(is_deliberate and text and text[0] not in "{[" and not is_in_a_cut_run)


def missing_answers(case: Case) -> Iterator[Finding]:
    unanswered = [(turn, why) for turn in case.successful_turns if (why := _why_no_answer(turn))]
    for group in grouped(unanswered, lambda pair: pair[1]):
        turn, (rule, what, advice) = group[0]
        record = turn.record
        yield Finding(
            rule,
            f"{display_name(record)} {what}",
            lines(
                quote(record.finish_reason, "finish reason: "),
                quote(turn.answer.text or turn.answer.reasoning),
                quote(None if record.finish_reason else record.url),
                how_often(len(group)),
            ),
            f"{advice} {try_again(record)}",
            [turn.record for turn, _ in group],
            80,
        )


def _why_no_answer(turn: ModelTurn) -> tuple[str, str, str] | None:
    """If the turn gave no answer: the rule's name, what the model did, and the advice."""
    record = turn.record
    reply = turn.facts.reply
    answer = turn.answer
    if ending_of(record) == "refused" or (reply and reply.ending == "refused"):
        return "refusal", "refused, or its answer was filtered", "Reword the prompt."
    # A span may simply have left the answer out.
    if reply is None or record.source == "otlp" or answer.tool_calls or answer.text.strip():
        return None
    if not reply.complete and record.status == 200 and record.source != "import":
        return "not-a-model", "did not answer as a model would", "Check the base URL."
    if reply.ending == "unknown":
        return "empty-answer", "gave an empty answer", "Look its finish reason up at the provider."
    has_hidden_output = (record.output_tokens or 0) > 3 and not answer.reasoning
    has_other_output = any(isinstance(part, ToolCall | Attachment) for part in answer.parts)
    is_finished = record.finish_reason is not None and reply.ending == "finished"
    was_asked_something = turn.facts.request is not None
    if not is_finished or not was_asked_something or has_other_output:
        return None
    if not has_hidden_output:
        return "empty-answer", "gave an empty answer", "Check the prompt's end and any stop words."
    if turn.next_turn is None and not record.reasoning_tokens and not answer.parts:
        advice = "A server such as Ollama drops a tool call that it cannot parse."
        return "empty-answer", "wrote something, but its answer arrived empty", advice
    return None


def failed_provider_tools(case: Case) -> Iterator[Finding]:
    failed = []
    for turn in case.turns:
        # Only a tool's last call in an answer counts: the model may have tried again.
        latest = {call.name: call for call in turn.answer.server_tool_calls}
        failed += [(turn, call) for call in latest.values() if call.has_failed]
    for group in grouped(failed, lambda pair: pair[1].name):
        turn, call = group[0]
        yield Finding(
            "provider-tool-failed",
            f"{one_line(call.name, 60)} failed at the provider, inside {display_name(turn.record)}",
            lines(quote(str(call)), quote(call.result), how_often(len(group))),
            f"The model answered without its result. {try_again(turn.record)}",
            [turn.record for turn, _ in group],
            80,
        )


def unfilled_prompts(case: Case) -> Iterator[Finding]:
    unfilled = [(turn, found) for turn in case.turns if (found := _placeholder_in(turn))]
    for group in grouped(unfilled, lambda pair: pair[1][0]):
        turn, placeholder = group[0]
        around = placeholder.string[max(0, placeholder.start() - 80) : placeholder.end() + 80]
        yield Finding(
            "unfilled-prompt",
            f"The prompt holds {placeholder[0]} where a value seems to belong",
            lines(quote(around), how_often(len(group))),
            f"Check the code that builds it. {try_again(turn.record, '--message TEXT')}",
            [turn.record for turn, _ in group],
            65,
            excuse="It may be meant as it stands." if "{" in placeholder[0] else None,
        )


def _placeholder_in(turn: ModelTurn) -> re.Match[str] | None:
    """A `{name}` or an `[object Object]` in the last message, unless that is about code."""
    request = turn.facts.request
    if not request or request.tail.results:
        return None
    words = request.last_message_words
    placeholder = _PLACEHOLDER.search(words) or _STRINGIFIED.search(words)
    if placeholder and not _ABOUT_TEMPLATES.search(words):
        return placeholder
    return None
