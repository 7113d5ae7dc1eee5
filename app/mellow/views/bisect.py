"""A bisection as lines: its reruns beside the trace's waterfall, and what they have shown."""

from collections.abc import Iterator, Sequence

from mellow.analysis.evals import Count
from mellow.analysis.traces import Trace
from mellow.base.records import Record
from mellow.base.text import Line, Span, one_line, plural, visible
from mellow.replay.bisect import Bisection, Suspect
from mellow.views.cells import dollars
from mellow.views.lines import BLANK, padded
from mellow.views.rerun import command_lines, side_effect_lines
from mellow.views.run_report import miss_lines
from mellow.views.waterfall import lines_above, step_lines

GUTTER_WIDTH = 14
_USUAL_RERUNS = 30
_SHADES = " ▁▂▃▄▅▆▇█"
_STEPS_NAMED = 5
_SPACE: Span = (" ", "plain")


def plan_lines(bisection: Bisection) -> Iterator[Line]:
    """The command, the number of reruns and their likely cost, for the user to agree to."""
    plan = bisection.plan
    budget = bisection.options.budget
    reason = one_line(bisection.original.reason, 200)
    yield [(f"Bisecting {plan.trace_id[:8]}, which failed: {reason}", "plain")]
    if bisection.resumed:
        yield [(f"It goes on from {plural(bisection.resumed, 'earlier rerun')}.", "accent")]
    yield from command_lines(plan)
    reruns = f"at most {budget}"
    if budget > _USUAL_RERUNS:
        reruns = f"usually about {_USUAL_RERUNS}, and {reruns}"
    yield [("  Reruns   ", "muted"), (f"{reruns}, tagged {bisection.job.tag}", "plain")]
    calls = f"about {plural(len(bisection.calls), 'model call')} in each, or fewer"
    if plan.cost:
        calls += f"; {dollars(plan.cost * budget)} if all are made"
    yield [("  Live     ", "muted"), (calls, "plain")]
    yield from side_effect_lines(plan)


def gutter(bisection: Bisection, record: Record) -> Line:
    """What stands beside a step: how many reruns from it passed, and how likely it is to blame."""
    index = next((n for n, call in enumerate(bisection.calls) if call.id == record.id), None)
    if index is None:
        return padded([], GUTTER_WIDTH)
    passed, runs = bisection.steps.counts[index]
    mark: Span = (_SHADES[round(bisection.steps.probability(index) * 8)], "warning")
    if bisection.step and bisection.step.id == record.id:
        mark = ("✗", "bad")
    elif bisection.trying and bisection.trying[0].id == record.id:
        mark = ("▶", "accent")
    count: Span = (f"{passed}/{runs}" if runs else "", "good" if 2 * passed >= runs else "bad")
    return [*padded([(f"{record.reference:<5} ", "muted"), count], GUTTER_WIDTH - 2), mark, _SPACE]


def waterfall_lines(bisection: Bisection, trace: Trace, width: int, height: int) -> list[Line]:
    """The trace's model calls with their gutters. If they do not fit, those that matter most."""
    indexes = {call.id: index for index, call in enumerate(bisection.calls)}
    steps = [step for step in trace.steps if step.record.id in indexes]
    if len(steps) >= height:
        focus = max(indexes.values(), key=bisection.steps.probability)

        def interest(index: int) -> tuple[bool, int]:
            return not bisection.steps.counts[index].runs and index != focus, abs(index - focus)

        shown = sorted(indexes.values(), key=interest)[: max(1, height - 1)]
        steps = [step for step in steps if indexes[step.record.id] in shown]
    lines: list[Line] = [[("From  passed", "muted")]]
    for step in steps:
        own = step_lines(trace, step, width - GUTTER_WIDTH)[lines_above(trace, step)]
        lines.append([*gutter(bisection, step.record), *own])
    return lines


def progress_text(bisection: Bisection) -> str:
    """Such as `Rerun 12 of at most 150: from #14`."""
    text = f"Rerun {len(bisection.trials) + 1} of at most {bisection.options.budget}"
    if not bisection.trying:
        return text
    call, removal = bisection.trying
    if removal:
        return f"{text}: without {_described(bisection.parts(removal))}"
    return f"{text}: from {call.reference}"


