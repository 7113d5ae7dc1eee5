"""Rules for how an agent's run ended: cut short, given up, or with the task still open."""

from collections.abc import Iterator

from mellow.analysis.findings.case import Case, ToolStep
from mellow.analysis.findings.finding import Finding, distinct, lines, quote, try_again
from mellow.analysis.findings.results import is_empty
from mellow.analysis.findings.tool_uses import ModelTurn
from mellow.analysis.findings.wording import admission_in, promise_in, request_in
from mellow.base.records import TRAFFIC_SOURCES, Record
from mellow.base.text import one_line, plural

_OUT_OF_STEPS = "still calling tools"
_STEP_LIMIT_ERRORS = ("GraphRecursionError", "MaxTurnsExceeded", "UsageLimitExceeded")
_TOOLS_NAMED = 8


def is_out_of_steps(record: Record) -> bool:
    """Whether the record is of a run, and says that the run reached its step limit."""
    error = record.error or ""
    if record.kind in ("run", "sampling") and _OUT_OF_STEPS in error:
        return True
    return record.kind in ("run", "span") and any(name in error for name in _STEP_LIMIT_ERRORS)


def has_recorded_failure(run: Record) -> bool:
    """Whether a run failed with a reason on record, as Mellow's own runs and spans do."""
    return run.outcome != "ok" and run.source not in TRAFFIC_SOURCES


def was_using_tools(case: Case, turn: ModelTurn) -> bool:
    """Whether the agent had been getting its tools' results before this turn."""
    return turn.previous is not None and bool(case.steps_of(turn.previous))


def records_of_early_stop(case: Case) -> list[Record]:
    """The records that show that the run ended while the model was still calling tools."""
    limited = list(filter(is_out_of_steps, case.records))
    if limited or not case.main_turns or not case.run:
        return limited
    run = case.run
    last = case.main_turns[-1]
    if has_recorded_failure(run) or not _is_over(case, last) or not was_using_tools(case, last):
        return []
    if not last.uses or any(case.effect(use) == "ending" for use in last.uses):
        return []
    limits = case.limits(last)
    is_first_use = all(step.call.name != last.uses[0].call.name for step in case.steps[:-1])
    if limits and limits.forces_tool_call and is_first_use:
        return []  # Some clients get the final answer as the arguments of a tool.
    if run.outcome == "failed":
        return [last.record, run]
    return [last.record]


def _is_over(case: Case, last: ModelTurn) -> bool:
    """Whether no more steps will come. A transcript has no times, but it is whole."""
    is_transcript = case.run is not None and case.run.role == "transcript"
    return is_transcript or case.has_ended_after(last.record)


def exhausted_runs(case: Case) -> Iterator[Finding]:
    stops = records_of_early_stop(case)
    if not stops or stops[0].id in case.explained:
        return
    first = stops[0]
    title = "The run used up its steps before the model answered"
    evidence = quote(first.error)
    if first.kind == "model":
        title = "The run ended while the model was still calling tools"
        evidence = lines(
            quote(str(case.main_turns[-1].uses[0].call)),
            f"No answer followed. A step limit may have stopped it, after "
            f"{plural(len(case.main_turns), 'model call')}.",
        )
    advice = f"`mellow trace {first.seq}` shows whether it was getting anywhere."
    yield Finding("out-of-steps", title, evidence, advice, stops, 62)


def unfinished_tasks(case: Case) -> Iterator[Finding]:
    """Finds an agent whose last words show that it did not do the task.

    A model without tools is left alone, as it can only talk.
    """
    if not case.main_turns or not case.is_text_answer(case.main_turns[-1]):
        return
    last = case.main_turns[-1]
    if last.record.id in case.explained or not (case.steps or _offered_tools(case)):
        return
    finding = _unused_tools(case) or _open_task(case, last) or _empty_lookups(case, last)
    if finding:
        yield finding


def _offered_tools(case: Case) -> list[str]:
    limits = case.limits(case.main_turns[-1])
    return list(limits.tools) if limits else []


def _has_earlier_history(case: Case) -> bool:
    """Whether the run goes on from messages that are not in it, as a fork or a thread does."""
    request = case.main_turns[0].facts.request
    return request is None or request.tail.answer is not None


