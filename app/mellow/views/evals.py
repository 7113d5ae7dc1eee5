"""An eval as lines: what it is about to do, how far it is, and its result."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from mellow.analysis.evals import CaseResult, Comparison, Side, Trial, Verdict, interval
from mellow.base.text import Line, Span, Tone, one_line, plural, visible
from mellow.base.units import format_count, format_duration
from mellow.views.cells import dollars
from mellow.views.lines import BLANK, cut, line_width, padded
from mellow.views.rerun import side_effect_lines

if TYPE_CHECKING:
    from mellow.replay.evals import Eval

MARKS: dict[Verdict, Span] = {
    "broken": ("✗", "bad"),
    "blocked": ("⊘", "warning"),
    "fixed": ("✓", "good"),
    "same": ("·", "muted"),
}
MEASURES: list[tuple[str, Callable[[Trial], float | None], Callable[[float], str]]] = [
    ("Tokens", lambda trial: trial.tokens, lambda tokens: format_count(round(tokens))),
    ("Cost", lambda trial: trial.cost, dollars),
    ("Model time", lambda trial: trial.model_us, lambda time: format_duration(round(time))),
]
"""Each total's name, how to read it from a run, and how to write it."""
_COMMANDS_SHOWN = 3
_LONGEST_CASE = 70


def plan_lines(planned: "Eval") -> Iterator[Line]:
    """The reruns, their commands and their likely cost, for the user to agree to."""
    options = planned.options
    plans = [rerun.plan for rerun in planned.waiting]
    cases = len({trial.case for trial in planned.before})
    change = "as the code is now"
    if options.has_change:
        change = f"with your {' and '.join(options.changes) or 'change'}"
    counts = f"{plural(len(plans), 'rerun')} of {plural(cases, 'case')}"
    yield [(f"{counts}, {change}, tagged {planned.job.tag}.", "plain")]
    if planned.resumed:
        made = f"It goes on from an eval that was stopped after {plural(planned.resumed, 'rerun')}."
        yield [(made, "accent")]
    commands = list(dict.fromkeys(plan.command for plan in plans if plan.command))
    yield from _listed("Command", _one_of_each_program(commands), len(commands), "strong")
    folders = list(dict.fromkeys(plan.folder for plan in plans if plan.folder))
    yield from _listed("Folder", folders, len(folders), "plain")
    calls = f"about {plural(sum(len(plan.live_calls) for plan in plans), 'model call')}"
    costs = [plan.cost for plan in plans]
    cost = sum(filter(None, costs))
    if None in costs and not cost:
        calls += ", at an unknown cost"
    elif cost:
        calls += f", which cost {dollars(cost, None in costs)} before"
    yield [("  Live     ", "muted"), (calls, "plain")]
    if plans:
        yield from side_effect_lines(max(plans, key=lambda plan: bool(plan.command)))


def _one_of_each_program(commands: list[str]) -> list[str]:
    """A few commands, among which is every program that will be started."""
    firsts: dict[tuple[str, ...], str] = {}
    for command in commands:
        firsts.setdefault(tuple(command.split()[:2]), command)
    shown = list(firsts.values())
    others = [command for command in commands if command not in shown]
    return shown + others[: max(0, _COMMANDS_SHOWN - len(shown))]


def _listed(name: str, shown: list[str], count: int, tone: Tone) -> Iterator[Line]:
    for index, text in enumerate(shown):
        yield [(f"  {'' if index else name:<9}", "muted"), (visible(text), tone)]
    if count > len(shown):
        yield [(f"{'':11}and {count - len(shown)} more, with other arguments", "muted")]


def reruns_made(running: "Eval") -> str:
    """Such as `12 of 20 reruns`."""
    done = sum(bool(trial.trace_id) for trial in running.after)
    return f"{done} of {plural(done + len(running.waiting) + len(running.running), 'rerun')}"


def progress_text(running: "Eval") -> str:
    """Such as `12 of 20 reruns: 1 broken, 3 fixed, 8 the same`."""
    text = reruns_made(running)
    counts = _counts(running.comparison())
    return f"{text}: {counts}" if counts else text


def headline(comparison: Comparison) -> str:
    """Such as `20 cases: 2 broken, 5 fixed, 13 the same`."""
    return f"{plural(len(comparison.cases), 'case')}: {_counts(comparison)}".removesuffix(": ")


def _counts(comparison: Comparison) -> str:
    counts = []
    for verdict in MARKS:
        if cases := comparison.with_verdict(verdict):
            counts.append(f"{len(cases):,} {'the same' if verdict == 'same' else verdict}")
    return ", ".join(counts)