def result_lines(bisection: Bisection) -> Iterator[Line]:
    """What the reruns have shown, with their counts."""
    if bisection.step:
        yield from _step_lines(bisection, bisection.step)
    elif bisection.fixes:
        yield from _cause_lines(bisection)
    elif bisection.ending == "chance":
        yield from _chance_lines(bisection)
    elif bisection.obstacle:
        yield [("Nothing is shown: a rerun changed the program's files.", "strong")]
    elif bisection.ending == "blocked":
        reason = next(one.reason for one in reversed(bisection.trials) if one.passed is None)
        yield [("Nothing is shown: reruns that might have passed had no verdict.", "strong")]
        yield [(one_line(reason, 400), "plain")]
        for result in bisection.blocked[-1:]:
            for miss in result.misses[:1]:
                yield from miss_lines(miss)
    elif bisection.search:
        yield from _no_cause_lines(bisection)
    else:
        yield from _open_lines(bisection)
    made = plural(len(bisection.trials), "rerun")
    blocked = sum(trial.passed is None for trial in bisection.trials)
    if blocked:
        made += f", of which {blocked} had no verdict"
    yield BLANK
    yield [(f"{made}. They are the runs with tag:{bisection.job.tag}.", "muted")]
    for note in bisection.notes:
        yield [(f"⚠ {note}", "warning")]


def _step_lines(bisection: Bisection, step: Record) -> Iterator[Line]:
    after = bisection.calls.index(step) + 1
    yield [(f"The run was lost at {step.reference}: ", "strong"), (visible(step.summary), "plain")]
    earlier = _passing(bisection.steps.total(0, after))
    later = _of(bisection.steps.total(after))
    start = step.reference if after == 1 else f"{step.reference} or earlier"
    end = bisection.calls[after].reference
    if after + 1 < len(bisection.calls):
        end += " or later"
    yield [(f"From {start}, {earlier}; from {end}, {later}.", "plain")]


def _chance_lines(bisection: Bisection) -> Iterator[Line]:
    last = bisection.calls[-1].reference
    total = bisection.steps.total()
    if len(bisection.calls) == 1:
        yield [(f"The run failed by chance: {_passing(total)}.", "strong")]
        return
    yield [("No step is to blame.", "strong")]
    yield [(f"Reruns pass about as often from any step: {_of(total)}.", "plain")]
    yield [(f"So it failed by chance in its last answer, {last}, or outside the model.", "plain")]


def _cause_lines(bisection: Bisection) -> Iterator[Line]:
    assert bisection.search
    fixes = bisection.fixes
    if len(fixes) > 1:
        yield [("These make the run fail together. Taking away any one lets it pass.", "strong")]
    elif len(fixes[0][0]) > 1:
        yield [("Each of these makes the run fail, so all of them must go.", "strong")]
    else:
        yield [("This makes the run fail.", "strong")]
    unchanged = _passing(bisection.search.counts[frozenset()])
    for parts, count in fixes:
        yield BLANK
        for part in parts:
            yield [(f"  {visible(part.place)}", "accent"), (f"  in {part.call.reference}", "muted")]
            if part.kind != "tool":
                yield [("  │ ", "faint"), (one_line(part.text, 700), "plain")]
        them = "it" if len(parts) == 1 else "them"
        yield [(f"  With {them}, {unchanged}; without {them}, {_of(count)}.", "plain")]
    if bisection.is_cut_short:
        yield BLANK
        yield [("Still open: whether the fault also needs some other part.", "warning")]


def _no_cause_lines(bisection: Bisection) -> Iterator[Line]:
    assert bisection.search
    unchanged = _passing(bisection.search.counts[frozenset()])
    yield [(f"No step is to blame. Even from the start, {unchanged}.", "strong")]
    narrowed = bisection.search.narrowed_to
    if narrowed:
        parts = _described(bisection.parts(narrowed))
        yield [(f"Without {parts}, {_passing(bisection.search.counts[narrowed])}.", "plain")]
        yield [("Still open: which of those it is.", "warning")]
        return
    tried = plural(len(bisection.search.counts) - 1, "way")
    of_parts = plural(len(bisection.suspects), "part")
    yield [(f"It also failed in {tried} of leaving out some of its {of_parts}.", "plain")]
    if bisection.is_cut_short:
        yield [("Still open: whether a smaller part is to blame.", "warning")]
    else:
        yield [("So the prompt lacks something, or the model or the code is at fault.", "plain")]


def _open_lines(bisection: Bisection) -> Iterator[Line]:
    steps = bisection.steps
    yield [(f"Nothing is shown yet. So far, {_passing(steps.total())}.", "strong")]
    suspects = [bisection.calls[index].reference for index in steps.suspects()]
    if not suspects or not steps.total().passed:
        yield [("Still open: whether it fails every time.", "warning")]
        return
    named = ", ".join(suspects)
    if len(suspects) > _STEPS_NAMED:
        named = f"one of {len(suspects)} steps between {suspects[0]} and {suspects[-1]}"
    yield [(f"Still open: whether it was lost at {named}, or by chance.", "warning")]


def _described(parts: Sequence[Suspect]) -> str:
    if len(parts) == 1:
        return parts[0].place
    return f"{len(parts)} parts (from {parts[0].place}, to {parts[-1].place})"


def _of(count: Count) -> str:
    return f"{count.passed} of {count.runs}"


def _passing(count: Count) -> str:
    return f"{count.passed} of {plural(count.runs, 'rerun')} pass"
