"""What is said before a program is run again, and after."""

import shlex
from collections.abc import Iterator

from mellow.base.addresses import path_of
from mellow.base.text import Line, plural, visible
from mellow.replay.rerun import Plan, Result
from mellow.views.cells import dollars
from mellow.views.run_report import as_options, miss_lines


def plan_lines(plan: Plan) -> Iterator[Line]:
    """The command, the folder and the likely cost, for the user to agree to."""
    yield [(plan.summary, "plain")]
    yield from command_lines(plan)
    calls = f"{plural(len(plan.live_calls), 'model call')} in the original"
    if plan.cost:
        calls += f", which cost {dollars(plan.cost)}"
    yield [("  Live     ", "muted"), (calls, "plain")]
    yield from side_effect_lines(plan)
    for note in plan.notes:
        yield [(f"⚠ {note}", "warning")]


def command_lines(plan: Plan) -> Iterator[Line]:
    if plan.command:
        yield [("  Command  ", "muted"), (visible(plan.command), "strong")]
        yield [("  Folder   ", "muted"), (visible(plan.folder or ""), "plain")]


def side_effect_lines(plan: Plan) -> Iterator[Line]:
    """What each rerun does for real."""
    if plan.reset:
        yield [("  Reset    ", "muted"), (visible(plan.reset), "strong")]
    if plan.command:
        text = "Shell commands and file writes happen again. Recorded tool requests do not."
        yield [(text, "muted")]
    if plan.live_filter:
        text = f"In each rerun, new requests that match {plan.live_filter} go out for real."
        yield [(f"⚠ {visible(text)}", "warning")]


def result_lines(result: Result) -> Iterator[Line]:
    """How a program's fork ended, and what to do next."""
    for miss in result.misses[:1]:
        yield from miss_lines(miss)
    for note in result.notes:
        yield [(f"⚠ {note}", "warning")]
    if result.is_blocked:
        yield [("The fork is blocked, and was stopped.", "bad")]
        # The refusal above has named the rules to ignore.
        if advice := _live_advice(result):
            yield [(advice, "plain")]
    elif result.error:
        yield [(f"The program ended with {result.error}.", "bad")]
    yield [(f"Compare it with the original: mellow diff {result.trace_id[:12]}", "plain")]


def unblocking(result: Result) -> str:
    """How to get past the request that blocked a program, if that can be done."""
    advice = _live_advice(result)
    if advice and result.misses[0].rules:
        options = as_options(result.misses[0].rules)
        return f"To give it the recorded answer and send nothing, add {options}\n{advice}"
    return advice


def _live_advice(result: Result) -> str:
    option = live_option(result)
    return option and f"To send that request for real, in every rerun, add {option}"


def live_option(result: Result) -> str:
    """The `--live` option that would let that request out. Empty if none would."""
    if not result.misses or not result.misses[0].could_go_live:
        return ""
    record = result.misses[0].asked.record
    condition = f"host:{record.host}"
    path = path_of(record.url or "")
    if path.strip("/") and not set(path) & set('"\\*,'):
        condition += f' url:"{path}"'
    return f"--live {shlex.quote(condition)}"