def side_text(side: Side) -> str:
    """`passed`, `failed`, or `3/5` for several runs."""
    passed, runs = side.count
    if not runs:
        return "–"
    if len(side.trials) == 1:
        return "passed" if passed else "failed"
    return f"{passed}/{runs}"


def change_text(case: CaseResult) -> str:
    text = f"{side_text(case.before)} → {side_text(case.after)}"
    if case.could_be_chance:
        text += ", could be chance"
    return text


def diff_command(case: CaseResult) -> str:
    """The command that sets the case's two runs side by side, if it has two."""
    before, after = case.pair
    if not before or not after or not after.trace_id:
        return ""
    return f"mellow diff {before.trace_id[:12]} {after.trace_id[:12]}"


def result_lines(comparison: Comparison, width: int) -> Iterator[Line]:
    """What broke, what was blocked and what was fixed, and then the totals."""
    yield [(headline(comparison), "strong")]
    changed = [case for case in comparison.cases if case.verdict != "same"]
    room = width - 6 - max((len(change_text(case)) for case in changed), default=0)
    names = [line_width([(one_line(case.case, _LONGEST_CASE), "plain")]) for case in changed]
    name_width = max(10, min(room, max(names, default=0)))
    for verdict in ("broken", "blocked", "fixed"):
        cases = comparison.with_verdict(verdict)
        if cases:
            yield BLANK
            yield [(verdict.capitalize(), "heading")]
        for case in cases:
            yield from _case_lines(case, name_width)
    yield BLANK
    for name, text in totals(comparison):
        yield [(f"{name:<12}", "muted"), (text, "plain")]
    for text in remarks(comparison):
        yield [(text, "muted")]
    for text in comparison.notes:
        yield [(f"⚠ {text}", "warning")]


def _case_lines(case: CaseResult, name_width: int) -> Iterator[Line]:
    mark, tone = MARKS[case.verdict]
    name = padded(cut([(one_line(case.case, _LONGEST_CASE), "plain")], name_width), name_width)
    yield [(f"  {mark} ", tone), *name, (f"  {change_text(case)}", tone)]
    if case.verdict == "fixed":
        return
    if case.reason:
        yield [(f"    {one_line(case.reason, 400)}", "plain")]
    if command := diff_command(case):
        yield [(f"    {command}", "muted")]


def totals(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """The name of each total, and how it changed."""
    if not comparison.compared:
        return
    sides = []
    for passed, runs in comparison.counts:
        text = f"{passed:,} of {runs:,}"
        if comparison.is_repeated:
            low, high = interval(passed, runs)
            text += f" ({passed / runs:.0%}, likely {low * 100:.0f}–{high:.0%})"
        sides.append(text)
    yield "Passed", " → ".join(sides)
    for name, measure, written in MEASURES:
        total = comparison.total(measure)
        if total is None:
            yield name, "unknown"
            continue
        before, after = total
        text = f"{written(before)} → {written(after)}"
        if change := percent_change(before, after):
            text += f" ({change})"
        yield name, text


def percent_change(before: float, after: float) -> str:
    """Such as `+12%`. Empty if there is none to speak of."""
    if not before or not round(after / before - 1, 2):
        return ""
    return f"{after / before - 1:+.0%}"


def remarks(comparison: Comparison) -> Iterator[str]:
    """What a reader needs in order not to take the counts for more than they show."""
    failing = [case for case in comparison.with_verdict("same") if not case.after.count.passed]
    if failing:
        yield f"Still failing: {_named([case.case for case in failing])}."
    if comparison.only_before:
        yield f"No later run, so left out: {_named(list(comparison.only_before))}."
    if comparison.only_after:
        yield f"No earlier run, so left out: {_named(list(comparison.only_after))}."
    yield from doubts(comparison)


def doubts(comparison: Comparison) -> Iterator[str]:
    """How far the verdicts can be trusted."""
    judges = {trial.judged_by for case in comparison.cases for trial in case.after.judged}
    if judges == {"exit status"}:
        yield "Only exit statuses were checked. Requirements can check tools and answers."
    if not comparison.with_verdict("broken") and not comparison.with_verdict("fixed"):
        return
    if not comparison.is_repeated:
        yield "Each case ran once, and a model's answers vary. Repeat it to rule out chance."
    elif comparison.could_be_chance:
        yield f"The overall change could be chance (p = {comparison.p_value:.2f})."
    else:
        p_value = max(comparison.p_value, 0.001)
        yield f"The overall change is unlikely to be chance (p ≤ {p_value:.3f})."


def _named(cases: list[str]) -> str:
    text = "; ".join(one_line(case, 30) for case in cases[:3])
    if len(cases) > 3:
        text += f"; and {len(cases) - 3} more"
    return text