def _unused_tools(case: Case) -> Finding | None:
    """Finds a model that gave up or asked the user, and never called a tool."""
    has_provider_tools = any(turn.answer.server_tool_calls for turn in case.turns)
    if case.steps or case.uses or has_provider_tools or _has_earlier_history(case):
        return None
    said = [
        (turn, words)
        for turn in case.main_turns
        if (words := admission_in(turn.answer.text) or request_in(turn.answer.text))
    ]
    # In a dialogue, one question that the user then answered is no sign of trouble.
    if not said or (case.replies and len(said) < 2):
        return None
    turn, words = said[0]
    offered = _offered_tools(case)
    what = "gave up" if admission_in(turn.answer.text) else "asked the user"
    names = ", ".join(offered[:_TOOLS_NAMED])
    if len(offered) > _TOOLS_NAMED:
        names += ", …"
    return Finding(
        "no-tool-used",
        f"The model {what} without trying any of its tools",
        lines(quote(words), f"It was offered {plural(len(offered), 'tool')}: {one_line(names)}"),
        "If one of them could have helped, say so in its description or in the instructions. "
        + try_again(turn.record, "--instructions TEXT"),
        [turn.record for turn, _ in said],
        66,
        excuse=_excuse_if_still_open(case),
    )


def _excuse_if_still_open(case: Case) -> str | None:
    if case.run is None or case.run.source == "sandbox":
        return "The conversation may yet go on."
    return None


def _open_task(case: Case, last: ModelTurn) -> Finding | None:
    """Finds a last answer that gives up, only announces a step, or asks the user."""
    text = last.answer.text
    is_dialogue = bool(case.replies) or _has_earlier_history(case)
    excuse = None
    has_acted = any(step.has_written for step in case.steps)
    if words := admission_in(text, has_acted=has_acted):
        rule = "gave-up"
        title = "The model said that it could not do the task"
        advice = "Check that its tools can do it, and that it knows how to use them."
        if case.replies:
            excuse = "In a dialogue, that may be the right answer."
    elif words := promise_in(text):
        rule = "stopped-short"
        title = "The model announced its next step, and then stopped"
        advice = "Tell it to go on until the task is done, and to call a tool instead of saying so."
    elif not is_dialogue and (words := request_in(text)):
        rule = "asked-back"
        title = "The run ended on a question to the user, with the task still open"
        advice = "If it could have found that out itself, say so in the instructions."
        excuse = _excuse_if_still_open(case)
    else:
        return None
    dead_end = _dead_end(case, last)
    evidence = [quote(words)]
    records = [last.record]
    likelihood = 64
    subject = None
    if dead_end:
        likelihood = 58
        subject = dead_end.call.name
        evidence += ["Its last call had brought nothing:", quote(dead_end.record.summary)]
        if dead_end.has_worked:
            records.insert(0, dead_end.record)
            advice = "Make an empty result say what to try next, or tell the model to look further."
    return Finding(
        rule,
        title,
        lines(*evidence),
        f"{advice} {try_again(last.record, '--instructions TEXT')}",
        records,
        likelihood,
        excuse=excuse,
        subject=subject,
    )


def _dead_end(case: Case, last: ModelTurn) -> ToolStep | None:
    """The call before the last answer, if it failed or came back empty."""
    steps = case.steps_of(last.previous) if last.previous else ()
    if steps and all(map(_brought_nothing, steps)):
        return steps[0]
    return None


def _brought_nothing(step: ToolStep) -> bool:
    return not step.has_worked or (step.effect != "write" and is_empty(step.result or ""))


def _empty_lookups(case: Case, last: ModelTurn) -> Finding | None:
    """Finds a run in which every lookup came back empty, so that nothing backs what it did."""
    lookups = [step for step in case.steps if step.effect in ("read", "unknown")]
    empty = [step for step in lookups if step.has_worked]
    if not empty or not all(map(_brought_nothing, lookups)) or _has_earlier_history(case):
        return None
    first = empty[0]
    writes = [step for step in case.steps_after(first) if step.has_written]
    title = "Every lookup came back empty"
    if writes:
        title += f", and the model called {one_line(writes[0].call.name, 40)} all the same"
    return Finding(
        "nothing-found",
        title,
        lines(*(quote(step.record.summary) for step in [*empty[:2], *writes[:1]])),
        "If there was something to find, the arguments were wrong. "
        + try_again(first.record, "--arguments JSON"),
        distinct(*(step.record for step in [*empty, *writes[:1]]), last.record),
        56,
        excuse=None if writes else "That may be the true answer.",
        subject=first.call.name,
    )
