"""Why a model's answer is not the one that was expected: its prompt, its limits, its silence."""

import re
from collections.abc import Iterator, Sequence

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import (
    Finding,
    grouped,
    how_often,
    lines,
    quote,
    subject,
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
    turns = [turn for turn in _usable(case) if hit_token_limit(turn.record)]
    if not turns or is_only_a_sample(case, turns[0]):
        return
    turn, offer = turns[0], case.offer(turns[0])
    limit = f"of {offer.token_limit:,}" if offer and offer.token_limit else "that the server set"
    end = quote(f"…{turn.said.text[-100:]}") if turn.said.text else ""
    # Ollama drops a call that is not whole, and leaves nothing to show for its tokens.
    is_in_a_call = offer and offer.tools and not end and not turn.said.reasoning
    silence = "What it wrote was dropped, as a tool call is when it is not whole."
    silence = silence if is_in_a_call else "It had written no answer by then."
    yield Finding(
        "cut-off-tool-call" if is_in_a_call else "cut-off-answer",
        f"{subject(turn.record)} was stopped by the token limit {limit}",
        lines(end or silence, how_often(len(turns))),
        f"Raise max_tokens or the context's size. {try_again(turn.record, '--parameters JSON')}",
        [turn.record for turn in turns],
        74 if end else 85,
    )


def is_only_a_sample(case: Case, turn: ModelTurn) -> bool:
    offer, text = case.offer(turn), turn.said.text.strip()
    is_deliberate = offer and offer.token_limit and offer.token_limit <= _DELIBERATE_LIMIT
    is_in_a_cut_run = case.ending and case.ending.outcome == "truncated"
    return bool(is_deliberate and text and text[0] not in "{[" and not is_in_a_cut_run)


def missing_answers(case: Case) -> Iterator[Finding]:
    silent = [(turn, why) for turn in _usable(case) if (why := _silence(turn))]
    for group in grouped(silent, lambda pair: pair[1]):
        (turn, (rule, what, advice)), record = group[0], group[0][0].record
        yield Finding(
            rule,
            f"{subject(record)} {what}",
            lines(
                quote(record.finish_reason, "finish reason: "),
                quote(turn.said.text or turn.said.reasoning),
                quote(None if record.finish_reason else record.url),
                how_often(len(group)),
            ),
            f"{advice} {try_again(record)}",
            [turn.record for turn, _ in group],
            80,
        )


def _silence(turn: ModelTurn) -> tuple[str, str, str] | None:
    record, reply, said = turn.record, turn.facts.reply, turn.said
    if ending_of(record) == "refused" or (reply and reply.ending == "refused"):
        return "refusal", "refused, or its answer was filtered", "Reword the prompt."
    # A span may simply have left the answer out.
    if reply is None or record.source == "otlp" or said.tool_calls or said.text.strip():
        return None
    if not reply.complete and record.status == 200 and record.source != "import":
        return "not-a-model", "did not answer as a model would", "Check the base URL."
    if reply.ending == "unknown":
        return "empty-answer", "gave an empty answer", "Look its finish reason up at the provider."
    has_hidden_output = (record.output_tokens or 0) > 3 and not said.reasoning
    has_other_output = any(isinstance(part, ToolCall | Attachment) for part in said.parts)
    is_finished = record.finish_reason is not None and reply.ending == "finished"
    was_asked_something = turn.facts.sent is not None
    if is_finished and was_asked_something and not has_hidden_output and not has_other_output:
        return "empty-answer", "gave an empty answer", "Check the prompt's end and any stop words."
    return None


def failed_provider_tools(case: Case) -> Iterator[Finding]:
    failed = []
    for turn in case.turns:
        # Only a tool's last call in an answer counts: the model may have tried again.
        latest = {call.name: call for call in turn.said.server_tool_calls}
        failed += [(turn, call) for call in latest.values() if call.has_failed]
    for group in grouped(failed, lambda pair: pair[1].name):
        turn, call = group[0]
        yield Finding(
            "provider-tool-failed",
            f"{one_line(call.name, 60)} failed at the provider, inside {subject(turn.record)}",
            lines(quote(str(call)), quote(call.result), how_often(len(group))),
            f"The model answered without its result. {try_again(turn.record)}",
            [turn.record for turn, _ in group],
            80,
        )


def unfilled_prompts(case: Case) -> Iterator[Finding]:
    holed = [(turn, hole) for turn in case.turns if (hole := _hole(turn))]
    for group in grouped(holed, lambda pair: pair[1][0]):
        turn, hole = group[0]
        around = hole.string[max(0, hole.start() - 80) : hole.end() + 80]
        yield Finding(
            "unfilled-prompt",
            f"The prompt holds {hole[0]} where a value seems to belong",
            lines(quote(around), how_often(len(group))),
            f"Check the code that builds it. {try_again(turn.record, '--message TEXT')}",
            [turn.record for turn, _ in group],
            65,
        )


def _hole(turn: ModelTurn) -> re.Match[str] | None:
    sent = turn.facts.sent
    if not sent or sent.tail.results:
        return None
    words = sent.last_words
    hole = _PLACEHOLDER.search(words) or _STRINGIFIED.search(words)
    return hole if hole and not _ABOUT_TEMPLATES.search(words) else None


def _usable(case: Case) -> Sequence[ModelTurn]:
    return [turn for turn in case.turns if turn.record.outcome == "ok"]
